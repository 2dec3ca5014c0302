"""Which phase has which colour."""

import threading
from collections.abc import Sequence
from functools import lru_cache

# Okabe and Ito's colours, which readers with any common colour-vision deficiency can tell apart.
PALETTE = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#F0E442", "#0072B2", "#D55E00")
OTHER = "#777777"
NO_SIGNAL = "#000000"
UNEXPLAINED = "#FFFFFF"

GREYS = ("#000000", "#FFFFFF")
HEAT = ("#000004", "#51127C", "#B73779", "#FC8961", "#FCFDBF")


class _Wardrobe:
    """The colours that one library's phases hold, from the longest unseen to the last seen."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._held = dict(zip(names, PALETTE, strict=False)) if len(names) <= len(PALETTE) else {}

    def dress(self, shown: Sequence[str]) -> dict[str, str]:
        for name in shown:
            self._held[name] = self._held.pop(name, None) or self._spare(shown)
        return {name: self._held[name] for name in shown}

    def _spare(self, shown: Sequence[str]) -> str:
        unused = [colour for colour in PALETTE if colour not in self._held.values()]
        return unused[0] if unused else self._held.pop(next(name for name in self._held if name not in shown))


_wardrobe = lru_cache(maxsize=64)(_Wardrobe)
_lock = threading.Lock()


def assign_colours(names: tuple[str, ...], ranked: Sequence[str]) -> dict[str, str]:
    """Give colours to as many of the `ranked` phases of the library `names` as there are colours.

    A small library's colours follow its order. In a large one, a phase takes a colour when it first appears, and keeps
    it in every view of this process. It gives the colour up only while out of sight, and when no other is left.
    """
    with _lock:
        return _wardrobe(names).dress(ranked[: len(PALETTE)])

"""Which phase has which colour."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from functools import lru_cache

# Okabe and Ito's colours, which readers with any common colour-vision deficiency can tell apart.
PALETTE = ("#E69F00", "#56B4E9", "#009E73", "#CC79A7", "#F0E442", "#0072B2", "#D55E00")
OTHER = "#777777"
NO_SIGNAL = "#000000"

GREYS = ("#000000", "#FFFFFF")
HEAT = ("#000004", "#51127C", "#B73779", "#FC8961", "#FCFDBF")
VIRIDIS = ("#440154", "#3B528B", "#21918C", "#5EC962", "#FDE725")


class Wardrobe:
    """The colour that each of a library's phases last wore, from the longest unseen phase to the last seen."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._worn = dict(zip(names, PALETTE, strict=False)) if len(names) <= len(PALETTE) else {}

    def dress(self, shown: Sequence[str]) -> dict[str, str]:
        # Of two phases that wore one colour, the one seen last keeps it.
        wearers = {colour: name for name, colour in self._worn.items() if name in shown}
        last_seen = {colour: index for index, colour in enumerate(self._worn.values())}
        spare = sorted((colour for colour in PALETTE if colour not in wearers), key=lambda c: last_seen.get(c, -1))
        for name in shown:
            colour = self._worn.pop(name, "")
            self._worn[name] = colour if wearers.get(colour) == name else spare.pop(0)
        return {name: self._worn[name] for name in shown}


_wardrobe = lru_cache(maxsize=64)(Wardrobe)
_lock = threading.Lock()
_own: ContextVar[Wardrobe | None] = ContextVar("own colours", default=None)


def own_colours(names: tuple[str, ...]) -> Wardrobe:
    """Return a copy of a library's colours, for a viewer whose fits must not recolour what others see."""
    with _lock:
        return deepcopy(_wardrobe(names))


@contextmanager
def wearing(wardrobe: Wardrobe | None) -> Iterator[None]:
    """Take colours from `own_colours` while the block runs, whichever references are on."""
    before = _own.set(wardrobe)
    try:
        yield
    finally:
        _own.reset(before)


def assign_colours(names: tuple[str, ...], ranked: Sequence[str]) -> dict[str, str]:
    """Give colours to as many of the `ranked` phases of the library `names` as there are colours.

    A small library's colours follow its order. In a large one, a phase takes a colour when it first appears, and keeps
    it in every view of this process. Only when all are spoken for is the colour of the longest unseen phase lent out.
    """
    with _lock:
        return (_own.get() or _wardrobe(names)).dress(ranked[: len(PALETTE)])

"""Leave out the frames that the user names by their energies."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data import Caveat, Frame

_ROUNDING_EV = 0.051  # so that an energy may be typed as the views show it, to one decimal
_NAMED = 8


class Kept(NamedTuple):
    """The frames that stay, and what the user should know of the others."""

    frames: list[Frame]
    notes: tuple[str, ...] = ()
    caveats: tuple[Caveat, ...] = ()


def drop_frames(frames: list[Frame], drop_ev: Sequence[float | tuple[float, float]]) -> Kept:
    """Leave out the frames at each energy, as requested or as read back, and those in each (low, high) range."""
    if not (drop_ev and frames):
        return Kept(frames)
    repeats = defaultdict(list)
    for frame in frames:
        repeats[round(frame.requested_ev, 3)].append(frame.energy_ev)
    known_ev = np.array([(requested_ev, np.mean(read_ev)) for requested_ev, read_ev in sorted(repeats.items())])
    dropped, caveats = np.zeros(len(known_ev), bool), []
    for wanted in drop_ev:
        low, high = wanted if isinstance(wanted, tuple) else (wanted, wanted)
        apart_ev = np.maximum(low - known_ev, known_ev - high).clip(0).min(axis=1)
        # On a fine grid several frames may round alike, and a single energy means only the nearest.
        named = apart_ev <= (_ROUNDING_EV if low < high else min(apart_ev.min(), _ROUNDING_EV))
        dropped |= named
        if not named.any():
            where = f"from {low:g} to {high:g}" if low < high else f"at {low:g}"
            nearest = f"the nearest is at {known_ev[apart_ev.argmin(), 0]:.2f} eV"
            caveats.append(Caveat("drop", f"No frame lies {where} eV, so none is dropped there; {nearest}."))
    gone_ev = known_ev[dropped, 0].tolist()
    listed = ", ".join(f"{energy_ev:g}" for energy_ev in gone_ev[:_NAMED])
    more = f" and {len(gone_ev) - _NAMED} more" if len(gone_ev) > _NAMED else ""
    notes = (f"Dropped on request: {listed} eV{more}.",) if gone_ev else ()
    return Kept([frame for frame in frames if round(frame.requested_ev, 3) not in gone_ev], notes, tuple(caveats))

"""The legend of a phase map, which is also the table of its composition."""

import math
import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from beamline_analysis.data import PhaseMaps

from . import captions
from ._colours import OTHER, assign_colours
from .names import brief, share_text

_LIMITS_SHOWN = 4


@dataclass(frozen=True)
class Key:
    """A line of the legend. Without a colour it shows its `pattern`; with two, the `blend` from one to the other.

    A phase has a `share` of the material with its `error`, and leads in a share of the `area`.
    """

    label: str
    colour: str | None
    share: float | None = None
    error: float = math.nan
    area: float | None = None
    pattern: Literal["masked", "dotted"] = "masked"
    blend: str | None = None

    @property
    def name(self) -> str:
        """The label, or the start of a long group's."""
        return brief(self.label)

    @property
    def figure(self) -> str:
        """The share and its error, in words."""
        return "" if self.share is None else share_text(self.share, self.error)


def is_unknown(name: str) -> bool:
    """Return whether this is the fit's name for a phase that the library lacks."""
    return bool(re.fullmatch(r"unknown \d+", name))


def every_key(lcf: PhaseMaps) -> dict[int, Key]:
    """Return the key of each group by the index of its leader, the most material first."""
    areas = list(lcf.shares().values())
    if not any(areas):
        return {}  # A fit to noise names no phase, and uses up no colour.
    shares = {leader: lcf.composition[lcf.labels[leader]] for leader in lcf.leaders}
    ranked = sorted(shares, key=lambda leader: -shares[leader].share)
    library = tuple(name for name in lcf.phases if not is_unknown(name))  # which come and go
    colours = assign_colours(library, [lcf.phases[leader] for leader in ranked])
    return {
        n: Key(captions.plain(lcf.labels[n]), colours.get(lcf.phases[n], OTHER), *shares[n], areas[n]) for n in ranked
    }


def phase_keys(lcf: PhaseMaps) -> dict[int, Key]:
    """Return the keys of the groups that have a colour of their own, and under -1 that of all the others."""
    every = every_key(lcf)
    keys = {leader: key for leader, key in every.items() if key.colour != OTHER}
    if others := [key for key in every.values() if key.colour == OTHER and key.share]:
        keys[-1] = together(others)
    return keys


def together(keys: list[Key]) -> Key:
    """Return one key for several phases. Their errors are not independent, so the sum has none."""
    share, area = np.sum([(key.share or 0, key.area or 0) for key in keys], axis=0).tolist()
    return Key(f"{len(keys)} more", OTHER, share, area=area)


def absent(lcf: PhaseMaps) -> str:
    """Return the sentence that says how much of the references that were not found could still be there."""
    limits = sorted(lcf.upper_limits.items(), key=lambda item: -item[1])
    if not limits or lcf.provisional or lcf.dominant.max() < 0:
        return ""
    parts = [f"{brief(label)} {_ceiling(limit)}" for label, limit in limits[:_LIMITS_SHOWN]]
    if rest := limits[_LIMITS_SHOWN:]:
        parts.append(f"{len(rest)} more {_ceiling(rest[0][1])}")
    return f"Not found, with 95% upper limits: {', '.join(parts)}."


def _ceiling(limit: float) -> str:
    return f"<{min(math.ceil(1000 * limit) / 10 if limit < 0.01 else math.ceil(100 * limit), 100):g}%"

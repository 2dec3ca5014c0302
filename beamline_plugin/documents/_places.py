"""Telling apart the places of a scan's images, so that each has its own stack and none is averaged with another."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import isclose
from typing import NamedTuple

from beamline_analysis.data import Frame, FrameKey
from beamline_plans.metadata import SAME_ENERGY

from ._likeness import OVERLAP, UNLIKE, Likeness
from .state import StackState

# Between two energies a scan may follow its specimen out of the field, but not by this many widths.
_FAR = 2.0


class Span(NamedTuple):
    """What an image covers of one axis. A motor that stands still covers one position, known to within `slack`."""

    low: float
    high: float
    slack: float = 0.0

    @property
    def width(self) -> float:
        return self.high - self.low

    def overlap(self, other: "Span") -> float:
        """Return the length that two spans share, which is negative if there is a gap between them."""
        return min(self.high, other.high) - max(self.low, other.low)


@dataclass(frozen=True)
class Place:
    """Where an image was taken: a name that the documents give it, or else what it covers, by axis.

    `setting` is what the energy was set to, if the documents give that and not just a read-back.
    """

    name: str | None = None
    spans: Mapping[str, Span] = field(default_factory=dict)
    is_whole: bool = True
    setting: float | None = None

    def differences(self, other: "Place") -> list[str]:
        """Return the axes on which two images at one energy are not of the same field."""
        width = max if self.is_whole and other.is_whole else min
        pairs = self._pairs(other)
        return [axis for axis, a, b in pairs if a.overlap(b) + a.slack < OVERLAP * width(a.width, b.width)]

    def is_far_from(self, other: "Place") -> bool:
        widths = [max(a.width, b.width) for _, a, b in self._pairs(other)]
        return any(a.width and -a.overlap(b) > _FAR * max(widths) for _, a, b in self._pairs(other))

    def distance(self, other: "Place", axes: set[str]) -> float:
        return sum((a.low + a.high - b.low - b.high) ** 2 for axis, a, b in self._pairs(other) if axis in axes)

    def _pairs(self, other: "Place") -> Iterator[tuple[str, Span, Span]]:
        return ((axis, span, other.spans[axis]) for axis, span in self.spans.items() if axis in other.spans)


class Regions:
    """The stacks of one scan, one for each place.

    Motors move with the energy too, to keep the focus or to follow drift. So a new place shows itself when an energy
    is repeated elsewhere, and at a new energy an image joins the nearest place.
    """

    def __init__(self, first: StackState) -> None:
        self.stacks = [first]
        self._visits: dict[StackState, dict[FrameKey, tuple[float, Place]]] = {first: {}}
        self._axes: set[str] = set()  # on which the places differ
        self._firsts: dict[tuple[StackState, float], tuple[FrameKey, Likeness]] = {}
        self._repeated_ev: set[float] = set()
        self._unlike_ev: set[float] = set()
        self._is_mixed = False

    def stack_for(self, frame: Frame, place: Place) -> StackState | None:
        """Return the stack that a frame belongs to, which may be new, or None if the frame must be left out."""
        retaken = [stack for stack, visits in self._visits.items() if frame.key in visits]
        stack = retaken[0] if retaken else self._known(frame.requested_ev, place) or self._add(place)
        if frame.region is None:
            if place.name is None and not self._is_like_its_repeats(stack, frame):
                return None
            self._visits[stack][frame.key] = frame.requested_ev, place
        return stack

    def _known(self, energy_ev: float, place: Place) -> StackState | None:
        distances = {}
        for stack, visits in self._visits.items():
            if not visits:
                stack.region = stack.region or place.name
                return stack
            if (latest := next(reversed(visits.values()))[1]).name != place.name:
                continue
            repeats = [there for ev, there in visits.values() if _same_energy(ev, there, energy_ev, place)]
            if repeats and not (axes := place.differences(repeats[-1])):
                return stack
            if repeats:
                self._axes.update(axes)
            elif not place.is_far_from(latest):
                distances[stack] = latest
        axes = list(self._axes or place.spans)
        return min(distances, key=lambda stack: place.distance(distances[stack], set(axes)), default=None)

    def _add(self, place: Place) -> StackState:
        first, number = self.stacks[0], len(self.stacks) + 1
        first.region = first.region or "1"
        stack = first.another(number, place.name or str(number))
        self.stacks.append(stack)
        self._visits[stack] = {}
        return stack

    def _is_like_its_repeats(self, stack: StackState, frame: Frame) -> bool:
        """Catch places that the documents do not tell apart. A few odd repeats are retakes after beam dumps."""
        likeness = Likeness.of(frame)
        key, first = self._firsts.setdefault((stack, frame.requested_ev), (frame.key, likeness))
        if key == frame.key:
            self._firsts[stack, frame.requested_ev] = key, likeness
            return True
        self._repeated_ev.add(frame.requested_ev)
        if not self._is_mixed and likeness.differs_from(first):
            self._unlike_ev.add(frame.requested_ev)
        self._is_mixed |= len(self._unlike_ev) >= (2 if 2 * len(self._repeated_ev) > len(self._firsts) else 5)
        if not self._is_mixed:
            return True
        stack.report(
            f"Images at one energy differ by over {UNLIKE:.0%}, as those of different places do, so further repeats "
            "are left out and the maps may mix the earlier ones. Use region_stacks, or give the layout a `region`."
        )
        return False


def _same_energy(one_ev: float, one: Place, other_ev: float, other: Place) -> bool:
    return isclose(one_ev, other_ev, rel_tol=SAME_ENERGY) if one.setting is None else one.setting == other.setting

"""What to measure next, and who says so."""

from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from .frames import Region


class Request(NamedTuple):
    """A measurement: its energy, its region if not the whole image, and its dwell if not the set-up's."""

    energy_ev: float
    region: Region | None = None
    dwell_s: float | None = None


class Advice(NamedTuple):
    """The next request, or None to stop, and why."""

    request: Request | None
    reason: str

    @property
    def energy_ev(self) -> float | None:
        """The requested energy, or None to stop."""
        return None if self.request is None else self.request.energy_ev


class Advisor(Protocol):
    """What an adaptive plan asks for its next request."""

    def advise(self, candidates_ev: Sequence[float], remaining: int) -> Future[Advice]:
        """Choose among `candidates_ev`, given every frame emitted so far and `remaining` more to take. Never block."""

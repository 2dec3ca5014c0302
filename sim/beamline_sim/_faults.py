"""What can go wrong in the simulator."""

from dataclasses import dataclass
from math import exp, isfinite

from beamline_analysis.data import InputError

_FULL_CURRENT_MA = 400.0


@dataclass(frozen=True)
class Faults:
    """Faults to inject. By default there are none. Times are beamline time since the simulator was made.

    Attributes
    ----------
    drift_um_per_h : (float, float)
        How fast the specimen moves along y and x.
    beam_dumps : tuple of (float, float)
        The start and the length of each, in s.
    lifetime_h : float
        The ring current's decay time.
    dead_pixels, hot_pixels : float
        The share of the pixels that always read zero, and far too much.
    short_rows : float
        The chance that a flown row loses its last pixels.
    stuck_after : int, optional
        The monochromator never finishes the move after this many.
    energy_offset_ev : float
        How much higher the monochromator reads than the true energy.
    """

    drift_um_per_h: tuple[float, float] = (0.0, 0.0)
    beam_dumps: tuple[tuple[float, float], ...] = ()
    lifetime_h: float = float("inf")
    dead_pixels: float = 0.0
    hot_pixels: float = 0.0
    short_rows: float = 0.0
    stuck_after: int | None = None
    energy_offset_ev: float = 0.0

    def __post_init__(self) -> None:
        for name in ("dead_pixels", "hot_pixels", "short_rows"):
            if not 0 <= (share := getattr(self, name)) <= 1:
                raise InputError(f"{name} is {share}; give a share from 0 to 1")
        if not self.lifetime_h > 0:
            raise InputError(f"lifetime_h is {self.lifetime_h}; give a positive number")
        if not all(map(isfinite, (*self.drift_um_per_h, self.energy_offset_ev))):
            raise InputError("drift_um_per_h or energy_offset_ev is not finite; give numbers")

    def beam(self, time_s: float) -> float:
        """Return the ring current at a time, as a share of a full ring's."""
        dumped = any(start <= time_s < start + length for start, length in self.beam_dumps)
        return 0.0 if dumped else exp(-time_s / (3600 * self.lifetime_h))

    def ring_current_ma(self, time_s: float) -> float:
        return _FULL_CURRENT_MA * self.beam(time_s)

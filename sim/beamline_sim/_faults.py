"""What can go wrong in the simulator."""

from dataclasses import dataclass
from math import exp, isfinite

import numpy as np

from beamline_analysis.data import Floats, InputError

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
    resolution_ev : float
        The full width at half maximum of a Gaussian that blurs the spectra.
    self_absorption : float
        In fluorescence: the attenuation lengths, in and out, of a unit weight above the edge.
    dead_time_s : float
        How long the scanning detector is blind after each count.
    stray_light : float
        In transmission: the share of the beam that passes unabsorbed.
    frame_flicker, row_flicker : float
        The relative standard deviation of the detector's gain from frame to frame, and from row to row.
    bad_frames : tuple of (int, float)
        The number of each, from 0 with retakes counted, and its gain: 0 is a blank frame.
    dropouts : tuple of (float, float)
        The start and the length, in s, of times when the detector reads nothing. Like the gain, they show neither in
        the ring current nor in the monitor.
    """

    drift_um_per_h: tuple[float, float] = (0.0, 0.0)
    beam_dumps: tuple[tuple[float, float], ...] = ()
    lifetime_h: float = float("inf")
    dead_pixels: float = 0.0
    hot_pixels: float = 0.0
    short_rows: float = 0.0
    stuck_after: int | None = None
    energy_offset_ev: float = 0.0
    resolution_ev: float = 0.0
    self_absorption: float = 0.0
    dead_time_s: float = 0.0
    stray_light: float = 0.0
    frame_flicker: float = 0.0
    row_flicker: float = 0.0
    bad_frames: tuple[tuple[int, float], ...] = ()
    dropouts: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        for name in ("dead_pixels", "hot_pixels", "short_rows", "stray_light", "frame_flicker", "row_flicker"):
            if not 0 <= (share := getattr(self, name)) <= 1:
                raise InputError(f"{name} is {share}; give a share from 0 to 1")
        sizes = [(name, getattr(self, name)) for name in ("resolution_ev", "self_absorption", "dead_time_s")]
        for name, size in (*sizes, *(("a gain in bad_frames", gain) for _, gain in self.bad_frames)):
            if not (isfinite(size) and size >= 0):
                raise InputError(f"{name} is {size}; give zero or a positive number")
        if not self.lifetime_h > 0:
            raise InputError(f"lifetime_h is {self.lifetime_h}; give a positive number")
        if not all(map(isfinite, (*self.drift_um_per_h, self.energy_offset_ev))):
            raise InputError("drift_um_per_h or energy_offset_ev is not finite; give numbers")

    def beam(self, time_s: float) -> float:
        """Return the ring current at a time, as a share of a full ring's."""
        return 0.0 if _during(self.beam_dumps, time_s) else exp(-time_s / (3600 * self.lifetime_h))

    def ring_current_ma(self, time_s: float) -> float:
        return _FULL_CURRENT_MA * self.beam(time_s)


def _during(spells: tuple[tuple[float, float], ...], time_s: float) -> bool:
    return any(start <= time_s < start + length for start, length in spells)


class Gain:
    """The detector's gain, which is the same for all readings of a row, whichever detector takes them."""

    def __init__(self, faults: Faults, seed: int) -> None:
        self._faults, self._random = faults, np.random.default_rng([seed, 2])
        self._frame, self._energy_ev, self._row = -1, np.nan, np.nan
        self._frame_gain = self._row_gain = 1.0

    def of_rows(self, energy_ev: float, rows: Floats, times_s: Floats) -> Floats:
        """Return the (y,) gain of the rows that are read next. A new energy, or an earlier row, begins a frame."""
        faults, gains = self._faults, []
        for row, time_s in zip(rows, times_s, strict=True):
            if begins := energy_ev != self._energy_ev or row < self._row:
                self._frame += 1
                self._frame_gain = self._flicker(faults.frame_flicker) * dict(faults.bad_frames).get(self._frame, 1)
            if begins or row != self._row:
                self._row_gain = self._flicker(faults.row_flicker)
            self._energy_ev, self._row = energy_ev, row
            gains.append(0.0 if _during(faults.dropouts, time_s) else self._frame_gain * self._row_gain)
        return np.array(gains)

    def _flicker(self, spread: float) -> float:
        return max(self._random.normal(1, spread), 0.0)

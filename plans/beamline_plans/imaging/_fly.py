"""The row-by-row fly scan."""

from dataclasses import dataclass
from inspect import iscoroutinefunction
from math import ceil, isclose
from typing import Any, Literal, get_args

import bluesky.plan_stubs as bps
import numpy as np
from bluesky.protocols import Movable
from bluesky.utils import MsgGenerator, short_uid

from beamline_analysis.data import Floats, InputError

from .._steps.moves import ScanError, failing_clearly, move, name_of
from ..metadata import StackMetadata
from ._cameras import trigger
from ._rasters import Raster
from .shot import Shot, Timing, survey_grid

Binning = Literal["position", "time", "gate"]


@dataclass(frozen=True, kw_only=True)
class FlyRows(Raster):
    """Arm the detectors, then sweep the fast motor across a row. They give one array for each key.

    A row that comes short is kept, and the rest of it is NaN. One number, as from a monitor, holds for its whole row.

    Attributes
    ----------
    grid : Grid
    dwell_s : float
        The time to cross one pixel.
    snake : bool
        Whether every other row runs backwards.
    velocity : Movable and Readable
        The fast motor's speed. It is put back after each sweep.
    n_points : Movable
        How many bins the detectors split a sweep into.
    run_up_s : float, optional
        How long the motor takes to reach its speed. The sweep begins and ends that far outside the row. By default
        an ophyd motor's `acceleration`, and otherwise 0.
    binning : {"position", "time", "gate"}
        The detectors split the whole sweep into equal distances, or into `dwell_s` each from their trigger; the bins
        of the run-up are then dropped. Or a gate of their own has them count only within the row.
    """

    velocity: Any
    n_points: Movable[int]
    run_up_s: float | None = None
    binning: Binning = "position"

    def __post_init__(self) -> None:
        if self.binning not in get_args(Binning):
            raise InputError(f"binning is {self.binning!r}; choose from {', '.join(get_args(Binning))}")
        if self.run_up_s is not None and not self.run_up_s >= 0:
            raise InputError(f"run_up_s is {self.run_up_s}; give zero or a positive number")

    def usual_speed(self, stack: StackMetadata, timeout_s: float) -> MsgGenerator[float | None]:
        """Return the motor's speed, after putting it back if this stack was killed in a sweep."""
        now = yield from bps.rd(self.velocity, default_value=None)
        if now is None or stack.usual_speed is None:
            return stack.usual_speed if now is None else float(now)
        regions = [None, survey_grid(self, self.fields())] if stack.strategy == "survey" else [None]
        if not any(isclose(now, self._speed(self.grid.positions_um(region)[1]), rel_tol=0.01) for region in regions):
            return float(now)
        yield from move(self.velocity, stack.usual_speed, timeout_s)
        return stack.usual_speed

    def _step_um(self, x_um: Floats) -> float:
        return float(x_um[1] - x_um[0]) if x_um.size > 1 else self.grid.pixel_um[1]

    def _speed(self, x_um: Floats) -> float:
        return abs(self._step_um(x_um)) / self.grid.um_per_unit / self.dwell_s

    def _ramp(self) -> float:
        """Return the time to reach the speed, in dwells."""
        get = getattr(getattr(self.grid.x, "acceleration", None), "get", None)
        if self.run_up_s is None and get and not iscoroutinefunction(get):
            return float(get()) / self.dwell_s
        return (self.run_up_s or 0.0) / self.dwell_s

    def _run_up(self) -> tuple[float, int]:
        """Return the length of the run-up in pixels, and the number of bins that it fills."""
        ramp = round(self._ramp(), 6)
        # An even ramp covers half the distance that its time would at full speed.
        if self.binning == "time":
            return ceil(ramp) - ramp / 2, ceil(ramp)
        return ceil(ramp / 2), ceil(ramp / 2) if self.binning == "position" else 0

    def _path_um(self, x_um: Floats) -> Floats:
        margin_um = (0.5 + self._run_up()[0]) * self._step_um(x_um)
        return np.array([x_um[0] - margin_um, x_um[-1] + margin_um])

    def _scan_row(self, shot: Shot, x_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        (start_um, end_um), n_spare = self._path_um(x_um), self._run_up()[1]
        n_bins = x_um.size + 2 * n_spare
        yield from self._move(shot, self.grid.x, start_um)
        yield from move(self.n_points, n_bins, shot.timeout_s)
        shot.safety.borrowed[self.velocity] = yield from bps.rd(self.velocity)
        yield from self._set_speed(shot, x_um)
        yield from self._sweep(shot, end_um, n_bins * self.dwell_s)
        yield from shot.safety.give_back()
        for key, value in (yield from self._read(shot, lines, (n_bins,))).items():
            bins = np.ravel(value) if np.ndim(value) else np.full(n_bins, value)
            if np.nan_to_num(bins[n_bins:]).any():  # A waveform may be padded.
                raise ScanError(
                    f"{key!r} gave {bins.size} values for a row of {n_bins} bins; check that "
                    f"{name_of(self.n_points)} sets the detector's number of bins"
                )
            taken = bins[n_spare : n_spare + x_um.size]
            lines[key][: taken.size] = taken

    def _set_speed(self, shot: Shot, x_um: Floats) -> MsgGenerator[None]:
        """Set the speed and read it back, since a motor record clamps it without an error."""
        speed = self._speed(x_um)
        yield from move(self.velocity, speed, shot.timeout_s)
        accepted = yield from bps.rd(self.velocity, default_value=speed)
        # Within 1%, and with the row's last pixel less than half a pixel out.
        if not isclose(accepted, speed, rel_tol=min(0.01, 0.5 / x_um.size)):
            raise ScanError(
                f"{name_of(self.grid.x)} took a speed of {accepted:g}, where the row needs {speed:g}; change the "
                "dwell, or the motor's speed limits"
            )

    def _sweep(self, shot: Shot, end_um: float, duration_s: float) -> MsgGenerator[None]:
        group, timeout_s = short_uid("sweep"), shot.timeout_s + duration_s
        with failing_clearly(f"the sweep of {name_of(self.grid.x)}", timeout_s):
            yield from trigger(shot, group)
            yield from bps.abs_set(self.grid.x, float(end_um / self.grid.um_per_unit), group=group)
            yield from bps.wait(group, timeout=timeout_s)

    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        dwells = n_pixels + 2 * self._run_up()[0] + self._ramp()
        return dwells * self.dwell_s + timing.stage_settle_s + timing.readout_s

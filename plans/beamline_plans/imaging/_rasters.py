"""Image stubs that move the stage and assemble the image: a row-by-row fly scan and a point raster."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import numpy as np
from bluesky.protocols import Movable
from bluesky.utils import MsgGenerator, short_uid

from beamline_analysis.data import Floats, InputError, Region

from .._steps.moves import failing_clearly, move, name_of
from ._cameras import expose, read_values, trigger
from .shot import Fields, Image, ImageStub, Shot, Timing


@dataclass(frozen=True)
class Grid:
    """The pixels of a raster.

    Attributes
    ----------
    y, x : Movable
        The slow and the fast motor.
    shape : (int, int)
        Rows and columns.
    pixel_um : (float, float)
        The pitch along y and x.
    origin_um : (float, float)
        The centre of the first pixel, where y and x are lowest.
    um_per_unit : float
        1000 for motors in mm.
    """

    y: Movable[float]
    x: Movable[float]
    shape: tuple[int, int]
    pixel_um: tuple[float, float]
    origin_um: tuple[float, float] = (0.0, 0.0)
    um_per_unit: float = 1.0

    def __post_init__(self) -> None:
        if not (min(self.shape) >= 1 and min(self.pixel_um) > 0):
            raise InputError(f"a grid has shape {self.shape} and pixels of {self.pixel_um} um; give positive values")

    def positions_um(self, region: Region | None) -> tuple[Floats, Floats]:
        rows, columns = region or map(np.arange, self.shape)
        return self.origin_um[0] + rows * self.pixel_um[0], self.origin_um[1] + columns * self.pixel_um[1]


@dataclass(frozen=True)
class _Raster(ImageStub):
    grid: Grid
    dwell_s: float
    _: KW_ONLY
    snake: bool = False
    takes_regions = True

    def fields(self) -> Fields:
        return Fields(shape=self.grid.shape, pixel_um=self.grid.pixel_um, dwell_s=self.dwell_s)

    def motors(self) -> dict[Any, list[float]]:
        y_um, x_um = self.grid.positions_um(None)
        paths = {self.grid.y: y_um, self.grid.x: self._path_um(x_um)}
        return {motor: (path[[0, -1]] / self.grid.um_per_unit).tolist() for motor, path in paths.items()}

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        y_um, x_um = self.grid.positions_um(shot.region)
        stack = shot.stack
        wanted = [key for key in (stack.image_key, stack.i0_key, *stack.channel_keys.values()) if key]
        images = {key: np.full((y_um.size, x_um.size), np.nan, np.float32) for key in wanted}
        for row, position_um in enumerate(y_um + shot.offset_um[0]):
            if shot.faults:  # The beam has gone, so the rest would be wasted.
                break
            order = slice(None, None, -1 if self.snake and row % 2 else 1)
            yield from self._move(shot, self.grid.y, position_um)
            lines = {key: image[row, order] for key, image in images.items()}
            yield from self._scan_row(shot, self._path_um(x_um)[order] + shot.offset_um[1], lines)
            yield from shot.preview(row, images[stack.image_key][row])
        return Image(images)

    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        y_um, x_um = self.grid.positions_um(region)
        width_um = float(np.ptp(self._path_um(x_um)))
        n_returns = y_um.size % 2 if self.snake else y_um.size
        travel_um = 2 * float(np.ptp(y_um)) + n_returns * width_um
        row_s = 2 * timing.stage_settle_s + self._row_s(timing, x_um.size, width_um)
        return y_um.size * row_s + travel_um / timing.stage_um_per_s

    def _move(self, shot: Shot, motor: Movable[float], position_um: float) -> MsgGenerator[None]:
        return move(motor, float(position_um / self.grid.um_per_unit), shot.timeout_s)

    def _read(self, shot: Shot, wanted: Any, shape: tuple[int, ...] = ()) -> MsgGenerator[dict[str, Any]]:
        values = yield from read_values(shot, shape)
        if values and (missing := [key for key in wanted if key not in values]):
            raise InputError(f"no detector gives {missing[0]!r}; choose from {', '.join(values)}")
        return {key: values.get(key, np.nan) for key in wanted}

    def _path_um(self, x_um: Floats) -> Floats:
        """Return where the fast motor stops in a row."""
        return x_um

    @abstractmethod
    def _scan_row(self, shot: Shot, path_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        """Fill each line, in the order of travel."""

    @abstractmethod
    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        """Return the time of a row, from its first position."""


@dataclass(frozen=True)
class PointRaster(_Raster):
    """Step to each pixel and count there. The detectors give one number for each key.

    Attributes
    ----------
    grid : Grid
    dwell_s : float
        The counting time, as the detectors are set up.
    snake : bool
        Whether every other row runs backwards.
    """

    def _scan_row(self, shot: Shot, path_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        for column, position_um in enumerate(path_um):
            yield from self._move(shot, self.grid.x, position_um)
            yield from expose(shot, self.dwell_s)
            for key, value in (yield from self._read(shot, lines)).items():
                lines[key][column] = value

    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        steps_s = (n_pixels - 1) * timing.stage_settle_s + width_um / timing.stage_um_per_s
        return n_pixels * (self.dwell_s + timing.readout_s) + steps_s


@dataclass(frozen=True, kw_only=True)
class FlyRows(_Raster):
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
    """

    velocity: Any
    n_points: Movable[int]

    def _path_um(self, x_um: Floats) -> Floats:
        half_um = (x_um[1] - x_um[0] if x_um.size > 1 else self.grid.pixel_um[1]) / 2
        return np.array([x_um[0] - half_um, x_um[-1] + half_um])

    def _scan_row(self, shot: Shot, path_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        n_pixels = lines[shot.stack.image_key].size
        yield from self._move(shot, self.grid.x, path_um[0])
        yield from move(self.n_points, n_pixels, shot.timeout_s)
        usual = yield from bps.rd(self.velocity)
        yield from bpp.finalize_wrapper(
            self._sweep(shot, path_um / self.grid.um_per_unit, n_pixels * self.dwell_s),
            lambda: move(self.velocity, usual, shot.timeout_s),
        )
        for key, value in (yield from self._read(shot, lines, (n_pixels,))).items():
            taken = np.ravel(value)[:n_pixels] if np.ndim(value) else np.full(n_pixels, value)
            lines[key][: taken.size] = taken

    def _sweep(self, shot: Shot, ends: Floats, duration_s: float) -> MsgGenerator[None]:
        group, timeout_s = short_uid("sweep"), shot.timeout_s + duration_s
        yield from move(self.velocity, float(np.ptp(ends)) / duration_s, shot.timeout_s)
        with failing_clearly(f"the sweep of {name_of(self.grid.x)}", timeout_s):
            yield from trigger(shot, group)
            yield from bps.abs_set(self.grid.x, float(ends[1]), group=group)
            yield from bps.wait(group, timeout=timeout_s)

    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        return n_pixels * self.dwell_s + timing.stage_settle_s + timing.readout_s

"""Image stubs that move the stage and assemble the image, and the simplest of them, a point raster."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from bluesky.protocols import Movable
from bluesky.utils import MsgGenerator

from beamline_analysis.data import Floats, InputError, Region

from .._steps.moves import move
from ._cameras import expose, read_values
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
    is_calibrated : bool
        False if the pitch only steers the motors and is not the specimen's scale. The run then has no pixel size.
    """

    y: Movable[float]
    x: Movable[float]
    shape: tuple[int, int]
    pixel_um: tuple[float, float]
    origin_um: tuple[float, float] = (0.0, 0.0)
    um_per_unit: float = 1.0
    is_calibrated: bool = True

    def __post_init__(self) -> None:
        if not (min(self.shape) >= 1 and min(self.pixel_um) > 0):
            raise InputError(f"a grid has shape {self.shape} and pixels of {self.pixel_um} um; give positive values")

    def positions_um(self, region: Region | None) -> tuple[Floats, Floats]:
        rows, columns = region or map(np.arange, self.shape)
        return self.origin_um[0] + rows * self.pixel_um[0], self.origin_um[1] + columns * self.pixel_um[1]


@dataclass(frozen=True)
class Raster(ImageStub):
    grid: Grid
    dwell_s: float
    _: KW_ONLY
    snake: bool = False
    takes_regions = True

    def fields(self) -> Fields:
        grid = self.grid
        pixel_um = grid.pixel_um if grid.is_calibrated else None
        return Fields(shape=grid.shape, pixel_um=pixel_um, dwell_s=self.dwell_s, origin_um=grid.origin_um)

    def motors(self) -> dict[Any, list[float]]:
        y_um, x_um = self.grid.positions_um(None)
        paths = {self.grid.y: y_um, self.grid.x: self._path_um(x_um)}
        return {motor: (path[[0, -1]] / self.grid.um_per_unit).tolist() for motor, path in paths.items()}

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        y_um, x_um = self.grid.positions_um(shot.region)
        stack = shot.stack
        named = (stack.image_key, stack.i0_key, stack.flat_key, stack.dark_key, *stack.channel_keys.values())
        wanted = [key for key in named if key]
        images = {key: np.full((y_um.size, x_um.size), np.nan, np.float32) for key in wanted}
        for row, position_um in enumerate(y_um + shot.offset_um[0]):
            if shot.faults:  # The beam has gone, so the rest would be wasted.
                break
            order = slice(None, None, -1 if self.snake and row % 2 else 1)
            yield from self._move(shot, self.grid.y, position_um)
            lines = {key: image[row, order] for key, image in images.items()}
            yield from self._scan_row(shot, x_um[order] + shot.offset_um[1], lines)
            shot.unfinished.update(images)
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
        """Return where the fast motor stops in a row of these pixels, which are in the order of travel."""
        return x_um

    @abstractmethod
    def _scan_row(self, shot: Shot, x_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        """Fill each line, in the order of travel."""

    @abstractmethod
    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        """Return the time of a row, from its first position."""


@dataclass(frozen=True)
class PointRaster(Raster):
    """Step to each pixel and count there. The detectors give one number for each key.

    Attributes
    ----------
    grid : Grid
    dwell_s : float
        The counting time, as the detectors are set up.
    snake : bool
        Whether every other row runs backwards.
    """

    def _scan_row(self, shot: Shot, x_um: Floats, lines: dict[str, Floats]) -> MsgGenerator[None]:
        for column, position_um in enumerate(x_um):
            yield from self._move(shot, self.grid.x, position_um)
            yield from expose(shot, self.dwell_s)
            for key, value in (yield from self._read(shot, lines)).items():
                lines[key][column] = value

    def _row_s(self, timing: Timing, n_pixels: int, width_um: float) -> float:
        steps_s = (n_pixels - 1) * timing.stage_settle_s + width_um / timing.stage_um_per_s
        return n_pixels * (self.dwell_s + timing.readout_s) + steps_s

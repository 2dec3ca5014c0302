"""What an image stub or a hook is given, and what an image stub must offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator

from beamline_analysis.data import Floats, InputError, Region, Signal

from .. import metadata as keys
from .._steps.beam import Shutter
from .._steps.events import Events
from .._steps.interruptions import Interruptions
from .._steps.moves import move
from .._steps.safety import Safety
from ..sums import Bins, Keys

MAX_SHARE = 0.03
_STEP = 6


@dataclass(frozen=True)
class Fields:
    """What the detectors' readings mean. A detector may offer the same as a dictionary named `image_hints`.

    Attributes
    ----------
    image_key : str or list of str, optional
        The data key of the signal, or several to add. By default, the first detector's only image, or its only
        hinted reading.
    signal : {"transmission", "fluorescence", "absorbance"}, optional
    i0_key : str, optional
        The data key of the incident-beam monitor.
    channel_keys : mapping, optional
        The data keys of other images, by channel name. A list of keys is added up.
    shape : (int, int), optional
    pixel_um : (float, float), optional
        Along y and x. A raster stub knows both from its grid.
    dwell_s : float, optional
        The counting time of a pixel, or a camera's exposure.
    flat_key, dark_key : str, optional
        The data keys of a camera's flat and dark images.
    bins : (int, int) or list of them, optional
        If the signal is a spectrum per pixel and detector element: the first bin to sum, and the one after the last.
    channel_bins : mapping, optional
        Other windows of those spectra, by channel name.
    dead_time_key : str or list of str, optional
        The data key of a factor that multiplies the counts, or one for each image key or element.
    origin_um : (float, float), optional
        Where the stage is at the first pixel. A raster stub knows it from its grid.
    """

    image_key: Keys | None = None
    signal: Signal | None = None
    i0_key: str | None = None
    channel_keys: Mapping[str, Keys] | None = None
    shape: tuple[int, int] | None = None
    pixel_um: tuple[float, float] | None = None
    dwell_s: float | None = None
    flat_key: str | None = None
    dark_key: str | None = None
    bins: Bins | None = None
    channel_bins: Mapping[str, Bins] | None = None
    dead_time_key: Keys | None = None
    origin_um: tuple[float, float] | None = None


@dataclass(frozen=True)
class Timing:
    """A beamline's overheads, for a dry run.

    Attributes
    ----------
    mono_ev_per_s, mono_settle_s : float
        The speed of an energy move, and the fixed cost of each.
    stage_um_per_s, stage_settle_s : float
        The same for the sample stage and the zone plate, when not flying.
    shutter_s : float
        To open or to close.
    readout_s : float
        The dead time of each detector trigger.
    other_s : float
        Everything else at each energy, such as hooks. If given, it includes the user's own image plan.
    """

    mono_ev_per_s: float = float("inf")
    mono_settle_s: float = 0.0
    stage_um_per_s: float = float("inf")
    stage_settle_s: float = 0.0
    shutter_s: float = 0.0
    readout_s: float = 0.0
    other_s: float = 0.0

    def stage_s(self, distance_um: float) -> float:
        """Return the time of one stage move."""
        return abs(distance_um) / self.stage_um_per_s + self.stage_settle_s


@dataclass(frozen=True, eq=False)
class Shot:
    """One attempt at one frame.

    Attributes
    ----------
    energy_ev : float
        The requested energy.
    number : int
        The frame's place in its stream.
    uid : str
        The stack's run.
    detectors : sequence of Readable
    stack : StackMetadata
    region : Region, optional
        The only rows and columns to take, in a partial frame.
    offset_um : (2,) array
        Added to a raster's (y, x) positions for the rest of the run. A re-centring hook changes it.
    shutter : Shutter, optional
    timeout_s : float
        The longest that a move may take.
    faults : list
        Anything appended marks the frame as spoiled, so that it is taken again.
    unfinished : dict
        A raster's images so far, by data key. If the scan ends before they do, they are stored as a spoiled frame.
    """

    energy_ev: float
    number: int
    uid: str
    detectors: Sequence[Readable[Any]]
    stack: keys.StackMetadata
    region: Region | None
    offset_um: Floats
    shutter: Shutter | None
    timeout_s: float
    events: Events = field(repr=False)
    interruptions: Interruptions = field(repr=False)
    safety: Safety = field(repr=False)
    faults: list[Any] = field(default_factory=list)
    unfinished: dict[str, Floats] = field(default_factory=dict, repr=False)

    def set_shutter(self, *, opened: bool) -> MsgGenerator[None]:
        """Open or close the shutter, if there is one."""
        if self.shutter is not None:
            yield from move(self.shutter.device, self.shutter.open if opened else self.shutter.closed, self.timeout_s)

    def preview(self, row: int, values: Floats) -> MsgGenerator[None]:
        """Show a finished (x,) row of a full image to the live views."""
        if self.region is None:
            place = {keys.FRAME_NUMBER: self.number, keys.REQUESTED_EV: self.energy_ev, keys.ROW_NUMBER: row}
            yield from self.events.emit(keys.PREVIEW_STREAM, {**place, keys.ROW_VALUES: values.copy()})


Hook = Callable[[Shot], MsgGenerator[Any]]


@dataclass(frozen=True)
class Image:
    """What goes into a frame's event: values by data key, and devices to read."""

    values: Mapping[str, Any] = field(default_factory=dict)
    devices: Sequence[Readable[Any]] = ()


class ImageStub(ABC):
    """A way to take one image."""

    takes_regions: ClassVar[bool] = False
    stages_detectors: ClassVar[bool] = False

    @abstractmethod
    def take(self, shot: Shot) -> MsgGenerator[Image]:
        """Take the image. The energy is set and the shutter is open."""

    @abstractmethod
    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return how long an image takes."""

    def fields(self) -> Fields:
        """Return what the stub itself knows about its images."""
        return Fields()

    def motors(self) -> dict[Any, list[float]]:
        """Return each motor that the stub moves, with its extreme positions where they are known."""
        return {}

    def usual_speed(self, stack: keys.StackMetadata, timeout_s: float) -> MsgGenerator[float | None]:
        """Before a run, return the speed to leave the stage at, if the stub changes it."""
        yield from ()
        return None


def survey_grid(stub: ImageStub, fields: Fields) -> Region:
    """Return every 6th row and column from the 4th, or a coarser grid if that is over 3% of the pixels."""
    if not stub.takes_regions:
        raise InputError(
            f"{type(stub).__name__} takes every pixel at once, so it cannot survey a few of them; use a scanning "
            "image stub, or another method"
        )
    if fields.shape is None:
        raise InputError("a survey needs the image's shape; give Setup(fields=Fields(shape=...))")
    n_rows, n_columns = fields.shape
    for step in range(_STEP, 2 * min(fields.shape)):
        rows, columns = np.arange(step // 2, n_rows, step), np.arange(step // 2, n_columns, step)
        if 0 < rows.size * columns.size <= MAX_SHARE * n_rows * n_columns:
            return Region(rows, columns)
    raise InputError(f"an image of {n_rows} x {n_columns} pixels is too small to survey; use another method")

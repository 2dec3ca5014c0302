"""Image stubs that leave the pixels to a detector, or to the user's own plan."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import numpy as np
from bluesky.protocols import Movable, Status, Triggerable
from bluesky.utils import MsgGenerator, short_uid

from beamline_analysis.data import InputError, Region

from .. import metadata as keys
from .._steps.moves import failing_clearly, move, name_of
from .._steps.nesting import nested
from ..sums import sources, with_sums
from .shot import Fields, Hook, Image, ImageStub, Shot, Timing


def trigger(shot: Shot, group: str) -> MsgGenerator[list[Status]]:
    statuses = []
    for detector in shot.detectors:
        if isinstance(detector, Triggerable):
            statuses.append((yield from bps.trigger(detector, group=group)))
    return statuses


def expose(shot: Shot, counting_s: float | None) -> MsgGenerator[None]:
    """Trigger the detectors and wait. An unknown counting time is taken to be as long as the longest move."""
    group, pauses = short_uid("expose"), shot.interruptions.count
    timeout_s = shot.timeout_s + 10 * (counting_s or max(shot.timeout_s, shot.stack.dwell_s or 0))
    with failing_clearly(f"the exposure of {name_of(shot.detectors[0])}", timeout_s):
        statuses = yield from trigger(shot, group)
        yield from bps.wait(group, timeout=timeout_s)
        if shot.interruptions.count != pauses:  # Only a shielded exposure gets here. The pause cancelled its wait.
            shot.faults.append("paused")
            while not all(status.done for status in statuses):
                yield from bps.wait_for([lambda: _until_done(statuses)], timeout=timeout_s)


async def _until_done(statuses: list[Status]) -> None:
    while not all(status.done for status in statuses):
        await asyncio.sleep(0.01)


def read_values(shot: Shot, shape: tuple[int, ...] | None = None) -> MsgGenerator[dict[str, Any]]:
    """Read the detectors outside any event, and return their values and sums for the pixels in `shape`, by key."""
    values = {}
    for detector in shot.detectors:
        reading = yield from bps.read(detector)
        values.update({key: item["value"] for key, item in (reading or {}).items()})
    return values and with_sums(values, shot.stack.sums, shape)


@dataclass(frozen=True)
class Camera(ImageStub):
    """One trigger gives the whole image, inline or in a file that the detector writes. This is the default stub.

    Attributes
    ----------
    exposure_s : float, optional
        How long the detector counts, as it is set up. An exposure may take ten times that, plus `Setup.timeout_s`.
        Without it, an exposure may take eleven times `timeout_s`, which is 55 minutes by default.
    """

    exposure_s: float | None = None

    def fields(self) -> Fields:
        """Give the exposure as the dwell."""
        return Fields(dwell_s=self.exposure_s)

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        # Every image in a detector's file needs its event, or later frames would be paired with the wrong images.
        shot.interruptions.shielded = any(hasattr(detector, "collect_asset_docs") for detector in shot.detectors)
        yield from expose(shot, self.exposure_s)
        return Image(devices=shot.detectors)

    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return the exposure and the read-out."""
        return (self.exposure_s or fields.dwell_s or 0.0) + timing.readout_s


@dataclass(frozen=True)
class FlatFieldCamera(ImageStub):
    """A full-field camera with inline images: the specimen, a flat with it moved aside, and a dark.

    Attributes
    ----------
    motor : Movable
        Takes the specimen out of the beam.
    in_position, out_position : float
    """

    motor: Movable[float]
    in_position: float
    out_position: float

    def fields(self) -> Fields:
        """Name the flat and dark images."""
        return Fields(signal="transmission", flat_key="flat", dark_key="dark")

    def motors(self) -> dict[Any, list[float]]:
        """Return the motor and its two positions."""
        return {self.motor: [self.in_position, self.out_position]}

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        """Expose three times, and leave the specimen in place whatever happens."""
        if shot.shutter is None:
            raise InputError("a dark image needs a shutter; give Setup one")
        flat = yield from bpp.finalize_wrapper(
            self._flat(shot), lambda: move(self.motor, self.in_position, shot.timeout_s)
        )
        image = yield from self._expose(shot)
        yield from shot.set_shutter(opened=False)
        dark = yield from self._expose(shot)
        return Image({shot.stack.image_key: image, "flat": flat, "dark": dark})

    def _flat(self, shot: Shot) -> MsgGenerator[Any]:
        yield from move(self.motor, self.out_position, shot.timeout_s)
        return (yield from self._expose(shot))

    def _expose(self, shot: Shot) -> MsgGenerator[Any]:
        yield from expose(shot, shot.stack.dwell_s)
        return np.array((yield from read_values(shot))[shot.stack.image_key])

    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return three exposures, and the moves out and in."""
        moves_s = 2 * timing.stage_s(self.out_position - self.in_position)
        return 3 * ((fields.dwell_s or 0.0) + timing.readout_s) + moves_s


@dataclass(frozen=True)
class Scanner(ImageStub):
    """A scan controller that rasters the whole image on one trigger.

    Attributes
    ----------
    window : Movable
        Set to the (rows, columns) of a partial frame, and to None for a full image.
    """

    window: Movable[Any]
    takes_regions = True

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        yield from move(self.window, shot.region, shot.timeout_s)
        yield from expose(shot, shot.stack.dwell_s and shot.stack.shape and shot.stack.dwell_s * prod(shot.stack.shape))
        return Image(devices=shot.detectors)

    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return the counting time, and a read-out for each row."""
        n_rows, n_columns = (fields.shape or (0, 0)) if region is None else map(len, region)
        return n_rows * (n_columns * (fields.dwell_s or 0.0) + timing.readout_s)


@dataclass(frozen=True)
class OwnPlan(ImageStub):
    """The user's plan as the image stub. It stages its own detectors, as Bluesky's plans do.

    It may open its own run, or return the (y, x) image, or return images by data key. If it does none of these, the
    detectors are read when it ends.
    """

    plan: Hook
    stages_detectors = True

    def take(self, shot: Shot) -> MsgGenerator[Image]:
        frame = {"run": shot.uid, keys.FRAME_NUMBER: shot.number, keys.REQUESTED_EV: shot.energy_ev}
        result, uid = yield from nested(self.plan(shot), {keys.INNER_KEY: frame})
        if isinstance(result, np.ndarray):
            result = {shot.stack.image_key: result}
        arrays = result if isinstance(result, Mapping) else {}
        if isinstance(arrays.get(sources(shot.stack.image_key, shot.stack.sums, arrays)[0]), np.ndarray):
            # Floats throughout, since the first frame fixes the stored type of each key.
            return Image({key: np.array(value, dtype=float)[()] for key, value in result.items()})
        return Image(devices=shot.detectors) if uid is None else Image({keys.IMAGE_RUN: uid})

    def duration_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return the counting time and a read-out for each row, unless `Timing.other_s` has it. NaN if unknown."""
        if timing.other_s:
            return 0.0
        if not (fields.shape and fields.dwell_s):
            return float("nan")
        return fields.shape[0] * (fields.shape[1] * fields.dwell_s + timing.readout_s)

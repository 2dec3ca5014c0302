"""One run of a stack, and the taking of each frame in it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import numpy as np
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator

from beamline_analysis.data import InputError, Region

from .. import metadata as keys
from .._setup import Setup
from .._steps.events import Events
from .._steps.interruptions import Interruptions
from .._steps.moves import ScanError, energy_axis, is_out_of_reach, move, name_of, settle, with_timeout
from .._steps.nesting import nested
from .._steps.safety import Safety
from .._steps.staging import Staging
from ..imaging.shot import Hook, Image, Shot
from ..sums import sources

logger = logging.getLogger(__name__)

_MAX_RETAKES = 10


class Acquisition:
    """The run of one stack. The plans are loops over `frame`, and a beamline can write its own.

    Parameters
    ----------
    detectors : sequence of Readable
    mono : Movable and Readable
    setup : Setup
    stack : StackMetadata
    """

    def __init__(self, detectors: Sequence[Readable[Any]], mono: Any, setup: Setup, stack: keys.StackMetadata) -> None:
        self.detectors, self.mono, self.setup, self.stack = list(detectors), energy_axis(mono), setup, stack
        self._safety = Safety(setup.shutter, self.detectors, setup.timeout_s)
        self.interruptions = Interruptions(self._safety.at_once)
        self.events = Events(self.interruptions)
        self._staging = Staging([] if setup.stub.stages_detectors else detectors)
        self._uid = ""
        self._began = 0.0
        self._offset_um = np.zeros(2)
        self._beam_was_lost = self._is_waiting = False
        self._exposing: tuple[Shot, float] | None = None  # with its energy's read-back

    def run(self, loop: Callable[[], MsgGenerator[Any]], md: Mapping[str, Any]) -> MsgGenerator[str]:
        """Stage, open the run, run `loop()`, and leave the beamline safe whatever happens. Return its uid."""

        def opened() -> MsgGenerator[None]:
            self._began = self.setup.clock.now()
            if (shutter := self.setup.shutter) is not None:
                yield from move(shutter.device, shutter.closed, self.setup.timeout_s)
            try:
                yield from bpp.contingency_wrapper(loop(), except_plan=self._after_failure)
            except GeneratorExit:
                if self._uid:  # A halt, and not the end of a plan that is only being listed.
                    self._safety.at_once()
                raise

        def note_uid(name: str, start: Mapping[str, Any]) -> None:
            self._uid = self._uid or start["uid"]

        def staged() -> MsgGenerator[None]:
            usual_speed = yield from self.setup.stub.usual_speed(self.stack, self.setup.timeout_s)
            self.stack = replace(self.stack, usual_speed=usual_speed)
            yield from self._staging.around(bpp.run_wrapper(opened(), md={**self._describe(), **md}))

        yield from self.interruptions.watch(bpp.subs_wrapper(staged(), {"start": [note_uid], "all": [self.events]}))
        return self._uid

    def _describe(self) -> dict[str, Any]:
        motors = [name_of(motor) for motor in (self.mono, *self.setup.stub.motors())]
        return {
            "detectors": [name_of(detector) for detector in self.detectors],
            "motors": motors,
            "num_points": len(self.stack.energies_ev),
            "hints": {"dimensions": [([keys.READBACK_EV], keys.FRAME_STREAM)]},
            **self.stack.to_start(),
        }

    def frame(self, number: int, energy_ev: float, region: Region | None = None) -> MsgGenerator[None]:
        """Take and store one good frame, however often the beam drops or the scan is paused.

        Parameters
        ----------
        number : int
            The frame's place in its stream.
        energy_ev : float
        region : Region, optional
            The rows and columns of a partial frame.
        """
        setup, n_spoiled = self.setup, 0
        shared = self._offset_um, setup.shutter, setup.timeout_s, self.events, self.interruptions, self._safety
        while True:
            yield from bps.checkpoint()
            shot = Shot(float(energy_ev), int(number), self._uid, self.detectors, self.stack, region, *shared)
            stored: list[int] = []
            pauses = self.interruptions.count
            try:
                finished = yield from self.interruptions.attempt(self._take(shot, stored))
            except Exception as error:
                if not is_out_of_reach(error):
                    raise
                raise ScanError(
                    f"a device did not answer at {energy_ev:g} eV ({error}); check it, then resume"
                ) from error
            if stored and self.events.count > stored[0] and not shot.faults:
                break
            if finished and not shot.faults:  # A plan that is only being listed saves nothing.
                break
            if self.interruptions.count == pauses:
                n_spoiled += 1
                logger.warning("the image at %g eV was spoiled; taking it again", energy_ev)
            if n_spoiled > (setup.beam.max_retakes if setup.beam else _MAX_RETAKES):
                raise ScanError(f"the image at {energy_ev:g} eV was spoiled {n_spoiled} times; resume with steady beam")
        self._check_keys()
        for hook in setup.after_image:
            yield from self.interruptions.complete(partial(self._hook, hook, shot))

    def _take(self, shot: Shot, stored: list[int]) -> MsgGenerator[None]:
        """Make one attempt. Just before saving, put the number of events so far in `stored`."""
        setup = self.setup
        yield from self._safety.give_back()  # A pause could not wait for it.
        if setup.beam is not None:
            yield from setup.beam.wait(setup.clock, was_lost=self._beam_was_lost, tell=self._tell_beam)
            self._beam_was_lost = False
            if self._is_waiting:  # also after a pause that cut the wait short
                yield from self._tell_beam("ready")
        yield from self._move_energy(shot.energy_ev)
        for hook in setup.before_image:
            yield from self._hook(hook, shot)
        yield from self._staging.take_back()
        readback_ev = yield from self._read_energy(shot.energy_ev)
        self._exposing = shot, readback_ev
        image = yield from self._expose(shot)
        self._exposing = None
        try:
            yield from shot.set_shutter(opened=False)
        except ScanError:  # The image is good, and may have taken an hour.
            with suppress(Exception):  # If its detector has gone too, the shutter's fault is the one to tell.
                yield from self._store(shot, image, readback_ev, stored)
            raise
        yield from self._store(shot, image, readback_ev, stored)

    def _tell_beam(self, state: keys.BeamState) -> MsgGenerator[None]:
        self._is_waiting = True
        elapsed_s = float(self.setup.clock.now() - self._began)
        yield from self.events.emit(keys.BEAM_STREAM, {keys.BEAM_STATE: state, keys.ELAPSED_S: elapsed_s})
        self._is_waiting = state != "ready"

    def _after_failure(self, error: Exception) -> MsgGenerator[None]:
        """Make the beamline safe, and then store the rows that a raster had finished, as a spoiled frame."""
        yield from self._safety.after(error)
        if self._exposing is None or not self._exposing[0].unfinished:
            return
        shot, readback_ev = self._exposing
        shot.faults.append("unfinished")
        with suppress(Exception):  # The failure may have cut an event short.
            yield from bps.drop()
        with suppress(Exception):  # The first fault is the one to tell.
            yield from self._store(shot, Image(shot.unfinished), readback_ev, [])

    def _store(self, shot: Shot, image: Image, readback_ev: float, stored: list[int]) -> MsgGenerator[None]:
        values = {
            **image.values,
            keys.FRAME_NUMBER: shot.number,
            keys.REQUESTED_EV: shot.energy_ev,
            keys.READBACK_EV: readback_ev,
            keys.BEAM_OK: int(not shot.faults),
            keys.ELAPSED_S: float(self.setup.clock.now() - self._began),
        }
        if shot.region is not None:
            values |= {keys.REGION_ROWS: shot.region.rows, keys.REGION_COLUMNS: shot.region.columns}
        stored.append(self.events.count)
        stream = keys.FRAME_STREAM if shot.region is None else keys.PARTIAL_STREAM
        yield from self.events.emit(stream, values, image.devices)

    def _expose(self, shot: Shot) -> MsgGenerator[Image]:
        beam = self.setup.beam

        def lose_beam() -> None:
            self._beam_was_lost = True
            shot.faults.append("no beam")

        def check_beam() -> MsgGenerator[None]:
            if beam is not None and not (yield from beam.is_on()):
                lose_beam()

        yield from shot.set_shutter(opened=True)
        with beam.watching(lose_beam) if beam else nullcontext():
            yield from check_beam()
            image = yield from self.setup.stub.take(shot)
            yield from check_beam()
        if (shutter := shot.shutter) and shutter.tripped and (yield from bps.rd(shutter.tripped)):
            shot.faults.append("the shutter closed")
        return image

    def _move_energy(self, energy_ev: float) -> MsgGenerator[None]:
        setup = self.setup
        from_ev = (yield from self._read_energy(energy_ev)) if setup.backlash_ev else energy_ev
        for stop_ev in setup.stops_ev(from_ev, energy_ev):
            if setup.move_energy is None:
                yield from move(self.mono, stop_ev / setup.ev_per_unit, setup.timeout_s)
            else:
                own = with_timeout(setup.move_energy(stop_ev), f"the move to {stop_ev:g} eV", setup.timeout_s)
                yield from nested(own, {})
            read, tolerance_ev = partial(self._read_energy, stop_ev), setup.tolerance_at(stop_ev)
            reached_ev = yield from settle(read, stop_ev, tolerance_ev, setup.clock, setup.timeout_s)
            if not abs(reached_ev - stop_ev) <= tolerance_ev:
                raise ScanError(
                    f"{name_of(self.mono)} reads {reached_ev:.2f} eV after a move to {stop_ev:.2f} eV, which is beyond "
                    f"the tolerance of {tolerance_ev:.2g} eV; check the device, then resume"
                )
        if (plate := setup.zone_plate) is not None:
            yield from move(plate.motor, plate.position_at(energy_ev), setup.timeout_s)

    def _read_energy(self, default_ev: float) -> MsgGenerator[float]:
        scale = self.setup.ev_per_unit
        return float((yield from bps.rd(self.mono, default_value=default_ev / scale))) * scale

    def _hook(self, hook: Hook, shot: Shot) -> MsgGenerator[Any]:
        return self._staging.lend(nested(hook(shot), {}))

    def _check_keys(self) -> None:
        """Stop after the first frame, and not after a night, if the analysis could not find its data."""
        stack = self.stack
        for found in (self.events.data_keys.get(stream) for stream in (keys.FRAME_STREAM, keys.PARTIAL_STREAM)):
            if not found or keys.IMAGE_RUN in found:
                continue
            named = [key for key in (stack.image_key, stack.i0_key, *stack.channel_keys.values()) if key]
            for key in (source for name in named for source in sources(name, stack.sums, found)):
                if key not in found:
                    raise InputError(f"no detector gives {key!r}; choose from {', '.join(sorted(found))}")
            image = found[sources(stack.image_key, stack.sums, found)[0]]
            if "external" not in image and len(image["shape"]) < (1 if stack.shape else 2):
                raise InputError(
                    f"{stack.image_key!r} has shape {tuple(image['shape'])}, which is no image; name the image, and "
                    "the shape of a flat one, with Setup(fields=Fields(image_key=..., shape=...))"
                )

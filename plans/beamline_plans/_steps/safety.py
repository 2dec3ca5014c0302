"""Leaving the beamline safe when a scan pauses, fails or is aborted."""

import logging
from collections.abc import Sequence
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.protocols import Stoppable
from bluesky.utils import MsgGenerator

from .beam import Shutter
from .moves import move, name_of

logger = logging.getLogger(__name__)


class Safety:
    """Closes the shutter, stops the detectors and puts settings back. The RunEngine itself stops the motors.

    Attributes
    ----------
    borrowed : dict
        The usual value of each setting that a step has changed for now, by device.
    """

    def __init__(self, shutter: Shutter | None, detectors: Sequence[Any], timeout_s: float) -> None:
        self.borrowed: dict[Any, Any] = {}
        self._shutter, self._detectors, self._timeout_s = shutter, detectors, timeout_s

    def at_once(self) -> None:
        """Act without waiting, for a pause or a halt, when no message can be sent."""
        closing = {self._shutter.device: self._shutter.closed} if self._shutter else {}
        for device, value in {**closing, **self.borrowed}.items():
            try:
                device.set(value)
            except Exception as error:  # noqa: BLE001 - the next device must still have its turn
                logger.error("could not set %s to %s: %s", name_of(device), value, error)

    def give_back(self) -> MsgGenerator[None]:
        """Put back what was borrowed, and wait for it."""
        for device, value in list(self.borrowed.items()):
            yield from move(device, value, self._timeout_s)
            del self.borrowed[device]

    def after(self, error: Exception) -> MsgGenerator[None]:
        """Act after a failure, the shutter first. A second failure becomes a note on the first, and hides nothing."""
        steps: list[tuple[MsgGenerator[Any], str]] = []
        if shutter := self._shutter:
            closing = move(shutter.device, shutter.closed, self._timeout_s)
            steps.append((closing, f"{name_of(shutter.device)} could not be closed, and may still be open"))
        for detector in self._detectors:
            if isinstance(detector, Stoppable):
                steps.append((bps.stop(detector), f"{name_of(detector)} could not be stopped"))
        for device, value in self.borrowed.items():
            steps.append((move(device, value, self._timeout_s), f"{name_of(device)} could not be put back to {value}"))
        for step, fault in steps:
            try:
                yield from step
            except Exception as second:  # noqa: BLE001 - any failure here must be told, and must not propagate
                logger.error("%s: %s", fault, second)
                error.add_note(fault)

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
                device.put(value) if _is_stuck(device) else device.set(value)
            except Exception as error:  # noqa: BLE001 - the next device must still have its turn
                logger.error("could not set %s to %s: %s", name_of(device), value, error)

    def give_back(self) -> MsgGenerator[None]:
        """Put back what was borrowed, and wait for it."""
        for device, value in list(self.borrowed.items()):
            yield from self._move(device, value)
            del self.borrowed[device]

    def after(self, error: Exception) -> MsgGenerator[None]:
        """Act after a failure, the shutter first. A second failure becomes a note on the first, and hides nothing."""
        steps: list[tuple[MsgGenerator[Any], str]] = []
        if shutter := self._shutter:
            closing = self._move(shutter.device, shutter.closed)
            steps.append((closing, f"{name_of(shutter.device)} could not be closed, and may still be open"))
        for detector in self._detectors:
            if isinstance(detector, Stoppable):
                steps.append((bps.stop(detector), f"{name_of(detector)} could not be stopped"))
        for device, value in self.borrowed.items():
            steps.append((self._move(device, value), f"{name_of(device)} could not be put back to {value}"))
        for step, fault in steps:
            try:
                yield from step
            except Exception as second:  # noqa: BLE001 - any failure here must be told, and must not propagate
                logger.error("%s: %s", fault, second)
                error.add_note(fault)

    def _move(self, device: Any, value: Any) -> MsgGenerator[None]:
        if _is_stuck(device):
            device.put(value)
            if (yield from bps.rd(device)) == value:
                return
        yield from move(device, value, self._timeout_s)


def _is_stuck(device: Any) -> bool:
    """Return whether an ophyd signal still waits to read an earlier value. It refuses every `set` until it does."""
    return getattr(device, "_set_thread", None) is not None

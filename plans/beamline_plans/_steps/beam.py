"""The shutter, and whether there is beam."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.protocols import Movable, Readable
from bluesky.utils import MsgGenerator

from ..metadata import BEAM_REPORT_S, BeamState
from .clock import Clock
from .moves import ScanError, is_out_of_reach, name_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Shutter:
    """A shutter, and the values that open and close it. It is open only while an image is taken.

    Attributes
    ----------
    device : Movable
        Its move must end when the shutter has arrived.
    open, closed
    tripped : Readable, optional
        True if something else, such as an interlock, has closed it since it was opened. That spoils the image.
    """

    device: Movable[Any]
    open: Any = 1
    closed: Any = 0
    tripped: Readable[Any] | None = None


@dataclass(frozen=True)
class BeamCheck:
    """How to tell that there is beam. An image taken without it is stored as spoiled, and taken again.

    Attributes
    ----------
    signal : Readable
        One number that does not depend on the shutter, such as the ring current. If it can be subscribed to, it is
        also watched during the image.
    minimum : float
        The lowest reading that counts as beam.
    recover_s : float
        How long the beam must be back before the scan goes on, for the optics to warm.
    poll_s : float
        The time between readings while waiting.
    max_wait_s : float
        The scan fails after waiting this long.
    max_retakes : int
        The scan fails if one frame is spoiled more often than this.
    """

    signal: Readable[Any]
    minimum: float
    recover_s: float = 0.0
    poll_s: float = 1.0
    max_wait_s: float = 24 * 3600.0
    max_retakes: int = 10

    def is_on(self) -> MsgGenerator[bool]:
        """Read whether there is beam now. A signal that does not answer, as while its IOC restarts, says no."""
        try:
            return bool((yield from bps.rd(self.signal, default_value=self.minimum)) >= self.minimum)
        except Exception as error:
            if not is_out_of_reach(error):
                raise
            return False

    def wait(
        self, clock: Clock, *, was_lost: bool, tell: Callable[[BeamState], MsgGenerator[None]] | None = None
    ) -> MsgGenerator[None]:
        """Wait for beam, and if it was lost, until it has been back for `recover_s`. `tell` hears how that goes."""
        began = told_at = clock.now()
        told = None
        ready = began + (self.recover_s if was_lost else 0.0)
        while not (on := (yield from self.is_on())) or clock.now() < ready:
            if not on and not was_lost:
                was_lost = True
                logger.warning(
                    "%s is below %g or does not answer; waiting for beam", name_of(self.signal), self.minimum
                )
            if clock.now() - began > self.max_wait_s + self.recover_s:
                raise ScanError(
                    f"{name_of(self.signal)} did not stay above {self.minimum:g} in {self.max_wait_s:g} s of "
                    "waiting; resume the scan when the beam is back"
                )
            state: BeamState = "recovering" if on else "lost"
            if tell and (state != told or clock.now() - told_at >= BEAM_REPORT_S):
                told, told_at = state, clock.now()
                yield from tell(state)
            yield from clock.sleep(self.poll_s)
            if not on:
                ready = clock.now() + self.recover_s

    @contextmanager
    def watching(self, on_drop: Callable[[], None]) -> Iterator[None]:
        """Call `on_drop` at every low reading, so that a dump that ends within the image is noticed too."""

        def note(readings: Mapping[str, Any] | None = None, *, value: Any = None, **_: Any) -> None:
            values = [value] if readings is None else [reading["value"] for reading in readings.values()]
            if any(v is not None and not v >= self.minimum for v in values):
                on_drop()

        signal: Any = self.signal
        if hasattr(signal, "subscribe_reading"):  # ophyd-async
            signal.subscribe_reading(note)
        elif hasattr(signal, "SUB_VALUE"):  # ophyd, which would otherwise begin with a cached value
            signal.subscribe(note, run=False)
        else:
            yield
            return
        try:
            yield
        finally:
            signal.clear_sub(note)

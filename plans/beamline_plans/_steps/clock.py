"""Beamline time, which a simulator runs faster than the wall clock."""

import time
from typing import Any, Protocol

import bluesky.plan_stubs as bps
from bluesky.utils import MsgGenerator


class Clock(Protocol):
    """Tells and passes beamline time."""

    def now(self) -> float:
        """Return the time in s, from any origin."""

    def sleep(self, duration_s: float) -> MsgGenerator[Any]:
        """Wait, as a plan."""


class WallClock:
    now = staticmethod(time.monotonic)

    def sleep(self, duration_s: float) -> MsgGenerator[Any]:
        yield from bps.sleep(duration_s)

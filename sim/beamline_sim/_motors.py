"""Simulated time, and the things that take it to move."""

import threading
from collections.abc import Callable
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.utils import MsgGenerator
from ophyd import Component, Device, Signal
from ophyd.utils import LimitError


class Done:
    """A status that needs no thread. ophyd's own starts one for each move, which would be most of a raster's cost."""

    def __init__(self) -> None:
        self.done = self.success = False
        self._callbacks: list[Callable[[Any], object]] = []
        self._lock = threading.Lock()

    def add_callback(self, callback: Callable[[Any], object]) -> None:
        with self._lock:
            if not self.done:
                self._callbacks.append(callback)
                return
        callback(self)

    def exception(self, timeout: float | None = 0.0) -> None:
        """Return nothing: a simulated action finishes or hangs."""

    def finish(self) -> "Done":
        with self._lock:
            self.done = self.success = True
            callbacks, self._callbacks = self._callbacks, []
        for callback in callbacks:
            callback(self)
        return self


class SimClock:
    """Beamline time, which passes only when a device acts or a plan sleeps.

    Parameters
    ----------
    speed : float, optional
        How many times faster than the wall clock to run. By default nothing waits.
    on_tick : callable
        Told the times before and after each step.
    """

    name = "clock"
    parent = None

    def __init__(self, speed: float | None, on_tick: Callable[[float, float], None]) -> None:
        self.speed = speed
        self._on_tick = on_tick
        self._now = 0.0

    def now(self) -> float:
        """Return the time in s since the simulator was made."""
        return self._now

    def set(self, duration_s: float) -> Done:
        """Pass some time. The status finishes when the wall clock has caught up."""
        before, self._now = self._now, self._now + duration_s
        self._on_tick(before, self._now)
        status = Done()
        if self.speed is None or duration_s == 0:
            return status.finish()
        timer = threading.Timer(duration_s / self.speed, status.finish)
        timer.name, timer.daemon = "beamline-sim-clock", True
        timer.start()
        return status

    def sleep(self, duration_s: float) -> MsgGenerator[Any]:
        """Pass some time, as a plan."""
        yield from bps.abs_set(self, duration_s, wait=True)


class Setting(Signal):  # type: ignore[misc]
    """A signal that is set at once."""

    def set(self, value: Any) -> Done:
        self.put(value)
        return Done().finish()


class SimMotor(Device):  # type: ignore[misc]
    """A motor with limits and travel time.

    Attributes
    ----------
    n_moves : int
        How many moves it was asked for.
    on_move : callable, optional
        Told where each move began and ended, and its status.
    on_check : callable, optional
        May refuse a position within the limits.
    """

    readback = Component(Signal, value=0.0, kind="hinted")
    velocity = Component(Setting, value=1.0, kind="config")

    def __init__(
        self, name: str, clock: SimClock, limits: tuple[float, float], velocity: float, settle_s: float
    ) -> None:
        super().__init__(name=name)
        self.readback.name = name
        self.velocity.put(velocity)
        self.limits, self.settle_s = limits, settle_s
        self.n_moves = 0
        self.stuck_after: int | None = None
        self.on_move: Callable[[float, float, Done], None] | None = None
        self.on_check: Callable[[float], object] | None = None
        self._clock = clock

    @property
    def position(self) -> float:
        return float(self.readback.get())

    def check_value(self, value: float) -> None:
        if not self.limits[0] <= value <= self.limits[1]:
            raise LimitError(f"its limits are {self.limits[0]:g} to {self.limits[1]:g}")
        if self.on_check is not None:
            self.on_check(value)

    def set(self, value: float) -> Done:
        self.check_value(value)
        self.n_moves += 1
        if self.n_moves - 1 == self.stuck_after:
            return Done()
        start = self.position
        self.readback.put(float(value))
        status = self._clock.set(abs(value - start) / self.velocity.get() + self.settle_s)
        if self.on_move is not None:
            self.on_move(start, float(value), status)
        return status


class SimShutter(Signal):  # type: ignore[misc]
    """A shutter: 1 is open and 0 is closed. It begins open, for scans that do not use it."""

    def __init__(self, name: str, clock: SimClock, travel_s: float) -> None:
        super().__init__(name=name, value=1)
        self._clock, self.travel_s = clock, travel_s

    def set(self, value: int) -> Done:
        travel_s = self.travel_s if value != self.get() else 0.0
        self.put(int(value))
        return self._clock.set(travel_s)

"""Channel Access with a limit on every wait, and work that goes on beside the RunEngine."""

import atexit
import math
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np
import ophyd
from ophyd.status import Status

from beamline_analysis.data import InputError

# isort: split
import epics  # after ophyd, which chooses the library that it loads

_POLL_S = 0.05
_GRACE_S = 0.5  # An optional PV is on the IOC of a required one, so it connects with that or never.
_EXIT_S = 2.0
_INVALID, _UNDEFINED, _DISABLED = 3, 17, 18  # an alarm severity, and two alarm statuses
_FAILURES = (epics.ca.ChannelAccessException, epics.ca.ChannelAccessGetFailure, epics.ca.CASeverityException)
_devices: WeakSet[Any] = WeakSet()


class DeviceError(OSError):
    """An IOC answered, but did not do as it was asked."""


class Channel:
    """One PV. Each reading asks the IOC, since a monitor can still hold the value before."""

    def __init__(self, name: str, patience_s: float, disabled: "Channel | None" = None) -> None:
        self.name, self.patience_s, self._disabled = name, patience_s, disabled
        self.pv = epics.PV(name, auto_monitor=False, connection_timeout=patience_s)
        self.exists = True  # An optional PV is found not to.
        self.latest: Any = None
        self._completed = threading.Event()
        self._completed.set()

    def __bool__(self) -> bool:
        return self.exists

    def fetch(self, form: str = "time", count: int | None = None) -> dict[str, Any]:
        """Return the value, with its time stamp and alarm."""
        try:  # Always with a form: the type that pyepics keeps is wrong if the PV connected while it was being made.
            reading = self.pv.get_with_metadata(count, form=form, use_monitor=False, timeout=self.patience_s)
        except _FAILURES as error:
            raise ConnectionError(f"{self.name} could not be read: {error}") from None
        if reading is None:
            raise TimeoutError(f"{self.name} did not answer")
        return dict(reading)

    def get(self) -> Any:
        return self.fetch()["value"]

    def sound(self) -> Any:
        """Return the value, unless the IOC itself says that it is not to be believed."""
        reading = self.fetch()
        if reading["status"] == _DISABLED:
            raise DeviceError(f"{self.name} is disabled")
        if reading["severity"] == _INVALID and reading["status"] != _UNDEFINED:  # which only says "never processed"
            raise DeviceError(f"{self.name} is in an INVALID alarm")
        return reading["value"]

    def states(self) -> tuple[str, ...]:
        """Return the names of an enum's values."""
        return tuple(self.fetch(form="ctrl", count=1).get("enum_strs") or ())

    def state(self) -> str:
        return str(self.states()[self.get()])

    def unit(self) -> str:
        return str(self.fetch(form="ctrl", count=1).get("units") or "")

    def check_writable(self) -> None:
        """Raise DeviceError if a put would be refused. pyepics reports a refused put as complete."""
        if not self.pv.connected:
            raise ConnectionError(f"{self.name} is not connected")
        if not epics.ca.write_access(self.pv.chid):  # The PV's own attribute would read it, perhaps as the wrong type.
            raise DeviceError(f"there is no write access to {self.name}")
        if self._disabled and np.any(self._disabled.latest):  # caproto serves a byte as an array
            raise DeviceError(f"{self.name} refuses puts, since its DISP is set")

    def put(self, value: Any) -> threading.Event:
        """Write, and return an event that is set when the IOC has completed the put."""
        self.check_writable()
        if self._completed.is_set():
            self._completed = completed = threading.Event()
            self.pv.put(value, callback=lambda **_: completed.set())
        else:  # An IOC would hold a second request for completion, and all that follows it, behind the first.
            self.pv.put(value)
        return self._completed

    def watch(self, callback: Callable[[Any], None] = lambda value: None) -> None:
        """Once connected, keep `latest` current and call back with each change, on Channel Access's own thread."""

        def note(value: Any, **_: Any) -> None:
            self.latest = value
            callback(value)

        self.latest = self.get()
        self.pv.add_callback(note, with_ctrlvars=False)
        self.pv.auto_monitor = True


class Connector:
    """Makes channels and devices, and remembers which key of the file named each."""

    def __init__(self, patience_s: float) -> None:
        self.patience_s = patience_s
        self._required: list[tuple[str, str, Callable[[float], object]]] = []
        self._optional: dict[str, Channel] = {}
        _prepare_process()

    def channel(self, key: str, pv: str) -> Channel:
        channel = Channel(pv, self.patience_s, self.field(pv, "DISP"))
        self._required.append((key, pv, channel.pv.wait_for_connection))
        return channel

    def device(self, key: str, pv: str, device: Any) -> Any:
        def connects(timeout_s: float) -> bool:
            with suppress(TimeoutError):
                device.wait_for_connection(timeout=timeout_s)
                return True
            return False

        self._required.append((key, pv, connects))
        _devices.add(device)
        return device

    def optional(self, pv: str) -> Channel:
        """Return a channel that is false, after `wait`, if the IOC has no such PV."""
        if pv not in self._optional:
            self._optional[pv] = Channel(pv, self.patience_s)
        return self._optional[pv]

    def field(self, pv: str, name: str) -> Channel:
        """Return an optional field of a PV's record."""
        return self.optional(f"{pv.partition('.')[0]}.{name}")

    def sibling(self, pv: str, name: str) -> Channel:
        """Return an optional record of the same areaDetector driver or plugin."""
        return self.optional(pv[: max(map(pv.rfind, ":}")) + 1] + name)

    def wait(self, timeout_s: float) -> None:
        for key, pv, connects in self._required:
            if not connects(timeout_s):
                raise InputError(
                    f"{key} is {pv!r}, which did not connect in {timeout_s:g} s; check the name, and that its IOC is up"
                )
        deadline = time.monotonic() + _GRACE_S
        for channel in self._optional.values():
            channel.exists = channel.pv.wait_for_connection(max(deadline - time.monotonic(), 1e-3))
            if channel and channel.name.endswith(".DISP"):
                channel.watch()  # so that a put never waits for an answer first


class _Cancelled(Exception):
    pass


class Job:
    """Runs `work(job)` on a thread. Its status succeeds if it is cancelled, since the plan has then moved on."""

    def __init__(self, work: Callable[["Job"], object] | None = None) -> None:
        self.status = Status()
        self._cancelled, self._lock = threading.Event(), threading.Lock()
        if work is None:
            self.status.set_finished()
        else:
            threading.Thread(target=self._run, args=(work,), name="beamline-epics", daemon=True).start()

    def cancel(self) -> None:
        with self._lock:
            self._cancelled.set()

    def unless_cancelled(self, action: Callable[[], object]) -> None:
        """Act quickly, and never after `cancel` has returned: a late command could reopen a shutter."""
        with self._lock:
            self.sleep(0)
            action()

    def sleep(self, duration_s: float) -> None:
        if self._cancelled.wait(duration_s):
            raise _Cancelled

    def wait(self, event: threading.Event, timeout_s: float = math.inf) -> bool:
        """Wait for an event, and return whether it came."""
        deadline = time.monotonic() + timeout_s
        while not event.wait(_POLL_S) and time.monotonic() < deadline:
            self.sleep(0)
        return event.is_set()

    def until(self, condition: Callable[[], object], timeout_s: float = math.inf) -> bool:
        """Ask ever less often until a condition holds, and return whether it did."""
        deadline, pause_s = time.monotonic() + timeout_s, 1e-3
        while not condition():
            if time.monotonic() > deadline:
                return False
            self.sleep(pause_s)
            pause_s = min(1.5 * pause_s, _POLL_S)
        return True

    def _run(self, work: Callable[["Job"], object]) -> None:
        try:
            work(self)
        except Exception as error:  # noqa: BLE001 - the status carries it to the plan
            if not self._cancelled.is_set():
                self.status.set_exception(error)
                return
        self.status.set_finished()


@cache
def _prepare_process() -> None:
    """Keep a stalled IOC from hanging the exit, where libca would wait for it to close its socket."""

    def disconnect() -> None:
        exiting.wait()
        ophyd.get_cl().get_dispatcher().stop()
        epics.ca.use_initial_context()
        for device in _devices:  # or they would try afterwards, and print a traceback
            device.destroy()
        epics.ca.finalize_libca()

    def at_exit() -> None:
        exiting.set()
        thread.join(_EXIT_S)

    # An interpreter that is exiting starts no thread, so this one waits from now.
    exiting = threading.Event()
    thread = threading.Thread(target=disconnect, name="epics-exit", daemon=True)
    thread.start()
    atexit.unregister(epics.ca.finalize_libca)
    atexit.register(at_exit)
    warnings.filterwarnings("ignore", r"ca\.get\(.*timed out")  # It becomes our own error.

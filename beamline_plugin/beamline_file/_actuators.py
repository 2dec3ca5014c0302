"""Motors, set-points and shutters whose moves succeed only if the IOC shows that they did."""

import threading
from typing import Any

from ophyd import EpicsMotor, EpicsSignal, Signal

from beamline_analysis.data import InputError

from ._channels import Channel, Connector, DeviceError, Job
from ._schema import ShutterTable

_SETTLE_S = 2.0  # for a read-back that follows DMOV
_REPEAT_S = 1.0
_TRAVEL_S = 5.0  # of a heavy photon shutter


class Motor(EpicsMotor):  # type: ignore[misc]
    """A motor record. It reports a move as done wherever it stopped, so the position is checked too.

    Parameters
    ----------
    tolerance : float
        In the motor's units. Its own retry deadband holds if that is wider.
    """

    def __init__(self, make: Connector, key: str, pv: str, name: str, tolerance: float) -> None:
        super().__init__(pv, name=name)
        self._tolerance, self._job = tolerance, Job()
        self._target, self._deadband = make.channel(key, pv), make.field(pv, "RDBD")
        make.device(key, pv, self)

    def set(self, position: float, **options: Any) -> Any:
        self._job.cancel()
        self._target.check_writable()
        if self.set_use_switch.get():
            raise DeviceError(f"{self.prefix} is in Set mode, where a move would only redefine its position")
        moving, ended = super().set(position, **options), threading.Event()
        moving.add_callback(lambda _: ended.set())

        def is_near() -> bool:
            distance = abs(self.position - position)
            return bool(distance <= self._tolerance or (self._deadband and distance <= self._deadband.get()))

        def arrive(job: Job) -> None:
            job.wait(ended)
            if not moving.success:
                raise DeviceError(f"{self.prefix} ended at {self.position:g}, at a limit switch or in an alarm")
            # After a pause, the end of the move that was stopped can pass for the end of this one.
            while not job.until(lambda: self.motor_done_move.get() and is_near(), _SETTLE_S):
                if self.motor_done_move.get():
                    raise DeviceError(f"{self.prefix} stopped at {self.position:g}")

        self._job = Job(arrive)
        return self._job.status

    def stop(self, *, success: bool = False) -> None:
        self._job.cancel()
        super().stop(success=success)


class Setting(EpicsSignal):  # type: ignore[misc]
    """A PV whose put completes with its effect.

    Parameters
    ----------
    moves : bool
        Whether the effect takes as long as a move.
    exact : bool
        Whether it must then hold the very value. Otherwise the plan judges what it reads.
    """

    def __init__(
        self,
        make: Connector,
        key: str,
        pv: str,
        name: str,
        readback: str | None = None,
        *,
        moves: bool = False,
        exact: bool = False,
    ) -> None:
        patience = {"timeout": make.patience_s, "connection_timeout": make.patience_s}
        super().__init__(readback or pv, write_pv=pv, name=name, limits=moves, **patience)
        self.channel, self._job = make.channel(key, pv), Job()
        self._moves, self._exact = moves, exact
        make.device(key, pv, self)

    def set(self, value: float, **_: Any) -> Any:
        self._job.cancel()
        self.check_value(value)
        channel = self.channel
        completed = channel.put(value)

        def take_effect(job: Job) -> None:
            if self._moves:
                job.wait(completed)
            elif not job.wait(completed, channel.patience_s):
                raise TimeoutError(f"{channel.name} did not answer")
            if (held := channel.sound()) != value and self._exact:
                raise DeviceError(f"{channel.name} took {held:g}")

        self._job = Job(take_effect)
        return self._job.status

    def stop(self, *, success: bool = False) -> None:
        """Stop waiting. A plain PV has no way to stop what it began."""
        self._job.cancel()


class ShutterDevice:
    """A shutter that is set to "open" or "closed", and has arrived when its status says so.

    Attributes
    ----------
    tripped : Signal
        True if it has left the open state by itself since it was opened.
    """

    name = "shutter"
    parent = None

    def __init__(self, make: Connector, table: ShutterTable) -> None:
        self.tripped, self._job, self._is_open = Signal(name="shutter_tripped", value=False), Job(), False
        self._table, self._is_opening = table, False
        self._commands: dict[str, tuple[Channel, int | str]]
        if table.pv:
            channel = make.channel("shutter.pv", table.pv)
            self._commands = {"open": (channel, table.open), "closed": (channel, table.closed)}
        else:
            assert table.open_pv and table.close_pv  # noqa: PT018 - the file is validated
            opening = make.channel("shutter.open_pv", table.open_pv)
            self._commands = {"open": (opening, 1), "closed": (make.channel("shutter.close_pv", table.close_pv), 1)}
        self._status = make.channel("shutter.status", table.status) if table.status else channel
        self._shows: dict[str, int | str] = {}

    def check(self) -> None:
        """Once connected, look up the file's values among those of the PVs."""
        for state, (channel, value) in self._commands.items():
            self._commands[state] = channel, _number(channel, state, value)
            key = f"status_{state}" if getattr(self._table, f"status_{state}") is not None else state
            self._shows[state] = _number(self._status, key, getattr(self._table, key))
        if self._shows["open"] == self._shows["closed"]:
            raise InputError(f"in [shutter], open and closed are the same state of {self._status.name}")
        self._status.watch(self._note)

    def set(self, state: str) -> Any:
        self._job.cancel()
        self._is_open = False
        channel, value = self._commands[state]
        status, patience_s = self._status, channel.patience_s
        completed = channel.put(value)
        is_reversing = self._is_opening and state == "closed" and status is not channel
        self._is_opening |= state == "open"

        def arrive(job: Job) -> None:
            if is_reversing:  # The status says "closed" all the way up, and a shutter in motion may ignore a command.
                job.until(lambda: status.get() == self._shows["open"], min(_TRAVEL_S, patience_s / 2))
                job.unless_cancelled(lambda: channel.put(value))
            if status is channel and not job.wait(completed, patience_s):
                raise TimeoutError(f"{channel.name} did not answer")
            # A PLC can miss a command, so it is given again.
            for _ in range(max(round(patience_s / _REPEAT_S), 1)):
                if job.until(lambda: status.sound() == self._shows[state], min(_REPEAT_S, patience_s)):
                    job.unless_cancelled(lambda: self._arrived(state))
                    return
                if self._table.pv is None:
                    job.unless_cancelled(lambda: channel.put(value))
            shown = status.state() if status.states() else status.get()
            raise DeviceError(f"{status.name} still reads {shown!r} after {patience_s:g} s")

        self._job = Job(arrive)
        return self._job.status

    def _arrived(self, state: str) -> None:
        self.tripped.put(False)
        self._is_open, self._is_opening = state == "open", False

    def _note(self, value: Any) -> None:
        if self._is_open and value != self._shows["open"]:
            self.tripped.put(True)


def _number(channel: Channel, key: str, value: int | str) -> int | str:
    """Return the number of an enum's state, and any other value as it is."""
    if isinstance(value, int) or isinstance(channel.get(), str):
        return value
    if value in (states := channel.states()):
        return states.index(value)
    if value.isdecimal():
        return int(value)
    choices = f"choose from {', '.join(map(repr, states))}" if states else "give a number"
    raise InputError(f"shutter.{key} is {value!r}, which is no state of {channel.name}; {choices}")

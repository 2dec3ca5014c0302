"""Moves that check their limits and time out."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from inspect import iscoroutinefunction
from typing import Any

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
from bluesky.protocols import Checkable, Movable
from bluesky.run_engine import WaitForTimeoutError
from bluesky.utils import FailedStatus, Msg, MsgGenerator, RunEngineControlException, short_uid

from beamline_analysis.data import BeamlineError, InputError

from .clock import Clock

_POLL_S = 0.2
_STUCK_S = 30.0  # An undulator may move this long before the monochromator begins to.


class ScanError(BeamlineError):
    """The beamline failed a scan. The message is one line, and the frames already taken are kept."""


def name_of(device: object) -> str:
    return str(getattr(device, "name", device))


def energy_axis(mono: Any) -> Any:
    """Return what moves and reads as one number: of an ophyd `PseudoPositioner`, its only axis or its `energy`."""
    axes = list(getattr(mono, "pseudo_positioners", [mono]))
    if len(chosen := axes if len(axes) == 1 else [axis for axis in axes if axis.attr_name == "energy"]) != 1:
        raise InputError(f"{name_of(mono)} has the axes {', '.join(map(name_of, axes))}; give the energy's as the mono")
    return chosen[0]


def is_out_of_reach(error: Exception) -> bool:
    """Return whether an error says that a device does not answer, as when its IOC has gone."""
    # ophyd's own class derives from no built-in one, and plans do not import ophyd.
    return isinstance(error, TimeoutError | ConnectionError) or type(error).__name__ == "DisconnectedError"


@contextmanager
def failing_clearly(action: str, timeout_s: float | None) -> Iterator[None]:
    """Turn a device's failure or lateness into a ScanError that names the `action`."""
    try:
        yield
    except (RunEngineControlException, InputError, ScanError):
        raise
    except WaitForTimeoutError:
        raise ScanError(f"{action} did not finish in {timeout_s or 0:g} s; check the device, then resume") from None
    except Exception as error:
        cause = error.__cause__ if isinstance(error, FailedStatus) and error.__cause__ else error
        raise ScanError(f"{action} failed ({' '.join(str(cause).split())}); check the device, then resume") from error


def move(device: Movable[Any], position: Any, timeout_s: float) -> MsgGenerator[None]:
    """Move a device and wait for it, or raise ScanError."""
    group = short_uid("move")
    with failing_clearly(f"the move of {name_of(device)} to {position}", timeout_s):
        yield from bps.abs_set(device, position, group=group)
        yield from bps.wait(group, timeout=timeout_s)


def settle(
    read: Callable[[], MsgGenerator[float]], target: float, tolerance: float, clock: Clock, timeout_s: float
) -> MsgGenerator[float]:
    """Wait for a read-back that trails its move, until it rests near the target or is stuck. Return its last value."""
    value = yield from read()
    nearest, began = abs(value - target), clock.now()
    if nearest <= tolerance:
        return value
    gained = began
    while clock.now() - began < timeout_s and clock.now() - gained < _STUCK_S:
        yield from clock.sleep(_POLL_S)
        value = yield from read()
        if (distance := abs(value - target)) < nearest - tolerance / 10:
            nearest, gained = distance, clock.now()
        elif distance <= tolerance:
            break
    return value


def with_timeout(plan: MsgGenerator[Any], action: str, timeout_s: float) -> MsgGenerator[Any]:
    """Run a user's plan, with a time-out on each wait that has none."""

    def limit(message: Msg) -> Msg:
        if message.command == "wait" and message.kwargs.get("timeout") is None:
            return message._replace(kwargs={**message.kwargs, "timeout": timeout_s})
        return message

    with failing_clearly(action, timeout_s):
        return (yield from bpp.msg_mutator(plan, limit))


def check_limits(device: object, positions: list[float], purpose: str) -> None:
    """Refuse positions outside a device's limits, if it can tell them without the RunEngine."""
    if isinstance(device, Checkable) and not iscoroutinefunction(device.check_value):
        for position in positions:
            try:
                device.check_value(position)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(
                    f"{name_of(device)} cannot move to {position:g} ({error}); keep {purpose} within its limits"
                ) from None

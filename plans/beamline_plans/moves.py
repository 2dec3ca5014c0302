"""Moves that check their limits and time out."""

from inspect import iscoroutinefunction
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.protocols import Checkable, Movable
from bluesky.run_engine import WaitForTimeoutError
from bluesky.utils import FailedStatus, MsgGenerator, short_uid

from beamline_analysis.errors import InputError


class ScanError(RuntimeError):
    """The beamline failed a scan. The message is one line, and the frames already taken are kept."""


def name_of(device: object) -> str:
    """Return a device's name, for messages."""
    return str(getattr(device, "name", device))


def move(device: Movable[Any], position: Any, timeout_s: float) -> MsgGenerator[None]:
    """Move a device and wait for it, or raise ScanError."""
    group = short_uid("move")
    yield from bps.abs_set(device, position, group=group)
    yield from finish(group, f"the move of {name_of(device)} to {position}", timeout_s)


def finish(group: str, action: str, timeout_s: float | None) -> MsgGenerator[None]:
    """Wait for a group of moves or triggers, and name the `action` if it fails or is late."""
    try:
        yield from bps.wait(group, timeout=timeout_s)
    except WaitForTimeoutError:
        raise ScanError(f"{action} did not finish in {timeout_s:g} s; check the device, then resume the scan") from None
    except FailedStatus as error:
        raise ScanError(f"{action} failed ({error.__cause__ or error}); check the device, then resume") from error


def check_limits(device: object, positions: list[float], purpose: str) -> None:
    """Refuse positions outside a device's limits, if it can tell them without the RunEngine."""
    if isinstance(device, Checkable) and not iscoroutinefunction(device.check_value):
        for position in (min(positions), max(positions)):
            try:
                device.check_value(position)
            except ValueError as error:
                raise InputError(
                    f"{name_of(device)} cannot move to {position:g} ({error}); keep {purpose} within its limits"
                ) from None

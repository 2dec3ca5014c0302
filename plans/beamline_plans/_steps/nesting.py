"""Running a user's plan, which may open runs of its own, inside our run."""

from collections.abc import Callable, Mapping
from typing import Any

import bluesky.preprocessors as bpp
from bluesky.utils import IllegalMessageSequence, Msg, MsgGenerator

from beamline_analysis.data import InputError

_RUN_KEY = "energy_stack_inner"


def nested(plan: MsgGenerator[Any], md: Mapping[str, Any]) -> MsgGenerator[tuple[Any, str | None]]:
    """Run `plan`, adding `md` to each run that it opens. Return its result, and its last run's uid if any."""
    if plan is None:
        raise InputError("a hook or an image plan returned None; make it a plan, with `yield from`")
    inside = False
    uids: list[str] = []

    def route(message: Msg) -> Msg:
        # Outside its own run the plan's messages go to ours, so that a hook can add a stream to it.
        nonlocal inside
        if message.command == "open_run":
            message = message._replace(kwargs={**message.kwargs, **md})
        if message.run is not None or not (inside or message.command == "open_run"):
            return message
        inside = message.command != "close_run"
        return message._replace(run=_RUN_KEY)

    def note(message: Msg) -> tuple[MsgGenerator[Any] | None, None]:
        return (_noting(message, uids.append) if message.command == "open_run" else None), None

    result = yield from bpp.plan_mutator(bpp.msg_mutator(plan, route), note)
    return result, uids[-1] if uids else None


def nest_monitors(plan: MsgGenerator[Any]) -> MsgGenerator[Any]:
    """Send each monitor to the innermost open run, where Bluesky's `SupplementalData` sends them all to the outermost.

    Examples
    --------
    ``RE.preprocessors.append(sd); RE.preprocessors.append(nest_monitors)``
    """
    open_runs: list[Any] = []

    def route(message: Msg) -> Msg:
        if message.command == "open_run":
            open_runs.append(message.run)
        elif message.command == "close_run" and message.run in open_runs:
            open_runs.remove(message.run)
        elif message.command in ("monitor", "unmonitor") and message.run is None and open_runs:
            return message._replace(run=open_runs[-1])
        return message

    return (yield from bpp.msg_mutator(plan, route))


def _noting(message: Msg, note: Callable[[str], None]) -> MsgGenerator[Any]:
    try:
        uid = yield message
    except IllegalMessageSequence as error:
        if "already monitored" not in str(error):
            raise
        raise InputError(
            "the profile's monitors cannot follow a run that is nested in the stack's; after the SupplementalData, "
            "add RE.preprocessors.append(beamline_plans.nest_monitors)"
        ) from error
    note(uid)
    return uid

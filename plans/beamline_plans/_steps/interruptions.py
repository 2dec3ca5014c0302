"""Pauses and suspensions.

The RunEngine resumes by replaying messages, which repeats events and does not rerun the Python that assembles an
image. So we forbid the replay, and start the step that was cut again from its beginning.
"""

from collections.abc import Callable
from typing import Any

import bluesky.plan_stubs as bps
from bluesky.utils import Msg, MsgGenerator, NoReplayAllowed, RunEngineControlException


class Cut(RunEngineControlException):
    """Thrown into a step when the scan resumes, so that it cleans up and its own run ends as aborted."""

    exit_status = "abort"


class Interruptions:
    """A device that the RunEngine tells of every pause and suspension.

    Attributes
    ----------
    count : int
        How many there have been.
    shielded : bool
        Set by a step that must run to its end, whatever happens.
    """

    name = "energy_stack_interruptions"
    parent = None

    def __init__(self, on_pause: Callable[[], object]) -> None:
        self.count = 0
        self.shielded = False
        self._on_pause = on_pause
        self._watching = False

    def pause(self) -> None:
        """Count the interruption and forbid the replay."""
        if self._watching:
            self.count += 1
            self._on_pause()
            raise NoReplayAllowed

    def resume(self) -> None:
        """Do nothing: the step notices by the count."""

    def watch[T](self, plan: MsgGenerator[T]) -> MsgGenerator[T]:
        """Run a plan with the replay forbidden."""
        self._watching = True
        try:
            yield Msg("null", self)  # The RunEngine tells every device that it has seen in a message.
            result = yield from plan
            yield from bps.checkpoint()
            return result
        finally:
            self._watching = False

    def attempt(self, step: MsgGenerator[Any]) -> MsgGenerator[bool]:
        """Run a step, and return whether it ran to its end. If it is interrupted, close what it left open."""
        pauses, cut, left_open = self.count, False, _LeftOpen()
        reply: Any = None
        error: BaseException | None = None
        try:
            while True:
                message = step.send(reply) if error is None else step.throw(error)
                reply = error = None
                # A deferred pause waits for the step's end, and a bundle that we dropped is not dropped again.
                if message.command == "checkpoint" or (message.command == "drop" and not left_open.bundles):
                    continue
                try:
                    reply = yield message
                except Exception as failure:  # noqa: BLE001 - it is thrown into the step
                    error = failure
                    continue
                left_open.note(message)
                if self.count != pauses and not (cut or self.shielded):
                    cut, error = True, Cut()
                    yield from left_open.drop_bundles()
        except StopIteration:
            pass
        except Cut:
            yield from left_open.close()
        finally:
            self.shielded = False
        return not cut

    def complete(self, make_step: Callable[[], MsgGenerator[Any]]) -> MsgGenerator[None]:
        """Run a step again and again until it is not interrupted."""
        while not (yield from self.attempt(make_step())):
            pass


class _LeftOpen:
    """The event bundles, runs and staged devices that a step has opened and not closed."""

    def __init__(self) -> None:
        self.bundles: set[Any] = set()
        self._runs: set[Any] = set()
        self._staged: set[Any] = set()

    def note(self, message: Msg) -> None:
        match message.command:
            case "create":
                self.bundles.add(message.run)
            case "save" | "drop":
                self.bundles.discard(message.run)
            case "open_run":
                self._runs.add(message.run)
            case "close_run":
                self._runs.discard(message.run)
            case "stage":
                self._staged.add(message.obj)
            case "unstage":
                self._staged.discard(message.obj)

    def drop_bundles(self) -> MsgGenerator[None]:
        while self.bundles:
            yield Msg("drop", run=self.bundles.pop())

    def close(self) -> MsgGenerator[None]:
        for run in self._runs:
            yield Msg("close_run", run=run, exit_status="abort", reason="cut by a pause")
        for device in self._staged:
            yield from bps.unstage(device, wait=True)

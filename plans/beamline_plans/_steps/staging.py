"""Lending the stack's staged detectors to a hook, such as an alignment scan, that stages them itself."""

from collections.abc import Sequence
from typing import Any

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
from bluesky.utils import Msg, MsgGenerator, root_ancestor


class Staging:
    """Keeps detectors staged for each image. A detector that writes a file begins a new one after each loan."""

    def __init__(self, detectors: Sequence[Any]) -> None:
        self._is_staged = {root_ancestor(detector): False for detector in detectors}

    def around[T](self, plan: MsgGenerator[T]) -> MsgGenerator[T]:
        """Stage, run a plan and unstage, noting what the plan does to the detectors meanwhile."""

        def note(message: Msg) -> Msg:
            if message.command in ("stage", "unstage") and message.obj in self._is_staged:
                self._is_staged[message.obj] = message.command == "stage"
            return message

        return (yield from bpp.msg_mutator(bpp.stage_wrapper(plan, list(self._is_staged)), note))  # type: ignore[no-any-return]

    def lend[T](self, hook: MsgGenerator[T]) -> MsgGenerator[T]:
        """Run a hook, and unstage a detector just before the hook stages it."""

        def restage(message: Msg) -> MsgGenerator[Any]:
            yield from bps.unstage(message.obj, wait=True)
            return (yield message)

        def make_way(message: Msg) -> tuple[MsgGenerator[Any] | None, None]:
            return (restage(message) if message.command == "stage" and self._is_staged.get(message.obj) else None), None

        return (yield from bpp.plan_mutator(hook, make_way))  # type: ignore[no-any-return]

    def take_back(self) -> MsgGenerator[None]:
        for detector in [detector for detector, is_staged in self._is_staged.items() if not is_staged]:
            yield from bps.stage(detector, wait=True)

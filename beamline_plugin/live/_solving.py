"""The thread that takes every frame, and solves only for the newest state."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from beamline_analysis.data import Frame

from .._threads import Worker
from ..status import Status
from ._backlog import Backlog, size_of
from ._board import Board
from ._stack_analysis import StackAnalysis

BACKLOG_BYTES = 128 << 20
# Under a flood of frames the maps still move on this often.
_FLOOD_S = 1.0
# The final pass may take this many times longer than a live step before it counts as stalled.
_FINAL_PATIENCE = 10


class Solving:
    """Runs the analyses' steps in order, off the threads that read documents."""

    def __init__(self, board: Board, patience_s: float) -> None:
        self.worker = Worker("analysis", self._step)
        self._board, self._patience_s = board, patience_s
        self._tasks: deque[Callable[[], object]] = deque()
        self._frames: Backlog[Frame] = Backlog(BACKLOG_BYTES)
        self._stale: dict[StackAnalysis, float] = {}  # and since when
        self._is_final = False

    @property
    def is_stalled(self) -> bool:
        return self.worker.busy_s > self._patience_s * (_FINAL_PATIENCE if self._is_final else 1)

    def add(self, analysis: StackAnalysis, frame: Frame) -> None:
        self._frames.put(frame, size_of(vars(frame)))
        self._then(partial(self._add, analysis))

    def finish(self, analysis: StackAnalysis, finishing: Status, ended: Status) -> None:
        """Queue the final pass of a stack whose scan stands at `finishing`, and will then stand at `ended`."""
        self._then(partial(self._finish, analysis, finishing, ended))

    def release(self, analysis: StackAnalysis) -> None:
        self._then(analysis.close)

    def answer[T](self, analysis: StackAnalysis, question: Callable[[StackAnalysis], T], future: Future[T]) -> None:
        self._then(partial(self._answer, analysis, question, future))

    def _then(self, task: Callable[[], object]) -> None:
        self._tasks.append(task)
        self.worker.wake()

    def _step(self) -> float | None:
        self._is_final = False
        for analysis, since in self._stale.items():
            if not self._tasks or time.monotonic() - since > _FLOOD_S:
                self._solve(analysis)
                return 0
        if not self._tasks:
            return None
        self._tasks.popleft()()
        return 0

    def _add(self, analysis: StackAnalysis) -> None:
        analysis.add(self._frames.get())
        self._stale.setdefault(analysis, time.monotonic())

    def _solve(self, analysis: StackAnalysis) -> None:
        self._stale.pop(analysis, None)
        analysis.solve()
        self._board.post(analysis)

    def _finish(self, analysis: StackAnalysis, finishing: Status, ended: Status) -> None:
        self._is_final = True
        self._stale.pop(analysis, None)
        analysis.finish(ended)
        self._board.post_end(analysis, finishing, ended)

    def _answer[T](self, analysis: StackAnalysis, question: Callable[[StackAnalysis], T], future: Future[T]) -> None:
        if analysis in self._stale:
            self._solve(analysis)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(question(analysis))
            except Exception as error:  # noqa: BLE001  # the plan that asked decides what to do
                future.set_exception(error)

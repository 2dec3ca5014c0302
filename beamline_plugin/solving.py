"""The thread that takes every frame, and solves only for the newest state."""

import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from beamline_analysis.frames import Frame

from .backlog import Backlog, size_of
from .board import Board
from .job import Job
from .status import Status
from .threads import Worker

T = TypeVar("T")

BACKLOG_BYTES = 128 << 20
# Under a flood of frames the maps still move on this often.
_FLOOD_S = 1.0
# The final pass may take this many times longer than a live step before it counts as stalled.
_FINAL_PATIENCE = 10


class Solving:
    """Runs the jobs' steps in order, off the threads that read documents."""

    def __init__(self, board: Board, patience_s: float) -> None:
        self.worker = Worker("analysis", self._step)
        self._board, self._patience_s = board, patience_s
        self._tasks: deque[Callable[[], object]] = deque()
        self._frames: Backlog[Frame] = Backlog(BACKLOG_BYTES)
        self._stale: dict[Job, float] = {}  # and since when
        self._is_final = False

    @property
    def is_stalled(self) -> bool:
        """Whether one step has taken too long."""
        return self.worker.busy_s > self._patience_s * (_FINAL_PATIENCE if self._is_final else 1)

    def add(self, job: Job, frame: Frame) -> None:
        """Queue a frame."""
        self._frames.put(frame, size_of(vars(frame)))
        self._then(partial(self._add, job))

    def finish(self, job: Job, finishing: Status, ended: Status) -> None:
        """Queue the final pass of a stack whose scan stands at `finishing`, and will then stand at `ended`."""
        self._then(partial(self._finish, job, finishing, ended))

    def release(self, job: Job) -> None:
        """Queue the release of an ended stack's frames."""
        self._then(job.close)

    def answer(self, job: Job, question: Callable[[Job], T], future: Future[T]) -> None:
        """Queue a question about every frame so far."""
        self._then(partial(self._answer, job, question, future))

    def _then(self, task: Callable[[], object]) -> None:
        self._tasks.append(task)
        self.worker.wake()

    def _step(self) -> float | None:
        self._is_final = False
        for job, since in self._stale.items():
            if not self._tasks or time.monotonic() - since > _FLOOD_S:
                self._solve(job)
                return 0
        if not self._tasks:
            return None
        self._tasks.popleft()()
        return 0

    def _add(self, job: Job) -> None:
        job.add(self._frames.get())
        self._stale.setdefault(job, time.monotonic())

    def _solve(self, job: Job) -> None:
        self._stale.pop(job, None)
        job.solve()
        self._board.post(job)

    def _finish(self, job: Job, finishing: Status, ended: Status) -> None:
        self._is_final = True
        self._stale.pop(job, None)
        job.finish(ended)
        self._board.post_end(job, finishing, ended)

    def _answer(self, job: Job, question: Callable[[Job], T], future: Future[T]) -> None:
        if job in self._stale:
            self._solve(job)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(question(job))
            except Exception as error:  # noqa: BLE001  # the plan that asked decides what to do
                future.set_exception(error)

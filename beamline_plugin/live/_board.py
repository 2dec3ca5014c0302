"""Where the threads of a live analysis post their news, and views read it."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace
from weakref import WeakKeyDictionary, WeakSet

from ..status import Status
from ._stack_analysis import StackAnalysis

logger = logging.getLogger(__name__)


class Board:
    """Joins the state of each stack's scan with its results. `status` is that of the stack being measured."""

    def __init__(self) -> None:
        self.status = Status(measured_fraction=0.0)
        self.regions: dict[str, Status] = {}
        self.listeners: list[Callable[[Status], object]] = []
        self._scans: WeakKeyDictionary[StackAnalysis, Status] = WeakKeyDictionary()
        self._earlier: WeakSet[StackAnalysis] = WeakSet()
        self._shown: StackAnalysis | None = None
        self._faults: tuple[str, ...] = ()
        self._lock = threading.RLock()

    def post_scan(self, analysis: StackAnalysis, scan: Status, show: bool) -> None:
        """Post how a stack's scan stands, and with `show` show that stack."""
        with self._lock:
            self._scans[analysis] = scan
            self._shown = analysis if show else self._shown
            self.post(analysis)

    def post_end(self, analysis: StackAnalysis, finishing: Status, ended: Status) -> None:
        """Post the final result, and the end of the stack unless it has been resumed meanwhile."""
        with self._lock:
            if self._scans[analysis] is finishing:
                self._scans[analysis] = ended
            self.post(analysis)

    def post_faults(self, faults: tuple[str, ...]) -> None:
        """Post the problems that belong to no one stack, if they have changed."""
        with self._lock:
            if faults != self._faults:
                self._faults = faults
                self.post(self._shown)

    def forget_regions(self) -> None:
        """Begin a new scan. The results of the one before it may still be on their way."""
        with self._lock:
            self.regions, self._earlier = {}, WeakSet(self._scans)

    def post(self, analysis: StackAnalysis | None) -> None:
        with self._lock:
            status = analysis.over(self._scans[analysis]) if analysis else Status(measured_fraction=0.0)
            status = replace(status, problems=tuple(dict.fromkeys((*status.problems, *self._faults))))
            if analysis is self._shown:
                self.status = status
            if status.region and analysis not in self._earlier:
                self.regions = {**self.regions, status.region: status}
            for listener in tuple(self.listeners):
                try:
                    listener(status)
                except Exception:
                    logger.exception("A listener of the live analysis failed")

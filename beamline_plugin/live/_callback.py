"""The Bluesky callback that turns a scan into phase maps while it runs."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from beamline_analysis.data import Advice, AnalysisOptions, Array, FrameKey, Library
from beamline_plans.metadata import START_KEY
from beamline_plans.review import offer_review

from .._threads import Worker, call_at_exit
from ..documents import Document, FileAccess, Layout, Settings, StackReader, StackState, Update
from ..status import Status
from ._backlog import Backlog, size_of
from ._board import Board
from ._solving import Solving
from ._stack_analysis import Common, StackAnalysis

if TYPE_CHECKING:
    from ..storage import Catalog

logger = logging.getLogger(__name__)

INBOX_BYTES = 256 << 20
_COPY_BYTES = 1 << 20  # a larger array would take the RunEngine too long to copy
_TICK_S = 0.1


class LiveAnalysis(AbstractContextManager["LiveAnalysis"]):
    """A callback that analyses each stack as it is measured. It only queues, so it cannot slow or fail a scan.

    It also tells the plans of `beamline_plans` which frames are bad, and they take those again.

    Parameters
    ----------
    library : Library, optional
    options : AnalysisOptions or mapping, optional
        Each defaults to what the run carries (see `md`). With no library at all, the result is NNMA alone. A mapping,
        such as ``{"fit": "nnls"}``, changes the options that it names and leaves the run's others.
    layout : Layout, optional
        How to read a scan that is not one of our plans.
    out : path, optional
        Where result.h5, summary.json and report.png go when a stack ends. Those of an earlier stack move to
        `earlier/<its uid>/`. Each of several regions has `regions/<its name>/`. A time series has `stacks/<number>/`,
        series.csv and series.png.
    catalog : Catalog, optional
        Receives the final maps, and supplies the earlier frames of a resumed stack.
    inputs : paths
        Files, such as the references, whose checksums go in result.h5.
    channels : mapping of str to (y, x) array, optional
        Images of the same field from elsewhere, such as XRF maps for MPIS. The run does not store them.
    notes : iterable of str
        Sentences for the notes of each final result, such as how a replayed file was read. The run lacks them too.
    handlers : mapping of str to class, optional
        Your own readers of detectors' files, by resource spec, as for event-model's `Filler`.
    root_map : mapping of path to path, optional
        For a folder that the documents name, where it is on this machine.
    patience_s : float
        How long to wait for a detector's file after its run, and for a step of the analysis before reporting it as
        stalled. The final pass gets ten times as long.

    Examples
    --------
    ::

        with open_catalog("catalog") as catalog, LiveAnalysis(library, out="maps", catalog=catalog) as live:
            RE.subscribe(catalog.writer)
            RE.subscribe(live)
            RE(energy_stack(..., md=live.md))
        live.status.snapshot.lcf.composition
    """

    def __init__(
        self,
        library: Library | None = None,
        options: AnalysisOptions | Mapping[str, Any] | None = None,
        *,
        layout: Layout | None = None,
        out: str | Path | None = None,
        catalog: "Catalog | None" = None,
        inputs: Iterable[str | Path] = (),
        channels: Mapping[str, Array] | None = None,
        notes: Iterable[str] = (),
        handlers: Mapping[str, Callable[..., Any]] | None = None,
        root_map: Mapping[Any, Any] | None = None,
        patience_s: float = 120.0,
    ) -> None:
        self._changes: dict[str, Any] = {}
        if isinstance(options, Mapping):
            self._changes, options = dict(options), None
        self._settings, self._catalog = Settings(library, options, layout), catalog
        self._settings_over(Settings())  # refuses a bad change now, and not on another thread
        folder = None if out is None else Path(out).resolve()
        files = [Path(path).resolve() for path in inputs]
        self._common = Common(folder, catalog, files, dict(channels or {}), tuple(notes))
        self._inbox: Backlog[tuple[str, Document, float] | Callable[[], None]] = Backlog(INBOX_BYTES)
        access = FileAccess(handlers or {}, root_map or {})
        self._reader = StackReader(layout, catalog.earlier_documents if catalog else None, patience_s, access)
        self._board = Board()
        self._solving = Solving(self._board, patience_s)
        self._reading = Worker("documents", self._step)
        # The rest belongs to the reading thread.
        self._analyses: dict[StackState, StackAnalysis] = {}
        self._newest: StackAnalysis | None = None
        self._changed: set[StackState] = set()
        self._unreadable: tuple[str, ...] = ()
        self._posted_problems: list[str] = []
        self._next_tick = 0.0
        call_at_exit(self.close)

    def __call__(self, name: str, doc: Document) -> None:
        """Queue a document."""
        try:
            size_bytes = 0
            if name in ("event", "event_page"):
                doc = {**doc, "data": {key: _own_copy(value) for key, value in doc["data"].items()}}
                size_bytes = size_of(doc["data"]) + 1024
            self._inbox.put((name, doc, time.monotonic()), size_bytes)
            self._reading.wake()
            if name == "start" and START_KEY in doc:
                stack_id = doc[START_KEY].get("stack_id")
                offer_review(stack_id, partial(self._bad_frames, stack_id))
        except Exception:
            logger.exception("A %s document could not be queued", name)

    @property
    def status(self) -> Status:
        """The newest state of the newest stack. Cheap, and safe from any thread."""
        return self._board.status

    @property
    def regions(self) -> dict[str, Status]:
        """The newest state of each region of the newest scan, by name. It is empty for a scan of one place."""
        return self._board.regions

    @property
    def md(self) -> dict[str, Any]:
        """The library, options and layout, for a plan's `md`, so that the run's uid can repeat its analysis."""
        return self._settings_over(Settings()).to_md()

    def subscribe(self, listener: Callable[[Status], object]) -> Callable[[], None]:
        """Call `listener` with each new status of every stack, on our threads. It must be quick.

        Returns a function that ends the subscription.
        """
        self._board.listeners.append(listener)
        return partial(self._board.listeners.remove, listener)

    def wait(self, timeout: float | None = None) -> Status:
        """Wait until every document so far is analysed, the analysis stalls, or `timeout` seconds pass."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        for worker in (self._reading, self._solving.worker):
            while not worker.wait(min(_TICK_S, max(deadline - time.monotonic(), 0))):
                if self._solving.is_stalled or time.monotonic() >= deadline:
                    break
        self._post_faults()
        return self.status

    def end_stack(self) -> None:
        """Say that the stack is over, when it spans many runs and nothing in their documents tells."""
        self._in_turn(lambda: self._take(self._reader.end()))

    def advise(self, candidates_ev: Sequence[float], remaining: int) -> Future[Advice]:
        """Choose the next energy among `candidates_ev`, given every frame so far and `remaining` more to take."""
        return self._ask(partial(StackAnalysis.advise, candidates_ev=list(candidates_ev), remaining=remaining))

    def drift_um(self) -> Future[tuple[float, float]]:
        """Return where the specimen is in the newest frame, as (y, x) relative to the first."""
        return self._ask(StackAnalysis.drift_um)

    def close(self) -> None:
        """End the stack, wait for its result unless the analysis has stalled, and release the frames."""
        if self._analyses or not self._reading.is_resting:
            self.end_stack()
            self._in_turn(self._release)
        self.wait()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _settings_over(self, carried: Settings) -> Settings:
        settings = self._settings.or_else(carried)
        if not self._changes:
            return settings
        return replace(settings, options=replace(settings.options or AnalysisOptions(), **self._changes))

    def _in_turn(self, task: Callable[[], None]) -> None:
        self._inbox.put(task)
        self._reading.wake()

    def _ask[T](self, question: Callable[[StackAnalysis], T]) -> Future[T]:
        future: Future[T] = Future()
        self._in_turn(
            lambda: self._solving.answer(self._newest or StackAnalysis(self._settings, self._common), question, future)
        )
        return future

    def _bad_frames(self, stack_id: str) -> Future[Sequence[FrameKey]]:
        future: Future[Sequence[FrameKey]] = Future()

        def answer() -> None:
            self._take(self._reader.poll())
            own = [analysis for stack, analysis in self._analyses.items() if stack.stack_id == stack_id]
            future.set_result(own[-1].bad_frames() if own else ())

        self._in_turn(answer)
        return future

    def _step(self) -> float | None:
        is_done = not self._inbox and self._reader.is_idle and self._solving.worker.is_resting
        if self._inbox:
            item = self._inbox.get()
            if callable(item):
                item()
            else:
                self._read(*item)
        if is_done or time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK_S
            self._take(self._reader.poll())
            for stack in list(self._changed):
                self._post(stack, show=False)
            self._post_faults()
        return 0 if self._inbox else None if is_done else _TICK_S

    def _read(self, name: str, doc: Document, arrived: float) -> None:
        try:
            self._take(self._reader.read(name, doc, arrived))
        except Exception as error:
            logger.debug("A %s document could not be read", name, exc_info=True)
            self._unreadable = (f"A {name} document could not be read: {error}",)

    def _take(self, updates: Iterable[Update]) -> None:
        for stack, frame, ended in updates:
            if is_new := stack not in self._analyses:
                if not any(other.scan == "running" for other in self._analyses):
                    self._board.forget_regions()
                self._release()
                self._analyses[stack] = StackAnalysis(self._settings_over(stack.settings), self._common)
                self._unreadable = ()
            self._changed.add(stack)
            # A problem is posted at once, since the reader may now wait long for a file.
            if is_new or frame or ended or stack.problems != self._posted_problems:
                scan = self._post(stack, show=not ended)
            if frame:
                self._analyses[stack].review.add(frame)
                self._solving.add(self._analyses[stack], frame)
            if ended:
                self._solving.finish(self._analyses[stack], scan, replace(scan, state=stack.scan))

    def _post(self, stack: StackState, show: bool) -> Status:
        self._changed.discard(stack)
        scan, self._posted_problems = stack.to_status(), stack.problems
        scan = scan if stack.scan == "running" else replace(scan, state="finishing")
        self._newest = self._analyses[stack] if show else self._newest
        self._board.post_scan(self._analyses[stack], scan, show)
        return scan

    def _release(self) -> None:
        """Let go of the stacks that have ended. Until now, a resumed run could have gone on with one."""
        self._reader.forget_ended()
        for stack in [stack for stack in self._analyses if stack.scan != "running"]:
            self._solving.release(self._analyses.pop(stack))

    def _post_faults(self) -> None:
        faults = [*self._unreadable, *self._reader.problems, *(self._catalog.writer.problems if self._catalog else ())]
        if self._solving.is_stalled:
            faults.append("The analysis has stalled. The scan is not affected; analyse the stored run afterwards.")
        self._board.post_faults(tuple(faults))


def _own_copy(value: object) -> object:
    """Guard against a device that fills the same array again for its next reading."""
    return value.copy() if isinstance(value, np.ndarray) and value.nbytes <= _COPY_BYTES else value

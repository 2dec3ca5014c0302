"""Sort the documents of any number of runs into stacks of frames."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator

from beamline_analysis.data import InputError
from beamline_plans.metadata import INNER_KEY, StackMetadata

from ..status import Halt
from ._foreign import ForeignRun
from ._own import OwnRun
from ._places import Regions
from ._run import DROPPED, RETRY_S, Reading, Run
from .external import AS_WRITTEN, FileAccess
from .layout import Layout, is_path, look_up
from .settings import Settings
from .state import StackState, Update
from .wire import Document

History = Callable[[Document], Iterable[tuple[str, Document]]]
_NO_STOP = {"exit_status": "abort", "reason": "its end was never reported"}


class StackReader:
    """Turns documents into updates, holding one frame at a time.

    Parameters
    ----------
    layout : Layout, optional
        For runs that our plans did not write. Without one, such runs are ignored unless they carry their own.
    history : callable, optional
        Given the start document of a resumed run, returns the documents of the stack's earlier runs.
    file_wait_s : float
        How long a detector's file may take to become readable, after the end of its run or once a later file is.
    access : FileAccess

    Examples
    --------
    ::

        reader = StackReader()
        frames = [u.frame for name, doc in documents for u in reader.read(name, doc) if u.frame]
    """

    def __init__(
        self,
        layout: Layout | None = None,
        history: History | None = None,
        file_wait_s: float = 0.0,
        access: FileAccess = AS_WRITTEN,
    ) -> None:
        self._layout, self._history, self._files = layout, history, Reading(access, file_wait_s)
        self._runs: dict[str, Run] = {}
        self._others: dict[str, set[str]] = {}  # open runs without images, and their descriptors and resources
        self._refused: dict[str, str] = {}  # why the layout refuses some of those
        self._scans: dict[object, Regions] = {}  # the open stacks, by key
        self._ended: dict[object, Regions] = {}
        self._n_misfits = 0  # runs in a row that had a map's shape, and no image
        self._has_fitted = False
        self._catching_up = False
        self._dropped = False
        self._misfit = ""

    @property
    def problems(self) -> list[str]:
        """What is wrong that belongs to no stack, such as why there is none."""
        return [problem for problem in (DROPPED if self._dropped else "", self._misfit) if problem]

    @property
    def is_idle(self) -> bool:
        """Whether no run of a stack is open."""
        return not self._runs

    @property
    def _has_own_run(self) -> bool:
        """Whether one of our plans is running, so that any other run serves one of its hooks."""
        return any(isinstance(run.images, OwnRun) for run in self._runs.values())

    def read(self, name: str, doc: Document, arrived: float | None = None) -> Iterator[Update]:
        """Take the next document, which `arrived` at that `time.monotonic`. Nothing happens until this is iterated."""
        arrived = time.monotonic() if arrived is None else arrived
        if name == "start":
            yield from self._start(doc)
        elif name in ("event_page", "datum_page"):
            from event_model import unpack_datum_page, unpack_event_page

            unpack: Callable[..., Iterable[Document]] = unpack_event_page if "seq_num" in doc else unpack_datum_page
            for item in unpack(doc):
                yield from self.read(name.removesuffix("_page"), item, arrived)
        elif runs := self._runs_of(name, doc):
            for run in runs:
                yield from self._news(run, run.read(name, doc, arrived))
                if name == "stop":
                    yield from self._stop(run, doc, arrived)
        else:
            yield from self._ignore(name, doc)

    def poll(self) -> Iterator[Update]:
        """Try again the files that could not be read, and bring the row previews up to date."""
        for run in self._runs.values():
            yield from self._news(run, run.poll()) if run.records.waiting else ()
            run.show_rows()

    def end(self) -> Iterator[Update]:
        """End every stack. One whose run never stopped, or that lacks planned energies, was interrupted."""
        for scan in list(self._scans.values()):
            yield from self._end(scan)
        self._others.clear()
        self._refused.clear()

    def forget_ended(self) -> None:
        """Have a run that resumes an ended stack read that stack's frames again, from the history."""
        self._ended = {}

    def _runs_of(self, name: str, doc: Document) -> list[Run]:
        if parent := doc.get("descriptor") or doc.get("resource"):
            return [run for run in self._runs.values() if run.records.owns(parent)]
        if name.endswith("resource") and not doc.get("run_start"):  # as older detectors leave it
            return list(self._runs.values())
        return [self._runs[doc["run_start"]]] if doc.get("run_start") in self._runs else []

    def _ignore(self, name: str, doc: Document) -> Iterator[Update]:
        """Follow a run without images just enough to tell its documents from those whose start was lost."""
        uid = doc.get("run_start") or next(
            (uid for uid, own in self._others.items() if doc.get("descriptor") in own), ""
        )
        if uid not in self._others:
            if name in ("descriptor", "event", "stop"):
                self._dropped = True
                for scan in self._scans.values():
                    scan.stacks[0].report(DROPPED)
            return
        if "run_start" in doc:
            self._others[uid].add(doc["uid"])
        # Once the layout has fitted, the runs that it refuses are alignment scans and the like.
        if uid in self._refused and not self._has_fitted and (doc.get("seq_num", 0) > 1 or doc.get("num_events")):
            self._misfit = f"A run is ignored, since {self._refused[uid]}."
        if name == "stop":
            del self._others[uid]
            self._refused.pop(uid, None)
            for scan in [scan for scan in self._scans.values() if scan.stacks[0].within == uid]:
                yield from self._end(scan, doc)

    def _start(self, start: Document) -> Iterator[Update]:
        self._others[start["uid"]] = set()  # until it proves readable
        settings = Settings.from_md(start)
        layout = self._layout or settings.layout
        if metadata := StackMetadata.from_start(start):
            scan = yield from self._own_scan(start, metadata)
            run = Run(start, OwnRun(metadata), scan, self._files)
        elif INNER_KEY in start:
            outer = self._runs.get(start[INNER_KEY]["run"])
            if outer is None or not isinstance(outer.images, OwnRun):
                return
            images = outer.images.inner(start, layout or outer.stack.settings.layout)
            if refusal := images.layout.refusal(start):
                yield from self._news(outer, outer.add_inner(start["uid"], refusal))
                return
            run = Run(start, images, outer.regions, self._files, outer)
        elif layout is None or self._has_own_run:
            return
        elif refusal := layout.refusal(start):
            self._refused[start["uid"]] = refusal
            return
        else:
            run = Run(start, ForeignRun(layout, start), self._foreign_scan(start, layout), self._files)
        del self._others[run.uid]
        self._runs[run.uid] = run
        run.stack.settings = settings.or_else(run.stack.settings)
        yield from self._news(run, ())

    def _news(self, run: Run, updates: Iterable[Update]) -> Iterator[Update]:
        yield from updates
        if run.images.has_images:
            if not (run.has_joined or run.outer):
                yield from self._join(run)
            yield Update(run.stack)
        # Within a stack, one such run may be an alignment map. Two in a row mean that the set-up has changed.
        elif not run.outer and (not self._scans or self._n_misfits) and (misfit := run.misfit):
            self._misfit = f"A run is ignored, since {misfit}"

    def _join(self, run: Run) -> Iterator[Update]:
        """Count a run as part of its stack, now that it is known to hold images."""
        stack, is_own = run.stack, isinstance(run.images, OwnRun)
        is_new = stack.key not in self._scans
        run.regions = self._scans.setdefault(stack.key, run.regions)  # Another open run may have joined first.
        stack = run.stack = run.regions.stacks[0]
        stack.runs.append(run.uid)
        stack.scan, run.has_joined = "running", True
        for other in self._rivals(stack):
            if is_own:
                is_over = stack.group is None or other.stacks[0].group != stack.group
            else:  # A stack of one energy may be a region that the scan comes back to.
                is_over = is_new and _n_energies(other) != 1 and not self._open_runs(other)
            if is_over:
                yield from self._end(other)
        self._dropped, self._misfit, self._n_misfits, self._has_fitted = False, "", 0, True

    def _rivals(self, stack: StackState) -> list[Regions]:
        """Return the other open scans. Those that differ only in shape may be alignment maps, and are none."""
        return [other for other in self._scans.values() if other.stacks[0].key[0] != stack.key[0]]

    def _open_runs(self, scan: Regions) -> list[Run]:
        return [run for run in self._runs.values() if run.regions is scan]

    def _own_scan(self, start: Document, metadata: StackMetadata) -> Generator[Update, None, Regions]:
        key, region = (metadata.stack_id, None), metadata.region or {}
        scan = self._scans.get(key) or self._ended.get(key)
        if scan is None or not (self._catching_up or metadata.resumes in scan.stacks[0].runs):
            if key in self._scans:
                yield from self._end(self._scans[key], _NO_STOP)
            stack = StackState(key, metadata.stack_id, start["time"], title_of(start))
            stack.region, stack.group, scan = region.get("name"), region.get("group"), Regions(stack)
            if metadata.resumes and not self._catching_up:
                yield from self._catch_up(start, scan)
        for run in self._open_runs(scan):
            yield from self._close(run)  # its process was killed
        scan.stacks[0].begin(start, metadata)
        return scan

    def _catch_up(self, start: Document, scan: Regions) -> Iterator[Update]:
        stack = scan.stacks[0]
        self._scans[stack.key] = scan
        self._catching_up = True
        try:
            if self._history is None:
                raise InputError("give LiveAnalysis the catalog")
            for name, doc in self._history(start):
                yield from (update for update in self.read(name, doc) if update.frame)
        except (InputError, OSError) as error:
            stack.report(f"The maps lack the frames of the run that this one resumes: {error}")
        finally:
            self._catching_up = False

    def _foreign_scan(self, start: Document, layout: Layout) -> Regions:
        around = [uid for uid in self._others if uid != start["uid"] and layout.run == "energy"]
        within = around[-1] if around else None
        name = start["uid"] if layout.run == "stack" else str(look_up(start, layout.stack_id) or within)
        key = (name, layout.image_shape(start))
        if key in self._scans:
            return self._scans[key]
        planned = look_up(start, layout.planned or (layout.energy if is_path(layout.energy) else None))
        planned_ev = [layout.to_ev(energy) for energy in planned] if isinstance(planned, list) else []
        return Regions(StackState(key, start["uid"], start["time"], title_of(start), within, planned_ev=planned_ev))

    def _stop(self, run: Run, stop: Document, arrived: float) -> Iterator[Update]:
        # From its arrival, so that the waits of many runs whose files are missing do not add up.
        while run.records.waiting and time.monotonic() < arrived + self._files.wait_s:
            threading.Event().wait(RETRY_S)
            yield from self._news(run, run.poll())
        yield from self._close(run)
        scan, images, succeeded = run.regions, run.images, stop["exit_status"] == "success"
        self._n_misfits += bool(run.misfit and not run.outer)
        if not images.has_images or run.outer or self._catching_up:
            return
        run.stack.n_whole_runs += succeeded
        is_one_run = isinstance(images, OwnRun) or images.layout.run == "stack"
        is_over = is_one_run or all(0 < len(stack.planned_ev) <= stack.n_whole_runs for stack in scan.stacks)
        for other in self._rivals(run.stack):
            if runs := self._open_runs(other):  # silent for the whole of this stack, so its process was killed
                is_left = is_over and run.stack.group is None and all(r.last_time < run.stack.start_time for r in runs)
            else:
                is_left = _n_energies(other) == 1 and _n_energies(scan) > 2
            if is_left:
                yield from self._end(other)
        if is_over:
            yield from self._end(scan, stop)

    def _close(self, run: Run) -> Iterator[Update]:
        del self._runs[run.uid]
        yield from self._news(run, run.finish())

    def _end(self, scan: Regions, stop: Document | None = None) -> Iterator[Update]:
        """End a scan's stacks. If no stop says how it went, each is finished if it has its planned energies."""
        for run in self._open_runs(scan):
            stop = stop if stop and stop["exit_status"] != "success" else _NO_STOP
            yield from self._close(run)
        first = scan.stacks[0]
        del self._scans[first.key]
        kept = {key: old for key, old in self._ended.items() if first.group and old.stacks[0].group == first.group}
        self._ended = {**kept, first.key: scan}
        for stack in scan.stacks:
            if stop is None:
                is_whole = len(stack.measured_ev) >= len(stack.planned_ev)
            elif stop["exit_status"] == "success":
                is_whole = not stack.is_short
            else:
                is_whole, stack.halt = False, Halt(stop["exit_status"] == "fail", str(stop.get("reason") or ""))
            stack.scan = "finished" if is_whole else "interrupted"
            yield Update(stack, ended=True)


def _n_energies(scan: Regions) -> int:
    return len(set(scan.stacks[0].measured_ev.values()))


def title_of(start: Document) -> str:
    """Return what a run says that it measures."""
    return str(next((start[key] for key in ("title", "sample_name", "sample") if start.get(key)), ""))

"""Sort the documents of any number of runs into stacks of frames."""

import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import NamedTuple

from beamline_analysis.data import Frame, InputError
from beamline_plans.metadata import INNER_KEY, StackMetadata

from ._foreign import ForeignRun
from ._own import OwnRun
from ._run import DROPPED, RETRY_S, Run
from .layout import Layout, is_path, look_up
from .settings import Settings
from .state import StackState
from .wire import Document

History = Callable[[Document], Iterable[tuple[str, Document]]]


class Update(NamedTuple):
    """News of a stack: a frame, its end, or else only that its progress has changed."""

    stack: StackState
    frame: Frame | None = None
    ended: bool = False


class StackReader:
    """Turns documents into updates, holding one frame at a time.

    Parameters
    ----------
    layout : Layout, optional
        For runs that our plans did not write. Without one, such runs are ignored unless they carry their own.
    history : callable, optional
        Given the start document of a resumed run, returns the documents of the stack's earlier runs.
    file_wait_s : float
        How long after the end of its run a detector's file may take to become readable.

    Examples
    --------
    ::

        reader = StackReader()
        frames = [u.frame for name, doc in documents for u in reader.read(name, doc) if u.frame]
    """

    def __init__(self, layout: Layout | None = None, history: History | None = None, file_wait_s: float = 0.0) -> None:
        self._layout, self._history, self._file_wait_s = layout, history, file_wait_s
        self._runs: dict[str, Run] = {}
        self._others: dict[str, set[str]] = {}  # open runs without images, and their descriptors and resources
        self._stacks: dict[object, StackState] = {}  # the open ones
        self._ended: StackState | None = None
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

    def read(self, name: str, doc: Document) -> Iterator[Update]:
        """Take the next document. Nothing happens until the result is iterated."""
        if name == "start":
            yield from self._start(doc)
        elif name in ("event_page", "datum_page"):
            from event_model import unpack_datum_page, unpack_event_page

            unpack: Callable[..., Iterable[Document]] = unpack_event_page if "seq_num" in doc else unpack_datum_page
            for item in unpack(doc):
                yield from self.read(name.removesuffix("_page"), item)
        elif runs := self._runs_of(name, doc):
            for run in runs:
                yield from self._news(run, run.read(name, doc))
                if name == "stop":
                    yield from self._stop(run, doc)
        else:
            yield from self._ignore(name, doc)

    def poll(self) -> Iterator[Update]:
        """Try again the files that could not be read, and bring the row previews up to date."""
        for run in self._runs.values():
            yield from (Update(run.stack, frame) for frame in run.poll())
            run.show_rows()

    def end(self) -> Iterator[Update]:
        """End every stack. One whose run never stopped, or that lacks planned energies, was interrupted."""
        for stack in list(self._stacks.values()):
            yield from self._end(stack, len(stack.measured_ev) >= len(stack.planned_ev))
        self._others.clear()

    def forget_ended(self) -> None:
        """Have a run that resumes an ended stack read that stack's frames again, from the history."""
        self._ended = None

    def _runs_of(self, name: str, doc: Document) -> list[Run]:
        if parent := doc.get("descriptor") or doc.get("resource"):
            return [run for run in self._runs.values() if run.records.owns(parent)]
        if name.endswith("resource") and not doc.get("run_start"):  # as older detectors leave it
            return list(self._runs.values())
        return [self._runs[doc["run_start"]]] if doc.get("run_start") in self._runs else []

    def _ignore(self, name: str, doc: Document) -> Iterator[Update]:
        """Follow a run without images just enough to tell its documents from those whose start was lost."""
        if (known := self._others.get(doc.get("run_start", ""))) is not None:
            known.add(doc["uid"])
            if name == "stop":
                del self._others[doc["run_start"]]
                for stack in [stack for stack in self._stacks.values() if stack.within == doc["run_start"]]:
                    yield from self._end(stack, doc["exit_status"] == "success")
        elif name in ("descriptor", "event", "stop") and not any(
            doc.get("descriptor") in known for known in self._others.values()
        ):
            self._dropped = True
            for stack in self._stacks.values():
                stack.report(DROPPED)

    def _start(self, start: Document) -> Iterator[Update]:
        self._others[start["uid"]] = set()  # until it proves readable
        settings = Settings.from_md(start)
        layout = self._layout or settings.layout
        if metadata := StackMetadata.from_start(start):
            stack = yield from self._own_stack(start, metadata)
            run = Run(start, OwnRun(metadata), stack)
        elif INNER_KEY in start:
            outer = self._runs.get(start[INNER_KEY]["run"])
            if outer is None or not isinstance(outer.images, OwnRun):
                return
            layout = outer.images.inner_layout(start, layout or outer.stack.settings.layout)
            if not layout.accepts(start):
                return
            run = Run(start, ForeignRun(layout, start), outer.stack, outer)
        elif layout and not self._has_own_run and layout.accepts(start):
            run = Run(start, ForeignRun(layout, start), self._foreign_stack(start, layout))
        else:
            return
        del self._others[run.uid]
        self._runs[run.uid] = run
        run.stack.settings = settings.or_else(run.stack.settings)
        yield from self._news(run, ())

    def _news(self, run: Run, frames: Iterable[Frame]) -> Iterator[Update]:
        for frame in frames:
            yield Update(run.stack, frame)
        if run.images.has_images:
            if run.uid not in run.stack.runs and not run.outer:
                yield from self._join(run)
            yield Update(run.stack)
        elif isinstance(run.images, ForeignRun) and not self._stacks:
            self._misfit = run.images.misfit

    def _join(self, run: Run) -> Iterator[Update]:
        """Count a run as part of its stack, now that it is known to hold images."""
        stack = run.stack
        stack.runs.append(run.uid)
        stack.scan = "running"
        self._stacks[stack.key] = stack
        # Stacks that differ only in shape stay open, since one of them may be an alignment map.
        for other in [other for other in self._stacks.values() if other.key[0] != stack.key[0]]:
            yield from self._end(other, len(other.measured_ev) >= len(other.planned_ev))
        self._dropped, self._misfit = False, ""

    def _own_stack(self, start: Document, metadata: StackMetadata) -> Generator[Update, None, StackState]:
        key = (metadata.stack_id, None)
        stack = self._stacks.get(key) or (self._ended if self._ended and self._ended.key == key else None)
        if stack is None or not (self._catching_up or metadata.resumes in stack.runs):
            if key in self._stacks:
                yield from self._end(self._stacks[key], False)
            stack = StackState(key, metadata.stack_id, start["time"], title=title_of(start))
            if metadata.resumes and not self._catching_up:
                yield from self._catch_up(start, stack)
        for run in [run for run in self._runs.values() if run.stack is stack]:
            yield from self._close(run)  # its process was killed
        selection = metadata.selection or {}
        stack.method = selection.get("method")
        stack.n_full = sum(len(selection.get(name) or ()) for name in ("candidates_ev", "left_out_ev")) or None
        stack.planned_ev, stack.shape = list(metadata.energies_ev), metadata.shape
        return stack

    def _catch_up(self, start: Document, stack: StackState) -> Iterator[Update]:
        self._stacks[stack.key] = stack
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

    def _foreign_stack(self, start: Document, layout: Layout) -> StackState:
        around = [uid for uid in self._others if uid != start["uid"] and layout.run == "energy"]
        within = around[-1] if around else None
        name = start["uid"] if layout.run == "stack" else str(look_up(start, layout.stack_id) or within)
        key = (name, layout.image_shape(start))
        if key in self._stacks:
            return self._stacks[key]
        planned = look_up(start, layout.planned or (layout.energy if is_path(layout.energy) else None))
        planned_ev = [layout.to_ev(energy) for energy in planned] if isinstance(planned, list) else []
        return StackState(key, start["uid"], start["time"], title=title_of(start), planned_ev=planned_ev, within=within)

    def _stop(self, run: Run, stop: Document) -> Iterator[Update]:
        deadline = time.monotonic() + self._file_wait_s
        while run.records.waiting and time.monotonic() < deadline:
            threading.Event().wait(RETRY_S)
            yield from self._news(run, run.poll())
        yield from self._close(run)
        stack, images = run.stack, run.images
        if not images.has_images or run.outer or self._catching_up:
            return
        if isinstance(images, OwnRun) or images.layout.run == "stack":
            yield from self._end(stack, stop["exit_status"] == "success")
        elif stop["exit_status"] == "success":
            stack.n_whole_runs += 1
            if stack.n_whole_runs == len(stack.planned_ev):
                yield from self._end(stack, True)

    def _close(self, run: Run) -> Iterator[Update]:
        del self._runs[run.uid]
        yield from self._news(run, run.finish())

    def _end(self, stack: StackState, complete: bool) -> Iterator[Update]:
        for run in [run for run in self._runs.values() if run.stack is stack]:
            complete = False
            yield from self._close(run)
        del self._stacks[stack.key]
        stack.scan, self._ended = "finished" if complete else "interrupted", stack
        yield Update(stack, ended=True)


def title_of(start: Document) -> str:
    """Return what a run says that it measures."""
    return str(next((start[key] for key in ("title", "sample_name", "sample") if start.get(key)), ""))

"""One open run, from its documents to its frames."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from beamline_analysis.data import Frame, InputError
from beamline_plans.metadata import ELAPSED_S

from ._foreign import ForeignRun
from ._own import OwnRun
from ._places import Place, Regions
from ._records import Records
from .external import FileAccess
from .state import Update
from .wire import Document

logger = logging.getLogger(__name__)

DROPPED = "Documents were dropped on the way here, so images may be missing; analyse the stored run afterwards."
RETRY_S = 0.2
# A detector takes a moment to flush its file, which is not worth a word.
_LATE_S = 3.0


@dataclass(frozen=True)
class Reading:
    """How to read detectors' files, and how long to wait for one."""

    access: FileAccess
    wait_s: float


class Run:
    """An open run of a stack. Whatever is wrong with its documents becomes a problem of that stack.

    A run that one of our plans' image plan opened yields nothing until it ends, and then only through that `outer`.

    Attributes
    ----------
    stack : StackState
        That of `regions` which its latest image went to.
    """

    def __init__(
        self, start: Document, images: OwnRun | ForeignRun, regions: Regions, files: Reading, outer: "Run | None" = None
    ) -> None:
        self.uid: str = start["uid"]
        self.images, self.regions, self.stack, self.outer = images, regions, regions.stacks[0], outer
        self.records = Records(images.wanted, files.access)
        self.has_joined = self.has_stopped = False
        self.last_time = self._start_time = start["time"]
        self.stack.hear(self.last_time)
        self._wait_s = files.wait_s
        self._image: Frame | None = None
        self._next_try, self._has_news, self._has_succeeded, self._has_frames = 0.0, False, False, False
        self._elapsed_s = self._earlier_s = self.stack.elapsed_s
        if isinstance(images, ForeignRun):
            self._earlier_s = start["time"] - self.stack.start_time

    def read(self, name: str, doc: Document, arrived: float) -> Iterator[Update]:
        with self._reporting():
            self.records.add(name, doc, arrived)
        if self.records.dropped:
            self.stack.report(DROPPED)
        self.last_time = doc.get("time", self.last_time)
        for stack in self.regions.stacks:
            stack.hear(self.last_time)
        self.has_stopped, self._has_succeeded = name == "stop", doc.get("exit_status") == "success"
        if isinstance(self.images, ForeignRun):
            self._elapsed_s = self._earlier_s + self.last_time - self._start_time
        yield from self.poll()

    def poll(self) -> Iterator[Update]:
        """Yield the frames whose files can be read by now."""
        records = self.records
        while records.waiting and time.monotonic() >= self._next_try:
            with self._reporting():
                if (record := records.pop()) is not None:
                    self._has_news = True
                    if ELAPSED_S in record.data:
                        self._elapsed_s = self._earlier_s + float(record.data[ELAPSED_S])
                    if isinstance(self.images, OwnRun):
                        self.stack.note(record.stream, record.data, self._elapsed_s)
                    yield from self._counted(self.images.add(record))
                elif time.monotonic() - records.waiting[0].arrived >= self._wait_s and records.is_overtaken():
                    self._give_up()
                else:
                    self._next_try = time.monotonic() + RETRY_S
        self.stack.hold_up(self.uid, self._hold_up())

    def finish(self) -> Iterator[Update]:
        """Try each file one last time, and yield what was measured of the last image."""
        while self.records.waiting:
            self._next_try = 0.0
            yield from self.poll()
            if self.records.waiting:
                self._give_up()
        self.stack.hold_up(self.uid, None)
        if self._has_succeeded and (key := self.records.never_given(1)):
            self.stack.report(f"its events lack {key!r}, so it gave no image", self.uid)
        with self._reporting():
            yield from self._counted(self.images.finish())
        if self.outer:
            yield from self.outer.add_inner(self.uid, self._image or self.misfit or "it gave no image")

    def add_inner(self, uid: str, image: Frame | str) -> Iterator[Update]:
        """Take the image of a run that this one's image plan opened, or why it has none."""
        assert isinstance(self.images, OwnRun)
        with self._reporting():
            yield from self._counted(self.images.add_inner(uid, image))

    @property
    def misfit(self) -> str:
        """Why the layout finds no image in this run, as soon as that is clear."""
        images = self.images
        return images.misfit(self.records.highest, self.has_stopped) if isinstance(images, ForeignRun) else ""

    def show_rows(self) -> None:
        """Give the stack the image that is being measured, if it has grown."""
        has_news, self._has_news = self._has_news, False
        with self._reporting():
            if has_news and (rows := self.images.preview()):
                self.stack.current_ev, self.stack.preview = rows[0], rows[1].copy()
                self.stack.pixel_um = rows[2] or self.stack.pixel_um

    def _hold_up(self) -> str | None:
        """Say what keeps the frames from coming, once the next frame has begun or some seconds have passed."""
        records, n_pieces = self.records, self.images.n_pieces
        waited_s = time.monotonic() - records.waiting[0].arrived if records.waiting else 0.0
        if records.error and (waited_s > _LATE_S or max(records.n_waiting.values()) > n_pieces):
            return f"The maps wait for a detector's file that cannot be read yet: {records.error}"
        if key := records.never_given(n_pieces + 1):
            return f"The maps wait for {key!r}, which no event has had so far."
        return self.images.hold_up

    def _give_up(self) -> None:
        self.records.drop()
        lost = "A detector's file cannot be read, so its pixels are masked"
        self.stack.report(f"{lost}: {self.records.error}", kind=lost)

    def _counted(self, frames: Iterator[Frame]) -> Iterator[Update]:
        for frame in frames:
            for note in self.images.notes:
                self.stack.report(note)
            if self.outer:
                self._image = frame
                continue
            place = self.images.places[frame.key.number] if isinstance(self.images, ForeignRun) else Place()
            if (stack := self.regions.stack_for(frame, place)) is None:
                continue
            if self.has_joined and self.uid not in stack.runs:
                stack.runs.append(self.uid)
                if not self._has_frames:  # It was counted with the first place until its own was known.
                    self.stack.runs.remove(self.uid)
            self.stack, self._has_frames = stack, True
            stack.count(frame, self._elapsed_s)
            yield Update(stack, frame)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.stack.report(str(error), self.uid)
        except Exception as error:
            logger.debug("A document of run %s could not be read", self.uid, exc_info=True)
            self.stack.report(f"a document could not be read ({error!r})", self.uid)

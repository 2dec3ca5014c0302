"""One open run, from its documents to its frames."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from beamline_analysis.data import Frame, InputError
from beamline_plans.metadata import ELAPSED_S

from ._foreign import ForeignRun
from ._own import OwnRun
from ._records import Records
from .state import StackState
from .wire import Document

logger = logging.getLogger(__name__)

DROPPED = "Documents were dropped on the way here, so images may be missing; analyse the stored run afterwards."
RETRY_S = 0.2


class Run:
    """An open run of a stack. Whatever is wrong with its documents becomes a problem of that stack.

    A run that one of our plans' image plan opened yields nothing until it ends, and then only through that `outer`.
    """

    def __init__(
        self, start: Document, images: OwnRun | ForeignRun, stack: StackState, outer: "Run | None" = None
    ) -> None:
        self.uid: str = start["uid"]
        self.images, self.stack, self.outer = images, stack, outer
        self._image: Frame | None = None
        self.records = Records(images.wanted)
        self._next_try, self._has_news = 0.0, False
        self._elapsed_s = self._earlier_s = stack.elapsed_s
        self._start_time = start["time"]
        if isinstance(images, ForeignRun):
            self._earlier_s = start["time"] - stack.start_time

    def read(self, name: str, doc: Document) -> Iterator[Frame]:
        with self._reporting():
            self.records.add(name, doc)
        if self.records.dropped:
            self.stack.report(DROPPED)
        if isinstance(self.images, ForeignRun) and "time" in doc:
            self._elapsed_s = self._earlier_s + doc["time"] - self._start_time
        yield from self.poll()

    def poll(self) -> Iterator[Frame]:
        """Yield the frames whose files can be read by now."""
        while self.records.waiting and time.monotonic() >= self._next_try:
            with self._reporting():
                if (record := self.records.pop()) is None:
                    self._next_try = time.monotonic() + RETRY_S
                    return
                self._has_news = True
                if ELAPSED_S in record.data:
                    self._elapsed_s = self._earlier_s + float(record.data[ELAPSED_S])
                yield from self._counted(self.images.add(record))

    def finish(self) -> Iterator[Frame]:
        """Try each file one last time, and yield what was measured of the last image."""
        while self.records.waiting:
            self._next_try = 0.0
            yield from self.poll()
            if self.records.waiting:
                self.records.waiting.popleft()
                self.stack.report(f"A detector's file cannot be read, so its pixels are masked: {self.records.error}")
        with self._reporting():
            yield from self._counted(self.images.finish())
        if self._image and self.outer and isinstance(self.outer.images, OwnRun):
            yield from self.outer._counted(self.outer.images.add_inner(self._image))

    def show_rows(self) -> None:
        """Give the stack the image that is being measured, if it has grown."""
        has_news, self._has_news = self._has_news, False
        with self._reporting():
            if has_news and (rows := self.images.preview()):
                self.stack.current_ev, self.stack.preview = rows[0], rows[1].copy()

    def _counted(self, frames: Iterator[Frame]) -> Iterator[Frame]:
        for frame in frames:
            if self.outer:
                self._image = frame
            else:
                self.stack.count(frame, self._elapsed_s)
                yield frame

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.stack.report(f"Run {self.uid[:8]}: {error}")
        except Exception as error:
            logger.debug("A document of run %s could not be read", self.uid, exc_info=True)
            self.stack.report(f"Run {self.uid[:8]}: a document could not be read ({error!r})")

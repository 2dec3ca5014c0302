"""The callback that stores runs: on the local disk at once, and in the catalog as fast as that allows."""

import logging
import math
import threading
import time
from pathlib import Path

from beamline_plans.metadata import PREVIEW_STREAM, StackMetadata

from .._threads import Worker
from ..documents import Document
from ._connection import Connection
from ._errors import StorageError, describe, http
from ._journal import SUFFIX, Journal
from ._upload import Upload

logger = logging.getLogger(__name__)

# How long one batch may take before nobody waits for it any more.
SERVER_PATIENCE_S = 10.0
_FOLDER_PATIENCE_S = 120.0
# A beamline's own TiledWriter fails the scan if the run is on the server before it, so it goes first.
_HEAD_START_S = 1.0


class Writer:
    """Subscribe this to a RunEngine, before other callbacks. It raises StorageError only if the local disk is full.

    Attributes
    ----------
    folder : Path
        Where the journals are.
    unreadable : dict
        Why each journal that could not be adopted was left alone.
    """

    def __init__(self, connection: Connection, folder: Path) -> None:
        self.folder, self._connection = folder, connection
        self.unreadable: dict[Path, str] = {}
        self._patience_s = _FOLDER_PATIENCE_S if connection.folder else SERVER_PATIENCE_S
        self._open: dict[str, Upload] = {}  # by the uid of the run
        self._run_of: dict[str, str] = {}  # by the uid of a descriptor or a resource
        self._uploads: tuple[Upload, ...] = ()
        self._lock = threading.Lock()
        self._worker = Worker("storage", self._step)
        self._closed = False

    def __call__(self, name: str, doc: Document) -> None:
        if self._closed:
            raise StorageError(f"the catalog {self._connection.name} is closed; unsubscribe its writer")
        try:
            if journal := self._journal_of(name, doc):
                self._append(journal, name, doc)
        except OSError as error:
            raise StorageError(
                f"cannot write to {self.folder}: {error.strerror}. The frames so far are kept; free some space and "
                "resume the scan"
            ) from None
        finally:
            self._worker.wake()

    @property
    def problems(self) -> tuple[str, ...]:
        stalled = "it does not answer" if self._is_stalled else ""
        if reason := next((upload.error for upload in self._uploads if upload.error), stalled):
            return (f"The catalog {self._connection.name} is behind: {reason}. The data waits in {self.folder}.",)
        return ()

    @property
    def behind(self) -> list[str]:
        """The uids of the runs that the catalog lacks a part of."""
        return list(dict.fromkeys(upload.uid for upload in self._uploads if upload.is_behind))

    def save(self, result: Document) -> None:
        """Store a result the way a run is stored."""
        journal = Journal.create(self.folder, result["uid"])
        try:
            journal.append("result", result)
        except OSError:
            journal.delete()
            raise
        self._add(Upload(journal))

    def adopt(self) -> list[str]:
        """Take over the journals that ended processes have left, and return their uids."""
        uids, known, self.unreadable = [], self.unreadable, {}
        for path in sorted(self.folder.glob(f"*{SUFFIX}")):
            try:
                if journal := Journal.adopt(path):
                    uids.append(self._add(Upload(journal, is_orphan=True)).uid)
            except StorageError as error:  # no reason to keep a new scan from starting
                self.unreadable[path] = str(error)
                if path not in known:
                    logger.warning("%s", error)
        return uids

    def flush(self) -> None:
        """Try once to bring the catalog up to date. Return when that has succeeded, failed or stalled."""
        if uploads := self._uploads:
            for upload in uploads:
                upload.retry_at = 0.0
            self._worker.wake()
            while not self._worker.wait(0.05) and not self._is_stalled:
                if all(upload.is_done or (upload.error and upload.retry_at) for upload in uploads):
                    break  # the worker may already be on its next round of retries

    def close(self) -> None:
        """Flush, and leave the rest on the disk."""
        if self._closed:
            return
        self.flush()
        for problem in self.problems:
            logger.warning("%s It goes in when the catalog is next opened or synced.", problem)
        self._closed = True
        for upload in self._uploads:
            upload.journal.close()
        self._worker.wake()

    @property
    def _is_stalled(self) -> bool:
        return self._worker.busy_s > self._patience_s

    def _journal_of(self, name: str, doc: Document) -> Journal | None:
        if name == "start":
            upload = Upload(Journal.create(self.folder, doc["uid"]))
            upload.retry_at = 0.0 if self._connection.folder else time.monotonic() + _HEAD_START_S
            self._add(upload)
            for outer in self._open.values():
                outer.inner = [*(inner for inner in outer.inner if not inner.is_done), upload]
            self._open[doc["uid"]] = upload
            return upload.journal
        parent = doc.get("descriptor") or doc.get("resource")
        uid = self._run_of.get(parent) if parent else doc.get("run_start") or next(reversed(self._open), None)
        if uid not in self._open or (name == "descriptor" and doc["name"] == PREVIEW_STREAM):
            return None
        if name in ("descriptor", "resource"):
            self._run_of[doc["uid"]] = uid
        if name == "stop":
            self._run_of = {key: run for key, run in self._run_of.items() if run != uid}
        return (self._open.pop(uid) if name == "stop" else self._open[uid]).journal

    def _append(self, journal: Journal, name: str, doc: Document) -> None:
        if name == "stop":
            counts = {stream: n for stream, n in doc.get("num_events", {}).items() if stream != PREVIEW_STREAM}
            doc = {**doc, "num_events": counts}
        journal.append(name, doc)
        # Never after a descriptor or a datum: the measured event that follows must not be kept from the disk.
        if name in ("start", "event", "event_page"):
            journal.make_room(_frame_bytes(doc) if name == "start" else 0)

    def _add(self, upload: Upload) -> Upload:
        with self._lock:
            upload.earlier = [other for other in self._uploads if other.uid == upload.uid]
            self._uploads = (*self._uploads, upload)
        self._worker.wake()
        return upload

    def _step(self) -> float | None:
        began = time.monotonic()
        for upload in self._uploads:
            if self._closed:
                return None
            if upload.is_behind and upload.retry_at <= time.monotonic() and self._advance(upload):
                return 0
        retries = [upload.retry_at for upload in self._uploads if upload.error or upload.retry_at > began]
        return max(min(retries) - time.monotonic(), 0.05) if retries and not self._closed else None

    def _advance(self, upload: Upload) -> bool:
        try:
            moved = upload.advance(self._connection)
        except Exception as error:
            logger.debug("Run %s could not be put in the catalog", upload.uid, exc_info=True)
            is_unreachable = isinstance(error, http().TransportError)
            for failed in self._uploads if is_unreachable else [upload]:
                failed.fail(describe(error))
            if is_unreachable:
                self._connection.reset()
            return True
        with self._lock:
            self._uploads = tuple(other for other in self._uploads if not other.is_done)
        return moved


def _frame_bytes(start: Document) -> int:
    """Return the size of a frame of one of our plans, before the first has been taken."""
    if (stack := StackMetadata.from_start(start)) is None or stack.shape is None:
        return 0
    keys = (stack.image_key, stack.i0_key, stack.flat_key, stack.dark_key, *stack.channel_keys.values())
    return 8 * math.prod(stack.shape) * sum(key is not None for key in keys)

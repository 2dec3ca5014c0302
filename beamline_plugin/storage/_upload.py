"""Copying one journal into Tiled, in batches as large as the wait has made them."""

import time
import uuid

from ..documents import Document
from ._columns import Columns
from ._connection import Connection, access_tags
from ._errors import StorageError
from ._journal import Journal
from ._run import SIGNATURE_KEY, RunWriter
from ._search import runs_among, uid_of

# An inline array's first batch sets its chunk, and a reader of one frame loads a whole chunk.
_BATCH_BYTES = 4 << 20
_BATCH_DOCUMENTS = 2000
_RESULT_KEYS = {"format_version", "runs", "phase_shares"}


class Upload:
    """The progress of one journal into the catalog. After any failure it starts again, replacing what it left.

    It deletes only a copy that bears its own signature. A run that another writer has made is left to that writer.

    Attributes
    ----------
    inner : list of Upload
        Runs nested in this one. Its stop waits for them, so that a reader never sees it end before they do.
    earlier : list of Upload
        Those with the same uid that were waiting before it, as a run does before its result, which needs its tags.
    """

    def __init__(self, journal: Journal, is_orphan: bool = False) -> None:
        self.journal, self._is_orphan = journal, is_orphan
        self._signature = journal.path.stem.partition("-")[0]
        self._run_uid = ""
        self._columns = Columns()
        self.inner: list[Upload] = []
        self.earlier: list[Upload] = []
        self.is_done = False
        self.error = ""
        self.retry_at, self._pause_s = 0.0, 0.5
        self._offset = self._stored = 0  # read from the journal, and also written
        self._writer: RunWriter | None = None

    @property
    def uid(self) -> str:
        return self.journal.path.stem.partition("-")[2]

    @property
    def is_behind(self) -> bool:
        return not self.is_done and self._stored < self.journal.size

    def advance(self, connection: Connection) -> bool:
        """Copy one batch, and return whether there was anything to do."""
        began = self._offset
        for count, (name, doc, offset) in enumerate(self.journal.read(self._offset)):
            if name == "stop" and not all(inner.is_done or inner.error for inner in self.inner):
                break
            if name == "result" and any(upload.is_behind and not upload.error for upload in self.earlier):
                break
            self._write(connection, name, doc)
            if self._columns.is_outgrown:
                self._start_again()
                return True
            self._offset = offset
            if offset - began > _BATCH_BYTES or count > _BATCH_DOCUMENTS:
                break
        else:
            if self._is_orphan and not self.is_done:
                self._close_orphan(connection)
        if self.is_done:
            self.journal.delete()
        elif self._writer:
            self._writer.flush()
        self._stored = self._offset
        if not self.is_behind:
            self.error = ""
        return self.is_done or self._offset > began

    def fail(self, error: str) -> None:
        """Note a failure, and wait ever longer between attempts."""
        self.error = error
        self._start_again()
        self._pause_s = min(2 * self._pause_s, 60)
        self.retry_at = time.monotonic() + self._pause_s

    def _start_again(self) -> None:
        self._offset, self._stored, self._writer = 0, 0, None
        self._columns.is_outgrown = False

    def _write(self, connection: Connection, name: str, doc: Document) -> None:
        if name == "result":
            self._write_result(connection, doc)
        elif name == "start":
            self._begin(connection, doc)
        elif self._writer:
            self._writer(name, doc)
        elif name == "stop" and not connection.node("runs")[doc["run_start"]].metadata.get("stop"):
            raise StorageError(f"another writer began run {self.uid} there, and has not finished it")
        self.is_done = name in ("result", "stop")

    def _begin(self, connection: Connection, start: Document) -> None:
        runs, self._run_uid = connection.node("runs", create=True), start["uid"]
        if (there := runs.get(start["uid"])) is not None:
            # With no signature to go by, an unfinished copy of an ended process's run is taken for that process's.
            unsigned = self._signature if not (self.journal.is_signed or there.metadata.get("stop")) else None
            if there.metadata.get(SIGNATURE_KEY, unsigned) != self._signature:
                return
            runs.delete_contents(start["uid"], recursive=True, external_only=False)  # never a detector's own files
        self._writer = RunWriter(runs, start, self._signature, self._columns, is_folder=bool(connection.folder))
        connection.sweep("runs", start["uid"])

    def _write_result(self, connection: Connection, doc: Document) -> None:
        """Store a result for those who may see all of its runs."""
        runs = runs_among(connection.node("runs"), doc["metadata"]["runs"])
        if doc["uid"] not in map(uid_of, runs) and not all(upload.is_done for upload in self.earlier):
            raise StorageError(f"the result of {self.uid} waits for its run")
        tags = sorted(set.intersection(*map(access_tags, runs)) if runs else ()) or None
        results, name = connection.node("results", create=True), doc.get("key", doc["uid"])
        if (there := results.get(name)) is not None:
            if not there.metadata.keys() >= _RESULT_KEYS:
                raise StorageError(f"results/{name} there is not a result of ours; move it away")
            results.delete_contents(name, recursive=True, external_only=False)
        node = results.create_container(name, metadata=doc["metadata"], access_tags=tags)
        connection.sweep("results", name)
        for key, (array, dims) in doc["arrays"].items():
            node.write_array(array, key=key, dims=dims, access_tags=tags)

    def _close_orphan(self, connection: Connection) -> None:
        if self._run_uid:
            stop = {"uid": str(uuid.uuid4()), "run_start": self._run_uid, "num_events": {}}
            reason = {"exit_status": "fail", "reason": "The process ended before the run did."}
            self._write(connection, "stop", {**stop, **reason, "time": self.journal.path.stat().st_mtime})
        self.is_done = True

"""Copying one journal into Tiled, in batches as large as the wait has made them."""

import math
import time
import uuid
from typing import Any
from urllib.parse import unquote

import numpy as np
from bluesky_tiled_plugins.writing.tiled_writer import RunNormalizer, _RunWriter

from ..documents import Document
from ..documents.external import dataset_of
from ._columns import Columns
from ._connection import Connection
from ._journal import Journal

# An inline array's first batch sets its chunk, and a reader of one frame loads a whole chunk.
_BATCH_BYTES = 4 << 20
_BATCH_DOCUMENTS = 2000
_HDF5_SUFFIXES = (".h5", ".hdf", ".hdf5", ".nxs")
SKIPPED_KEY = "skipped_indices"


class _BatchWriter(_RunWriter):  # type: ignore[misc]
    """Bluesky's writer, with batches that end when told to and not after a fixed count."""

    def __init__(self, runs: Any, columns: Columns, has_subscribers: bool) -> None:
        # Even short arrays go to Zarr, since SQLite has no list columns.
        super().__init__(runs.include_data_sources(), batch_size=math.inf, max_array_size=0)
        self._columns, self._has_subscribers = columns, has_subscribers
        self._next_index: dict[str, int] = {}
        self._n_indices: dict[tuple[str, str], int] = {}

    def flush(self) -> None:
        """Write what has been collected: references to files first, so that no event is visible before its data."""
        while self._external_data_cache:
            self._write_external_data(self._external_data_cache.popitem()[1])
        for stream, rows in self._internal_data_cache.items():
            if rows:
                self._write_internal_data(rows, self._desc_nodes[stream])
                rows.clear()

    def event(self, doc: Any) -> None:
        """Store each reading as what it is, which a descriptor may not tell truly."""
        stream, data = self._desc_nodes[doc["descriptor"]].item["id"], dict(doc["data"])
        for key in data.keys() - self._int_ragged_array_keys[stream]:
            about = self.data_keys[key]
            data[key] = self._columns.fit(stream, key, data[key], about["dtype"])
            if isinstance(data[key], np.ndarray):
                self._int_array_keys[stream].add(key)
                self.data_keys[key] = {**about, "dtype_numpy": None}
            elif isinstance(data[key], str | int | float):
                self._int_array_keys[stream].discard(key)
        super().event({**doc, "data": data})

    def stream_resource(self, doc: Any) -> None:
        """Undo the escapes in a file's URI, which Tiled would take for a part of its name."""
        super().stream_resource({**doc, "uri": unquote(doc["uri"])})

    def stream_datum(self, doc: Any) -> None:
        """Note the items of a file that no event owns, as a pause leaves them. Tiled itself only counts items."""
        resource, start, stop = doc["stream_resource"], doc["indices"]["start"], doc["indices"]["stop"]
        node, key = self._desc_nodes[doc["descriptor"]], self._stream_resource_cache[resource]["data_key"]
        first, n_before = self._next_index.get(resource, 0), self._n_indices.get((node.uri, key), 0)
        if start > first:
            skipped = dict(node.metadata.get(SKIPPED_KEY, {}))
            skipped[key] = [*skipped.get(key, ()), [n_before, n_before + start - first]]
            node.update_metadata({SKIPPED_KEY: skipped}, drop_revision=True)
            doc = {**doc, "indices": {"start": first, "stop": stop}}
        self._next_index[resource], self._n_indices[node.uri, key] = stop, n_before + stop - min(first, start)
        super().stream_datum(doc)

    def _close_stream_tree(self) -> None:
        """Tell a server's websocket subscribers that the run is over, at the cost of a request for each node."""
        if self._has_subscribers:
            super()._close_stream_tree()


class Upload:
    """The progress of one journal into the catalog. After any failure it starts again, replacing what it left.

    Attributes
    ----------
    inner : list of Upload
        Runs nested in this one. Its stop waits for them, so that a reader never sees it end before they do.
    """

    def __init__(self, journal: Journal, is_orphan: bool = False) -> None:
        self.journal, self._is_orphan = journal, is_orphan
        self._may_be_there = is_orphan  # in part
        self._columns = Columns()
        self.inner: list[Upload] = []
        self.is_done = False
        self.error = ""
        self.retry_at, self._pause_s = 0.0, 0.5
        self._offset = self._stored = 0  # read from the journal, and also written
        self._writer: Any = None
        self._normaliser: Any = None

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
        self._may_be_there, self._columns.is_outgrown = True, False

    def _write(self, connection: Connection, name: str, doc: Document) -> None:
        if name == "result":
            connection.remove("results", doc["uid"])
            node = connection.node("results").create_container(doc["uid"], metadata=doc["metadata"])
            for key, (array, dims) in doc["arrays"].items():
                node.write_array(array, key=key, dims=dims)
        else:
            if name == "start":
                runs = connection.node("runs", create=True)
                if self._may_be_there:
                    connection.remove("runs", doc["uid"])
                self._writer = _BatchWriter(runs, self._columns, has_subscribers=connection.folder is None)
                patches = {"descriptor": self._columns.rename_keys, "event": self._columns.rename_readings}
                self._normaliser = RunNormalizer(patches)
                self._normaliser.subscribe(self._writer)
            elif name == "resource" and doc["resource_path"].lower().endswith(_HDF5_SUFFIXES):
                # Beamlines coin their own specs, and Tiled could not open a file whose spec it does not know.
                self._normaliser.spec_to_mimetype[doc["spec"].upper()] = "application/x-hdf5"
                doc = {**doc, "resource_kwargs": {"dataset": dataset_of(doc), **doc["resource_kwargs"]}}
            self._normaliser(name, doc)
        self.is_done = name in ("result", "stop")

    def _close_orphan(self, connection: Connection) -> None:
        if self._writer:
            stop = {"uid": str(uuid.uuid4()), "run_start": self._writer.root_node.item["id"], "num_events": {}}
            reason = {"exit_status": "fail", "reason": "The process ended before the run did."}
            self._write(connection, "stop", {**stop, **reason, "time": self.journal.path.stat().st_mtime})
        self.is_done = True

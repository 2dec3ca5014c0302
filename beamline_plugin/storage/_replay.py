"""Stored runs as documents again.

Tiled's own replay pairs events with the wrong images after a rewind, turns NaN into None, leaves out detector files
and builds a whole run in memory. This one yields every stored row in its order, and reads arrays only on demand.
"""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from beamline_analysis.data import Array, InputError

from ..documents import Document
from ..documents.external import AS_WRITTEN, Deferred, External, FileAccess, take
from ._columns import ORIGINAL_KEY
from ._errors import describe
from ._files import ITEMS_KEY, SKIPPED_KEY
from ._hdf5 import FLAT_DIM
from ._references import references_in

_BLOCK_BYTES = 4 << 20
Named = tuple[str, Document]


class _Column:
    """A stored array. Small items are fetched a block at a time, since a request costs as much as a megabyte."""

    def __init__(self, node: Any, about: Document, skipped: Sequence[Sequence[int]]) -> None:
        self.shape, self._node = tuple(node.shape), node
        # Only a detector's file may join its events along their first axis.
        self._event_shape, self._skipped = about["shape"] if "external" in about else self.shape[1:], skipped
        self._items = node.metadata[ITEMS_KEY] if (node.dims or [""])[0].startswith(FLAT_DIM) else None
        self._block_length = _BLOCK_BYTES // max(math.prod(self.shape[1:]) * node.dtype.itemsize, 1)
        self._first, self._block = 0, np.empty(0)

    @property
    def n_events(self) -> int:
        if self._items is not None:
            return len(self._items)
        length = self._event_shape[0] if len(self.shape) == len(self._event_shape) else 1
        return int(self.shape[0] // length) - sum(stop - start for start, stop in self._skipped)

    def event(self, index: int) -> Array:
        if self._items is not None:
            return self[slice(*self._items[index])]
        for start, stop in self._skipped:
            index += stop - start if index >= start else 0
        return take(self, index, self._event_shape)

    def __getitem__(self, items: slice) -> Array:
        stop = min(items.stop, self.shape[0])
        if not self._first <= items.start < stop <= self._first + len(self._block):
            end = min(max(stop, items.start + self._block_length), self.shape[0])
            try:
                self._first, self._block = items.start, self._node.read(slice(items.start, end))
            except Exception as error:
                raise OSError(f"{'/'.join(self._node.path_parts)}: {describe(error)}") from error
        part = self._block[items.start - self._first : stop - self._first]
        if stop == self._first + len(self._block):
            self._block = np.empty(0)
        return part.copy()


@dataclass(frozen=True)
class _Reading(Deferred):
    """An array of one event: from the detector's file if this machine can read that, and else from the catalog."""

    column: _Column | None
    index: int
    reference: External | None

    def read(self, access: FileAccess = AS_WRITTEN) -> Array:
        if self.reference is None:
            assert self.column is not None
            return self.column.event(self.index)
        try:
            return self.reference.read(access)
        except (OSError, InputError):
            if self.column is not None:
                with suppress(OSError, LookupError):
                    return self.column.event(self.index)
            raise


class Replay:
    """The documents of one run, which may still be growing. Each call of `news` goes on where the last one ended.

    A document counts as sent only when the next is asked for, so a request that fails in between loses none.
    """

    def __init__(self) -> None:
        self.has_stopped = False
        self.start_time = math.inf
        self._n_sent: dict[str, int] = {}

    def news(self, run: Any) -> Iterator[Named]:
        """Yield the documents that have not been yielded yet, given a fresh client of the run."""
        start, stop = run.metadata["start"], run.metadata.get("stop")
        if self.start_time == math.inf:
            yield "start", start
            self.start_time = start["time"]
        yield from in_order(self._stream(name, stream.base, start["uid"]) for name, stream in run.items())
        if stop:
            yield "stop", stop
            self.has_stopped = True

    def _stream(self, name: str, stream: Any, run_uid: str) -> Iterator[Named]:
        descriptor = {**stream.metadata, "name": name, "run_start": run_uid}
        keys, skipped = descriptor["data_keys"], descriptor.get(SKIPPED_KEY, {})
        names = {key: about.get(ORIGINAL_KEY, key) for key, about in keys.items()}
        if name not in self._n_sent:
            yield "descriptor", {**descriptor, "data_keys": {names[key]: about for key, about in keys.items()}}
            self._n_sent[name] = 0
        nodes = dict(stream.items())
        rows = _rows(nodes.values())
        arrays = {key: node for key, node in nodes.items() if key in keys and node.structure_family == "array"}
        columns = {key: _Column(node, keys[key], skipped.get(key, ())) for key, node in arrays.items()}
        n_events = min((column.n_events for column in columns.values()), default=len(rows))
        if all("external" in key for key in keys.values()) and not rows:  # a flyer, which emits no events
            rows = [{"seq_num": index + 1, "time": descriptor["time"]} for index in range(n_events)]
        for index in range(self._n_sent[name], min(len(rows), n_events)):
            row = rows[index]
            files = references_in(row)
            data = {names[key]: row.get(key) for key in keys}
            data |= {names[key]: _Reading(columns.get(key), index, files.get(key)) for key in {*columns, *files}}
            place = {"descriptor": descriptor["uid"], "seq_num": row["seq_num"], "time": row["time"]}
            yield "event", {**place, "data": data}
            self._n_sent[name] = index + 1


def in_order(sequences: Iterable[Iterable[Named]]) -> Iterator[Named]:
    return heapq.merge(*sequences, key=lambda named: named[1]["time"])


def _rows(nodes: Iterable[Any]) -> list[dict[str, Any]]:
    import pandas as pd

    tables = [node.read() for node in nodes if node.structure_family == "table"]
    if not tables:
        return []
    # A retried request can append a row twice. A retake repeats its seq_num too, but has another time.
    rows: list[dict[str, Any]] = pd.concat(tables, axis=1).drop_duplicates(["seq_num", "time"]).to_dict("records")
    return rows

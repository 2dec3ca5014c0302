"""One run's events, pages and file references, as complete records in their order."""

from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from beamline_plans.metadata import PREVIEW_STREAM

from .external import Deferred, External
from .wire import Document


@dataclass(frozen=True)
class Record:
    stream: str
    seq_num: int
    data: dict[str, Any]


class Records:
    """Join a run's documents into records, and hold them until the files that they point to can be read.

    Parameters
    ----------
    wanted : callable
        Given a descriptor, returns the data keys to keep.
    """

    def __init__(self, wanted: Callable[[Document], Collection[str]]) -> None:
        self.dropped = False
        self.waiting: deque[Record] = deque()
        self.error = ""  # why a file first could not be read
        self._wanted = wanted
        self._streams: dict[str, tuple[str, dict[str, Any]]] = {}  # by descriptor: name, and wanted data keys
        self._resources: dict[str, Document] = {}
        self._datums: dict[str, tuple[Document, int]] = {}
        self._n_datums: Counter[str] = Counter()
        self._partial: dict[tuple[str, int], dict[str, Any]] = {}
        self._highest: Counter[str] = Counter()

    def owns(self, uid: str) -> bool:
        """Return whether a descriptor or a resource belongs to this run."""
        return uid in self._streams or uid in self._resources

    def add(self, name: str, doc: Document) -> None:
        if name == "descriptor":
            wanted = self._wanted(doc)
            keys = {key: value for key, value in doc["data_keys"].items() if key in wanted}
            self._streams[doc["uid"]] = (doc["name"], keys)
        elif name in ("resource", "stream_resource"):
            self._resources[doc["uid"]] = doc
        elif name == "datum":
            self._datums[doc["datum_id"]] = (doc, self._n_datums[doc["resource"]])
            self._n_datums[doc["resource"]] += 1
        elif name == "event":
            self._add_event(doc)
        elif name == "stream_datum":
            self._add_stream_datum(doc)
        elif name == "stop":
            counts = {stream: n for stream, n in doc.get("num_events", {}).items() if stream != PREVIEW_STREAM}
            self.dropped |= any(n > self._highest[stream] for stream, n in counts.items())

    def pop(self) -> Record | None:
        """Return the oldest waiting record, or None, leaving it to wait, if its file cannot be read yet."""
        record = self.waiting.popleft()
        try:
            return Record(record.stream, record.seq_num, {key: self._load(v) for key, v in record.data.items()})
        except (OSError, LookupError) as error:
            self.error = self.error or str(error)
            self.waiting.appendleft(record)
            return None

    def _load(self, value: Any) -> Any:
        # A datum may follow its event, so it is looked up only now.
        if isinstance(value, _DatumId):
            datum, order = self._datums[value.uid]
            value = External.from_datum(self._resources[datum["resource"]], datum, value.shape, order)
        return value.read() if isinstance(value, Deferred) else value

    def _add_event(self, doc: Document) -> None:
        _, keys = self._streams[doc["descriptor"]]
        data = {key: doc["data"][key] for key in keys if key in doc["data"]}
        for key, value in data.items():
            if "external" in keys[key] and isinstance(value, str):
                data[key] = _DatumId(value, keys[key]["shape"])
        self._join(doc["descriptor"], doc["seq_num"], data)

    def _add_stream_datum(self, doc: Document) -> None:
        _, keys = self._streams[doc["descriptor"]]
        resource = self._resources[doc["stream_resource"]]
        key = resource["data_key"]
        indices = range(doc["indices"]["start"], doc["indices"]["stop"])
        for seq_num, index in enumerate(indices, doc["seq_nums"]["start"]):
            data = {key: External.from_stream(resource, index, keys[key]["shape"])} if key in keys else {}
            self._join(doc["descriptor"], seq_num, data)

    def _join(self, descriptor: str, seq_num: int, data: dict[str, Any]) -> None:
        stream, keys = self._streams[descriptor]
        self.dropped |= seq_num > self._highest[stream] + 1 and stream != PREVIEW_STREAM
        self._highest[stream] = max(self._highest[stream], seq_num)
        if data:
            data = self._partial.pop((stream, seq_num), {}) | data
            if len(data) == len(keys):
                self.waiting.append(Record(stream, seq_num, data))
            else:
                self._partial[stream, seq_num] = data


@dataclass(frozen=True)
class _DatumId:
    uid: str
    shape: list[int]

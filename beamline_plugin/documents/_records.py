"""One run's events, pages and file references, as complete records in their order."""

from collections import Counter, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any

from beamline_plans.metadata import PREVIEW_STREAM

from .external import Deferred, External, FileAccess, References
from .wire import Document


@dataclass(frozen=True)
class Record:
    stream: str
    seq_num: int
    data: dict[str, Any]
    arrived: float = 0.0  # by `time.monotonic`


class Records:
    """Join a run's documents into records, and hold them until the files that they point to can be read.

    Parameters
    ----------
    wanted : callable
        Given a descriptor, returns the data keys to keep.
    access : FileAccess
    """

    def __init__(self, wanted: Callable[[Document], Collection[str]], access: FileAccess) -> None:
        self.dropped = False
        self.waiting: deque[Record] = deque()
        self.n_waiting: Counter[str] = Counter()  # by stream
        self.error = ""  # why the oldest of those cannot be read
        self.highest: Counter[str] = Counter()  # each stream's seq_num
        self._wanted, self._access = wanted, access
        self._streams: dict[str, tuple[str, dict[str, Any]]] = {}  # by descriptor: name, and wanted data keys
        self._references = References()
        self._partial: dict[tuple[str, int], dict[str, Any]] = {}
        self._lacking: dict[str, str | None] = {}  # by stream, a key that keeps its first record from being whole

    def owns(self, uid: str) -> bool:
        """Return whether a descriptor or a resource belongs to this run."""
        return uid in self._streams or uid in self._references.resources

    def add(self, name: str, doc: Document, arrived: float) -> None:
        self._references.add(name, doc)
        if name == "descriptor":
            wanted = self._wanted(doc)
            keys = {key: value for key, value in doc["data_keys"].items() if key in wanted}
            self._streams[doc["uid"]] = (doc["name"], keys)
        elif name == "event":
            self._add_event(doc, arrived)
        elif name == "stream_datum":
            self._add_stream_datum(doc, arrived)
        elif name == "stop":
            counts = {stream: n for stream, n in doc.get("num_events", {}).items() if stream != PREVIEW_STREAM}
            self.dropped |= any(n > self.highest[stream] for stream, n in counts.items())

    def pop(self) -> Record | None:
        """Return the oldest waiting record, or None, leaving it to wait, if its file cannot be read yet."""
        record = self.drop()  # for good, if no handler can ever read it
        try:
            record = self._loaded(record)
        except (OSError, LookupError) as error:
            self.error = str(error)
            self.waiting.appendleft(record)
            self.n_waiting[record.stream] += 1
            return None
        self.error = ""
        return record

    def drop(self) -> Record:
        """Stop waiting for the oldest record."""
        self.n_waiting[self.waiting[0].stream] -= 1
        return self.waiting.popleft()

    def is_overtaken(self) -> bool:
        """Return whether a later record of the oldest one's stream can be read, so that its file is not just late."""
        oldest = self.waiting[0]
        newest = next(record for record in reversed(self.waiting) if record.stream == oldest.stream)
        try:
            return newest is not oldest and bool(self._loaded(newest))
        except (OSError, LookupError):
            return False

    def never_given(self, n_events: int) -> str | None:
        """Return a wanted data key that a stream describes, and that none of its `n_events` or more events has had."""
        return next((key for stream, key in self._lacking.items() if key and self.highest[stream] >= n_events), None)

    def _loaded(self, record: Record) -> Record:
        return replace(record, data={key: self._load(value) for key, value in record.data.items()})

    def _load(self, value: Any) -> Any:
        # A datum may follow its event, so it is looked up only now.
        if isinstance(datum := value, _DatumId) and not (value := self._references.find(datum.uid, datum.shape)):
            raise LookupError(f"no document says where the datum {datum.uid} is")
        return value.read(self._access) if isinstance(value, Deferred) else value

    def _add_event(self, doc: Document, arrived: float) -> None:
        _, keys = self._streams[doc["descriptor"]]
        data = {key: doc["data"][key] for key in keys if key in doc["data"]}
        for key, value in data.items():
            if "external" in keys[key] and isinstance(value, str):
                data[key] = _DatumId(value, keys[key]["shape"])
        self._join(doc["descriptor"], doc["seq_num"], data, arrived)

    def _add_stream_datum(self, doc: Document, arrived: float) -> None:
        _, keys = self._streams[doc["descriptor"]]
        resource = self._references.resources[doc["stream_resource"]]
        key = resource["data_key"]
        indices = range(doc["indices"]["start"], doc["indices"]["stop"])
        for seq_num, index in enumerate(indices, doc["seq_nums"]["start"]):
            data = {key: External.from_stream(resource, index, keys[key]["shape"])} if key in keys else {}
            self._join(doc["descriptor"], seq_num, data, arrived)

    def _join(self, descriptor: str, seq_num: int, data: dict[str, Any], arrived: float) -> None:
        stream, keys = self._streams[descriptor]
        self.dropped |= seq_num > self.highest[stream] + 1 and stream != PREVIEW_STREAM
        self.highest[stream] = max(self.highest[stream], seq_num)
        whole = self._partial.get((stream, seq_num), {}) | data
        if self._lacking.get(stream, True):
            self._lacking[stream] = next((key for key in keys if key not in whole), None)
        if data and len(whole) == len(keys):
            self._partial.pop((stream, seq_num), None)
            self.waiting.append(Record(stream, seq_num, whole, arrived))
            self.n_waiting[stream] += 1
        elif data:
            self._partial[stream, seq_num] = whole


@dataclass(frozen=True)
class _DatumId:
    uid: str
    shape: list[int]

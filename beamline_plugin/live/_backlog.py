"""A queue whose items wait on disk once they would take too much memory."""

import pickle
import tempfile
import threading
from collections import deque
from collections.abc import Mapping
from typing import IO, NamedTuple


class _OnDisk(NamedTuple):
    offset: int


class Backlog[T]:
    """First in, first out, from any thread. Its file has no name, so only this process can write what it unpickles."""

    def __init__(self, budget_bytes: int) -> None:
        self._room = budget_bytes
        self._items: deque[tuple[T | _OnDisk, int]] = deque()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._n_on_disk = 0

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: T, size_bytes: int = 0) -> None:
        """Add an item. One without a size always stays in memory."""
        with self._lock:
            if size_bytes > max(self._room, 0) and (place := self._write(item)):
                self._items.append((place, 0))
                return
            self._room -= size_bytes
            self._items.append((item, size_bytes))

    def get(self) -> T:
        with self._lock:
            item, size_bytes = self._items.popleft()
            self._room += size_bytes
            return self._read(item) if isinstance(item, _OnDisk) else item

    def _write(self, item: T) -> _OnDisk | None:
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            place = _OnDisk(self._file.seek(0, 2))
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.write(b".")  # fails if the disk filled up within the pickle's last write
        except (OSError, TypeError):  # a full disk, or an item that cannot be pickled, must not cost a frame
            return None
        self._n_on_disk += 1
        return place

    def _read(self, place: _OnDisk) -> T:
        assert self._file is not None
        self._file.seek(place.offset)
        item: T = pickle.load(self._file)
        self._n_on_disk -= 1
        if not self._n_on_disk:
            self._file.close()
            self._file = None
        return item


def size_of(value: object) -> int:
    """Estimate the bytes in arrays, and in mappings and lists of them, without visiting every element of a list."""
    if isinstance(value, Mapping):
        return sum(map(size_of, value.values()))
    if isinstance(value, list) and value:
        return len(value) * size_of(value[0])
    return getattr(value, "nbytes", 64)

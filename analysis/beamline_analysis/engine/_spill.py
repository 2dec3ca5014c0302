"""Keep images in memory up to a budget, and on disk beyond it."""

import mmap
import tempfile
import threading
from typing import IO
from weakref import WeakValueDictionary

import numpy as np

from ..data import Array

MEMORY_BUDGET_BYTES = 1 << 30
_SLAB_BYTES = 256 << 20  # each mapped file holds a descriptor, so many images share one


class Spill:
    """A store of read-only arrays. Its files have no name, and vanish with the last array that uses them."""

    def __init__(self, budget_bytes: int = MEMORY_BUDGET_BYTES) -> None:
        self._budget_bytes = budget_bytes
        self._in_memory: WeakValueDictionary[int, Array] = WeakValueDictionary()
        self._lock = threading.Lock()
        self._file: IO[bytes] | None = None
        self._slab: mmap.mmap | None = None

    def keep(self, array: Array) -> Array:
        """Return an array equal to `array` that is safe to hold for the rest of a long scan."""
        with self._lock:
            if sum(held.nbytes for held in self._in_memory.values()) + array.nbytes <= self._budget_bytes:
                return self._in_memory.setdefault(id(array), array)
            try:
                return self._write(np.ascontiguousarray(array))
            except OSError:  # a full disk must not cost a frame
                self.close()
                return array

    def close(self) -> None:
        """Stop writing. Arrays already returned stay valid."""
        if self._file is not None:
            self._file.close()
        self._file = self._slab = None

    def _write(self, array: Array) -> Array:
        if self._file is None or self._slab is None or self._file.tell() + array.nbytes > len(self._slab):
            self.close()
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._file.truncate(max(_SLAB_BYTES, array.nbytes))
            self._slab = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        # Writing through the map would turn a full disk into a bus error instead of an exception.
        start = self._file.tell()
        array.tofile(self._file)
        self._file.seek(-self._file.tell() % 64, 1)
        return np.frombuffer(self._slab, array.dtype, array.size, start).reshape(array.shape)

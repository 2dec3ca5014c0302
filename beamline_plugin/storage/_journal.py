"""A run's documents on the local disk, where they wait until the catalog has them."""

import fcntl
import os
import struct
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Self

from ..documents import Document, deserialize, serialize
from ._errors import StorageError

SUFFIX = ".journal"
_MAGIC = b"beamline-plugin journal 2\n"
_UNSIGNED_MAGIC = b"beamline-plugin journal 1\n"  # the same records, but its writer did not sign the catalog's copy
_HEADER = struct.Struct("<QI")  # a record's length and CRC-32; zeros follow the last record
_SPARE_BYTES = 1 << 18
_SYNC_S = 0.05


class Journal:
    """An append-only file, locked for as long as its process lives.

    It keeps room for the next event by writing zeros ahead. So a disk fills up after a frame is safe, not during it.
    """

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self.path, self._file = path, file
        self.size = len(_MAGIC)
        self.is_signed = True
        self._room = self._largest = 0
        self._synced = 0.0

    @classmethod
    def create(cls, folder: Path, uid: str) -> Self:
        """Begin a journal. Its name sorts by time."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{time.time_ns()}-{''.join(c for c in uid if c.isalnum() or c == '-')}{SUFFIX}"
        scratch = path.with_suffix(".new")
        file = scratch.open("x+b", buffering=0)
        journal = cls(path, file)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)  # before another process can see it
            journal._write(_MAGIC, 0)
            scratch.rename(path)
        except OSError:
            file.close()
            scratch.unlink()
            raise
        return journal

    @classmethod
    def adopt(cls, path: Path) -> Self | None:
        """Take over a journal whose process has ended. Return None if it is in use, gone or empty."""
        try:
            file = path.open("r+b", buffering=0)
        except (FileNotFoundError, PermissionError):
            return None
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            size = path.stat().st_size
        except (BlockingIOError, FileNotFoundError):
            file.close()
            return None
        if (magic := file.read(len(_MAGIC))) not in (_MAGIC, _UNSIGNED_MAGIC):
            with file:
                # A power cut can leave a new file short, or full of zeros.
                blocks = iter(lambda: file.read(_SPARE_BYTES), b"")
                if not _MAGIC.startswith(magic.rstrip(b"\0")) or any(block.strip(b"\0") for block in blocks):
                    raise StorageError(f"{path} is not a journal that this version can read; upgrade, or move it away")
                path.unlink()
            return None
        journal = cls(path, file)
        journal.size, journal.is_signed = size, magic == _MAGIC
        return journal

    def append(self, name: str, doc: Document) -> None:
        """Add a document. It survives the process at once, and the machine unless it is one of a quick series."""
        payload = serialize([name, doc])
        self._write(payload, self.size + _HEADER.size)
        self._write(_HEADER.pack(len(payload), zlib.crc32(payload)), self.size)
        self.size += _HEADER.size + len(payload)
        self._largest = max(self._largest, len(payload))
        if name != "descriptor" and (name in ("stop", "result") or time.monotonic() - self._synced > _SYNC_S):
            os.fsync(self._file.fileno())
            self._synced = time.monotonic()

    def make_room(self, expected_bytes: int = 0) -> None:
        """Claim the disk for one more of the largest document so far, and for the stop document."""
        self._largest = max(self._largest, expected_bytes)
        if self._room < (needed := self.size + self._largest + _SPARE_BYTES):
            start = max(self._room, self.size)
            self._room = start  # a failure leaves it here
            self._write(bytes(needed + _SPARE_BYTES - start), start)
            self._room = needed + _SPARE_BYTES

    def read(self, offset: int = 0) -> Iterator[tuple[str, Document, int]]:
        """Yield each whole document from `offset` on, with the offset of the next. Another thread may be appending."""
        offset = offset or len(_MAGIC)
        while offset + _HEADER.size <= self.size:
            length, checksum = _HEADER.unpack(os.pread(self._file.fileno(), _HEADER.size, offset))
            offset += _HEADER.size
            if not 0 < length <= self.size - offset:
                return
            payload = os.pread(self._file.fileno(), length, offset)
            if zlib.crc32(payload) != checksum:
                return
            offset += length
            name, doc = deserialize(payload)
            yield name, doc, offset

    def close(self) -> None:
        """Leave the file for another process to adopt."""
        self._file.close()

    def delete(self) -> None:
        """Remove the file, once the catalog has all of it."""
        self.path.unlink(missing_ok=True)
        self.close()

    def _write(self, data: bytes, offset: int) -> None:
        rest = memoryview(data)
        while rest:
            n_written = os.pwrite(self._file.fileno(), rest, offset)
            rest, offset = rest[n_written:], offset + n_written

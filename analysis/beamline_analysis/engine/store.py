"""The frames of one stack, as measured. Any number of analyses can read them."""

import mmap
import tempfile
import threading
from dataclasses import replace
from typing import IO, Any
from weakref import WeakValueDictionary

import numpy as np

from ..data import Array, Frame, FrameKey, InputError

_IMAGES = ("data", "i0", "flat", "dark")
MEMORY_BUDGET_BYTES = 1 << 30
_SLAB_BYTES = 256 << 20  # each mapped file holds a descriptor, so many images share one


class FrameStore:
    """Keeps frames in memory up to a budget, and in the files of `spill` beyond it."""

    def __init__(self) -> None:
        self.spill = Spill()
        self._frames: dict[FrameKey, Frame] = {}

    def add(self, frame: Frame) -> None:
        """Take a frame; a retake replaces the earlier one."""
        alike = (other for other in self.frames(partial=frame.region is not None) if other.key != frame.key)
        _check(frame, next(alike, frame).data.shape)
        self._frames.pop(frame.key, None)
        images = {name: self._keep(getattr(frame, name)) for name in _IMAGES}
        channels = {name: self._keep(image) for name, image in frame.channels.items()}
        self._frames[frame.key] = replace(frame, **images, channels=channels)

    def frames(self, *, partial: bool = False) -> list[Frame]:
        """Return the whole images, or those that cover only a region, in the order of their arrival."""
        return [frame for frame in self._frames.values() if (frame.region is not None) == partial]

    def _keep(self, image: Any) -> Any:
        return self.spill.keep(image) if isinstance(image, np.ndarray) and image.ndim else image


def _check(frame: Frame, shape: tuple[int, ...]) -> None:
    name = f"the frame at {frame.requested_ev:g} eV"
    if not np.isfinite([frame.energy_ev, frame.requested_ev]).all():
        raise InputError(f"{name} was read back at {frame.energy_ev:g} eV; check the energy signal")
    if len(frame.data.shape) != 2 or 0 in frame.data.shape:
        raise InputError(f"{name} has shape {frame.data.shape}; expected (y, x)")
    for part in _IMAGES:
        if (found := getattr(getattr(frame, part), "shape", ())) not in ((), shape):
            raise InputError(f"{part} of {name} has shape {found} but the stack has {shape}; scan one field per stack")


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

"""Stacks that stay on disk. These values hold no open file, so they can be sent to other processes."""

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from ...data import Array, InputError
from .guard import MAX_DISK_BYTES, check_stack, reading

MASK_ATTRIBUTE = "filled_in_at"


@dataclass(frozen=True)
class DiskStack:
    """A 3-D dataset of an HDF5 file or a Zarr folder, seen as (energy, y, x).

    Attributes
    ----------
    shape : (energy, y, x)
    axes : (int, int, int)
        The dataset's axes that hold energy, y and x. Any others have size 1.
    flip : (bool, bool)
        Whether y and x are stored falling.
    gain : tuple of float, optional
        What each frame is multiplied by.
    mask : str, optional
        A dataset that marks the values which an export made up. They are read as NaN.
    """

    path: Path
    dataset: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    axes: tuple[int, ...] = (0, 1, 2)
    flip: tuple[bool, bool] = (False, False)
    gain: tuple[float, ...] | None = None
    mask: str | None = None
    ndim = 3

    @classmethod
    def of(cls, path: Path, stored: Any, axes: tuple[int, ...] = (0, 1, 2)) -> Self:
        shape = tuple(stored.shape[axis] for axis in axes) if stored.ndim >= 3 else stored.shape
        check_stack(shape, stored.dtype, MAX_DISK_BYTES)
        for source in stored.virtual_sources() if getattr(stored, "is_virtual", False) else ():
            # HDF5 would read its part as zeros.
            if not any((folder / source.file_name).exists() for folder in (path.parent, Path())):
                raise InputError(f"keeps its images in {source.file_name}, which is missing; copy that too")
        # A dataset behind an external link has its name in the other file.
        holder = Path(stored.file.filename) if path.is_file() else path
        mask = stored.attrs.get(MASK_ATTRIBUTE)
        return cls(holder.resolve(), stored.name, shape, stored.dtype.newbyteorder("="), axes, mask=mask)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: SupportsIndex) -> "DiskImage":
        return DiskImage(self, range(len(self))[operator.index(index)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        check_stack(self.shape, self.dtype)
        return np.asarray(self.read(slice(len(self)), 0, self.shape[1]), dtype)

    def read(self, frames: slice, top: int, bottom: int) -> Array:
        """Read the rows from `top` up to `bottom` of some frames, and no more, as (frame, y, x)."""
        height = self.shape[1]
        wanted = frames, slice(height - bottom, height - top) if self.flip[0] else slice(top, bottom), slice(None)
        with reading(self.path, "stack"), self._open() as stored:
            key = tuple(wanted[self.axes.index(axis)] if axis in self.axes else 0 for axis in range(stored.ndim))
            block = stored[key] if self.mask is None else np.where(stored.file[self.mask][key], np.nan, stored[key])
        block = block.transpose([sorted(self.axes).index(axis) for axis in self.axes])
        block = np.flip(block, tuple(axis for axis, flipped in enumerate(self.flip, 1) if flipped))
        if self.gain is not None:
            block = block * np.array(self.gain[frames])[:, None, None]
        return np.ascontiguousarray(block, self.dtype)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        if self.path.is_dir():
            import zarr

            yield zarr.open_array(self.path, path=self.dataset.strip("/"), mode="r")
        else:
            import h5py

            with h5py.File(self.path) as file:
                yield file[self.dataset]


@dataclass(frozen=True)
class DiskImage:
    """One (y, x) frame of a `DiskStack`. ``image[a:b]`` reads only those rows."""

    stack: DiskStack
    index: int
    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape[1:]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.stack.dtype

    def __getitem__(self, key: Any) -> Array:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        if not isinstance(rows, slice) or (rows.step or 1) < 0:
            return np.asarray(np.asarray(self)[key])
        top, bottom, step = rows.indices(self.shape[0])
        block = self.stack.read(slice(self.index, self.index + 1), top, max(top, bottom))
        return np.asarray(block[0][::step, *columns])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

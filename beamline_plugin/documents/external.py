"""Readings that a detector keeps in its own HDF5 file."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlparse

import numpy as np

from beamline_analysis.data import Array, InputError

from .wire import Document

_AREA_DETECTOR_DATASET = "/entry/data/data"
_XSPRESS3_DATASET = "/entry/instrument/detector/data"


class Deferred(ABC):
    """A reading that is fetched only when it is needed."""

    @abstractmethod
    def read(self) -> Array:
        """Return the reading, or raise OSError or LookupError if it cannot be had yet."""


@dataclass(frozen=True)
class External(Deferred):
    """Where one event's reading lies: item `index` of a dataset, with the `shape` that its descriptor gives."""

    path: str
    dataset: str
    index: int
    shape: Sequence[int]
    exposures: int = 1

    @classmethod
    def from_datum(cls, resource: Document, datum: Document, shape: Sequence[int], order: int) -> Self:
        """Locate a datum, which is its resource's `order`-th and may not say so itself."""
        given = {**resource["resource_kwargs"], **datum["datum_kwargs"]}
        path = Path(resource["root"], resource["resource_path"].lstrip("/" if resource["root"] else ""))
        index = given.get("point_number", given.get("frame", order))
        dataset = given.get("dataset", dataset_of(resource))
        return cls(str(path), dataset, index, shape, given.get("frame_per_point") or 1)

    @classmethod
    def from_stream(cls, resource: Document, index: int, shape: Sequence[int]) -> Self:
        """Locate one index of a stream resource."""
        if resource["mimetype"] != "application/x-hdf5":
            raise InputError(f"{resource['data_key']!r} is stored as {resource['mimetype']}; only HDF5 can be read")
        given = resource["parameters"]
        return cls(unquote(urlparse(resource["uri"]).path), given["dataset"], index, shape, given.get("multiplier", 1))

    def read(self) -> Array:
        """Open the file just long enough to read."""
        import h5py

        try:
            # Without a lock, which could make the detector fail to open its own file.
            file = h5py.File(self.path, swmr=True, locking=False)
        except OSError as error:
            # HDF5 insists on the writer's flags when the writer lives in this process.
            if "locking flag" not in str(error):
                raise
            file = h5py.File(self.path, swmr=True)
        with file:
            return take(file[self.dataset], self.index, self.shape, self.exposures)


def dataset_of(resource: Document) -> str:
    """Return where a resource's HDF5 file keeps its images, if it does not say."""
    return _XSPRESS3_DATASET if resource["spec"].upper().startswith(("XSP", "TPX")) else _AREA_DETECTOR_DATASET


def take(array: Any, index: int, shape: Sequence[int], exposures: int = 1) -> Array:
    """Read one event's part of an array whose events are stacked on a new axis, or joined along their first."""
    joined = len(array.shape) == len(shape)
    length = shape[0] if joined else exposures
    # The file of a whole map or a row may be short for good, but a camera's exposures are still to come.
    needed = index * length + (1 if len(shape) == 1 else length)
    if array.shape[0] < needed:
        raise IndexError(f"it holds {array.shape[0]} items, and {needed} are needed")
    part = np.asarray(array[index * length : (index + 1) * length])
    return part if joined or exposures > 1 else part[0]

"""Readings that a detector keeps in its own files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import unquote, urlparse

import numpy as np

from beamline_analysis.data import Array, InputError

from .wire import Document

HDF5_SUFFIXES = (".h5", ".hdf", ".hdf5", ".nxs")
_HDF5, _TIFF = "application/x-hdf5", "multipart/related;type=image/tiff"
_AREA_DETECTOR_DATASET = "/entry/data/data"
_XSPRESS3_DATASET = "/entry/instrument/detector/data"
# These files grow while they are read. Their usual handlers lock them, and fail on one that its writer has open.
_GROWING = ("AD_HDF5", "AD_HDF5_SWMR", "TPX_HDF5", "XSP3")


@dataclass(frozen=True)
class FileAccess:
    """How this machine reads detectors' files.

    Attributes
    ----------
    handlers : mapping of str to class
        By resource spec, as in event-model: ``handler(path, **resource_kwargs)(**datum_kwargs)`` gives a reading.
        They come before those that installed packages offer, as area-detector-handlers does.
    root_map : mapping of path to path
        For a folder that the documents name, where it is on this machine.
    """

    handlers: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    root_map: Mapping[Any, Any] = field(default_factory=dict)

    def locate(self, path: str) -> str:
        """Return where a path of the documents is, by the longest root that holds it."""
        roots = {PurePosixPath(str(old).replace("\\", "/")): new for old, new in self.root_map.items()}
        given = PurePosixPath(path.replace("\\", "/"))
        if (root := next((root for root in (given, *given.parents) if root in roots), None)) is None:
            return path
        return str(Path(roots[root], given.relative_to(root)))

    def handler(self, spec: str) -> Callable[..., Any] | None:
        """Return the user's handler of a spec, or else an installed one."""
        if spec in self.handlers:
            return self.handlers[spec]
        return _installed()[spec].load() if spec in _installed().names and spec not in _GROWING else None


AS_WRITTEN = FileAccess()


class Deferred(ABC):
    """A reading that is fetched only when it is needed."""

    @abstractmethod
    def read(self, access: FileAccess = AS_WRITTEN) -> Array:
        """Return the reading, or raise OSError or LookupError if it cannot be had yet."""


@dataclass(frozen=True)
class External(Deferred):
    """Where one event's reading lies, in plain values.

    Attributes
    ----------
    spec : str
        The resource's spec, or a stream resource's media type.
    path : str
    resource_kwargs, datum_kwargs : mapping
    shape : sequence of int
        As the descriptor gives it.
    order : int
        How many datums with the same arguments its resource had before it.
    """

    spec: str
    path: str
    resource_kwargs: Mapping[str, Any]
    datum_kwargs: Mapping[str, Any]
    shape: Sequence[int]
    order: int = 0

    @classmethod
    def from_datum(cls, resource: Document, datum: Document, shape: Sequence[int], order: int) -> Self:
        """Locate a datum."""
        root, path = resource.get("root") or "", resource["resource_path"]
        if root and not PurePosixPath(path).is_relative_to(root):
            path = str(PurePosixPath(root, path.lstrip("/")))
        return cls(resource["spec"], path, resource["resource_kwargs"], datum["datum_kwargs"], shape, order)

    @classmethod
    def from_stream(cls, resource: Document, index: int, shape: Sequence[int]) -> Self:
        """Locate one index of a stream resource."""
        path = unquote(urlparse(resource["uri"]).path)
        return cls(resource["mimetype"], path, resource["parameters"], {"point_number": index}, shape)

    def read(self, access: FileAccess = AS_WRITTEN) -> Array:
        """Open the file just long enough to read."""
        path = access.locate(self.path)
        try:
            if handler := access.handler(self.spec):
                return self._through(handler, path)
            if self.spec == _TIFF:
                return self._from_tiffs(path + "/" * (self.path.endswith("/") and not path.endswith("/")))
            if self.spec in (_HDF5, *_GROWING) or path.lower().endswith(HDF5_SUFFIXES):
                return self._from_hdf5(path)
        except Exception as error:  # A file that is half written can fail a handler in any way.
            advice = "; if it is mounted elsewhere here, give a root map" * isinstance(error, FileNotFoundError)
            cause = "there is no such file" if advice else error
            raise OSError(f"{getattr(error, 'filename', None) or path}: {cause}{advice}") from error
        raise InputError(f"no handler reads files of the spec {self.spec!r}; install one, or give it in `handlers`")

    def _through(self, handler: Callable[..., Any], path: str) -> Array:
        opened = handler(path, **self.resource_kwargs)
        try:
            reading = np.array(opened(**self.datum_kwargs))
        finally:
            if hasattr(opened, "close"):
                opened.close()
        if not reading.size:
            raise IndexError("it holds no data")
        return reading

    def _from_tiffs(self, prefix: str) -> Array:
        import tifffile

        count = self.shape[0] if len(self.shape) == 3 else self.resource_kwargs.get("multiplier") or 1
        first, template = self.datum_kwargs["point_number"] * count, self.resource_kwargs["template"]
        return np.array([tifffile.imread(prefix + template.format(n)) for n in range(first, first + count)])

    def _from_hdf5(self, path: str) -> Array:
        import h5py

        given = {**self.resource_kwargs, **self.datum_kwargs}
        column = column_of(given)
        index = given.get("point_number", given.get("frame"))
        try:
            # Without a lock, which could make the detector fail to open its own file.
            file = h5py.File(path, swmr=True, locking=False)
        except OSError as error:
            # HDF5 insists on the writer's flags when the writer lives in this process.
            if "locking flag" not in str(error):
                raise
            file = h5py.File(path, swmr=True)
        with file:
            dataset = file[column or given.get("dataset") or dataset_of({"spec": self.spec})]
            if (column and index is None) or self.spec.endswith("_BULK"):
                reading = np.asarray(dataset[()])
            else:
                exposures = given.get("frame_per_point") or given.get("multiplier") or 1
                reading = take(dataset, self.order if index is None else index, self.shape, exposures)
        if not reading.size:
            raise IndexError("it holds no data")
        # An Xspress3 counts its elements from 1.
        return reading[..., given["channel"] - 1, :] if isinstance(given.get("channel"), int) else reading


@cache
def _installed() -> EntryPoints:
    return entry_points(group="databroker.handlers")


def column_of(datum_kwargs: Document) -> str | None:
    """Return the dataset that a datum names, as one of a scaler's channels, an encoder or a spectrum's window."""
    return datum_kwargs.get("column") or datum_kwargs.get("det_elem") or datum_kwargs.get("field")


def dataset_of(resource: Document) -> str:
    """Return where a resource's HDF5 file keeps its images, if it does not say."""
    is_xspress3 = resource["spec"].upper().startswith(("XSP", "XPS", "TPX"))
    return _XSPRESS3_DATASET if is_xspress3 else _AREA_DETECTOR_DATASET


def take(array: Any, index: int, shape: Sequence[int], exposures: int = 1) -> Array:
    """Read one event's part of an array whose events are stacked on a new axis, or joined along their first."""
    joined = len(array.shape) == len(shape)
    length = shape[0] if joined and exposures == 1 else exposures
    # The file of a whole map or a row may be short for good, but a camera's exposures are still to come.
    needed = index * length + (1 if len(shape) == 1 else length)
    if array.shape[0] < needed:
        raise IndexError(f"it holds {array.shape[0]} items, and {needed} are needed")
    part = np.asarray(array[index * length : (index + 1) * length])
    return part if joined or exposures > 1 else part[0]


class References:
    """Follows a run's resources and datums, and says where each datum lies."""

    def __init__(self) -> None:
        self.resources: dict[str, Document] = {}
        self._datums: dict[str, tuple[Document, int]] = {}
        self._counts: dict[tuple[str, str], int] = {}

    def add(self, name: str, doc: Document) -> None:
        """Take note of a resource, a stream resource or a datum, and pass over any other document."""
        if name in ("resource", "stream_resource"):
            self.resources[doc["uid"]] = doc
        elif name == "datum":
            kind = doc["resource"], repr(doc["datum_kwargs"])
            self._counts[kind] = self._counts.get(kind, -1) + 1
            self._datums[doc["datum_id"]] = doc, self._counts[kind]

    def find(self, datum_id: str, shape: Sequence[int]) -> External | None:
        """Return where a datum lies, or None if it or its resource has not come."""
        datum, order = self._datums.get(datum_id, ({}, 0))
        resource = self.resources.get(datum.get("resource", ""))
        return External.from_datum(resource, datum, shape, order) if resource else None

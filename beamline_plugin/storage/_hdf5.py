"""Where the events of one data key lie in a detector's HDF5 files.

Tiled joins whole files along their first axis, and refuses a join that has another size or type than it was told. But
a file may hold items that no event owns: after an abort or a pause, or because other streams share it. So the files
are measured, and the join is cut to the events.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import accumulate, batched, pairwise
from typing import Any, NamedTuple

import numpy as np
from tiled.ndslice import NDSlice
from tiled.structures.array import ArrayStructure, BuiltinDtype, StructDtype
from tiled.structures.core import StructureFamily
from tiled.structures.data_source import Asset, DataSource, Management
from tiled.utils import path_from_uri

from ..documents import Document
from ._picking import PICKED_HDF5

HDF5 = "application/x-hdf5"
WHOLE_FILE = "whole_file"  # a parameter: the datum named no item
FLAT_DIM = "item"
_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Placing:
    """An array for Tiled, and its events.

    Attributes
    ----------
    skipped : list of [start, stop]
        In an array with a row for each event, the rows that belong to none.
    items : list of [start, stop]
        For events that differ in length or lie at odd places, the items of each in the plain join of the files.
    """

    source: Any
    skipped: list[list[int]] = field(default_factory=list)
    items: list[list[int]] = field(default_factory=list)


class _Dataset(NamedTuple):
    length: int
    item_shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Hdf5Files:
    """The files and events so far. A file that this machine cannot open is taken to hold what its datums say.

    Only a catalog that we serve `can_pick` the events out from between other items.
    """

    @staticmethod
    def takes(resource: Document) -> bool:
        """Return whether a resource is one HDF5 file whose first axis counts its items."""
        given = resource["parameters"]
        keeps_items = str(given.get("slice") or ":").partition(",")[0].strip() == ":"
        return resource["mimetype"] == HDF5 and keeps_items and not given.get("template")

    def __init__(self, resource: Document, descriptor: Document, can_pick: bool) -> None:
        self._can_pick = can_pick
        self._given, self._about = resource["parameters"], descriptor["data_keys"][resource["data_key"]]
        self._within = str(self._given.get("slice") or ":").split(",")[1:]
        self._events: list[tuple[str, int]] = []  # a file's URI, and the index in it
        self._n_indices: dict[str, int] = {}
        self._datasets: dict[str, _Dataset | None] = {}

    def add(self, resource: Document, datum: Document) -> None:
        if (dataset := resource["parameters"]["dataset"]) != self._given["dataset"]:
            raise ValueError(f"{resource['data_key']!r} lies in both {self._given['dataset']} and {dataset}")
        uri, start, stop = resource["uri"], datum["indices"]["start"], datum["indices"]["stop"]
        self._events += [(uri, index) for index in range(start, stop)]
        self._n_indices[uri] = max(self._n_indices.get(uri, 0), stop)

    def place(self, is_last: bool) -> Placing:
        """Measure the files that may have grown since the last call, and lay the events out."""
        uris = list(self._n_indices)
        for uri in uris if is_last else uris[max(len(self._datasets) - 1, 0) :]:
            self._datasets[uri] = self._measure(uri) or self._datasets.get(uri)
        seen = next(filter(None, self._datasets.values()), None)
        is_whole = bool(self._given.get(WHOLE_FILE)) and set(self._n_indices.values()) == {1}
        shape, known = self._event_form(seen, is_whole)
        n_items = known or 1
        lengths = {
            uri: found.length if (found := self._datasets[uri]) else n * n_items for uri, n in self._n_indices.items()
        }
        if not is_whole:  # a detector may flush its file only after the event, or after the stop
            lengths[uris[-1]] = max(lengths[uris[-1]], self._n_indices[uris[-1]] * n_items)
        offsets = dict(zip(uris, accumulate(lengths.values(), initial=0), strict=False))
        items = []
        for uri, index in self._events:
            ends = (0, lengths[uri]) if is_whole else (index * n_items, (index + 1) * n_items)
            items.append([offsets[uri] + min(end, lengths[uri]) for end in ends])
        first, last = items[0][0] if known else 0, items[-1][1]
        gaps = [(one[1], other[0]) for one, other in pairwise([[first, first], *items]) if one[1] != other[0]]
        dtype = seen.dtype if seen else _dtype(self._about.get("dtype_numpy"))
        dims = self._about.get("dims") or ()
        dims = ("time", *dims) if dims and len(dims) == len(shape) else None
        is_even = all(stop - start == n_items for start, stop in items)
        if is_even and gaps and known and self._can_pick:
            source = self._source(":", (len(items), *shape), dtype, dims)
            bounds = [first, *(end for gap in gaps for end in gap), last]
            parameters = {**source.parameters, "items": list(map(list, batched(bounds, 2)))}
            return Placing(replace(source, mimetype=PICKED_HDF5, parameters=parameters))
        if is_even and all(start < stop and (stop - start) % n_items == 0 for start, stop in gaps):
            shape = ((last - first) // n_items, *shape)
            source = self._source(
                f"{first}:{last}" if known else ":", shape, dtype, _dims("row", shape) if gaps else dims
            )
            return Placing(source, skipped=[[(end - first) // n_items for end in gap] for gap in gaps])
        last = max(stop for _, stop in items)
        shape = (last, *(seen.item_shape if seen else shape[1 if known else 0 :]))
        return Placing(self._source(f"0:{last}", shape, dtype, _dims(FLAT_DIM, shape)), items=items)

    def _event_form(self, seen: _Dataset | None, is_whole: bool) -> tuple[tuple[int, ...], int | None]:
        """Return an event's shape and, if it is known, its number of items. The file overrules the descriptor."""
        shape, exposures = tuple(size or 0 for size in self._about["shape"]), self._given.get("multiplier") or 1
        if exposures > 1 and shape[:1] != (exposures,):
            shape = (exposures, *shape[shape[:1] == (1,) :])
        shape = () if shape == (1,) else shape
        if seen is None:
            is_joined = exposures > 1 or shape[:1] == (1,) or len(self._given.get("chunk_shape", ())) == len(shape) > 1
            return shape, shape[0] if is_joined else None
        size, item_size = math.prod(shape), math.prod(seen.item_shape)
        is_true = size > 0 and shape[len(shape) - len(seen.item_shape) :] == seen.item_shape
        n_items = seen.length if is_whole else size // item_size if is_true else exposures
        return shape if is_true and size == n_items * item_size else (n_items, *seen.item_shape), n_items

    def _source(self, cut: str, shape: tuple[int, ...], dtype: np.dtype[Any], dims: Any) -> Any:
        parameters = {"swmr": True, **{name: self._given[name] for name in ("swmr", "locking") if name in self._given}}
        parameters |= {"dataset": self._given["dataset"], "slice": ",".join([cut, *self._within])}
        length = max(_CHUNK_BYTES // max(math.prod(shape[1:]) * dtype.itemsize, 1), 1)
        chunks = (tuple(min(length, shape[0] - row) for row in range(0, shape[0], length)), *zip(shape[1:]))
        data_type = (StructDtype if dtype.fields else BuiltinDtype).from_numpy_dtype(dtype)
        return DataSource(
            structure_family=StructureFamily.array,
            structure=ArrayStructure(data_type=data_type, shape=shape, chunks=chunks, dims=dims),
            mimetype=HDF5,
            parameters=parameters,
            assets=[
                Asset(uri, is_directory=False, parameter="data_uris", num=n) for n, uri in enumerate(self._datasets)
            ],
            management=Management.external,
        )

    def _measure(self, uri: str) -> _Dataset | None:
        import h5py

        # Without a lock, which could make the detector fail, unless it writes from this process and HDF5 insists.
        for locking in (False, None):
            try:
                with h5py.File(path_from_uri(uri), swmr=True, locking=locking) as file:
                    shape, dtype = (dataset := file[self._given["dataset"]]).shape, dataset.dtype
            except (OSError, KeyError, ValueError) as error:
                if "locking flag" in str(error):
                    continue
                return None
            if not shape or 0 in shape:
                return None
            item = np.broadcast_to(0, shape)[tuple(NDSlice.from_numpy_str(",".join([":", *self._within])))][0]
            return _Dataset(shape[0], (item.squeeze() if self._given.get("squeeze") else item).shape, dtype)
        return None


def _dims(first: str, shape: tuple[int, ...]) -> tuple[str, ...]:
    """Name the axes of an array whose rows are not the events. xarray wants one size for each name in a stream."""
    return f"{first}_{shape[0]}", *(f"dim_{axis}_{size}" for axis, size in enumerate(shape[1:], 1))


def _dtype(described: Any) -> np.dtype[Any]:
    return np.dtype([tuple(part) for part in described] if isinstance(described, list) else described)

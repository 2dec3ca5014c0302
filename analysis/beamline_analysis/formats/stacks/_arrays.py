"""Plain HDF5 files and Zarr folders, which hold one 3-D array."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py

from ...data import InputError
from .._shared.disk import DiskStack
from .._shared.hdf5 import energies, stated_signal
from ._contents import Contents, index_of

_ENERGY_NAMES = ("energy", "energies", "energy_ev", "energy_kev", "photon_energy")


def read_plain(path: Path, file: h5py.File, channel: str | int | None) -> Contents:
    """Read a file that follows no convention."""
    names: list[str] = []
    file.visit(names.append)
    return _read_arrays(path, {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}, channel)


def is_zarr(path: Path) -> bool:
    return any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup"))


def read_zarr(path: Path, channel: str | int | None) -> Contents:
    import zarr

    root = zarr.open(path, mode="r")
    members = [("data", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    return _read_arrays(path, {name: member for name, member in members if isinstance(member, zarr.Array)}, channel)


def _read_arrays(path: Path, arrays: Mapping[str, Any], channel: str | int | None) -> Contents:
    """Take the one 3-D array as (energy, y, x), with the energies from the nearest array that is named for them."""
    stacks = [name for name, array in arrays.items() if array.ndim == 3]
    if not stacks:
        raise InputError("holds no 3-D array; give a stack with the axes (energy, y, x)")
    if len(stacks) > 1 and channel is None:
        raise InputError(f"holds {len(stacks)} 3-D arrays; choose a channel from {', '.join(stacks[:10])}")
    name = stacks[index_of(stacks, channel, "channel")]
    lists = [key for key, array in arrays.items() if key.split("/")[-1].lower() in _ENERGY_NAMES and array.ndim == 1]
    lists = [key for key in lists if key.rpartition("/")[0] == name.rpartition("/")[0]] or lists
    energy_ev = energies(arrays[lists[0]]) if len(lists) == 1 else None
    return Contents(DiskStack.of(path, arrays[name]), energy_ev, stated_signal(arrays[name]))

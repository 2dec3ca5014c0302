"""HDF5 files and Zarr folders that hold a stack as an array: in an NXdata group, as OME-Zarr, or with no convention."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...data import InputError
from .._shared import hdf5
from ._choice import Choice, Notes, Quantity, choose
from ._contents import Contents
from ._cube import by_role, read_cube, role_of
from ._nexus import default_group, nxdata_parts, signal_of


def read_plain(path: Path, file: h5py.File, channel: Choice) -> Contents:
    names: list[str] = []
    file.visit(names.append)
    groups = [file[name] for name in names if hdf5.text(file[name].attrs.get("NX_class")) == "NXdata"]
    # A signal is often a link, which a visit finds under another name or not at all.
    plotted = {f"{group.name}/{signal_of(group)}"[1:]: group for group in groups if signal_of(group) in group}
    arrays = {name: file[name] for name in [*names, *plotted] if isinstance(file[name], h5py.Dataset)}
    signals = [name for name in plotted if _is_stack(arrays[name])]
    name, notes = _pick(arrays, channel, [n for n in signals if plotted[n] == default_group(file)] or signals)
    parts, axes = nxdata_parts(plotted[name]) if name in plotted else ({}, [role_of(n) for n in hdf5.axes(file[name])])
    return read_cube(path, arrays[name], _parts_near(name, arrays) | parts, axes).noting(*notes)


def is_zarr(path: Path) -> bool:
    return any((path / marker).exists() for marker in ("zarr.json", ".zarray", ".zgroup"))


def read_zarr(path: Path, channel: Choice) -> Contents:
    import zarr

    root = zarr.open(path, mode="r")
    members = [("data", root)] if isinstance(root, zarr.Array) else sorted(root.members(max_depth=None))
    arrays: dict[str, Any] = {name: member for name, member in members if isinstance(member, zarr.Array)}
    attributes: Any = root.attrs.asdict()
    pyramid: Any = next(iter(attributes.get("ome", attributes).get("multiscales", ())), {})
    levels = {level["path"]: level for level in pyramid.get("datasets", ())}
    name, notes = _pick(arrays, channel, list(levels)[:1])
    stored = arrays[name]
    names = getattr(stored.metadata, "dimension_names", None) or stored.attrs.get("_ARRAY_DIMENSIONS", ())
    contents = read_cube(path, stored, _parts_near(name, arrays), [role_of(axis or "") for axis in names])
    if name in levels:
        steps = [step for holder in (levels[name], pyramid) for step in holder.get("coordinateTransformations", ())]
        if scales := [step["scale"] for step in steps if step["type"] == "scale"]:
            pitches = zip(contents.data.shape[1:], np.prod(scales, axis=0)[-2:], pyramid["axes"][-2:], strict=True)
            y, x = (Quantity(np.arange(size) * pitch, axis.get("unit", "pixel")) for size, pitch, axis in pitches)
            contents = replace(contents, y=y, x=x)
    return contents.noting(*notes)


def _is_stack(array: Any) -> bool:
    return bool(array.ndim == 3 or sum(size > 1 for size in array.shape or ()) == 3)


def _pick(arrays: Mapping[str, Any], channel: Choice, marked: list[str]) -> tuple[str, Notes]:
    """Choose the array that the file marks as its main one, or else the only one that describes no other."""
    if not (stacks := [name for name, array in arrays.items() if _is_stack(array)]):
        raise InputError("holds no 3-D array; give a stack with the axes (energy, y, x)")
    return choose(stacks, channel, "channel", marked or [name for name in stacks if not role_of(name)])


def _parts_near(name: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return by role the arrays beside a stack that fit it, and the file's only energy list if none is there."""
    shape = arrays[name].shape
    lists = {key: array for key, array in arrays.items() if role_of(key) == "energy" and array.ndim == 1}
    beside = {key: array for key, array in arrays.items() if key.rpartition("/")[0] == name.rpartition("/")[0]}
    parts = by_role(lists if len(lists) == 1 else {}) | by_role({key: beside[key] for key in beside if key != name})
    return {role: part for role, part in parts.items() if set(part.shape or ()) & set(shape)}

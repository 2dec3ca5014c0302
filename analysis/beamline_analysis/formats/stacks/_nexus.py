"""NeXus: how a file marks its data, and how an NXdata group names its signal and axes."""

import h5py

from .._shared import hdf5
from ._cube import by_role, role_of


def groups_of(parent: h5py.Group, nx_class: str) -> dict[str, h5py.Group]:
    groups = hdf5.members(parent, h5py.Group)
    return {name: group for name, group in groups.items() if hdf5.text(group.attrs.get("NX_class")) == nx_class}


def default_group(file: h5py.File) -> h5py.Group | None:
    entry = file.get(hdf5.text(file.attrs.get("default", "entry")))
    return entry and entry.get(hdf5.text(entry.attrs.get("default", ".")))


def signal_of(group: h5py.Group) -> str:
    """Return the name of a group's signal. Early files mark the dataset instead."""
    marked = (name for name, dataset in hdf5.datasets(group).items() if hdf5.text(dataset.attrs.get("signal")) == "1")
    return hdf5.text(group.attrs["signal"]) if "signal" in group.attrs else next(marked, "data")


def nxdata_parts(group: h5py.Group) -> tuple[dict[str, h5py.Dataset], list[str | None]]:
    """Return the arrays that describe a group's signal by role, and the role of each of its axes."""
    stored, arrays = group[signal_of(group)], hdf5.datasets(group)
    # Early files number each axis from 1 instead of listing them.
    numbered = {hdf5.text(array.attrs.get("axis")): name for name, array in arrays.items()}
    names = hdf5.axes(group) or hdf5.axes(stored) or [numbered.get(str(n + 1), ".") for n in range(stored.ndim)]
    roles = [
        "energy" if name in arrays and hdf5.units(arrays[name]).lower() in ("ev", "kev") else role_of(name)
        for name in names
    ]
    if "energy" in roles and len(roles) == stored.ndim:  # Axes named after motors are y and x in the order stored.
        left = (role for role in "yx" if role not in roles)
        roles = [
            role or (next(left, None) if size > 1 else None) for role, size in zip(roles, stored.shape, strict=True)
        ]
    listed = {role: arrays[name] for name, role in zip(names, roles, strict=True) if role and name in arrays}
    return by_role({name: array for name, array in arrays.items() if array != stored}) | listed, roles

"""An array in HDF5 or Zarr as a stack: which of its axes is which, and the flats and darks beside it."""

import re
from collections.abc import Mapping, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from ...data import Floats, InputError
from .._shared import hdf5
from .._shared.disk import DiskStack
from ._choice import Quantity
from ._contents import Contents, Images
from ._positions import steps_along

ENERGY_Y_X = (0, 1, 2)

# What files call the arrays that describe a stack.
ROLES = {
    "energy": r"((photon|mono|incident|beam)_?)?energ(y|ies)(_k?ev)?|x_eng",
    "y": r"(sample_?|pos_?)?y(_?(pos|positions?|axis|um|nm|mm))?",
    "x": r"(sample_?|pos_?)?x(_?(pos|positions?|axis|um|nm|mm))?",
    "flat": r"flats?|data_white|white_data|img_bkg",
    "dark": r"darks?|data_dark|dark_data|img_dark",
}


def role_of(name: str) -> str | None:
    name = name.rpartition("/")[2].lower()
    return next((role for role, pattern in ROLES.items() if re.fullmatch(pattern, name)), None)


def by_role(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Return the first array of each role."""
    return {role: arrays[name] for name in reversed(list(arrays)) if (role := role_of(name))}


def read_cube(
    path: Path,
    stored: Any,
    parts: Mapping[str, Any],
    axes: Sequence[str | None] = (),
    usual: Sequence[int] = ENERGY_Y_X,
) -> Contents:
    """Read a stack, given its `parts` by role, and the roles of its `axes` as far as the file states them.

    Where the sizes of the parts leave the order of the axes open, it is the format's `usual` one.
    """
    energy_ev = hdf5.energies(parts["energy"]) if "energy" in parts else None
    y, x = (_positions(parts.get(role)) for role in "yx")
    orders = _orders(stored.shape, axes, usual, energy_ev, y, x)
    # Flats and darks are stored as the images are, but their number is their own.
    for shape in (parts[role].shape for role in ("flat", "dark") if role in parts and parts[role].ndim == stored.ndim):
        orders = [order for order in orders if all(shape[axis] == stored.shape[axis] for axis in order[1:])] or orders
    data = DiskStack.of(path, stored, orders[0])
    unsure = energy_ev is not None and len({order[0] for order in orders}) > 1
    notes = (f"Several axes of {stored.shape} fit the energies; took axis {orders[0][0]}, counted from 0.",) * unsure
    if data.axes[1] > data.axes[2]:  # A position for each pixel is stored as the images are.
        y, x = (at and at._replace(values=at.values.T) for at in (y, x))
    flat, dark = (_camera_images(path, parts.get(role), data) for role in ("flat", "dark"))
    return Contents(data, energy_ev, hdf5.stated_signal(stored), y, x, flat=flat, dark=dark, notes=notes)


def _positions(dataset: Any) -> Quantity | None:
    if dataset is None:
        return None
    named = re.search(r"(?<=_)[unm]m$", dataset.name)
    return Quantity(hdf5.load(dataset).astype(float), hdf5.units(dataset) or (named[0] if named else ""))


def _orders(
    shape: tuple[int, ...],
    stated: Sequence[str | None],
    usual: Sequence[int],
    energy_ev: Floats | None,
    y: Quantity | None,
    x: Quantity | None,
) -> list[tuple[int, ...]]:
    """Return the axes that may hold energy, y and x, the likeliest first."""
    used = [axis for axis, size in enumerate(shape) if size > 1 or len(shape) == 3]
    if len(used) != 3:
        raise InputError(f"holds an array of shape {shape}; give a stack with the axes (energy, y, x)")
    # After the usual order, those in which y comes before x, as it does in nearly all images.
    orders = [tuple(used[axis] for axis in usual), *sorted(permutations(used), key=lambda order: order[1] > order[2])]
    for place, role in enumerate(("energy", "y", "x")):
        if role in stated and len(stated) == len(shape):
            orders = [order for order in orders if order[place] == stated.index(role)] or orders
    if energy_ev is not None and not (orders := [order for order in orders if shape[order[0]] == energy_ev.size]):
        raise InputError(f"holds images of shape {shape} but {energy_ev.size} energies; save it again")
    for place, positions in ((1, y), (2, x)):
        if positions is not None:
            orders = [order for order in orders if _runs_along(positions.values, shape, order, place)] or orders
    return orders


def _runs_along(positions: Floats, shape: tuple[int, ...], order: tuple[int, ...], place: int) -> bool:
    """Return whether these could be the positions along the axis `order[place]`."""
    if positions.ndim != 2 or 1 in positions.shape:
        return positions.size == shape[order[place]]
    image_axes = sorted(order[1:])
    steps = [np.median(np.abs(steps_along(lines))) for lines in (positions.T, positions)]
    return positions.shape == tuple(shape[axis] for axis in image_axes) and image_axes[np.argmax(steps)] == order[place]


def _camera_images(path: Path, stored: Any, data: DiskStack) -> Images | None:
    """Return a flat or dark image for each frame, or the mean of those that serve all frames."""
    if stored is None or stored.ndim < 2:
        return None
    if stored.ndim == 2:
        images: Images = hdf5.load(stored)[None] if data.axes[1] < data.axes[2] else hdf5.load(stored).T[None]
    else:
        images = DiskStack.of(path, stored, data.axes)
    if images.shape[1:] != data.shape[1:]:
        raise InputError(f"has images of shape {data.shape[1:]}, but {stored.name} has {images.shape[1:]}")
    return images if len(images) == len(data) else np.asarray(np.asarray(images).mean(axis=0), np.float32)

"""What the HDF5 formats share."""

import re
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, cast, get_args

import h5py
import numpy as np

from ...data import Array, Floats, InputError, Signal
from .guard import MAX_MEMORY_BYTES, MAX_TEXT_BYTES, check_size
from .units import to_ev

SUFFIXES = (".h5", ".hdf", ".hdf5", ".nxs", ".stxm")
SIGNAL_ATTRIBUTE = "signal_kind"
_SEARCHED_BYTES = 4_000_000


def check_strings(path: Path) -> None:
    """Refuse damaged strings on which the HDF5 library would loop for ever, or allocate gigabytes.

    Only the ends of a large file are searched, since the images lie between them.
    """
    with path.open("rb") as file:
        head = file.read(_SEARCHED_BYTES)
        file.seek(max(len(head), path.stat().st_size - _SEARCHED_BYTES))
        parts = {file.tell(): file.read(), 0: head}
    for start, part in parts.items():
        for heap in re.finditer(rb"GCOL\x01\0\0\0(.{8})", part, re.DOTALL):
            at, end = heap.end(), min(heap.start() + int.from_bytes(heap[1], "little"), len(part))
            overlong = _overlong(part, start + heap.start())
            while at + 16 <= end:
                number, size = struct.unpack_from("<H6xQ", part, at)
                # Heaps also hold what is no text, such as the sources of a virtual dataset.
                if not (number or size) or (number in overlong and b"\0" not in part[at + 16 : at + 16 + size]):
                    raise InputError("is damaged where it keeps its text; copy or save it again")
                at += 16 + size + -size % 8 if number else size  # Entry 0 is the free space, with its own header.


def _overlong(part: bytes, heap: int) -> set[int]:
    """Return the entries that are only ever named with a huge length, as (length, heap's address, entry)."""
    uses = re.finditer(re.escape(struct.pack("<Q", heap)) + rb"(?=(..)\0\0)", part, re.DOTALL)
    claims = {(use[1], int.from_bytes(part[use.start() - 4 : use.start()], "little") > MAX_TEXT_BYTES) for use in uses}
    return {int.from_bytes(entry, "little") for entry, _ in claims if any(entry) and (entry, False) not in claims}


def texts(value: Any) -> list[str]:
    """Return the strings in an attribute or a small dataset, however they are stored."""
    if isinstance(value, h5py.Dataset):
        check_size((*value.shape, value.dtype.itemsize), np.uint8, MAX_TEXT_BYTES)
        value = value[()]
    items = np.ravel(np.asarray(value, dtype=object))
    return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]


def text(value: Any) -> str:
    return "".join(texts(value)[:1])


def units(dataset: Any) -> str:
    """Return a dataset's unit, or an empty string."""
    return text(dataset.attrs.get("units", "")).strip()


def load(dataset: Any, limit: int = MAX_MEMORY_BYTES) -> Array:
    """Read a whole dataset of numbers, unless it claims to be larger than `limit` bytes."""
    check_size(dataset.shape, dataset.dtype, limit)
    return np.asarray(dataset[()])


def vector(dataset: Any) -> Floats:
    return load(dataset, MAX_TEXT_BYTES).astype(float).ravel()


def energies(dataset: Any) -> Floats:
    """Read energies, in eV."""
    return to_ev(vector(dataset), units(dataset))


def members(group: h5py.Group, kind: type[Any]) -> dict[str, Any]:
    """Return the groups or the datasets. A link may lead nowhere, but a damaged member is an error."""
    found = {
        name: group[name] if group.get(name, getlink=True, getclass=True) is h5py.HardLink else group.get(name)
        for name in group
    }
    return {name: member for name, member in found.items() if isinstance(member, kind)}


def datasets(group: h5py.Group) -> dict[str, h5py.Dataset]:
    return members(group, h5py.Dataset)


def axes(holder: Any) -> list[str]:
    """Return the names in an ``axes`` attribute, which is a list, or one string with colons or commas."""
    return re.findall(r"[^:,\[\]\s][^:,\[\]]*", ":".join(texts(holder.attrs.get("axes", ""))))


def stated_signal(dataset: Any) -> Signal | None:
    """Return what a dataset says that it holds, as the ones that we write do."""
    stated = text(dataset.attrs.get(SIGNAL_ATTRIBUTE, ""))
    return cast(Signal, stated) if stated in get_args(Signal) else None


def add_group(parent: h5py.Group, name: str, nx_class: str, **attributes: Any) -> h5py.Group:
    group = parent.create_group(name)
    group.attrs.update(NX_class=nx_class, **attributes)
    return group


def add(group: h5py.Group, name: str, values: Any, unit: str | None = None) -> None:
    group[name] = values
    if unit:
        group[name].attrs["units"] = unit


def add_texts(group: h5py.Group, name: str, values: Iterable[str]) -> None:
    encoded = [value.replace("\0", "").encode(errors="replace") for value in values]
    group.create_dataset(name, (len(encoded),), h5py.string_dtype(), np.array(encoded, dtype=object))


def add_images(group: h5py.Group, images: Iterable[Array], shape: tuple[int, ...]) -> None:
    """Create the (energy, y, x) absorbance dataset ``data``, holding one image in memory at a time."""
    dataset = group.create_dataset("data", shape, np.float32)
    dataset.attrs[SIGNAL_ATTRIBUTE] = "absorbance"
    for index, image in enumerate(images):
        dataset[index] = np.asarray(image)


def add_positions(
    group: h5py.Group,
    names: Sequence[str],
    shape: Sequence[int],
    pixel_um: tuple[float, float] | None,
    first: Sequence[int] = (0, 0),
) -> None:
    """Create the y and x axes, in um if the pixel size is known, from the `first` row and column on."""
    for name, start, size, pitch in zip(names, first, shape, pixel_um or (1.0, 1.0), strict=True):
        add(group, name, np.arange(start, start + size) * pitch, "um" if pixel_um else "pixel")

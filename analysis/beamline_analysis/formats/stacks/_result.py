"""The stack in a result file."""

from pathlib import Path

import h5py

from ...data import InputError
from .._shared import hdf5
from .._shared.disk import DiskStack
from ._contents import Contents

FORMAT = "beamline-plugin result"
FORMAT_VERSION = 2


def is_result(file: h5py.File) -> bool:
    """Return whether we wrote this file, and refuse one in a format that is newer than we know."""
    if hdf5.text(file.attrs.get("format")) != FORMAT:
        return False
    if (found := int(file.attrs["format_version"])) > FORMAT_VERSION:
        raise InputError(f"has format version {found}, newer than {FORMAT_VERSION}; upgrade beamline-plugin to read it")
    return True


def read_result_stack(path: Path, file: h5py.File) -> Contents:
    group = file["entry/stack"]
    data = DiskStack.of(path, group["data"])
    return Contents(data, hdf5.vector(group["energy"]), "absorbance", pixel_um=stored_pixel_um(group))


def stored_pixel_um(stack: h5py.Group) -> tuple[float, float] | None:
    if "pixel_size" not in stack:
        return None
    y_um, x_um = hdf5.vector(stack["pixel_size"]).tolist()
    return y_um, x_um

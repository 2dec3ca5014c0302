"""The HDF5 export of a XANES scan at NSLS-II's full-field microscope, FXI."""

import re
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from .._shared import hdf5
from .._shared.units import um_per
from ._arrays import read_plain
from ._choice import Choice
from ._contents import Contents
from ._cube import by_role, read_cube

IMAGES = "img_xanes"
_LARGEST_RATIO = 10  # Transmission stays near or below 1, and a camera's counts far above.


def read_fxi(path: Path, file: h5py.File, channel: Choice) -> Contents:
    """Read the images so that the flats and darks are applied once, whether or not the export did that."""
    if channel not in (None, IMAGES):
        return read_plain(path, file, channel)
    parts = by_role(hdf5.datasets(file))
    energy_ev = hdf5.energies(parts.pop("energy")) if "energy" in parts else None
    contents = read_cube(path, file[IMAGES], parts)
    data, flat = contents.data, contents.flat
    if energy_ev is not None and energy_ev.size > len(data):  # The list is the plan's, even if the scan was stopped.
        contents = contents.noting(f"Only the first {len(data)} of the file's {energy_ev.size} frames exist.")
        energy_ev = energy_ev[: len(data)]
    size = re.fullmatch(r"(\d+\.?\d*)\s*(\D+)", hdf5.text(file.get("Pixel Size", "")))
    size_um = size and float(f"{float(size[1]) * (um_per(size[2]) or 0):.7g}")
    pixel_um = (size_um, size_um) if size_um else None
    contents = replace(contents, energy_ev=energy_ev, signal="transmission", pixel_um=pixel_um)
    if flat is None or np.all(np.asarray(flat[0]) == 1):  # An "img_only" export, which took off the dark alone.
        return replace(contents, flat=None, dark=None).noting("The scan took no flat images.")
    if np.median(np.nan_to_num(data[0][:])) > _LARGEST_RATIO:
        return contents
    ones = np.ones(data.shape[1:], np.float32)
    return replace(contents, flat=ones, dark=None).noting("The export has applied its flat and dark images already.")

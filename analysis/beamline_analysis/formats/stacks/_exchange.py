"""Data Exchange: ``/exchange/data``, which MANTiS writes with the axes (x, y, energy)."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ...data import Floats, InputError
from .._shared import hdf5
from .._shared.units import to_ev
from ._contents import Contents, Images
from ._cube import by_role, read_cube, role_of

_WHITE = "spectromicroscopy/normalization/white_spectrum"
_X_Y_ENERGY = (2, 1, 0)


def read_exchange(path: Path, file: h5py.File) -> Contents:
    """Read a stack, with its white spectrum as I0 if that is a measurement of this beam."""
    stored, parts = file["exchange/data"], by_role(hdf5.datasets(file["exchange"]))
    if "energy" not in parts:
        raise InputError("has no exchange/energy, so it is not an energy stack; give one image per energy")
    contents = read_cube(path, stored, parts, [role_of(name) for name in hdf5.axes(stored)], _X_Y_ENERGY)
    if _WHITE not in file:
        return contents
    if (i0 := _white_spectrum(file, hdf5.energies(parts["energy"]), contents.data)) is None:
        return contents.noting("Ignored the file's white spectrum, which is a dummy or does not match the images.")
    return replace(contents, i0=i0)


def _white_spectrum(file: h5py.File, energy_ev: Floats, data: Images) -> Floats | None:
    white = hdf5.vector(file[_WHITE])
    white_ev = hdf5.vector(file[f"{_WHITE}_energy"]) if f"{_WHITE}_energy" in file else energy_ev
    if white.size != white_ev.size or not (white.size and np.all(white > 0) and np.all(white_ev > 0) and np.ptp(white)):
        return None
    order = np.argsort(white_ev)
    i0 = np.interp(energy_ev, to_ev(white_ev)[order], white[order])
    covered = to_ev(white_ev).min() - 0.05 <= energy_ev.min() and energy_ev.max() <= to_ev(white_ev).max() + 0.05
    # Below the edge, the brightest pixels pass much of the beam, and none pass more.
    first = int(energy_ev.argmin())
    image = np.nan_to_num(data[first][:])
    return i0 if covered and 0.05 < np.percentile(image, 95) / i0[first] < 1.5 else None

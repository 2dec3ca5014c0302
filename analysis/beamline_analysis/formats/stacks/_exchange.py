"""Data Exchange, as MANTiS writes it: ``/exchange/data`` with the axes (x, y, energy)."""

from pathlib import Path

import h5py
import numpy as np

from ...data import Floats, InputError
from .._shared import hdf5
from .._shared.disk import DiskStack
from .._shared.units import to_ev
from ._contents import Contents

_WHITE = "spectromicroscopy/normalization/white_spectrum"


def read_exchange(path: Path, file: h5py.File) -> Contents:
    """Read a stack, with its white spectrum as I0 if that is a measurement of this beam."""
    group = file["exchange"]
    stored = group["data"]
    if "energy" not in group or stored.ndim != 3:
        raise InputError(f"holds data of shape {stored.shape} that is not an energy stack; give one image per energy")
    listed = hdf5.text(stored.attrs.get("axes", "")).lower().split(":")
    order = listed if sorted(listed) == ["energy", "x", "y"] else ["x", "y", "energy"]
    data = DiskStack.of(path, stored, tuple(map(order.index, ("energy", "y", "x"))))
    energy_ev = hdf5.energies(group["energy"])
    if energy_ev.size != len(data):
        raise InputError(f"has {len(data)} frames along {':'.join(order)} but {energy_ev.size} energies; save it again")
    i0 = _white_spectrum(file, energy_ev, data) if _WHITE in file else None
    ignored = _WHITE in file and i0 is None
    return Contents(
        data,
        energy_ev,
        hdf5.stated_signal(stored),
        y_um=hdf5.positions(group.get("y")),
        x_um=hdf5.positions(group.get("x")),
        i0=i0,
        notes=("Ignored the file's white spectrum, which is a dummy or does not match the images.",) * ignored,
    )


def _white_spectrum(file: h5py.File, energy_ev: Floats, data: DiskStack) -> Floats | None:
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

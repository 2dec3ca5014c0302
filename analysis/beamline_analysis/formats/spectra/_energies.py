"""Energy lists and I0 spectra."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...data import Floats, I0Spectrum, InputError
from .._shared.guard import MAX_TEXT_BYTES, check_size, reading
from .._shared.table import read_table
from .._shared.units import to_ev
from ..atomic import replacing
from ._references import Spectrum

_KHZ_PER_PREFIX = {"": 1e-3, "k": 1.0, "m": 1e3}


def read_energies(path: str | Path) -> Floats:
    """Read a list of energies in eV or keV, from text or ``.npy``.

    Returns
    -------
    (energy,) array
        In eV, in the file's order and with its repeats.
    """
    path = Path(path)
    with reading(path, "energy list"):
        if path.suffix.lower() == ".npy":
            stored = np.load(path, mmap_mode="r")
            check_size(stored.shape, stored.dtype, MAX_TEXT_BYTES)
            return to_ev(np.atleast_1d(stored.squeeze()))
        table = read_table(path, one_column=True)
        if (column := table.energy_column) is not None:
            return to_ev(table.values[:, column], table.labels[column])
        if 1 not in table.values.shape:
            raise InputError(
                f"has {table.values.shape[1]} columns and none is labelled 'energy'; give one energy per line"
            )
        first, rest = table.values.flat[0], table.values.ravel()[1:]
        if first == rest.size > 1 and np.abs(rest - first).min() > np.ptp(rest):
            raise InputError(
                f"begins with {first:g}, which may be the number of energies; remove it, or head the list 'energy'"
            )
        return to_ev(table.values.ravel())


def write_energies(path: str | Path, energy_ev: ArrayLike, unit: str = "eV") -> None:
    """Write energies in "eV" or "keV": as an array if `path` ends in ``.npy``, and otherwise one to a line."""
    if unit.lower() not in ("ev", "kev"):
        raise InputError(f"unit is {unit!r}; choose eV or keV")
    values = np.asarray(energy_ev, dtype=float) / (1000 if unit.lower() == "kev" else 1)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if scratch.suffix.lower() == ".npy":
            np.save(file, values)
        else:
            file.write("".join(f"{value:.15g}\n" for value in values).encode())


def read_i0(path: str | Path) -> I0Spectrum:
    """Read the incident beam against energy, in counts or kHz. Energies are sorted and repeats averaged."""
    path = Path(path)
    with reading(path, "I0 spectrum"):
        table = read_table(path)
        energy = table.energy_column or 0
        others = [index for index in range(table.values.shape[1]) if index != energy]
        labels = table.labels or ("",) * table.values.shape[1]
        named = [index for index in others if re.match(r"(?i)i(0|o|zero)(?![a-z])", labels[index])]
        if len(others) != 1 and not named:
            raise InputError(f"has {len(others) + 1} columns and none is labelled 'i0'; give two: energy and I0")
        column = (named or others)[0]
        beam = Spectrum("I0", to_ev(table.values[:, energy], labels[energy]), table.values[:, column])
        if beam.values.min() <= 0:
            worst = beam.values.argmin()
            raise InputError(f"I0 is {beam.values[worst]:g} at {beam.energy_ev[worst]:g} eV; give positive values")
        energy_ev, label = tuple(beam.energy_ev.tolist()), labels[column].lower()
        if rate := re.search(r"(?<![a-z])([km]?)(hz|cps|(counts|cts)\s*(/|per)\s*s)", label):
            return I0Spectrum(energy_ev, tuple((beam.values * _KHZ_PER_PREFIX[rate[1]]).tolist()), "kHz")
        counted = re.search(r"counts(?!\s*(/|per))", label)
        return I0Spectrum(energy_ev, tuple(beam.values.tolist()), "counts" if counted else None)


def energy_list_beside(path: Path) -> Path:
    """Return where the energy list of a stack without its own is written, and looked for."""
    return path.parent / f"{path.stem}_energies.txt"

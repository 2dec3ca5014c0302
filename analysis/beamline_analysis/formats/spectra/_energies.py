"""Energy lists."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...data import Floats, InputError
from .._shared.guard import MAX_TEXT_BYTES, check_size, reading
from .._shared.table import read_table
from .._shared.units import to_ev
from ..atomic import replacing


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


def energy_list_beside(path: Path) -> Path:
    """Return where the energy list of a stack without its own is written, and looked for."""
    return path.parent / f"{path.stem}_energies.txt"

"""The energies that a plan is given."""

from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from beamline_analysis.data import Floats, InputError

MAX_ENERGIES = 100_000


@runtime_checkable
class Chosen(Protocol):
    """A selection of energies, such as `select_energies` returns."""

    @property
    def energy_ev(self) -> Floats:
        """The energies."""

    def to_json(self) -> dict[str, Any]:
        """Return how they were chosen."""


def as_energies(energies: Chosen | ArrayLike) -> list[float]:
    """Return a selection's or a list's energies as plain floats, or raise InputError."""
    try:
        values = np.asarray(energies.energy_ev if isinstance(energies, Chosen) else energies, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"the energies are {energies!r:.60}; give a selection, or a list of numbers in eV") from None
    if values.ndim != 1 or not 1 <= values.size <= MAX_ENERGIES:
        raise InputError(f"the energies have shape {values.shape}; give a list of 1 to {MAX_ENERGIES}, in eV")
    if not (sound := np.isfinite(values) & (values > 0)).all():
        raise InputError(f"one of the energies is {values[~sound][0]:g}; give positive numbers, in eV")
    return list(values.tolist())

"""A user's own list of energies, as a selection."""

import numpy as np
from numpy.typing import ArrayLike

from ._select import Selection


def listed_energies(energy_ev: ArrayLike, candidates: ArrayLike | None = None) -> Selection:
    """Return energies as they are given, order and repeats included, beside the full scan that they replace."""
    energy_ev, none = np.array(energy_ev, dtype=float), np.empty(0)
    return Selection(
        energy_ev, "list", np.unique(energy_ev if candidates is None else candidates), none, none, none, (), {}
    )

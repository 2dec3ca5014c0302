"""What every pixel of a stack is fitted to."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Mask
from ..data.library import Library
from ._pools import Pools

_MAX_TERMS_BEFORE_SLOPE = 12
_SPARE_ENERGIES_FOR_SLOPE = 4


@dataclass(frozen=True, eq=False)
class Findings:
    """What pools of like pixels say about a specimen.

    Attributes
    ----------
    pools : Pools
    present : (reference,) bool array
    weights : (reference, pool) array
        Their fit to the references that are present.
    offset_ev : float
        The energy offset of that fit.
    unexplained : (pool,) bool array
        The pools that no mixture of the whole library fits.
    library_error : float
        How far the references seem to be off, as a multiple of the error that is allowed for.
    doubt : (reference,) array
        For a present reference, the probability that the specimen could do without it; for an absent one, that it
        is there after all.
    rivals : tuple of (int, int)
        Each present reference that an absent one could replace, with that one.
    """

    pools: Pools
    present: Mask
    weights: Floats
    offset_ev: float
    unexplained: Mask
    library_error: float
    doubt: Floats
    rivals: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class PhaseModel:
    """Some references of a library at an energy offset, on a constant or sloping background.

    Attributes
    ----------
    library : Library
    present : (reference,) bool array
    slope : bool
    offset_ev : float
        How much higher the beamline reads than the library.
    findings : Findings, optional
        The evidence, when the model was learned from the specimen.
    """

    library: Library
    present: Mask
    slope: bool
    offset_ev: float = 0.0
    findings: Findings | None = None

    def basis(self, energy_ev: Floats) -> Floats:
        """Return every reference and then the background, as (term, energy)."""
        terms = background_terms(self.library, energy_ev)[: 1 + self.slope]
        return np.vstack([self.library.sample(energy_ev, self.offset_ev), terms])

    @property
    def used(self) -> Mask:
        """The rows of `basis` that pixels are fitted to."""
        return np.append(self.present, [True] * (1 + self.slope))


def whole_library(library: Library, n_frames: int) -> PhaseModel:
    """Return the model that offers every reference, with a slope when there are energies enough."""
    slope = n_frames >= min(len(library.names), _MAX_TERMS_BEFORE_SLOPE) + _SPARE_ENERGIES_FOR_SLOPE
    return PhaseModel(library, np.ones(len(library.names), bool), slope)


def background_terms(library: Library, energy_ev: Floats) -> Floats:
    """Return a constant, and a slope that rises by one across the library."""
    low, high = library.energy_ev[[0, -1]]
    return np.array([np.ones(len(energy_ev)), (energy_ev - low) / (high - low)])

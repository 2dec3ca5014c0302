"""What every pixel of a stack is fitted to."""

from dataclasses import dataclass
from itertools import count, islice

import numpy as np

from ..data import Floats, Ints, Library, Mask
from ..engine.pools import Pools
from .references import References

_MAX_TERMS_BEFORE_SLOPE = 12
_SPARE_ENERGIES_FOR_SLOPE = 4


@dataclass(frozen=True, eq=False)
class Findings:
    """What pools of like pixels say about a specimen. Its phases are the references, and then any unknown ones.

    Attributes
    ----------
    pools : Pools
    present : (phase,) bool array
    departures : (phase, frame) array
        What the pools add to each present reference, at their energies. For an unknown phase, its whole spectrum.
    mixtures : (unknown, reference) array
        The mixture of references that is nearest to each unknown phase.
    weights : (phase, pool) array
    group : (phase,) int array
        Phases that the data cannot tell apart have the index of the one that leads them.
    share, share_error : (phase,) array
        Each group's share of the material and its standard deviation, at its leader. For a reference that is absent
        and in no group, the error is how much of it could hide.
    doubt : (phase,) array
        For a present phase, the probability that the specimen could do without it; for an absent one, that it is
        there after all.
    shift_ev : (phase,) array
        How much higher each present reference's phase lies, beyond the offset.
    offset_ev, offset_error_ev : float
    blur_ev : float
        The standard deviation by which the beamline's resolution is worse than the library's; negative if better.
    gain : float
        The standard deviation of the frames' gains.
    falloff : float
        The power of the energy by which the background falls: that of absorption, or 0.
    error_scale : float
        How far the references are off, as a multiple of the priors.
    slope : float
        The root mean square of the background's slope, or 0 if none is fitted.
    frame_noise : (frame,) array
        By how much each frame's variance must be multiplied, because no phase explains how it varies.
    """

    pools: Pools
    present: Mask
    departures: Floats
    mixtures: Floats
    weights: Floats
    group: Ints
    share: Floats
    share_error: Floats
    doubt: Floats
    shift_ev: Floats
    offset_ev: float
    offset_error_ev: float
    blur_ev: float
    gain: float
    falloff: float
    error_scale: float
    slope: float
    frame_noise: Floats


@dataclass(frozen=True, eq=False)
class PhaseModel:
    """Some phases, on a constant or sloping background.

    Attributes
    ----------
    references : References
    present : (phase,) bool array
    slope : bool
    offset_ev : float
        How much higher the beamline reads than the library.
    findings : Findings, optional
        The evidence, once the specimen has shown.
    is_learned : bool
        Whether the phases are those of the findings, and not the references as they stand.
    """

    references: References
    present: Mask
    slope: bool
    offset_ev: float
    findings: Findings | None = None
    is_learned: bool = False

    @property
    def library(self) -> Library:
        """The references as they were given."""
        return self.references.library

    @property
    def names(self) -> tuple[str, ...]:
        """Those of the references, and then of the unknown phases."""
        # An unknown phase of an earlier result may have been added to the library under its name.
        taken = {*self.library.names, *self.library.groups}
        free = (name for number in count(1) if (name := f"unknown {number}") not in taken)
        return (*self.library.names, *islice(free, len(self.present) - len(self.library.names)))

    @property
    def group(self) -> Ints:
        """The index of the phase that leads each one's group."""
        return self.findings.group if self.findings and self.is_learned else self.library.group_of()

    @property
    def used(self) -> Mask:
        """The rows of `basis` that pixels are fitted to."""
        return np.append(self.present, [True] * (1 + self.slope))

    def basis(self, energy_ev: Floats) -> Floats:
        """Return every phase and then the background, as (term, energy)."""
        spectra = self.references.spectra(energy_ev, self.offset_ev)
        if self.findings and self.is_learned:
            spectra = np.vstack([spectra, self.findings.mixtures @ spectra])
            for spectrum, departure in zip(spectra, self.findings.departures, strict=True):
                spectrum += np.interp(energy_ev, self.findings.pools.energy_ev, departure)
        falloff = self.findings.falloff if self.findings and self.is_learned else 0.0
        return np.vstack([spectra, background_terms(self.library, energy_ev, falloff)[: 1 + self.slope]])


def whole_library(references: References, energy_ev: Floats, offset_ev: float) -> PhaseModel:
    """Return the model that offers every reference, with a slope when there are energies enough."""
    n_references = len(references.sizes)
    slope = (
        references.shows_slope(energy_ev, offset_ev)
        and len(energy_ev) >= min(n_references, _MAX_TERMS_BEFORE_SLOPE) + _SPARE_ENERGIES_FOR_SLOPE
    )
    return PhaseModel(references, np.ones(n_references, bool), slope, offset_ev)


def learned_model(references: References, findings: Findings) -> PhaseModel:
    """Return the model that holds what the pools showed."""
    return PhaseModel(references, findings.present, findings.slope > 0, findings.offset_ev, findings, is_learned=True)


def background_terms(library: Library, energy_ev: Floats, falloff: float) -> Floats:
    """Return a level that is one at the library's start, and a slope that rises by one across the library."""
    low, high = library.energy_ev[[0, -1]]
    return np.array([(energy_ev / low) ** -falloff, (energy_ev - low) / (high - low)])

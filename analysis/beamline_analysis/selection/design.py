"""The noise of a pixel's fit to a library: what a list of energies will tell, and which list tells most."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from beamline_analysis.arrays import Floats, Ints
from beamline_analysis.errors import InputError
from beamline_analysis.library import Library

from . import optimal
from .advice import Confusion, Noise, Prediction
from .edge import find_edge

_SOFT_EDGE_EV = 2000.0
_BACKGROUND = 0.05  # scatter under the fluorescence, as a share of the signal above the edge
_BACKGROUND_SPREAD = (1.0, 0.3)  # the prior's constant, and its slope across the energies, in the same units
_DISTINCT = 3.0  # standard deviations; at this separation a pure pixel takes the wrong name of two 7% of the time


@dataclass(frozen=True, eq=False)
class Design:
    """A typical pixel as a linear model: the references, a constant and a slope, read with Poisson noise.

    Attributes
    ----------
    basis : (reference + 2, energy) array
    variance : (reference, energy) array
        Of one reading of a pixel that holds only that reference.
    prior : (reference + 2, reference + 2) array
    """

    names: tuple[str, ...]
    noise: Noise
    basis: Floats
    variance: Floats
    prior: Floats

    @classmethod
    def build(cls, library: Library, energy_ev: Floats, noise: Noise) -> Self:
        """Model the readings at `energy_ev`."""
        edge = find_edge(library.energy_ev, library.spectra)
        signal = noise.signal or ("transmission" if edge.middle_ev < _SOFT_EDGE_EV else "fluorescence")
        floor = library.spectra[:, library.energy_ev <= edge.middle_ev].min(axis=1, keepdims=True)
        mean = (library.spectra - floor).mean(axis=0)
        unit = mean.max() if signal == "transmission" else np.abs(mean[library.energy_ev >= edge.middle_ev]).mean()
        spectra = (library.sample(energy_ev) - floor) / unit
        variance = np.exp(spectra.clip(0, 20)) if signal == "transmission" else spectra.clip(0) + _BACKGROUND
        ramp = (energy_ev - edge.middle_ev) / (np.ptp(energy_ev) or 1)
        # A weight varies as it would if each pixel held one reference, picked at random.
        spread = [np.sqrt(1 / len(spectra))] * len(spectra)
        prior = np.diag(np.square([*spread, *_BACKGROUND_SPREAD]))
        basis = np.vstack([spectra, np.ones_like(ramp), ramp])
        return cls(library.names, replace(noise, signal=signal), basis, variance / noise.counts, prior)

    def choose(self, n: int, taken: Iterable[int] = ()) -> Ints:
        """Return the `n` further energies that leave the least summed variance of the references' weights."""
        goal = np.diag([1.0] * len(self.names) + [0.0, 0.0])
        return optimal.choose(self.basis, self.variance.mean(axis=0), self.prior, goal, n, taken)

    def predict(self, taken: Iterable[int]) -> Prediction:
        """Predict the fit to the energies `taken`."""
        taken = list(taken)
        covariance = optimal.posterior(self.basis, self.variance.mean(axis=0), self.prior, taken)
        return Prediction(self.names, np.sqrt(covariance.diagonal()[:-2]), self._confusions(taken), self.noise)

    def _confusions(self, taken: list[int]) -> tuple[Confusion, ...]:
        misfit = np.array([self._misfit(reference, taken) for reference in range(len(self.names))])
        separation = np.minimum(misfit, misfit.T)
        pairs = np.argwhere(np.triu(separation < _DISTINCT, k=1))
        found = (Confusion(self.names[a], self.names[b], float(separation[a, b])) for a, b in pairs)
        return tuple(sorted(found, key=lambda confusion: confusion.separation))

    def _misfit(self, reference: int, taken: list[int]) -> Floats:
        """Return, in standard deviations, how badly each reference and a background fit a pixel of `reference`."""
        white = self.basis[:, taken] / np.sqrt(self.variance[reference, taken])
        background = np.linalg.qr(white[-2:].T)[0]
        shapes = white[:-2] - white[:-2] @ background @ background.T
        power = (shapes**2).sum(axis=1)
        explained = (shapes @ shapes[reference]).clip(0) ** 2 / power.clip(np.finfo(float).tiny)
        return np.asarray(np.sqrt((power[reference] - explained).clip(0)))


def predict_error(library: Library, energy_ev: ArrayLike, noise: Noise | None = None) -> Prediction:
    """Predict how well one pixel can be fitted from any list of energies.

    Parameters
    ----------
    library : Library
    energy_ev : (frame,) array
        Within the library's range. A repeated energy counts as another frame.
    noise : Noise, optional
        The count rate.
    """
    energy_ev = np.ravel(np.asarray(energy_ev, dtype=float))
    if not energy_ev.size:
        raise InputError("the list of energies is empty; give at least one")
    return Design.build(library, energy_ev, noise or Noise()).predict(range(energy_ev.size))

"""The noise of a pixel's fit to a library: what a list of energies will tell, and which list tells most."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data import MAX_CANDIDATES, Floats, InputError, Ints, Library, find_edge
from . import optimal
from ._predictions import Confusion, Noise, Prediction
from ._training import mixtures

_SOFT_EDGE_EV = 2000.0
_SCATTER = 0.05  # under the fluorescence, as a share of the signal above the edge
_BACKGROUND_SPREAD = (1.0, 0.1)  # of the constant, and of the slope across the library's edge, in the same units
_WEIGHT_SPREAD = 0.25  # of a reference's weight, in a pixel that may hold it
# The fit's non-negativity rules out most of a large library in any one pixel, so the design weighs a few at a time.
_RIVALS, _SCENARIOS = 6, 32
_PIXELS = 1000
_DISTINCT = 3.0  # standard deviations; at this separation a pure pixel takes the wrong name of two 7% of the time


@dataclass(frozen=True, eq=False)
class Design:
    """A typical pixel as a linear model: references and a background, read with Poisson noise.

    Attributes
    ----------
    energy_ev : (energy,) array
    spectra : (reference, energy) array
    background : (2, energy) array
        A constant and a slope, each the size of its standard deviation.
    variance : (reference, energy) array
        Of one reading of a pixel that holds only that reference.
    group : (reference,) int array
        References with the same number need not be told apart.
    unit : float
        What the library's spectra were divided by.
    """

    names: tuple[str, ...]
    noise: Noise
    energy_ev: Floats
    spectra: Floats
    background: Floats
    variance: Floats
    group: Ints
    unit: float

    @classmethod
    def build(cls, library: Library, energy_ev: Floats, noise: Noise) -> Self:
        edge = find_edge(library.energy_ev, library.spectra)
        signal = noise.signal or ("transmission" if edge.middle_ev < _SOFT_EDGE_EV else "fluorescence")
        floor = library.spectra[:, library.energy_ev <= edge.middle_ev].min(axis=1, keepdims=True)
        mean = (library.spectra - floor).mean(axis=0)
        unit = mean.max() if signal == "transmission" else np.abs(mean[library.energy_ev >= edge.middle_ev]).mean()
        spectra = (library.sample(energy_ev) - floor) / unit
        variance = np.exp(spectra.clip(0, 20)) if signal == "transmission" else spectra.clip(0) + _SCATTER
        ramp = (energy_ev - edge.middle_ev) / edge.width_ev
        background = np.diag(_BACKGROUND_SPREAD) @ [np.ones_like(ramp), ramp]
        noise = replace(noise, signal=signal)
        return cls(
            library.names, noise, energy_ev, spectra, background, variance / noise.counts, library.group_of(), unit
        )

    def choose(self, n: int, taken: Iterable[int] = ()) -> Ints:
        """Return the `n` further energies that leave the least summed variance of the weights of the groups."""
        size, rng = len(self.names), np.random.default_rng(0)
        rounds = 1 if size <= _RIVALS else -(-_SCENARIOS * _RIVALS // size)
        # Each shuffled list of references is split into groups, so that every reference appears about as often.
        shape = (-(-size // _RIVALS), min(size, _RIVALS))
        rivals = np.vstack([np.resize(rng.permutation(size), shape) for _ in range(rounds)])
        basis = np.array([np.vstack([_WEIGHT_SPREAD * self.spectra[group], self.background]) for group in rivals])
        goal = np.zeros((len(rivals), *2 * [shape[1] + 2]))
        goal[:, :-2, :-2] = self.group[rivals, None] == self.group[rivals][:, None]  # the error of each group's sum
        return optimal.choose(basis, self.variance[rivals].mean(axis=1), np.eye(shape[1] + 2), goal, n, taken)

    def predict(self, taken: Iterable[int]) -> Prediction:
        taken = list(taken)
        return Prediction(self.names, self._errors(taken), self._confusions(taken), self.noise)

    def _errors(self, taken: list[int]) -> Floats:
        """Return the error of each reference's weight where it is present, by fitting simulated pixels.

        A posterior covariance would ignore non-negativity, and overstate a large library's errors severalfold.
        """
        # SciPy fits these few pixels in less time than it takes to load the compiled solver.
        from scipy.optimize import nnls

        truth, readings = self._pixels
        whiten = self._whitener(self.variance.mean(axis=0), taken)
        basis, pixels = whiten @ self.spectra[:, taken].T, readings[:, taken] @ whiten.T
        fitted = np.array([nnls(basis, pixel, maxiter=100 * len(self.names))[0] for pixel in pixels])
        error = (fitted - truth) @ (self.group[:, None] == self.group)
        return np.asarray(np.sqrt(np.mean(error**2, axis=0, where=truth > 0)))

    @cached_property
    def _pixels(self) -> tuple[Floats, Floats]:
        """Weights (pixel, reference) and readings (pixel, energy). Every list is judged on the same noise."""
        size, rng = len(self.names), np.random.default_rng(0)
        count = max(_PIXELS, size)
        share = rng.random((count, 1))
        in_turn = np.eye(size)[np.arange(count) % size]
        truth = share * in_turn + (1 - share) * mixtures(size, count, 1 - 1 / size, seed=1)
        # Seeded by the energy and its repeat, so that a list gets the same answer whatever it was picked from.
        keys = np.abs(np.round(1000 * self.energy_ev)).astype(int).tolist()
        draws = [np.random.default_rng([key, keys[:at].count(key)]).normal(size=count) for at, key in enumerate(keys)]
        noise = np.transpose(draws) * np.sqrt(truth @ self.variance)
        return truth, truth @ self.spectra + rng.normal(size=(count, 2)) @ self.background + noise

    def _whitener(self, variance: Floats, taken: list[int]) -> Floats:
        """Return the matrix that turns the noise and the unknown background into unit noise."""
        weights = 1 / np.sqrt(variance[taken])
        left, values, _ = np.linalg.svd((self.background[:, taken] * weights).T, full_matrices=False)
        return np.asarray((np.eye(len(taken)) - left * (1 - 1 / np.hypot(1, values)) @ left.T) * weights)

    def _confusions(self, taken: list[int]) -> tuple[Confusion, ...]:
        misfit = np.array([self._misfit(reference, taken) for reference in range(len(self.names))])
        separation = np.minimum(misfit, misfit.T)
        pairs = np.argwhere(np.triu((separation < _DISTINCT) & (self.group[:, None] != self.group), k=1))
        found = (Confusion(self.names[a], self.names[b], float(separation[a, b])) for a, b in pairs)
        return tuple(sorted(found, key=lambda confusion: confusion.separation))

    def _misfit(self, reference: int, taken: list[int]) -> Floats:
        """Return, in standard deviations, how badly each reference and a background fit a pixel of `reference`."""
        shapes = self.spectra[:, taken] @ self._whitener(self.variance[reference], taken).T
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
    design = design_for(library, energy_ev, noise)
    return design.predict(range(design.energy_ev.size))


def design_for(library: Library, energy_ev: ArrayLike, noise: Noise | None) -> Design:
    """Return the design of a user's list of energies."""
    energy_ev = np.ravel(np.asarray(energy_ev, dtype=float))
    if not 0 < energy_ev.size <= MAX_CANDIDATES:
        raise InputError(f"the list holds {energy_ev.size} energies; give from 1 to {MAX_CANDIDATES}")
    return Design.build(library, energy_ev, noise or Noise())

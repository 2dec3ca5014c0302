"""Score hypotheses about which references a specimen holds, against its pools of like pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.arrays import Floats
from ..data.library import Library
from ..solver import nnls, solve_nonnegative
from ._pools import Pools
from .model import background_terms
from .tolerance import error_covariance, reference_sizes

OFFSET_STEP_EV = 0.1
MAX_OFFSET_STEPS = 100
_USUAL_OFFSET = 7e-5  # of the energy
_OWN_ERROR = 0.3  # of a reference's error, which each pool has to itself, as from its thickness
_MISFIT_RANGE = 6.0
_WORST_LIBRARY = 15.0**2  # times the least variance; references that are further off are not this specimen's
_BEST_LIBRARY = 1e-3**2  # times the usual variance; about the rounding of the data
_LEAST_SPARE = 2  # degrees of freedom
_CHANCE = 20.0
_FOREIGN = 1.5  # times the usual misfit
_PRICE_OF_A_REFERENCE = 14.0  # in chi-square
_PRICE_OF_A_WEIGHT = 1.0
_TRACE = 0.05  # of a pool


class Hypothesis(NamedTuple):
    """References, an energy offset in steps of `OFFSET_STEP_EV`, and whether the background slopes."""

    references: frozenset[int]
    offset_steps: int
    slope: bool


class Fits(NamedTuple):
    """The fits of all pools under some hypotheses, in units of the error of a reference."""

    weights: Floats  # (hypothesis, reference, pool), by rising index of reference and padded with zeros
    residual: Floats  # (hypothesis, frame, pool)


class Evidence:
    """Minus twice the log posterior of hypotheses.

    Pools have so many counts that errors in the references matter more than noise. All pools that hold a phase share
    that phase's error, so it is integrated out: twenty pools of one phase do not argue twenty times for another
    reference that happens to correct it, while one pool of a rare phase is heard.
    """

    def __init__(self, pools: Pools, library: Library) -> None:
        energy_ev = pools.energy_ev
        self._sizes = reference_sizes(library)
        self._usual_steps = _USUAL_OFFSET * energy_ev.mean() / OFFSET_STEP_EV
        self._pools, self._background = pools, background_terms(library, energy_ev)
        self._covariance = error_covariance(library, energy_ev)
        whiten = np.linalg.inv(np.linalg.cholesky(self._covariance))
        axes = np.linalg.qr(whiten @ self._background.T)[0]
        self._project = np.array([whiten - axes[:, :n] @ axes[:, :n].T @ whiten for n in (1, 2)])
        self._data = self._project @ pools.spectra
        spectra = library.sample(energy_ev, OFFSET_STEP_EV * np.arange(-MAX_OFFSET_STEPS, MAX_OFFSET_STEPS + 1))
        # (reference, offset, frame), and a last reference of zeros that pads the shorter hypotheses.
        self._spectra = np.vstack([spectra / self._sizes[:, None, None], np.zeros_like(spectra[:1])])
        self._costs: dict[Hypothesis, float] = {}
        self.counting_noise = np.mean(whiten**2 @ pools.noise, axis=0)
        # The thickness squared. A fit's weights would do, but they run wild when energies are few.
        unit = np.mean(np.sum((self._spectra[:-1, MAX_OFFSET_STEPS] @ self._project[0].T) ** 2, axis=1))
        self.power = np.maximum(np.sum(self._data[0] ** 2, axis=0) / max(unit, 1e-30), 1e-6 * self.counting_noise)
        self.usual = self.explicable = 1.0
        self._noise = self.tolerance(_OWN_ERROR**2)

    def allow_for(self, best: Fits) -> None:
        """Size the errors from the best fit there is: measured specimens often misfit by several times the least."""
        residual = best.residual[0]
        excess = (np.mean(residual**2, axis=0) - self.counting_noise) / self.tolerance(1)
        bright = ~self._pools.faint
        self.usual = max(float(np.median(excess[bright])), 1)
        # Real misfit varies from pool to pool, so a foreign phase must stand well above that of the best clear pools.
        clear = bright & (self.counting_noise / self.power <= np.median((self.counting_noise / self.power)[bright]))
        least = np.quantile((excess * self.tolerance(1) / self.power)[clear], 0.25)
        self.explicable = float(np.clip(1 + _MISFIT_RANGE * (least - 1), 1, _WORST_LIBRARY))
        # A pool of a phase that the library lacks would drag the offset, so it has little say.
        foreign = (excess - _FOREIGN * self.usual).clip(0) * len(residual)
        self._noise = self.tolerance(_OWN_ERROR**2 + self.usual - 1) + foreign * self.power
        # References that prove far better than usual leave no room to pass a minor phase off as their error.
        if (error := self._error_at_most(best)) < 1:
            self.usual, self._noise = error, self.tolerance(_OWN_ERROR**2 * error)
        self._costs = {}

    def _error_at_most(self, best: Fits) -> float:
        """Return a generous bound on the variance of the references' error, from what the whole library leaves."""
        residual = best.residual[0]
        # The background and the offset take three degrees of freedom.
        spare = len(residual) - 3 - np.count_nonzero(best.weights[0], axis=0)
        if np.median(spare) < _LEAST_SPARE:
            return 1.0
        misfit = np.sum(residual**2, axis=0) / (spare.clip(1) * self.power)
        worst = np.quantile(misfit[~self._pools.faint], 0.9)
        # Pools share their error, so only `spare` numbers vouch for it, and few may be small by chance.
        return max(float(worst * (2 + (_CHANCE / np.median(spare)) ** 2)), _BEST_LIBRARY)

    def tolerance(self, error: float) -> Floats:
        """Return the variance of each pool's readings if the references' error has this variance."""
        return np.asarray(self.counting_noise + error * self.power)

    def fit(self, hypotheses: Sequence[Hypothesis]) -> Fits:
        """Fit every pool under each hypothesis, in one call to the solver."""
        n_terms, n_pools = max(len(h.references) for h in hypotheses), self._data.shape[2]
        rows = np.array([sorted(h.references) + [-1] * (n_terms - len(h.references)) for h in hypotheses])
        steps, slopes = np.array([hypothesis[1:] for hypothesis in hypotheses]).T
        bases, data = self._spectra[rows, MAX_OFFSET_STEPS + steps[:, None]], self._data[slopes]
        for slope, project in enumerate(self._project):
            bases[slopes == slope] = np.tensordot(bases[slopes == slope], project, (2, 1))
        linear = (bases @ data).transpose(1, 0, 2).reshape(n_terms, -1)
        weights = solve_nonnegative(bases @ bases.mT, linear, group=np.arange(len(bases)).repeat(n_pools))
        weights = weights.reshape(n_terms, -1, n_pools).transpose(1, 0, 2)
        return Fits(weights, data - bases.mT @ weights)

    def exact_misfit(self, hypothesis: Hypothesis, pool: int) -> float:
        """Return one pool's chi-square under its own noise at each energy, which `fit` takes as even."""
        covariance = self.explicable * self.power[pool] * self._covariance + np.diag(self._pools.noise[:, pool])
        whiten = np.linalg.inv(np.linalg.cholesky(covariance))
        axes = np.linalg.qr(whiten @ self._background[: 1 + hypothesis.slope].T)[0]
        project = whiten - axes @ axes.T @ whiten
        basis = self._spectra[sorted(hypothesis.references), MAX_OFFSET_STEPS + hypothesis.offset_steps] @ project.T
        data = project @ self._pools.spectra[:, pool]
        return float(np.sum((data - nnls(basis, data) @ basis) ** 2))

    def costs(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        """Return the cost of each hypothesis; a difference of 2 is a factor of e in probability."""
        if new := [hypothesis for hypothesis in hypotheses if hypothesis not in self._costs]:
            self._costs.update(zip(new, self._evaluate(new).tolist(), strict=True))
        return np.array([self._costs[hypothesis] for hypothesis in hypotheses])

    def library_weights(self, hypothesis: Hypothesis, fits: Fits) -> Floats:
        """Return the first fit's weights as (reference, pool), in units of each reference."""
        weights = np.zeros((len(self._sizes), fits.weights.shape[2]))
        weights[sorted(hypothesis.references)] = fits.weights[0]
        return weights / self._sizes[:, None]

    def _evaluate(self, hypotheses: Sequence[Hypothesis]) -> Floats:
        weights, residual = (part / np.sqrt(self._noise) for part in self.fit(hypotheses))
        weights *= np.sqrt(self.usual)
        pull = weights @ residual.mT
        shared = np.linalg.solve(weights @ weights.mT + np.eye(weights.shape[1]), pull)
        misfit = np.sum(residual**2, axis=(1, 2)) - np.sum(pull * shared, axis=(1, 2))
        n_references, steps, slope = np.array([(len(h.references), *h[1:]) for h in hypotheses]).T
        # A trace counts for less, or an offset that only clips the traces would be paid for it.
        shares = weights / (weights.sum(axis=1, keepdims=True) + 1e-300)
        n_weights = np.minimum(shares / _TRACE, 1).sum(axis=(1, 2)) + 2 * slope * weights.shape[2]
        unlikely_offset = 3 * np.log1p((steps / self._usual_steps) ** 2)
        price = _PRICE_OF_A_REFERENCE * (n_references + slope) + _PRICE_OF_A_WEIGHT * n_weights
        return np.asarray(misfit + price + unlikely_offset)

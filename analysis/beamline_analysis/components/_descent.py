"""Lower the NNMA cost by alternating exact solves.

The cost is ``|D - spectra' maps|^2 / 2 + sparseness |maps|_1 + similarity |spectra - clusters|^2``.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ..data import Floats, Mask
from ..solver import masked_grams, solve_nonnegative
from ._pixels import draw_pixels, sample_pixels
from ._principal import eigenspectra

# Costs come from sums of squares, so differences below this share of the data's sum are rounding error.
_ROUNDING = 1e-12
_SPARE_TERMS = 6
_WARM_UP_ITERATIONS = 100
_BASIS_PIXELS = 1024


@dataclass(frozen=True, eq=False)
class Problem:
    """Data and regularisers.

    Attributes
    ----------
    values : (energy, pixel) array
        Zero where not `valid`. With a `basis`, these are (term, pixel) scores.
    clusters : (component, energy) array
    valid : (energy, pixel) bool array, optional
    basis : (energy, term) array, optional
        Orthonormal columns that stand in for the energies.
    discarded : float
        The sum of squares that lies outside the basis.
    scale : (pixel,) array or float
        What a sample's pixels were multiplied by: the square root of how many each stands for.
    """

    values: Floats
    sparseness: float
    similarity: float
    clusters: Floats
    valid: Mask | None = None
    basis: Floats | None = None
    discarded: float = 0.0
    scale: Floats | float = 1.0

    @cached_property
    def sum_of_squares(self) -> float:
        """The cost of empty maps, twice."""
        return float(np.vdot(self.values, self.values)) + self.discarded

    def sampled(self, size: int) -> Self:
        """Return a problem of at most `size` pixels whose cost estimates this one's.

        A few unusual pixels can decide a whole spectrum. So half the draws go by a pixel's leverage on the leading
        principal components, and each drawn pixel is scaled to count for those that it stands for.
        """
        n_pixels = self.values.shape[1]
        if n_pixels <= size:
            return self
        eigenvalues, spectra = (part[: len(self.clusters) + 2] for part in eigenspectra(self.values))
        whitening = spectra / np.sqrt(eigenvalues + _ROUNDING * eigenvalues[0] + np.finfo(float).tiny)[:, None]
        leverage = ((whitening @ self.values) ** 2).sum(axis=0)
        chance = leverage + (leverage.mean() or 1)
        drawn, repeats = np.unique(draw_pixels(chance, size), return_counts=True)
        scale = np.sqrt(repeats * chance.sum() / (size * chance[drawn]))
        valid = None if self.valid is None else self.valid.take(drawn, axis=1)
        return replace(self, values=self.values.take(drawn, axis=1) * scale, valid=valid, scale=scale)

    def compressed(self) -> Self:
        """Return the problem on its leading principal components, where an iteration does not touch every energy."""
        n_terms = len(self.clusters) + _SPARE_TERMS
        if self.valid is not None or len(self.values) <= 2 * n_terms:
            return self
        rough = eigenspectra(sample_pixels(self.values, _BASIS_PIXELS))[1][:n_terms]
        basis = np.linalg.qr(self.values @ (rough @ self.values).T).Q  # one step of power iteration, on every pixel
        scores = basis.T @ self.values
        return replace(self, values=scores, basis=basis, discarded=self.sum_of_squares - np.vdot(scores, scores))


@dataclass(frozen=True, eq=False)
class Factors:
    """Spectra, the best maps for them, their cost, and the sums from which better spectra are solved."""

    spectra: Floats
    maps: Floats
    cost: float
    grams: Floats
    linear: Floats


@dataclass(frozen=True, eq=False)
class Descent:
    """Where `descend` ended, and the cost after each iteration."""

    factors: Factors
    costs: list[float]
    converged: bool

    @property
    def iterations(self) -> int:
        return len(self.costs) - 1


def solve_maps(problem: Problem, spectra: Floats, start: Floats | None = None) -> Factors:
    basis, valid = problem.basis, problem.valid
    linear = (spectra if basis is None else spectra @ basis) @ problem.values
    linear -= problem.sparseness * problem.scale
    grams: Floats
    if valid is None:
        maps = solve_nonnegative(spectra @ spectra.T, linear, start=start)
        grams = (maps @ maps.T)[None]
    else:
        grams, group = masked_grams(spectra, np.ones(len(valid)), valid)
        maps = solve_nonnegative(grams, linear, group=group, start=start)
        grams = maps @ maps.T - np.array([maps[:, ~row] @ maps[:, ~row].T for row in valid])
    # At each pixel's optimum x'Gx = b'x, so its share of the cost is (|d|^2 - b'x) / 2, with the penalty.
    cost = (problem.sum_of_squares - np.vdot(linear, maps)) / 2
    cost = max(cost, 0) + problem.similarity * np.sum((spectra - problem.clusters) ** 2)
    sums = maps @ problem.values.T
    return Factors(spectra, maps, float(cost), grams, sums if basis is None else sums @ basis.T)


def _solve_spectra(problem: Problem, factors: Factors) -> Floats:
    """Find the best spectra for the maps, and the best scale to divide between each spectrum and its map."""
    old, penalties = factors.spectra, problem.sparseness * (problem.scale * factors.maps).sum(axis=1)
    norms = np.linalg.norm(old, axis=1)
    # Without similarity the cost falls for ever as spectra grow and maps shrink, so each spectrum keeps its norm.
    # The ridge term penalises a longer spectrum, since rescaling it enlarges its map.
    ridge = (
        np.full(len(old), 2 * problem.similarity) if problem.similarity else penalties / np.where(norms, norms, 1) ** 2
    )
    group = None if problem.valid is None else np.arange(old.shape[1])
    linear = factors.linear + 2 * problem.similarity * problem.clusters
    new = solve_nonnegative(factors.grams + np.diag(ridge), linear, group=group, start=old)
    lost = ~new.any(axis=1)
    new[lost] = old[lost]  # an unused spectrum may be wanted again, but a zero one never is
    squares = np.maximum((new**2).sum(axis=1), np.finfo(float).tiny)
    if not problem.similarity:
        return np.asarray(new * (norms / np.sqrt(squares))[:, None])
    # Minimise penalty / scale + similarity |scale * spectrum - cluster|^2, by Newton's method from above.
    overlap, pull = (new * problem.clusters).sum(axis=1) / squares, penalties / (2 * problem.similarity * squares)
    overlap = np.maximum(overlap, 0)
    scale = overlap + np.cbrt(pull)
    scale[scale == 0] = 1
    for _ in range(3 if problem.sparseness else 0):
        scale -= (scale**2 * (scale - overlap) - pull) / (scale * (3 * scale - 2 * overlap))
    return np.asarray(new * scale[:, None])


def descend(problem: Problem, spectra: Floats, tolerance: float, max_iterations: int, window: int = 5) -> Descent:
    """Alternate the two solves, with momentum, until `window` iterations each gain under `tolerance` of the cost."""
    best = solve_maps(problem, spectra)
    costs, previous, streak = [best.cost], spectra, 0
    floor = _ROUNDING * problem.sum_of_squares
    for _ in range(max_iterations):
        plain = _solve_spectra(problem, best)
        trial = solve_maps(problem, _extrapolate(problem, plain, previous, streak / (streak + 3)), best.maps)
        streak += 1
        if trial.cost > best.cost:
            trial, streak = solve_maps(problem, plain, best.maps), 0
        best, previous = trial, plain
        costs.append(best.cost)
        if len(costs) > window and costs[-1 - window] - best.cost <= window * tolerance * best.cost + floor:
            return Descent(best, costs, True)
    return Descent(best, costs, False)


def _extrapolate(problem: Problem, plain: Floats, previous: Floats, momentum: float) -> Floats:
    ahead = np.maximum(plain + momentum * (plain - previous), 0)
    if not problem.similarity:
        norms = np.linalg.norm(ahead, axis=1, keepdims=True)
        ahead *= np.linalg.norm(plain, axis=1, keepdims=True) / np.where(norms, norms, 1)
    return np.asarray(ahead)


def search(problem: Problem, spectra: Floats, tolerance: float, max_iterations: int, window: int = 5) -> Descent:
    """Descend from `spectra`, and guard against components that the first exact solves would kill for good."""
    starts = [spectra]
    if problem.sparseness:
        # The penalty favours whichever spectrum is longest, so also start them level, and bring it in by stages.
        norms = np.linalg.norm(spectra, axis=1, keepdims=True)
        eased = spectra
        for share in (0, 0.1, 0.3):
            eased = descend(replace(problem, sparseness=share * problem.sparseness), eased, 0, 4).factors.spectra
        starts.append(eased)
        if problem.similarity:  # without it, the norms must not change
            starts.append(spectra * norms.max() / np.where(norms, norms, 1))
            starts.append(_warm_up(problem, spectra, min(max_iterations, _WARM_UP_ITERATIONS)))
    descents = [descend(problem, start, tolerance, max_iterations, window) for start in starts]
    best = min(descents, key=lambda descent: descent.factors.cost)
    for dead in np.flatnonzero(~best.factors.maps.any(axis=1)).tolist():
        trial = descend(problem, _revive(problem, best.factors, dead), tolerance, max_iterations, window)
        if trial.factors.cost >= (1 - tolerance) * best.factors.cost:
            break
        best = trial
    return best


def _warm_up(problem: Problem, spectra: Floats, iterations: int) -> Floats:
    """Apply the paper's multiplicative updates, which are slow but empty no component in one step."""
    values, tiny = problem.values, np.finfo(float).tiny
    basis = np.eye(len(values)) if problem.basis is None else problem.basis
    penalty, pull = problem.sparseness * problem.scale, 2 * problem.similarity
    maps = np.full((len(spectra), values.shape[1]), 0.5) * problem.scale
    for _ in range(iterations):
        maps = maps * np.maximum(spectra @ basis @ values, 0) / (spectra @ spectra.T @ maps + penalty)
        gain = np.maximum(maps @ values.T @ basis.T + pull * problem.clusters, 0)
        spectra = spectra * gain / (maps @ maps.T @ spectra + pull * spectra + tiny)
    return spectra


def _revive(problem: Problem, factors: Factors, dead: int) -> Floats:
    """Give an unused component the spectrum of the pixel that the fit falls furthest short of."""
    values = problem.values if problem.basis is None else problem.basis @ problem.values
    shortfall = np.maximum(values - factors.spectra.T @ factors.maps, 0)
    spectra = factors.spectra.copy()
    pixel = np.maximum(values[:, (shortfall**2).sum(axis=0).argmax()], 0)
    # A shorter spectrum needs a larger map, which the sparseness penalty would punish more.
    spectra[dead] = (
        pixel / (np.linalg.norm(pixel) or 1) * (np.linalg.norm(spectra, axis=1).max() or np.linalg.norm(pixel))
    )
    return spectra

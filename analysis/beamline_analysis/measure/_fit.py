"""Fit the regions' mean spectra, so that noise is averaged away before a weight is held above zero."""

from typing import NamedTuple, Self

import numpy as np

from ..data import Floats, Ints, Mask, PhaseMaps
from ..solver import solve_nonnegative

_DETECTED = 3.0  # standard deviations of thickness, below which a region has no composition
_ONE_SIDED = 1.645  # standard deviations in an upper limit
_NO_IDEA = 0.5  # the largest standard deviation that a share can have


class Fitted(NamedTuple):
    """Weights (term, region) with their (region, term, term) covariance, and how well they fit."""

    weights: Floats
    covariance: Floats
    curves: Floats
    misfit: Floats
    chi_square: Floats


class Composition(NamedTuple):
    """Thickness (region,), each phase's share (phase, region), and its group's errors (phase, region)."""

    thickness: Floats
    thickness_error: Floats
    shares: Floats
    noise: Floats
    error: Floats


class PhaseModel(NamedTuple):
    """What the regions are fitted to: `PhaseMaps` without its maps, and the (phase,) error of the field's shares."""

    phases: tuple[str, ...]
    labels: tuple[str, ...]
    group: Ints
    present: Mask
    basis: Floats
    error: Floats
    nm_per_weight: Floats | None

    @classmethod
    def of(cls, lcf: PhaseMaps) -> Self:
        error = [
            lcf.composition[label].error if label in lcf.composition else lcf.upper_limits.get(label, 0) / _ONE_SIDED
            for label in lcf.labels
        ]
        return cls(lcf.phases, lcf.labels, lcf.group, lcf.present, lcf.basis, np.nan_to_num(error), lcf.nm_per_weight)

    def beside(self, other: Self) -> Self:
        """Return the model with the leader of each group that `other` holds and it lacks."""
        present, names = self.present.copy(), np.array(self.phases)
        for leader in np.unique(other.group[other.present]):
            members = np.isin(names, np.array(other.phases)[other.group == leader])
            if not np.isin(self.group[members], self.group[self.present]).any():
                present |= names == other.phases[leader]
        return self._replace(present=present)


def fit_spectra(basis: Floats, n_free: int, spectra: Floats, variance: Floats) -> Fitted:
    """Fit (frame, region) spectra to a (term, frame) basis, whose last `n_free` terms may be negative."""
    used = np.isfinite(spectra) & np.isfinite(variance) & np.isfinite(basis).all(axis=0)[:, None]
    weight, values, terms = np.where(used, 1 / variance, 0), np.where(used, spectra, 0), np.nan_to_num(basis)
    gram = (weight.T @ (terms[:, None] * terms).reshape(-1, terms.shape[1]).T).reshape(-1, len(terms), len(terms))
    weights = solve_nonnegative(gram, terms @ (weight * values), group=np.arange(len(gram)), n_free=n_free)
    n_frames, squares = used.sum(axis=0), (values - terms.T @ weights) ** 2 * used
    spare = n_frames - np.count_nonzero(weights, axis=0)
    chi_square = (weight * squares).sum(axis=0) / np.where(spare > 0, spare, np.nan)

    # What the fit cannot explain counts as noise. And no weight is less certain than all of them are large.
    gram /= np.fmax(chi_square, 1)[:, None, None]
    size = np.abs(weights[: len(terms) - n_free]).sum(axis=0)
    prior = np.outer(1 / np.where(size > 0, size, np.inf) ** 2, np.arange(len(terms)) < len(terms) - n_free)
    diagonal = gram.diagonal(axis1=1, axis2=2)
    covariance = np.linalg.inv(gram + (prior + 1e-12 * diagonal + (diagonal == 0))[:, None] * np.eye(len(terms)))
    weights[:, n_frames <= n_free] = np.nan
    misfit = np.sqrt(squares.sum(axis=0) / np.where(n_frames > n_free, n_frames, np.nan))
    return Fitted(weights, covariance, basis.T @ weights, misfit, chi_square)


def fit_phases(lcf: PhaseModel, spectra: Floats, variance: Floats) -> tuple[Fitted, Composition]:
    """Fit (frame, region) spectra to the phases that the field holds."""
    n_background, n = len(lcf.basis) - len(lcf.phases), int(lcf.present.sum())
    fitted = fit_spectra(
        lcf.basis[np.append(lcf.present, np.ones(n_background, bool))], n_background, spectra, variance
    )
    weights, covariance = fitted.weights[:n], fitted.covariance[:, :n, :n]
    thickness, thickness_error = weights.sum(axis=0), np.sqrt(covariance.sum(axis=(1, 2)).clip(0))
    total = np.where(thickness > _DETECTED * thickness_error, thickness, np.nan)
    shares = np.zeros((len(lcf.phases), len(total))) * total
    shares[lcf.present] = weights / total

    members = (lcf.group[:, None] == lcf.group[lcf.present]).astype(float)
    slopes = (members - (members @ shares[lcf.present]).T[..., None]) / total[:, None, None]
    noise = np.sqrt(np.sum(slopes @ covariance * slopes, axis=2).clip(0)).T
    error = np.hypot(noise, lcf.error[:, None])
    thickness_error[np.isnan(thickness)] = np.nan
    return fitted, Composition(thickness, thickness_error, shares, noise.clip(0, _NO_IDEA), error.clip(0, _NO_IDEA))

"""The training set of the feature selection paper: sparse mixtures of the references."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data import Floats, InputError

EXPLAINED = 0.995  # gives the six components that the paper finds in its library
MAX_MIXTURES = 1_000_000
_ROUNDING = 1e-10  # singular values below this share of the spectra's size are rounding error


@dataclass(frozen=True)
class Training:
    """How "rfe", "forest", "tree" and "linear" learn.

    Attributes
    ----------
    mixtures : int
        The size of the training set.
    dropout : float
        The probability that a reference is absent from a mixture.
    pca : bool
        Whether to project the mixtures on the library's principal components, and predict their scores instead of
        the references' fractions.
    estimator : scikit-learn regressor, optional
        Runs "rfe" through scikit-learn with this estimator. By default it is linear regression in closed form,
        whose answer depends on neither `mixtures`, `dropout` nor a seed.
    """

    mixtures: int = 1000
    dropout: float = 0.8
    pca: bool = True
    estimator: Any = None

    def __post_init__(self) -> None:
        if not 10 <= self.mixtures <= MAX_MIXTURES:
            raise InputError(f"mixtures is {self.mixtures}; give a number from 10 to {MAX_MIXTURES}")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}; give a probability from 0 up to, but not, 1")

    def to_json(self) -> dict[str, Any]:
        """Return the settings as plain values, for run metadata."""
        return {**vars(self), "estimator": None if self.estimator is None else repr(self.estimator)}


@dataclass(frozen=True, eq=False)
class Components:
    """The leading principal components of a library.

    Attributes
    ----------
    loadings : (component, energy) array
        Orthonormal. There is one for each degree of freedom, and none if the references are all alike.
    scores : (reference, component) array
    explained_variance : array
        Cumulative shares, also for the components that were left out.
    """

    loadings: Floats
    scores: Floats
    explained_variance: Floats


def principal_components(spectra: Floats) -> Components:
    """Return the components that hold 99.5% of the variance of `spectra` (reference, energy)."""
    left, values, right = np.linalg.svd(spectra - spectra.mean(axis=0), full_matrices=False)
    values = values[values > _ROUNDING * np.linalg.norm(spectra)]
    explained = np.cumsum(values**2) / np.sum(values**2)
    count = min(values.size, int(np.searchsorted(explained, EXPLAINED)) + 1)
    return Components(right[:count], left[:, :count] * values[:count], explained)


def mixtures(n_references: int, n_mixtures: int, dropout: float = 0.8, seed: int = 0) -> Floats:
    """Return random fractions (mixture, reference) that sum to one. Every mixture keeps at least one reference."""
    rng = np.random.default_rng(seed)
    kept = rng.random((n_mixtures, n_references)) >= dropout
    empty = np.flatnonzero(~kept.any(axis=1))
    kept[empty, rng.integers(n_references, size=empty.size)] = True
    amounts = kept * (1 - rng.random(kept.shape))
    return np.asarray(amounts / amounts.sum(axis=1, keepdims=True))


def pure_examples(spectra: Floats, pca: bool) -> tuple[Floats, Floats]:
    """Return the pure references as centred features (reference, energy) and targets (reference, target)."""
    if pca:
        components = principal_components(spectra)
        return components.scores @ components.loadings, components.scores
    return spectra - spectra.mean(axis=0), np.eye(len(spectra)) - 1 / len(spectra)


def training_set(spectra: Floats, training: Training, seed: int = 0) -> tuple[Floats, Floats]:
    """Return the features (mixture, energy) and targets (mixture, target) of random mixtures of `spectra`."""
    fractions = mixtures(len(spectra), training.mixtures, training.dropout, seed)
    features, targets = pure_examples(spectra, training.pca)
    return fractions @ features, fractions @ targets

"""Rank energies by their importance to a regression on mixtures of the references."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data import Floats, InputError, Ints
from ._training import Training, pure_examples, training_set

RANKED_METHODS = ("rfe", "forest", "tree", "linear", "random")

_ROUNDING = 1e-10  # singular values below this share of the largest are rounding error


def rank_energies(spectra: Floats, method: str, training: Training, seed: int, forced: Sequence[int] = ()) -> Ints:
    """Return the column indices of `spectra` (reference, energy), the most important first.

    Recursive elimination never drops the `forced` columns, so it looks for what they leave untold.
    """
    if method == "random":
        return np.random.default_rng(seed).permutation(spectra.shape[1])
    if method == "rfe" and training.estimator is None:
        # Dropout treats all references alike, so the mixtures' covariance is a multiple of the pure references'.
        # Linear regression on those few rows therefore has the weights that endless mixtures would give.
        features, targets = _fewest_rows(*pure_examples(spectra, training.pca))
        return _eliminate(lambda kept: _linear_importance(kept, targets), features, forced)
    features, targets = training_set(spectra, training, seed)
    if method == "rfe":
        return _eliminate(_estimator_importance(training.estimator, targets, seed), features, forced)
    if method == "linear":
        importance = _linear_importance(features - features.mean(axis=0), targets - targets.mean(axis=0))
    else:
        importance = _tree_model(method, seed).fit(features, _flat_if_single(targets)).feature_importances_
    return np.argsort(-importance, kind="stable")


def _linear_importance(features: Floats, targets: Floats) -> Floats:
    """Return each feature's summed squared weights in the least-norm regression, as scikit-learn ranks them."""
    return np.asarray((np.linalg.lstsq(features, targets, rcond=_ROUNDING)[0] ** 2).sum(axis=1))


def _eliminate(importance: Callable[[Floats], Floats], features: Floats, forced: Sequence[int]) -> Ints:
    """Drop the least important feature until one is left, and return them all in reverse."""
    protection = np.where(np.isin(np.arange(features.shape[1]), forced), np.inf, 0)
    kept, dropped = list(range(features.shape[1])), []
    while len(kept) > 1:
        dropped.append(kept.pop(int((importance(features[:, kept]) + protection[kept]).argmin())))
    return np.array(kept + dropped[::-1])


def _fewest_rows(features: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Rotate the examples, which changes no weight, into as few as the features have dimensions."""
    left, values, _ = np.linalg.svd(features, full_matrices=False)
    rotation = left[:, values > _ROUNDING * values[0]].T
    return rotation @ features, rotation @ targets


def _estimator_importance(estimator: Any, targets: Floats, seed: int) -> Callable[[Floats], Floats]:
    """Unlike scikit-learn's RFE, this takes regressors of a single target, and those that expose no weights."""
    from sklearn.base import clone, is_regressor
    from sklearn.inspection import permutation_importance
    from sklearn.utils import get_tags

    if not hasattr(estimator, "get_params") or isinstance(estimator, type) or not is_regressor(estimator):
        raise InputError(f"estimator is {estimator!r}; give a scikit-learn regressor, such as Ridge()")
    model = clone(estimator)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**dict.fromkeys(unseeded, seed))
    columns = [_flat_if_single(targets)] if get_tags(model).target_tags.multi_output else list(targets.T)

    def importance(inputs: Floats, target: Floats) -> Floats:
        model.fit(inputs, target)
        if hasattr(model, "coef_"):
            return np.asarray((np.atleast_2d(model.coef_) ** 2).sum(axis=0))
        if hasattr(model, "feature_importances_"):
            return np.asarray(model.feature_importances_)
        return np.asarray(
            permutation_importance(model, inputs, target, n_repeats=1, random_state=seed).importances_mean
        )

    return lambda inputs: np.sum([importance(inputs, target) for target in columns], axis=0)


def _tree_model(method: str, seed: int) -> Any:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.tree import DecisionTreeRegressor

    return {"forest": RandomForestRegressor, "tree": DecisionTreeRegressor}[method](random_state=seed)


def _flat_if_single(targets: Floats) -> Floats:
    return targets[:, 0] if targets.shape[1] == 1 else targets

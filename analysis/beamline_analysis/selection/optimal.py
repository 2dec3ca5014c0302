"""Bayesian optimal design on arrays: which readings leave the least doubt about a linear model's terms.

A reading at candidate `j` is `basis[:, j] @ terms` plus noise of `variance[j]`, and the terms have a Gaussian
prior. The basis, variance, prior and goal may each have a leading scenario axis, such as one for each kind of
pixel. The loss is then summed over the scenarios.
"""

from collections.abc import Iterable

import numpy as np

from ..data import Floats, InputError, Ints

_MAX_EXCHANGE_ROUNDS = 10
_WORTH_AN_EXCHANGE = 1 + 1e-6


def posterior(basis: Floats, variance: Floats, prior_covariance: Floats, taken: Iterable[int] | None = None) -> Floats:
    """Return the covariance of the terms after reading the candidates `taken`, which default to all.

    Parameters
    ----------
    basis : (term, candidate) or (scenario, term, candidate) array
    variance : (candidate,) or (scenario, candidate) array
        Positive. An infinite one tells nothing.
    prior_covariance : (term, term) or (scenario, term, term) array
        May be singular.
    taken : indices, optional
        A repeated index is a repeated reading.

    Returns
    -------
    (term, term) array, or (scenario, term, term) if an argument has scenarios
    """
    root = _root(prior_covariance)
    indices = list(range(basis.shape[-1]) if taken is None else taken)
    return np.asarray(root @ _white_posterior(root.mT @ basis, variance, indices) @ root.mT)


def choose(
    basis: Floats, variance: Floats, prior_covariance: Floats, goal: Floats, n: int, taken: Iterable[int] = ()
) -> Ints:
    """Choose the `n` further candidates that minimise `trace(goal @ posterior)`: greedily, then by exchanges.

    Parameters
    ----------
    basis, variance, prior_covariance, taken
        As for `posterior`. Candidates that are taken count as read, and are not chosen again.
    goal : (term, term) or (scenario, term, term) array
        Symmetric weights of the errors. The identity asks for the least summed variance of all terms.
    n : int

    Returns
    -------
    (n,) int array
        Distinct indices of candidates, the most informative first.
    """
    taken = [int(index) for index in taken]
    free = np.ones(basis.shape[-1], dtype=bool)
    free[taken] = False
    if not 0 <= n <= free.sum():
        raise InputError(f"cannot choose {n} energies from the {free.sum()} candidates that are left; ask for fewer")
    root = _root(prior_covariance)
    white_basis, white_goal = root.mT @ basis, root.mT @ goal @ root

    def gains(chosen: list[int]) -> Floats:
        """Return the drop in loss from each candidate's rank-one update of the posterior."""
        # Inverting afresh costs little, whereas a downdate loses every digit when the prior is wide.
        response = _white_posterior(white_basis, variance, taken + chosen) @ white_basis
        drop = (response * (white_goal @ response)).sum(-2) / (variance + (response * white_basis).sum(-2))
        gain = np.where(free, np.atleast_2d(drop).sum(0), -np.inf)
        gain[chosen] = -np.inf
        return gain

    def greedy() -> list[int]:
        chosen: list[int] = []
        for _ in range(n):
            chosen.append(int(gains(chosen).argmax()))
        return chosen

    chosen = greedy()
    for _ in range(_MAX_EXCHANGE_ROUNDS):
        before = chosen.copy()
        for slot in range(n):
            gain = gains(chosen[:slot] + chosen[slot + 1 :])
            if gain.max() > _WORTH_AN_EXCHANGE * abs(gain[chosen[slot]]):
                chosen[slot] = int(gain.argmax())
        if chosen == before:
            break
    free = np.isin(np.arange(free.size), chosen)
    return np.array(greedy(), dtype=int)


def _root(covariance: Floats) -> Floats:
    """Return `root` with `root @ root.T == covariance`. In terms of its columns, the prior is the identity."""
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(0))[..., None, :])


def _white_posterior(white_basis: Floats, variance: Floats, taken: list[int]) -> Floats:
    read = white_basis[..., taken] / np.sqrt(variance[..., None, taken])
    return np.linalg.inv(np.eye(read.shape[-2]) + read @ read.mT)

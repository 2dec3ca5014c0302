"""A first look at the pools with the whole library: the likely offsets, the wild frames and the foreign pools."""

from dataclasses import dataclass, replace

import numpy as np

from ..data import Floats, Mask
from ..engine.pools import Pools
from ..solver import nnls, solve_nonnegative
from .references import References

MAX_OFFSET_EV = 10.0
_FINEST_PITCH_EV = 0.4
_FRAMES_FOR_OFFSET = 5
_WILD = 3.0**2  # times the usual misfit of a frame
_STANDS_OUT = 2.5  # times the typical misfit of a pool
_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Glance:
    """What the whole library makes of the pools.

    Attributes
    ----------
    pools : Pools
        With more noise in the wild frames.
    frame_noise : (frame,) array
        How many times more.
    offsets_ev : (offset,) array
        Those that were tried, the best first.
    weights : (offset, reference, pool) array
    thickness : (pool,) array
        Roughly, in units of the scaled references.
    is_foreign : bool
        Whether no mixture of the library comes near most of the material.
    suspect : (pool,) bool array
        The pools that may hold a phase that the library lacks.
    """

    pools: Pools
    frame_noise: Floats
    offsets_ev: Floats
    weights: Floats
    thickness: Floats
    is_foreign: bool
    suspect: Mask


def glance(pools: Pools, references: References, offset_ev: float | None) -> Glance:
    """Fit the whole library at the offset, or at every likely one if it is None."""
    energy_ev, n_frames = pools.energy_ev, len(pools.energy_ev)
    offsets_ev = np.array([offset_ev or 0.0])
    if offset_ev is None and n_frames >= _FRAMES_FOR_OFFSET:
        pitch_ev = max(references.step_ev, _FINEST_PITCH_EV)
        offsets_ev = np.array(
            sorted(pitch_ev * np.arange(-MAX_OFFSET_EV // pitch_ev, MAX_OFFSET_EV // pitch_ev + 1), key=abs)
        )
    spectra = references.at(energy_ev, offsets_ev)[0]
    # A background is a straight line that is nowhere negative.
    along = (energy_ev - energy_ev[0]) / (np.ptp(energy_ev) or 1)
    basis = np.concatenate([spectra, np.tile([along, 1 - along], (len(spectra), 1, 1))], axis=1)
    data = pools.spectra - pools.spectra.min(axis=0).clip(None, 0) + 0.03 * np.ptp(pools.spectra, axis=0)
    height = np.ptp(pools.spectra, axis=0).clip(1e-30)
    material = pools.size * height * np.where(pools.faint, 1e-3, 1)

    trust, variance = np.ones(n_frames), np.ones(n_frames)
    for _ in range(2):
        weights, residual = _fit(basis, data, trust)
        misfit = np.sqrt(np.tensordot(trust / trust.sum(), residual**2, (0, 1))) / height
        order = np.argsort(np.log(misfit + 0.002) @ material, kind="stable")
        best, before = order[0], trust
        for _ in range(_ROUNDS if n_frames > 2 * _FRAMES_FOR_OFFSET else 0):
            left = _fit(basis[best, None], data, trust)[1][0]
            left -= np.outer(np.median(left / height, axis=1), height)  # what all pools share is a reference's error
            allowed = np.outer(references.error(energy_ev, offsets_ev[best]).diagonal(), height**2) + pools.noise
            usual = np.median(left**2 / allowed, axis=1)  # over the pools, since a foreign phase is in only some
            trust = (usual / max(np.median(usual), 0.5) / _WILD).clip(1) ** -2.0
            variance = 1 + 4 * (1 - trust) * np.mean(left**2, axis=1) / pools.noise.mean(axis=1)
        if np.allclose(trust, before, atol=0.5):
            break

    # A reference that is too sharp, too flat or too blunt is still that phase.
    _, moved, blurred = references.at(energy_ev, offsets_ev[best])
    mixture = weights[best, :-2] @ material / (weights[best, :-2] @ material).sum().clip(1e-300)
    modes = np.array([mixture @ moved, mixture @ blurred])
    left = residual[best] * np.sqrt(trust)[:, None]
    if n_frames > 2 * _FRAMES_FOR_OFFSET:
        root, wider = np.sqrt(trust), np.vstack([basis[best], modes, -modes])
        left = (data - wider.T @ nnls(wider * root, data * root[:, None])) * root[:, None]
    noise = trust @ (pools.noise + np.sum((references.priors.drift_px * pools.slopes) ** 2, axis=0))
    beyond = np.sqrt((np.sum(left**2, axis=0) - 2 * noise).clip(0) / trust.sum())
    thickness = np.sqrt(np.average((pools.spectra - np.average(pools.spectra, 0, trust)) ** 2, 0, trust)) / max(
        np.sqrt(np.average((spectra[best].T - np.average(spectra[best], 1, trust)) ** 2, 0, trust)).mean(), 1e-3
    )
    height = np.ptp(pools.spectra[trust > 0.5], axis=0).clip(1e-30)
    # With few energies, a mixture of many references hides much of the misfit.
    spare = np.sqrt((1 - np.count_nonzero(weights[best], axis=0) / n_frames).clip(0.25))
    beyond /= height
    foreign = beyond > references.priors.foreign
    # Where all pools fit badly but none is foreign, the references are poor, and the worst of them lack nothing.
    typical = np.quantile(beyond, 0.5, weights=material, method="inverted_cdf")
    suspect = beyond > np.maximum(references.priors.foreign * spare, _STANDS_OUT * typical)
    return Glance(
        replace(pools, noise=pools.noise * variance[:, None]),
        variance,
        offsets_ev[order],
        weights[order, :-2],
        thickness.clip(1e-6 * thickness.max() + 1e-30),
        is_foreign=bool(typical > references.priors.foreign),
        suspect=(foreign if typical > references.priors.foreign else suspect) & ~pools.faint,
    )


def _fit(basis: Floats, data: Floats, trust: Floats) -> tuple[Floats, Floats]:
    """Return the weights and residuals of (frame, pool) `data` under each (term, frame) basis."""
    n_bases, n_terms, n_pools = *basis.shape[:2], data.shape[1]
    linear = (basis * trust @ data).transpose(1, 0, 2).reshape(n_terms, -1)
    weights = solve_nonnegative(basis * trust @ basis.mT, linear, group=np.arange(n_bases).repeat(n_pools))
    weights = weights.reshape(n_terms, n_bases, n_pools).transpose(1, 0, 2)
    return weights, data - basis.mT @ weights

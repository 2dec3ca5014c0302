"""What the fit of a pixel takes from the model, beside the spectra."""

from dataclasses import dataclass

import numpy as np

from ..data import Floats, Ints
from .model import PhaseModel

_VAGUE = 10.0**2  # times the variance of thickness in a pixel that has every frame
_LEAST_ABUNDANCE = 0.01


@dataclass(frozen=True, eq=False)
class PixelRules:
    """What a block needs beside its sums.

    Attributes
    ----------
    n_background : int
        How many of the last terms are background.
    noise_scale : float
        The factor that the sums of variance lack.
    least_thickness : float
        Thinner pixels have no dominant phase, however clear they are.
    vaguest : float
        A pixel whose frames leave more `Reduced.thickness_variance` than this is masked.
    rarity : (reference,) array, optional
        Minus the log of each reference's abundance. Giving it turns on the help from neighbours.
    spread : (reference,) array
        The prior standard deviation of each reference's share.
    error_gram : (reference, reference) array
        The covariance that errors in the references give a pixel's sums, per unit of thickness squared.
    slope_ridge : float
        What the prior of the background's slope adds to its weight in the sums.
    group : (reference,) int array
        The index of each one's leader.
    """

    n_background: int
    noise_scale: float
    least_thickness: float
    vaguest: float
    rarity: Floats | None
    spread: Floats
    error_gram: Floats
    slope_ridge: float
    group: Ints


def pixel_rules(model: PhaseModel, energy_ev: Floats, weight: Floats, noise_scale: float) -> PixelRules:
    """Return the rules for frames of this `weight`, with no least thickness."""
    findings, n_present = model.findings if model.is_learned else None, int(model.present.sum())
    distinct, background = np.split(model.basis(energy_ev)[model.used] * np.sqrt(weight), [n_present])
    ridge = 0.0
    if findings and model.slope:  # the pools show how large slopes are, so a slope cannot eat an edge
        ridge = noise_scale / (findings.slope * float(np.ptp(model.library.energy_ev))) ** 2
    prior = np.diag([0.0, ridge][: len(background)])
    distinct -= distinct @ background.T @ np.linalg.pinv(background @ background.T + prior, 1e-10) @ background

    abundance = np.full(n_present, 1 / n_present)
    if findings:
        # The mixtures of faint pools are mostly noise, which would make rare phases seem common.
        weights = findings.weights[model.present]
        pixels = (weights / (weights.sum(axis=0) + 1e-300)) @ (findings.pools.size * ~findings.pools.faint) + 1
        abundance = pixels / pixels.sum()
    scale = model.references.sizes.mean() * (max(model.findings.error_scale, 0.7) if model.findings else 1)
    response = distinct * np.sqrt(weight)
    return PixelRules(
        n_background=1 + model.slope,
        noise_scale=noise_scale,
        least_thickness=0.0,
        vaguest=_VAGUE / (float(np.sum(distinct.mean(axis=0) ** 2)) + 1e-100),
        rarity=np.log(abundance.max() / abundance) if findings else None,
        spread=np.sqrt(abundance.clip(_LEAST_ABUNDANCE)),
        error_gram=scale**2 * response @ model.references.error(energy_ev, model.offset_ev) @ response.T,
        slope_ridge=ridge,
        group=np.searchsorted(np.flatnonzero(model.present), model.group[model.present]),
    )

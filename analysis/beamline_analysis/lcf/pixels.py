"""Fit the pixels of a block, from their normal equations to maps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..arrays import Array, Floats, Ints
from ..compiled import kernel
from ..least_squares import NormalEquations
from ..solver import solve_nonnegative
from .neighbours import borrow

_SIGNAL = 5.0  # standard deviations of thickness, below which a pixel has no dominant phase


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
    rarity : (reference,) array, optional
        Minus the log of each reference's abundance. Giving it turns on the help from neighbours.
    bias : (reference,) array
        The standard deviation that errors in the references give each weight, per unit of thickness.
    """

    n_background: int
    noise_scale: float
    least_thickness: float
    rarity: Floats | None
    bias: Floats


@dataclass(frozen=True, eq=False)
class Reduced:
    """Normal equations with the background, which may be negative, solved for and eliminated.

    Matrices are per group of pixels, and sums per pixel.
    """

    gram: Floats  # (group, reference, reference)
    linear: Floats  # (reference, pixel)
    squares: Floats  # (pixel,)
    background: Floats  # (term, pixel), as if all weights were zero
    overlap: Floats  # (group, term, reference): how much background a unit weight displaces
    total_weight: Floats  # (group,)
    n_frames: Ints  # (group,)

    @classmethod
    def of(cls, sums: NormalEquations, n_background: int) -> Self:
        """Eliminate the last `n_background` terms."""
        grams, total_weight, n_frames = sums.grams()
        n = grams.shape[1] - n_background
        inverse = np.linalg.pinv(grams[:, n:, n:], rcond=1e-10, hermitian=True)
        overlap = inverse @ grams[:, n:, :n]
        gram = grams[:, :n, :n] - grams[:, :n, n:] @ overlap
        # What is left of a reference that the background can mimic is rounding error.
        distinct = gram.diagonal(axis1=1, axis2=2) > 1e-11 * grams.diagonal(axis1=1, axis2=2)[:, :n]
        gram *= distinct[:, :, None] & distinct[:, None, :]
        background = _apply(inverse, sums.group, sums.linear[n:])
        linear = sums.linear[:n] - _apply(np.ascontiguousarray(overlap.mT), sums.group, sums.linear[n:])
        squares = sums.squares - np.einsum("tp,tp->p", background, sums.linear[n:])
        return cls(gram, linear, squares, background, overlap, total_weight, n_frames)


def fit_pixels(sums: NormalEquations, width: int, rules: PixelRules, weights: Floats | None = None) -> dict[str, Array]:
    """Return a block's maps, each (..., pixel). Given `weights` (reference, pixel) are described, not fitted."""
    reduced, group = Reduced.of(sums, rules.n_background), sums.group
    gram, linear = reduced.gram, reduced.linear
    noise = np.maximum(sums.noise / reduced.n_frames.clip(1)[group], 1e-3) * rules.noise_scale
    values, vectors = np.linalg.eigh(gram)
    floor = 1e-9 * values[:, -1:] + 1e-300
    # Thickness is well known even when the mixture is not, so it is judged as if all references were alike.
    thickness_variance = 1 / gram.mean(axis=(1, 2)).clip(1e-300)
    spread = np.ones(len(noise))

    if weights is not None:
        weights = np.nan_to_num(weights.astype(float))
    elif rules.rarity is None:
        weights = solve_nonnegative(gram, linear, group=group)
    else:
        whiten = np.ascontiguousarray(
            vectors.mT * np.where(values > floor, 1 / np.sqrt(values.clip(floor)), 0)[..., None]
        )
        images = (
            part.reshape(*part.shape[:-1], -1, width) for part in (linear, _apply(whiten, group, linear), noise, group)
        )
        pooled, pooled_noise = (part.reshape(*part.shape[:-2], -1) for part in borrow(*images))
        # Where the data cannot choose between a rare phase and a common one, the common one wins.
        sigma = np.sqrt(pooled_noise * thickness_variance[group])
        thickness = np.maximum(pooled.mean(axis=0) * thickness_variance[group], sigma)
        pooled -= rules.rarity[:, None] * (pooled_noise / thickness)
        weights = solve_nonnegative(gram, pooled, group=group)
        spread = _rescale(weights, gram, group, linear) ** 2 * pooled_noise / noise

    variance = (vectors**2 / values.clip(floor)[:, None, :]).sum(axis=2)
    spare = reduced.n_frames - rules.n_background
    misfit = reduced.squares + np.einsum("kp,kp->p", weights, _apply(gram, group, weights) - 2 * linear)
    misfit = misfit.clip(0)
    thickness = weights.sum(axis=0)
    least = np.maximum(_SIGNAL * np.sqrt(noise * thickness_variance[group]), rules.least_thickness)
    uncertainty = np.sqrt(variance.T[:, group] * (noise * spread) + (rules.bias[:, None] * thickness) ** 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        maps = {
            "weights": weights,
            "uncertainty": np.minimum(uncertainty, np.maximum(thickness, least)),
            "thickness": thickness,
            "background": reduced.background - _apply(reduced.overlap, group, weights),
            "residual": np.sqrt(misfit / reduced.total_weight[group]),
            "chi_square": misfit / (noise * (spare[group] - np.count_nonzero(weights, axis=0)).clip(1)),
        }
    maps = {name: image.astype(np.float32) for name, image in maps.items()}
    if (spare <= 0).any():
        for image in maps.values():
            image[..., (reduced.n_frames == 0)[group]] = np.nan
    return {**maps, "dominant": np.where(thickness > least, weights.argmax(axis=0), -1).astype(np.int16)}


@kernel
def _apply(matrices: Array, group: Array, vectors: Array) -> Array:
    """Multiply each pixel's column of `vectors` by its group's matrix."""
    out = np.zeros((matrices.shape[1], len(group)))
    start = 0
    while start < len(group):
        stop = start + 1
        while stop < min(len(group), start + 1024) and group[stop] == group[start]:
            stop += 1
        for i in range(matrices.shape[1]):
            total = out[i, start:stop]
            for j in range(matrices.shape[2]):
                factor, vector = matrices[group[start], i, j], vectors[j, start:stop]
                for pixel in range(stop - start):
                    total[pixel] += factor * vector[pixel]
        start = stop
    return out


def _rescale(weights: Floats, gram: Floats, group: Ints, linear: Floats) -> Floats:
    """Keep each pixel's mixture, but give it the thickness that fits its own readings. Return the factors."""
    power = np.einsum("kp,kp->p", weights, _apply(gram, group, weights))
    factor = np.einsum("kp,kp->p", weights, linear).clip(0) / (power + 1e-300)
    weights *= factor
    return np.asarray(factor)

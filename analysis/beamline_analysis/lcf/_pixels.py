"""Fit the pixels of a block, from their normal equations to maps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data import Array, Floats, Ints
from ..solver import solve_nonnegative
from ..solver.compiled import kernel
from ..solver.normal_equations import NormalEquations
from ._neighbours import borrow
from ._rules import PixelRules

_SIGNAL = 5.0  # standard deviations of thickness, below which a pixel has no dominant phase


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
    def of(cls, sums: NormalEquations, n_background: int, slope_ridge: float) -> Self:
        """Eliminate the last `n_background` terms."""
        grams, total_weight, n_frames = sums.grams()
        n = grams.shape[1] - n_background
        inverse = np.linalg.pinv(
            grams[:, n:, n:] + np.diag([0, slope_ridge][:n_background]), rcond=1e-10, hermitian=True
        )
        overlap = inverse @ grams[:, n:, :n]
        gram = grams[:, :n, :n] - grams[:, :n, n:] @ overlap
        # What is left of a reference that the background can mimic is rounding error.
        distinct = gram.diagonal(axis1=1, axis2=2) > 1e-11 * grams.diagonal(axis1=1, axis2=2)[:, :n]
        gram *= distinct[:, :, None] & distinct[:, None, :]
        background = _apply(inverse, sums.group, sums.linear[n:])
        linear = sums.linear[:n] - _apply(np.ascontiguousarray(overlap.mT), sums.group, sums.linear[n:])
        squares = sums.squares - _dot(background, sums.linear[n:])
        return cls(gram, linear, squares, background, overlap, total_weight, n_frames)

    @property
    def thickness_variance(self) -> Floats:
        """Per group and unit noise. Thickness is known even when the mixture is not, so all references count alike."""
        return np.asarray(1 / self.gram.mean(axis=(1, 2)).clip(1e-100))


def fit_pixels(sums: NormalEquations, width: int, rules: PixelRules, weights: Floats | None = None) -> dict[str, Array]:
    """Return a block's maps, each (..., pixel). Given `weights` (reference, pixel) are described, not fitted."""
    reduced, group = Reduced.of(sums, rules.n_background, rules.slope_ridge), sums.group
    noise = np.maximum(sums.noise / reduced.n_frames.clip(1)[group], 1e-3) * rules.noise_scale
    noise_left = noise
    if weights is not None:
        weights = np.nan_to_num(weights.astype(float))
    elif rules.rarity is None:
        weights = solve_nonnegative(reduced.gram, reduced.linear, group=group)
    else:
        weights, noise_left = _fit_with_neighbours(reduced, group, noise, width, rules.rarity)

    power = _dot(weights, _apply(reduced.gram, group, weights))
    misfit = (reduced.squares + power - 2 * _dot(weights, reduced.linear)).clip(0)
    spare = (reduced.n_frames - rules.n_background)[group] - np.count_nonzero(weights, axis=0)
    thickness = weights.sum(axis=0)
    least = np.maximum(_SIGNAL * np.sqrt(noise * reduced.thickness_variance[group]), rules.least_thickness)
    variance = _variance(reduced.gram, group, noise_left, np.maximum(thickness, least), rules)
    variance += weights**2 * ((noise - noise_left) / (power + 1e-300))  # neighbours did not help with the thickness
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        maps = {
            "weights": weights,
            "uncertainty": np.sqrt(variance),
            "thickness": thickness,
            "background": reduced.background - _apply(reduced.overlap, group, weights),
            "residual": np.sqrt(misfit / reduced.total_weight[group]),
            "chi_square": misfit / (noise * spare.clip(1)),
        }
        maps = {name: image.astype(np.float32) for name, image in maps.items()}
    # A pixel whose few frames miss the edge says nothing of its phases.
    too_few = reduced.n_frames <= rules.n_background
    if (blind := (reduced.n_frames < sums.n_frames) & (too_few | (reduced.thickness_variance > rules.vaguest))).any():
        least[blind[group]] = np.inf
        for image in maps.values():
            image[..., blind[group]] = np.nan
    if (rules.group != np.arange(len(weights))).any():
        weights = (rules.group == np.arange(len(weights))[:, None]) @ weights
    return {**maps, "dominant": np.where(thickness > least, weights.argmax(axis=0), -1).astype(np.int16)}


def _fit_with_neighbours(
    reduced: Reduced, group: Ints, noise: Floats, width: int, rarity: Floats
) -> tuple[Floats, Floats]:
    """Take each pixel's mixture from it and its like neighbours, and its thickness from it alone.

    Return the weights, and the noise that is left in them.
    """
    values, vectors = np.linalg.eigh(reduced.gram)
    scales = np.where(values > 1e-9 * values[:, -1:], values.clip(1e-300) ** -0.5, 0)
    shapes = _apply(np.ascontiguousarray(vectors.mT * scales[..., None]), group, reduced.linear)
    images = (part.reshape(*part.shape[:-1], -1, width) for part in (reduced.linear, shapes, noise, group))
    linear, pooled_noise = (part.reshape(*part.shape[:-2], -1) for part in borrow(*images))

    # Where the data cannot choose between a rare phase and a common one, the common one wins.
    variance = reduced.thickness_variance[group]
    linear -= rarity[:, None] * (
        pooled_noise / np.maximum(linear.mean(axis=0) * variance, np.sqrt(pooled_noise * variance))
    )
    weights = solve_nonnegative(reduced.gram, linear, group=group)
    factor = _dot(weights, reduced.linear).clip(0) / (_dot(weights, _apply(reduced.gram, group, weights)) + 1e-300)
    weights *= factor
    return weights, np.where(factor > 0, np.minimum(factor**2 * pooled_noise, noise), noise)


def _variance(gram: Floats, group: Ints, noise: Floats, thickness: Floats, rules: PixelRules) -> Floats:
    """Return the posterior variance of the weights, under noise and errors in the references."""
    scale = np.outer(rules.spread, rules.spread)
    values, vectors = np.linalg.eigh(gram * scale)
    values = values.clip(1e-16 * values.max() + 1e-200)
    errors = np.sum(vectors * ((rules.error_gram * scale) @ vectors), axis=1).clip(0) / values
    # Along each eigenvector, the prior variance is the thickness squared and the readings add their precision.
    left = 1 / (1 + values.T[:, group] / (noise / thickness**2 + errors.T[:, group]))
    return np.asarray(_apply(vectors**2 * rules.spread[:, None] ** 2, group, left) * thickness**2)


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.einsum("kp,kp->p", first, second))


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

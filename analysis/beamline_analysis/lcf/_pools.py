"""Average like pixels into a few spectra with so many counts that they can tell similar references apart."""

from dataclasses import dataclass

import numpy as np

from ..data.arrays import Floats, Ints, Mask
from ..engine.subset import PixelSubset
from ..solver.kmeans import kmeans

_N_POOLS = 24
_N_FAINT_POOLS = 3
_FAINT_POOL_PIXELS = 100
_N_DIRECTIONS = 6
_CLUSTERED_PIXELS = 2500
_SIGNIFICANT = 5  # standard deviations
_FAINT = 0.15  # of the bright pixels' signal; fainter ones are pooled apart, unless their own spectrum is clear
_MISALIGNED_PX = 0.15  # what registration leaves
_MISALIGNED_SHARE = 0.05  # of the whole drift, for the motion within frames and of blank ones
_CLEAR = 25  # standard deviations


@dataclass(frozen=True, eq=False)
class Pools:
    """Mean spectra of like pixels.

    Attributes
    ----------
    energy_ev : (frame,) array
    spectra : (frame, pool) array
    variance : (frame, pool) array
        The counting noise of one pixel of each pool.
    size : (pool,) array
        The number of pixels in each.
    noise : (frame, pool) array
        The variance of each mean.
    faint : (pool,) bool array
        The pools of pixels that are each too faint to show their phase.
    """

    energy_ev: Floats
    spectra: Floats
    variance: Floats
    size: Floats
    noise: Floats
    faint: Mask


def pool(energy_ev: Floats, subset: PixelSubset, noise_scale: float, drift_px: float, seed: int) -> Pools | None:
    """Group the pixels of a subset without NaN by the shape of their spectra; None if none has a signal yet."""
    if len(energy_ev) < 2 or not subset.values.size or not np.ptp(subset.values, axis=0).any():
        return None
    variance = subset.variance.mean(axis=1, dtype=float)
    weights = 1 / variance.clip(1e-4 * variance.max())
    root = np.sqrt(weights / weights.sum())
    whiten = (np.eye(len(root)) - np.outer(root, root)) * np.sqrt(weights / noise_scale)  # and remove the constant
    few = whiten @ subset.around[:, :: subset.around.shape[1] // _CLUSTERED_PIXELS + 1]
    directions = np.linalg.eigh(few @ few.T)[1][:, ::-1][:, : min(_N_DIRECTIONS, len(root) - 1)]
    project = (directions.T @ whiten).astype(np.float32)
    own, around = project @ subset.values, project @ subset.around
    noise = (weights / len(weights)).astype(np.float32) @ subset.variance + 1e-3

    # Grouping noisy pixels by their own spectra would sort the noise, and invent phases. So a pixel goes by its
    # neighbours, unless it plainly differs from them.
    own_power, around_power = (own**2).sum(axis=0), (around**2).sum(axis=0)
    unlike = own_power - (own * around).sum(axis=0).clip(0) ** 2 / (around_power + 1e-30) > 6**2 * noise
    guide, power = np.where(unlike, own, around), np.where(unlike, own_power, around_power)
    significant = power > _SIGNIFICANT**2 * noise / 4
    if not significant.any():
        return None
    bright = np.quantile(power[significant], 0.9)
    clear = significant & ((power > _FAINT**2 * bright) | (power > _CLEAR**2 * noise))
    faint = significant & ~clear & ~unlike
    shapes = (guide / np.sqrt(power + 1e-30)).T
    labels = np.full(len(power), -1)
    labels[clear] = _group(shapes[clear], _N_POOLS, seed)
    # Faint pixels would spend the pools on their noise, so they get a few of their own: a thin film may be a phase.
    if n_faint := min(_N_FAINT_POOLS, int(faint.sum()) // _FAINT_POOL_PIXELS):
        labels[faint] = _N_POOLS + _group(shapes[faint], n_faint, seed)

    chosen = np.flatnonzero(labels >= 0)
    numbers, labels = np.unique(labels[chosen], return_inverse=True)
    size = np.bincount(labels).astype(float)
    members = np.zeros((len(power), len(size)), np.float32)
    members[chosen, labels] = 1
    parts = subset.values, subset.variance, subset.slope_y, subset.slope_x
    spectra, variance, slope_y, slope_x = (part @ members / size for part in parts)
    variance = noise_scale * variance.clip(1e-3 / weights[:, None])
    # Pixels that went by their own spectra took some noise along, in the few directions that sorted them.
    sorted_noise = (unlike @ members / size) ** 2 * len(project) / len(energy_ev)
    # The pixels on one flank of the particles would make a little drift look like a phase.
    misalignment = (_MISALIGNED_PX + _MISALIGNED_SHARE * drift_px) ** 2 * (slope_y**2 + slope_x**2)
    mean_noise = variance * (1 / size + sorted_noise) + misalignment
    return Pools(energy_ev, spectra, variance, size, mean_noise, numbers >= _N_POOLS)


def _group(shapes: Floats, n_groups: int, seed: int) -> Ints:
    """Label each row of `shapes` by k-means on some of them."""
    centres, _ = kmeans(shapes[:: len(shapes) // _CLUSTERED_PIXELS + 1], min(n_groups, len(shapes)), seed)
    return np.asarray(((centres**2).sum(axis=1) / 2 - shapes @ centres.T).argmin(axis=1))

"""Average like pixels into a few spectra with so many counts that they tell the instrument and the phases apart."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data import Response
from ..data.arrays import Floats, Ints, Mask
from ..solver.kmeans import kmeans
from .subset import PixelSubset

_N_SHAPES, _N_FAINT_SHAPES, _N_THICKNESSES = 16, 3, 3
_FEWEST_PIXELS, _FEWEST_FAINT_PIXELS = 8, 100  # in a pool that is split off
_N_DIRECTIONS = 6
_CLUSTERED_PIXELS = 2500
_SIGNIFICANT, _CLEAR = 5, 25  # standard deviations
_SPARSE = 0.1  # the share of readings without a count, from which a pixel's own cannot tell its noise
_REAL = 2.0  # times the spread of the pixels along the quietest directions
_FAINT = 0.15  # of the bright pixels' signal; fainter ones are pooled apart, unless their own spectrum is clear


@dataclass(frozen=True, eq=False)
class Sorting:
    """Which pool each pixel of a subset is in.

    Attributes
    ----------
    members : (pixel, pool) float32 array
        One where a pixel is in a pool. Pixels without signal are in none.
    faint : (pool,) bool array
        The pools of pixels that are each too faint to show their phase.
    sorted_noise : (pool,) array
        The share of one pixel's variance that a pool's mean keeps, because some pixels were sorted by their own noise.
    """

    members: Floats
    faint: Mask
    sorted_noise: Floats


@dataclass(frozen=True, eq=False)
class Pools:
    """Mean spectra of pixels that are alike in shape and in thickness.

    Attributes
    ----------
    energy_ev : (frame,) array
    spectra, variance, noise : (frame, pool) array
        The means, the counting noise of one of their pixels, and that of the means.
    slopes : (2, frame, pool) array
        What a shift by one pixel along y and x would add to the means.
    size : (pool,) array
        The number of pixels in each.
    faint : (pool,) bool array
    count : (pool,) array
        The number that stand for the field, without those that were added because they fitted badly.
    rest : (frame,) array
        The sum of the pixels that stand for the field and are in no pool.
    stretch : (pool,) array
        By how much undoing the instrument's response multiplied each.
    """

    energy_ev: Floats
    spectra: Floats
    variance: Floats
    noise: Floats
    slopes: Floats
    size: Floats
    faint: Mask
    count: Floats
    rest: Floats
    stretch: Floats

    @classmethod
    def of(
        cls,
        energy_ev: Floats,
        subset: PixelSubset,
        noise_scale: float,
        sorting: Sorting,
        n_fair: int | None = None,
        response: Response | None = None,
    ) -> Self:
        """Average a subset that has no NaN, whose first `n_fair` pixels stand for the field."""
        size = sorting.members.sum(axis=0, dtype=float)
        parts = subset.values, subset.variance, subset.slope_y, subset.slope_x
        spectra, variance, *slopes = (part @ sorting.members / size for part in parts)
        # Below the edge a whole pool may have no count, and it is not exact for that.
        least = 1e-3 * variance.mean(axis=1, keepdims=True) + 1e-7 * (variance.max() or subset.variance.max() or 1.0)
        variance = noise_scale * variance.clip(least)
        fair = sorting.members[:n_fair]
        # The others were picked for their misfit, and so for their noise.
        noise = variance * (1 / size + sorting.sorted_noise + (1 - fair.sum(axis=0) / size) ** 2)
        rest = (subset.values[:, :n_fair] @ (1 - fair.sum(axis=1))).astype(float)
        level = spectra.max(axis=0).clip(1e-30)
        stretch = level / (response or Response()).apply(level)
        return cls(
            energy_ev, spectra, variance, noise, np.array(slopes), size, sorting.faint, fair.sum(axis=0), rest, stretch
        )


def sort_pixels(subset: PixelSubset, noise_scale: float, seed: int) -> Sorting | None:
    """Group the pixels of a subset that has no NaN; None if none has a signal yet."""
    if len(subset.values) < 2 or not subset.values.size or not np.ptp(subset.values, axis=0).any():
        return None
    variance = subset.variance.mean(axis=1, dtype=float)
    weights = 1 / variance.clip(0.1 * variance.max())  # or a stray count below the edge would be a phase
    root = np.sqrt(weights / weights.sum())
    whiten = (np.eye(len(root)) - np.outer(root, root)) * np.sqrt(weights / noise_scale)  # and remove the constant
    few = whiten @ subset.around[:, :: subset.around.shape[1] // _CLUSTERED_PIXELS + 1]
    spreads, directions = np.linalg.eigh(few @ few.T)
    directions = directions[:, ::-1][:, : min(_N_DIRECTIONS, len(root) - 1)]
    project = (directions.T @ whiten).astype(np.float32)
    own, around = project @ subset.values, project @ subset.around
    noise, own_noise = _noise(subset, (weights / len(weights)).astype(np.float32))

    # Grouping noisy pixels by their own spectra would sort the noise, and invent phases. So a pixel goes by its
    # neighbours, unless it plainly differs from them.
    own_power, around_power = (own**2).sum(axis=0), (around**2).sum(axis=0)
    unlike = own_power - (own * around).sum(axis=0).clip(0) ** 2 / (around_power + 1e-30) > 6**2 * own_noise
    noise = np.where(unlike, own_noise, noise)
    guide, power = np.where(unlike, own, around), np.where(unlike, own_power, around_power)
    # Neighbours share their neighbours, so sorting along a direction that is all noise would still sort some noise.
    n_real = max(1, int(np.sum(spreads > _REAL * np.median(spreads[1:][: max(len(root) - _N_DIRECTIONS, 1)]))))
    guide[n_real:, np.sum(guide[n_real:] ** 2, axis=0) < _SIGNIFICANT**2 * noise / 4] = 0
    significant = power > _SIGNIFICANT**2 * noise / 4
    if not significant.any():
        return None
    bright = np.quantile(power[significant], 0.9)
    clear = significant & ((power > _FAINT**2 * bright) | (power > _CLEAR**2 * noise))
    faint = np.flatnonzero(significant & ~clear & ~unlike)
    shapes = (guide / np.sqrt(power + 1e-30)).T
    # The same phase, thin and thick, is what tells the instrument's response from a mineral.
    pools = [
        part
        for pixels in _alike(shapes, np.flatnonzero(clear), _N_SHAPES, seed)
        for part in np.array_split(
            pixels[power[pixels].argsort()], np.clip(len(pixels) // _FEWEST_PIXELS, 1, _N_THICKNESSES)
        )
    ]
    n_clear = len(pools)
    # Faint pixels would spend the pools on their noise, so they get a few of their own: a thin film may be a phase.
    pools += _alike(shapes, faint, min(_N_FAINT_SHAPES, len(faint) // _FEWEST_FAINT_PIXELS), seed)
    members = np.zeros((len(power), len(pools)), np.float32)
    for number, pixels in enumerate(pools):
        members[pixels, number] = 1
    sorted_noise = np.array([unlike[pixels].mean() for pixels in pools]) ** 2 * len(project) / len(root)
    return Sorting(members, np.arange(len(pools)) >= n_clear, sorted_noise)


def _noise(subset: PixelSubset, weights: Floats) -> tuple[Floats, Floats]:
    """Return the (pixel,) variances, summed with `weights`, that judge each pixel's neighbours and itself."""
    own = weights @ subset.variance + 1e-3
    some = subset.variance[:, :: len(own) // _CLUSTERED_PIXELS + 1]
    if np.mean(some <= 0) < _SPARSE:
        return own, own
    # By their own counts, the pixels that happen to have none would seem the clearest. Noise rises with the reading,
    # so the pixels show what it is at the level of each one's neighbours. It is never less than that of one count.
    one_count = np.nan_to_num(np.fmin.reduce(np.where(some > 0, some, np.nan), axis=1))
    own = np.maximum(own, np.max(weights * one_count))
    around = np.interp(weights @ subset.around, np.sort(weights @ subset.values), np.sort(own))
    return around, np.maximum(own, around)


def _alike(shapes: Floats, pixels: Ints, n_groups: int, seed: int) -> list[Ints]:
    """Divide some pixels by k-means on their rows of `shapes`."""
    if not n_groups:
        return []
    shapes = shapes[pixels]
    centres, _ = kmeans(shapes[:: len(shapes) // _CLUSTERED_PIXELS + 1], min(n_groups, len(shapes)), seed)
    labels = ((centres**2).sum(axis=1) / 2 - shapes @ centres.T).argmin(axis=1)
    return [pixels[labels == label] for label in np.unique(labels)]


def separate(variance: Floats) -> tuple[Floats, Floats]:
    """Return the (frame,) and (pool,) factors whose outer product is nearest to (frame, pool) `variance`."""
    by_frame = (variance / variance.mean(axis=0)).mean(axis=1)
    return by_frame, (variance / by_frame[:, None]).mean(axis=0)


def pool_whitener(variance: Floats, shared: Floats, weight: Floats) -> Floats:
    """Return the (pool, pool) matrix that takes rows of readings to unit noise.

    `variance` is each pool's own. `shared` is (term, frame, pool): what a standard deviation of a frame's leftover
    shift, or of its gain, adds. The pools on one flank of the particles share that, which would otherwise pass for a
    phase. `weight` is each frame's in a row.
    """
    shared = (shared * np.sqrt(weight)[:, None]).reshape(-1, len(variance))
    return np.linalg.inv(np.linalg.cholesky(np.diag(variance) + shared.T @ shared)).T


def cost_of_directions(power: Floats, n_pools: int) -> Floats:
    """Return minus twice the log likelihood of directions along which whitened pools have this summed square.

    Up to what noise gives, it is the chi-square. Beyond that the spread is real, and costs only its logarithm.
    """
    return np.where(power < n_pools, power, n_pools * (1 + np.log(np.maximum(power, n_pools) / n_pools)))

"""Edge-preserving help from neighbouring pixels."""

import numpy as np

from ..data import Array
from ..solver.compiled import kernel

_HALF_WEIGHT_MISFIT = (
    3.0  # a neighbour counts half when its spectrum differs by this many times the chi-square that noise gives
)
_ADJACENT_WEIGHT = 0.75


@kernel
def borrow(linear: Array, shape: Array, noise: Array, group: Array) -> tuple[Array, Array]:
    """Add to each pixel's sums those of the neighbours whose spectra have the same shape, within the noise.

    Parameters
    ----------
    linear : (reference, y, x) array
    shape : (dimension, y, x) array
        The spectra in coordinates where noise is white.
    noise : (y, x) array
        The variance of each coordinate.
    group : (y, x) int array
        Only pixels with the same masked frames have sums that add.

    Returns
    -------
    linear : (reference, y, x) array
    noise : (y, x) array
        Of the new sums.
    """
    height, width = noise.shape
    power = np.zeros_like(noise)
    for plane in shape:
        power += plane * plane
    pooled, pooled_noise = linear.copy(), noise.copy()
    share = np.empty(width)
    scale = _HALF_WEIGHT_MISFIT * max(len(shape) - 1, 2)
    for y in range(height):
        for j in range(max(y - 1, 0), min(y + 2, height)):
            for dx in range(-1, 2):
                if j == y and dx == 0:
                    continue
                first, n = max(-dx, 0), width - abs(dx)
                here, there = slice(first, first + n), slice(first + dx, first + dx + n)
                share[:] = 0
                for plane in shape:
                    _add_product(share, plane[y, here], plane[j, there])
                mine, theirs, my_noise, their_noise = power[y, here], power[j, there], noise[y, here], noise[j, there]
                my_group, their_group = group[y, here], group[j, there]
                near = _ADJACENT_WEIGHT if j == y or dx == 0 else _ADJACENT_WEIGHT**2
                for x in range(n):
                    misfit = mine[x] * theirs[x] - max(share[x], 0.0) ** 2
                    allowed = scale * (mine[x] * their_noise[x] + theirs[x] * my_noise[x])
                    # A thicker neighbour is scaled down to this pixel's thickness, or it would dominate the sum.
                    weight = near / (1 + (misfit / allowed) ** 2) * np.sqrt(min(mine[x] / theirs[x], 1.0))
                    share[x] = weight if my_group[x] == their_group[x] and weight == weight else 0.0
                for reference in range(len(linear)):
                    _add_product(pooled[reference, y, here], share, linear[reference, j, there])
                for x in range(n):
                    share[x] *= share[x]
                _add_product(pooled_noise[y, here], share, their_noise)
    return pooled, pooled_noise


@kernel
def _add_product(total: Array, first: Array, second: Array) -> None:
    for index in range(len(total)):
        total[index] += first[index] * second[index]

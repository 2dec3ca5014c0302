"""The one solver: a small non-negative quadratic problem at every pixel."""

import numpy as np
from numpy.typing import ArrayLike

from .active_set import solve_pixels
from .arrays import Array, Floats, Ints, Mask
from .compiled import map_ranges
from .errors import InputError

_BLOCK_PIXELS = 32768


def solve_nonnegative(
    gram: ArrayLike, linear: ArrayLike, *, group: Ints | None = None, n_free: int = 0, start: Floats | None = None
) -> Floats:
    """Minimise ``x'Gx/2 - b'x`` with ``x >= 0`` at every pixel, exactly.

    Parameters
    ----------
    gram : (variable, variable) or (group, variable, variable) array
        G: symmetric and positive semi-definite. A variable whose diagonal element is zero comes out as zero.
    linear : (variable, pixel) array
        b.
    group : (pixel,) int array, optional
        Which G each pixel has.
    n_free : int
        How many of the last variables may be negative.
    start : (variable, pixel) array, optional
        An earlier solution to start from.

    Returns
    -------
    (variable, pixel) float64 array
        NaN at the pixels whose b is not finite.
    """
    linear = np.require(linear, np.float64, "CW")
    grams = np.require(gram, np.float64, "CW")
    grams = grams[None] if grams.ndim == 2 else grams
    size, n_pixels = linear.shape
    # The kernel checks no bounds.
    if grams.shape[1:] != (size, size) or not 0 <= n_free <= size:
        raise ValueError(f"gram {grams.shape} and n_free {n_free} do not suit {size} variables")
    if group is None and len(grams) == 1:
        group = np.zeros(n_pixels, np.intp)
    elif group is None or group.shape != (n_pixels,) or (n_pixels and not 0 <= group.min() <= group.max() < len(grams)):
        raise ValueError(f"group must give each of {n_pixels} pixels an index below {len(grams)}")
    if not np.isfinite(grams).all():
        raise ValueError("gram holds NaN or infinity")
    group = np.require(group, np.intp, "CW")
    out = np.empty_like(linear)
    if warm := start is not None:
        out[:] = start
    map_ranges(lambda a, b: solve_pixels(grams, group, linear, size - n_free, out, warm, a, b), n_pixels, grain=8192)
    return out


def nnls(basis: ArrayLike, data: ArrayLike) -> Floats:
    """Fit every spectrum with a non-negative combination of references, by least squares.

    Parameters
    ----------
    basis : (reference, energy) array
    data : (energy, ...) array
        A value that is not finite is left out of its pixel's fit.

    Returns
    -------
    (reference, ...) float64 array
        NaN at the pixels that have no finite value.

    Examples
    --------
    >>> nnls([[1, 0, 0], [0, 1, 1]], [2, -1, -3]).tolist()
    [2.0, 0.0]
    """
    references, data = np.asarray(basis, dtype=float), np.asarray(data)
    if references.ndim != 2 or references.shape[1:] != data.shape[:1] or not references.size:
        raise InputError(
            f"basis has shape {references.shape} and data {data.shape}; give (reference, energy) and (energy, ...)"
        )
    if not np.isfinite(references).all():
        raise InputError("basis holds NaN or infinity; leave those energies out")
    pixels = data.reshape(len(data), -1)
    out = np.empty((len(references), pixels.shape[1]))

    def fit_range(first: int, last: int) -> None:
        for at in range(first, last, _BLOCK_PIXELS):
            block = slice(at, min(at + _BLOCK_PIXELS, last))
            out[:, block] = fit_masked(references, pixels[:, block])

    map_ranges(fit_range, pixels.shape[1], grain=8192)
    return out.reshape(len(references), *data.shape[1:])


def fit_masked(basis: Floats, data: Array, penalty: float = 0.0) -> Floats:
    """Fit (energy, pixel) `data` as `nnls` does, with `penalty` times the sum of the weights added to half the misfit."""
    valid = np.isfinite(data)
    if valid.all():
        return solve_nonnegative(basis @ basis.T, basis @ data - penalty)
    grams, group = masked_grams(basis, np.ones(len(data)), valid)
    weights = solve_nonnegative(grams, basis @ np.where(valid, data, 0) - penalty, group=group)
    weights[:, ~valid.any(axis=0)] = np.nan
    return weights


def masked_grams(basis: Floats, weights: Floats, valid: Mask) -> tuple[Floats, Ints]:
    """Group the pixels by which frames they lack, and return each group's Gram matrix.

    Parameters
    ----------
    basis : (variable, frame) array
    weights : (frame,) array
    valid : (frame, pixel) bool array

    Returns
    -------
    grams : (group, variable, variable) array
        The sum over a group's valid frames of ``weight * outer(column, column)``. Group 0 lacks no frame.
    group : (pixel,) int array
    """
    masked = np.flatnonzero(~valid.all(axis=0))
    patterns, index = np.unique(valid[:, masked].T, axis=0, return_inverse=True)
    group = np.zeros(valid.shape[1], np.intp)
    group[masked] = index + 1
    patterns = np.vstack([np.ones(len(valid), bool), patterns])
    outer = (basis[:, None] * basis[None] * weights).reshape(len(basis) ** 2, -1)
    return (patterns @ outer.T).reshape(len(patterns), len(basis), len(basis)), group

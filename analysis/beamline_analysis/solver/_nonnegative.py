"""Non-negative least squares for many pixels at once."""

import numpy as np
from numpy.typing import ArrayLike

from ..data import Array, Floats, InputError, Ints, Mask
from ._active_set import solve_remaining, walk
from .compiled import map_ranges

_MIN_TASK_PIXELS = 12288
# A block's data, and its Gram matrices if every pixel is masked in its own way, hold at most this many values.
_BLOCK_VALUES = 1 << 22
# OpenBLAS uses one thread for up to this many multiplications.
_SERIAL_BLAS_PRODUCTS = 1 << 18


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
    linear = np.require(linear, np.float64, ["C", "W"])
    grams = np.require(gram, np.float64, ["C", "W"])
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
    group = np.require(group, np.intp, ["C", "W"])
    out = np.empty_like(linear)
    if warm := start is not None:
        out[:] = start
    problem = (grams, group, linear, size - n_free, out, warm)
    map_ranges(lambda first, last: solve_remaining(*problem, walk(*problem, first, last)), n_pixels, _MIN_TASK_PIXELS)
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
    pixels = data.reshape(len(data), data.size // len(data))
    out = np.empty((len(references), pixels.shape[1]))
    step = max(1, _BLOCK_VALUES // (len(references) ** 2 + len(pixels)))

    def fit_range(first: int, last: int) -> None:
        for at in range(first, last, step):
            block = slice(at, min(at + step, last))
            out[:, block] = _fit_block(references, pixels[:, block])

    map_ranges(fit_range, pixels.shape[1], _MIN_TASK_PIXELS)
    return out.reshape(len(references), *data.shape[1:])


def _fit_block(basis: Floats, data: Array) -> Floats:
    valid = np.isfinite(data)
    if valid.all():
        return solve_nonnegative(basis @ basis.T, project(basis, data))
    grams, group = masked_grams(basis, np.ones(len(data)), valid)
    weights = solve_nonnegative(grams, project(basis, np.where(valid, data, 0)), group=group)
    weights[:, ~valid.any(axis=0)] = np.nan
    return weights


def project(basis: Floats, data: Array) -> Floats:
    """Return ``basis @ data`` as float64, on the calling thread.

    BLAS shares a large product among threads of its own, which go on spinning afterwards and halve the solver's speed.
    """
    out = np.empty((len(basis), data.shape[1]))
    step = max(64, _SERIAL_BLAS_PRODUCTS // basis.size)
    for at in range(0, data.shape[1], step):
        np.matmul(basis, data[:, at : at + step].astype(float, copy=False), out=out[:, at : at + step])
    return out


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
    n_frames, n_pixels = valid.shape
    # Neighbours nearly always share a pattern, so only the first pixel of each run is looked up.
    begins_run = np.ones(n_pixels, bool)
    begins_run[1:] = (valid[:, 1:] != valid[:, :-1]).any(axis=0)
    firsts = np.flatnonzero(begins_run)
    packed = np.ascontiguousarray(np.packbits(~valid[:, firsts], axis=0).T)
    n_bytes = packed.shape[1]
    numbers = {bytes(n_bytes): 0}
    run_group = [numbers.setdefault(pattern, len(numbers)) for pattern in packed.view(f"V{n_bytes}").ravel().tolist()]
    group = np.repeat(np.array(run_group, np.intp), np.diff(firsts, append=n_pixels))
    lacks = np.unpackbits(np.frombuffer(b"".join(numbers), np.uint8).reshape(-1, n_bytes), axis=1, count=n_frames)
    outer = (basis[:, None] * basis * weights).reshape(-1, n_frames)
    return ((1.0 - lacks) @ outer.T).reshape(-1, len(basis), len(basis)), group

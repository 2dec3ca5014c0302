"""The compiled loops of `solver`: minimise x'Gx/2 - b'x, with the first `n_bound` variables non-negative.

The variables that are off their bound are the *passive set*. Given that set, the solution and the gradient are one
matrix, its *operator*, times b. An image visits few sets, so `solve_pixels` keeps their operators and walks from set to
set. A pixel whose walk is long, or meets an ill-conditioned set, goes to `_descend`, which always finishes.
"""

import numpy as np

from .arrays import Floats, Ints, Mask
from .compiled import kernel

# A pivot, as a share of its diagonal element, below which a column is a combination of the others.
_DEPENDENT = 1e-14
# An operator holds an explicit inverse, which loses as many digits as the set's variance inflation has.
_MAX_INFLATION = 1e7
_GRADIENT_ROUNDING = 2e-15
_WALK_TOLERANCE = 1e-12
_MAX_WALK_VARIABLES = 16
_SLOT_BITS = 12


@kernel
def _extend(gram: Floats, factor: Floats, passive: Ints, row: int) -> bool:
    """Fill one row of the Cholesky factor, whose diagonal holds reciprocals. Return whether it is independent."""
    new = passive[row]
    pivot = gram[new, new]
    for i in range(row):
        total = gram[new, passive[i]]
        for j in range(i):
            total -= factor[row, j] * factor[i, j]
        factor[row, i] = total * factor[i, i]
        pivot -= factor[row, i] * factor[row, i]
    floor = _DEPENDENT * gram[new, new]
    factor[row, row] = 1 / np.sqrt(pivot if pivot > floor else floor)
    return bool(pivot > floor)


@kernel
def _descend(gram: Floats, b: Floats, x: Floats, n_bound: int, work: Floats, passive: Ints, barred: Mask) -> None:
    """Improve a feasible `x` to the optimum, by Lawson and Hanson's method.

    A dependent column enters with a floored pivot. That sends the step far along the null direction, until another
    variable meets its bound and leaves.
    """
    size = b.size
    n = np.int64(0)
    for j in range(size - 1, -1, -1):
        barred[j] = j >= n_bound or not gram[j, j] > 0
        passive[n] = j
        if (j >= n_bound or x[j] > 0) and _extend(gram, work, passive, n):
            n += 1
        else:
            x[j] = 0.0
    entering, independent = -1, True
    for _ in range(30 * size):
        for i in range(n):  # the unconstrained optimum on the passive set, in the row after the factor
            total = b[passive[i]]
            for j in range(i):
                total -= work[i, j] * work[size, j]
            work[size, i] = total * work[i, i]
        step, leaving = 1.0, -1
        for i in range(n - 1, -1, -1):
            total = work[size, i]
            for j in range(i + 1, n):
                total -= work[j, i] * work[size, j]
            work[size, i] = total = total * work[i, i]
            now = x[passive[i]]
            if passive[i] < n_bound and total < 0 and now <= step * (now - total):
                step, leaving = now / (now - total), i

        if entering >= 0 and (work[size, n - 1] <= 0 or (leaving < 0 and not independent)):
            barred[entering] = True  # its gradient was rounding error
            n -= 1
        else:
            for i in range(n):
                j = passive[i]
                x[j] = work[size, i] if leaving < 0 else x[j] + step * (work[size, i] - x[j])
                if j < n_bound and x[j] < 0:
                    x[j] = 0.0
            if leaving >= 0:
                x[passive[leaving]], entering = 0.0, -1
                n -= 1
                for i in range(leaving, n):
                    passive[i] = passive[i + 1]
                    _extend(gram, work, passive, i)
                continue
            for j in range(n_bound):
                barred[j] = not gram[j, j] > 0
            for i in range(n):
                barred[passive[i]] = True

        entering, steepest = -1, 0.0
        for j in range(n_bound):
            if not barred[j]:
                slope, magnitude = b[j], abs(b[j])
                for i in range(n):
                    term = gram[j, passive[i]] * x[passive[i]]
                    slope -= term
                    magnitude += abs(term)
                if slope > _GRADIENT_ROUNDING * magnitude and slope * slope > steepest * gram[j, j]:
                    entering, steepest = j, slope * slope / gram[j, j]
        if entering < 0:
            return
        passive[n] = entering
        independent = _extend(gram, work, passive, n)
        n += 1


@kernel
def solve_pixels(
    grams: Floats, group: Ints, linear: Floats, n_bound: int, out: Floats, warm: bool, first: int, last: int
) -> None:
    """Solve pixels `first` to `last` into `out`, which holds their starting points if `warm`."""
    size = linear.shape[0]
    b, x, work = np.empty(size), np.empty(size), np.empty((size + 1, size))
    passive, barred = np.empty(size, np.int64), np.empty(size, np.bool_)
    for pixel in range(first, last):
        total = 0.0
        for j in range(size):
            b[j] = linear[j, pixel]
            total += b[j]
            x[j] = out[j, pixel] if warm and np.isfinite(out[j, pixel]) else 0.0
        if np.isfinite(total):
            _descend(grams[group[pixel]], b, x, n_bound, work, passive, barred)
        for j in range(size):
            out[j, pixel] = x[j] if np.isfinite(total) else np.nan

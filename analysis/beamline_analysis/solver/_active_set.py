"""The compiled loops of `solver`: minimise x'Gx/2 - b'x, with the first `n_bound` variables non-negative.

The variables that are off their bound are the *passive set*. Given that set, the solution and the gradient are one
matrix, its *operator*, times b. An image visits few sets, so `walk` keeps their operators and walks from set to
set. A pixel whose walk is long, or meets an ill-conditioned set, is left to `solve_remaining`, which always finishes.
"""

import numpy as np

from ..data import Floats, Ints, Mask
from .compiled import kernel

# A pivot, as a share of its diagonal element, below which a column is a combination of the others.
_DEPENDENT = 1e-14
# An operator holds an explicit inverse, which loses as many digits as the set's variance inflation has.
_MAX_INFLATION = 1e7
_GRADIENT_ROUNDING = 2e-15
_WALK_TOLERANCE = 1e-12
# A key is a group's index, followed by one bit for each variable.
_KEY_BITS = 16
_SET = (1 << _KEY_BITS) - 1
_HASH_BITS = 13
_KEPT_OPERATORS = 2048
# For a group with fewer pixels, building operators takes longer than it saves.
_MIN_WALK_PIXELS = 64


@kernel
def _extend(gram: Floats, factor: Floats, passive: Ints, row: int | np.int64) -> bool:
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
def _descend_pixel(gram: Floats, b: Floats, x: Floats, n_bound: int, work: Floats, passive: Ints, barred: Mask) -> None:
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
def solve_remaining(
    grams: Floats, group: Ints, linear: Floats, n_bound: int, out: Floats, warm: bool, pixels: Ints
) -> None:
    """Solve `pixels` into `out`, which holds their starting points if `warm`."""
    size = len(linear)
    b, x, work = np.empty(size), np.empty(size), np.empty((size + 1, size))
    passive, barred = np.empty(size, np.int64), np.empty(size, np.bool_)
    for pixel in pixels:
        finite = True
        for j in range(size):
            b[j] = linear[j, pixel]
            finite &= np.isfinite(b[j])
            x[j] = out[j, pixel] if warm and np.isfinite(out[j, pixel]) else 0.0
        if finite:
            _descend_pixel(grams[group[pixel]], b, x, n_bound, work, passive, barred)
        for j in range(size):
            out[j, pixel] = x[j] if finite else np.nan


@kernel
def _fill_operator(gram: Floats, members: int | np.int64, operator: Floats) -> bool:
    """Make the operator of the passive set whose bits are `members`. Return whether the set is well conditioned.

    Row j gives x[j] for a member and the gradient for any other variable, so the set is optimal when no bounded
    variable's row gives a negative number. Each row is scaled to the square root of twice the cost that is at stake in
    switching its variable. One more row holds the factors that turn that into x, and any further rows hold zeros.
    """
    size = len(gram)
    for i in range(len(operator)):
        for j in range(size):
            operator[i, j] = gram[i, j] if i < size else 0.0
    for k in range(size):  # the sweep: Gauss-Jordan elimination that keeps the symmetry
        if members >> k & 1:
            if not operator[k, k] * _MAX_INFLATION > gram[k, k]:
                return False
            inverse = 1 / operator[k, k]
            for i in range(size):
                if i != k:
                    ratio = operator[i, k] * inverse
                    for j in range(size):
                        operator[i, j] -= ratio * operator[k, j]
                    operator[i, k] = ratio
            for j in range(size):
                operator[k, j] *= inverse
            operator[k, k] = -inverse
    for i in range(size):
        member, pivot = members >> i & 1, abs(operator[i, i])
        if member and pivot * gram[i, i] > _MAX_INFLATION:
            return False
        if not member and pivot * _MAX_INFLATION < gram[i, i]:
            pivot = gram[i, i] / _MAX_INFLATION
        weight = 1 / np.sqrt(pivot) if pivot > 0 else 0.0
        for j in range(size):
            operator[i, j] *= (-weight if member else weight) * (members >> j & 1)
        if not member:
            operator[i, i] = -weight
        operator[size, i] = member * np.sqrt(pivot)
    return True


@kernel
def walk(
    grams: Floats, group: Ints, linear: Floats, n_bound: int, out: Floats, warm: bool, first: int, last: int
) -> Ints:
    """Solve most of the pixels from `first` to `last`, as `solve_remaining` does, and return the others.

    A walk begins at the neighbour's set only where the solution is unique, so no pixel depends on another.
    """
    size = len(linear)
    b, z = np.empty(size), np.empty(size + 3)
    left, n_left = np.empty(last - first, np.int64), 0
    operators = np.empty((_KEPT_OPERATORS, size // 4 * 4 + 4, size))
    usable = np.empty(_KEPT_OPERATORS, np.bool_)
    keys, slots, n_filled = np.empty(_KEPT_OPERATORS, np.int64), np.zeros(1 << _HASH_BITS, np.uint16), 0
    keys[0] = -1
    population, inverse_norms = np.zeros(len(grams), np.int64), np.empty((len(grams), size))
    inherited = np.zeros(len(grams), np.int64)  # the bits to take from the neighbour's key
    for pixel in range(np.uint64(first), np.uint64(last) if size <= _KEY_BITS else np.uint64(first)):
        population[group[pixel]] += 1
    for g in range(len(grams)):
        if population[g] >= _MIN_WALK_PIXELS:
            inherited[g] = _SET * (_fill_operator(grams[g], np.int64(_SET), operators[0]) and not warm)
            for j in range(size):
                inverse_norms[g, j] = 1 / np.sqrt(grams[g, j, j]) if grams[g, j, j] > 0 else 0.0

    key = 0
    for pixel in range(np.uint64(first), np.uint64(last)):
        g, scale, solved = group[pixel], 0.0, False
        if population[g] >= _MIN_WALK_PIXELS:
            key = g << _KEY_BITS | key & inherited[g] | (1 << size) - (1 << n_bound)
            for j in range(size):
                b[j] = linear[j, pixel]
                scale += (b[j] + abs(b[j])) * inverse_norms[g, j]  # NaN or infinite if any b is
                if warm:
                    key |= (out[j, pixel] > 0) << j
            for step in range(2 * size + 2 if scale < np.inf else 0):
                hashed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - _HASH_BITS)
                slot = slots[hashed]
                if keys[slot] != key:
                    slot = slots[hashed] = np.uint16(n_filled % _KEPT_OPERATORS)
                    keys[slot], usable[slot] = key, _fill_operator(grams[g], key, operators[slot])
                    n_filled += 1
                if not usable[slot]:
                    break
                for quartet in range((size + 3) // 4):  # four rows at once, whose sums don't wait for each other
                    i = 4 * quartet
                    z0 = z1 = z2 = z3 = 0.0
                    for j in range(size):
                        z0 += operators[slot, i, j] * b[j]
                        z1 += operators[slot, i + 1, j] * b[j]
                        z2 += operators[slot, i + 2, j] * b[j]
                        z3 += operators[slot, i + 3, j] * b[j]
                    z[i], z[i + 1], z[i + 2], z[i + 3] = z0, z1, z2, z3
                lowest, worst, negative = 0.0, 0, 0
                for i in range(n_bound):
                    negative |= (z[i] < 0) << i
                    worst = i if z[i] < lowest else worst
                    lowest = min(z[i], lowest)
                if lowest >= -_WALK_TOLERANCE * scale:
                    for j in range(size):
                        out[j, pixel] = 0.0 if negative >> j & 1 else z[j] * operators[slot, size, j]
                    solved = True
                    break
                # Switch the worst variable. The first steps also drop every negative member, which could cycle later.
                key ^= 1 << worst | (negative & key if step < 4 else 0)
        if not solved:
            left[n_left] = pixel
            n_left += 1
    return left[:n_left]

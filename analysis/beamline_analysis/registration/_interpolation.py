"""Shift an image by a fraction of a pixel, with a cubic kernel that steps around masked pixels."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..data import Array, Floats, InputError
from ..solver.compiled import kernel

REACH = 2
"""How many pixels beyond the shift an output pixel depends on."""


def shift_image(image: Array, shift: Sequence[float] | Floats) -> Floats:
    """Move an image towards higher indices, as `scipy.ndimage.shift` does.

    A pixel is NaN when its nearest source pixel is masked or out of view. Other masked neighbours stand in at that
    pixel's value, so a mask never grows. Whole-pixel shifts copy values exactly, and a block of rows with a halo of
    ``ceil(abs(dy)) + REACH`` gives the same values as the whole image.

    Parameters
    ----------
    image : (y, x) array
        NaN where masked.
    shift : (float, float)
        Along y and x, in pixels.

    Returns
    -------
    (y, x) float32 array
        Always a new array.
    """
    (down, weights_y), (across, weights_x) = _taps(shift[0]), _taps(shift[1])
    if shift[0] == shift[1] == 0:
        return np.array(image, np.float32, order="C")
    source = np.ascontiguousarray(image, np.float32).view()
    source.flags.writeable = False  # so that writable and read-only images share one compiled kernel
    height, width = source.shape
    out = np.empty_like(source)
    line = np.empty(width + 2 * REACH, np.float32)
    _interpolate(
        source, min(max(down, -height), height), min(max(across, -width), width), weights_y, weights_x, line, out
    )
    return out


def noise_factor(shift: Sequence[float] | Floats) -> float:
    """Return the variance of white noise after `shift_image` over that before: 1 for whole pixels, 0.41 at least."""
    return math.prod(map(_tap_power, shift))


@lru_cache(maxsize=4096)  # every snapshot asks again for every frame
def _tap_power(shift: float) -> float:
    return float(np.square(_taps(shift)[1]).sum())


def _taps(shift: float) -> tuple[int, Floats]:
    """Split a shift into whole pixels, and Keys' cubic weights for the five pixels around the nearest source."""
    if not math.isfinite(shift):
        raise InputError(f"a shift is {shift}; give a finite number of pixels")
    whole = round(float(shift))
    distances = [abs(tap + float(shift) - whole) for tap in range(-REACH, REACH + 1)]
    weights = [(1.5 * d - 2.5) * d * d + 1 if d < 1 else (1 - d) * max(2 - d, 0) ** 2 / 2 for d in distances]
    return whole, np.array(weights, np.float32)


@kernel
def _interpolate(image: Floats, down: int, across: int, wy: Floats, wx: Floats, line: Floats, out: Floats) -> None:
    height, width = image.shape
    first, last = max(0, across), min(width, width + across)
    for x in range(line.size):
        line[x] = np.nan
    inner = line[REACH:]
    for y in range(height):
        row, source = out[y], y - down
        for x in range(width):
            row[x] = np.nan
        if not 0 <= source < height:
            continue
        a, b, c = image[max(source - 2, 0)], image[max(source - 1, 0)], image[source]
        d, e = image[min(source + 1, height - 1)], image[min(source + 2, height - 1)]
        for x in range(width):
            inner[x] = _blend(a[x], b[x], c[x], d[x], e[x], wy[0], wy[1], wy[3], wy[4])
        taps, seen = line[first - across :], row[first:]
        for x in range(last - first):
            seen[x] = _blend(taps[x], taps[x + 1], taps[x + 2], taps[x + 3], taps[x + 4], wx[0], wx[1], wx[3], wx[4])


@kernel
def _blend(a: float, b: float, centre: float, d: float, e: float, wa: float, wb: float, wd: float, we: float) -> float:
    """Add the weighted steps from the centre to its finite neighbours."""
    zero = np.float32(0)
    a, b, d, e = a - centre, b - centre, d - centre, e - centre
    before = wa * (a if abs(a) < np.inf else zero) + wb * (b if abs(b) < np.inf else zero)
    after = wd * (d if abs(d) < np.inf else zero) + we * (e if abs(e) < np.inf else zero)
    return centre + (before + after)  # type: ignore[return-value]

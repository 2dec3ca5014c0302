"""Find a detector's hot and dead pixels.

They would pass for a component, and registration would drag them across the specimen and leave a spike in the
spectrum of every pixel that they pass.
"""

import numpy as np

from ..data import Floats, Ints
from ..noise import pixel_noise

MIN_LEVEL_RATIO = 3.0  # frames whose levels differ this much show no real grain equally bright
_HOT_RATIO = 3.0  # times the brightest neighbour
_MAX_HOT_CHANGE = 2.0  # the factor by which a hot pixel's readings may differ
_MARGIN = 9.0  # standard deviations of the noise


def find_defects(dim: Floats, bright: Floats) -> Ints:
    """Return the flat indices of the pixels that ignore the specimen in the readings of two unlike frames."""
    if min(bright.shape) < 2:
        return np.empty(0, np.intp)
    around_dim, around = _neighbours(dim), _neighbours(bright)
    margin = _MARGIN * max(pixel_noise(bright), 1e-3 * float(np.nan_to_num(np.abs(bright)).mean()))
    hot = (dim < _MAX_HOT_CHANGE * bright) & (bright < _MAX_HOT_CHANGE * dim)
    for image, neighbours in ((dim, around_dim), (bright, around)):
        hot &= image > _HOT_RATIO * np.abs(np.fmax.reduce(neighbours)) + margin
    return np.flatnonzero(hot | ((dim == 0) & (bright == 0) & (np.fmin.reduce(around) > margin)))


def _neighbours(image: Floats) -> list[Floats]:
    padded = np.pad(image, 1, "reflect")
    return [padded[1:-1, :-2], padded[1:-1, 2:], padded[:-2, 1:-1], padded[2:, 1:-1]]

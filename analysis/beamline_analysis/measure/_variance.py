"""The noise of single readings."""

from typing import get_args

import numpy as np

from ..data import Array, Floats
from ..prepare.planes import Plane
from ..solver.compiled import kernel
from ..solver.normal_equations import NoiseLaw, relative_variance


def variance_of(values: Floats, plane: Plane) -> Floats:
    """Return the variance of a plane's (pixel,) corrected readings, up to the stack's noise scale."""
    values = np.array(values, np.float32)
    # A pixel that counted nothing still has the noise of one count.
    least = plane.gain if plane.law == "linear" else 0.0
    variance = plane.gain * _by_law(values, get_args(NoiseLaw).index(plane.law)).clip(np.float32(least))
    return np.asarray(variance * np.exp(plane.growth * values) if plane.growth else variance, np.float32)


@kernel
def _by_law(values: Array, law: int) -> Array:
    variance = np.empty_like(values)
    for index in range(len(values)):
        variance[index] = relative_variance(np.float64(values[index]), law)
    return variance

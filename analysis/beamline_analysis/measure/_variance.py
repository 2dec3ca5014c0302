"""The noise of single readings."""

from typing import NamedTuple, Self, get_args

import numpy as np

from ..data import Array, Floats
from ..prepare.planes import Plane
from ..solver.compiled import kernel
from ..solver.normal_equations import NoiseLaw, relative_variance

_BANDS = 16  # of brightness
_SAMPLE_VALUES = 1 << 18
_FEWEST_FRAMES = 6  # With fewer, the specimen cannot be cancelled.
_UNEVEN = 2.0  # the ratio of the brightest band's variance to the dimmest's, up to which it counts as constant


class Excess(NamedTuple):
    """The factor ``floor + slope * reading`` that the variance of processed data lacks.

    Normalised fluorescence no longer tells its counts, but it is still noisiest where it is brightest.
    """

    floor: float = 1.0
    slope: float = 0.0

    @classmethod
    def learn(cls, values: Floats, variance: Floats, plane: Plane) -> Self:
        """Compare the scatter of (frame, pixel) values with the variance that the law of `plane` gave them."""
        if plane.law != "constant" or len(values) < _FEWEST_FRAMES or values.shape[1] < 10 * len(values):
            return cls()
        step = values.shape[1] // max(_SAMPLE_VALUES // len(values), 10 * len(values)) or 1
        values, variance = values[:, ::step].astype(float), variance[:, ::step].astype(float)
        mixing = cancelling(values @ values.T)
        expected = mixing**2 @ variance + 1e-60
        level = (mixing**2 @ (variance * values) / expected).ravel()
        ratio = ((mixing @ values) ** 2 / expected).ravel()
        bands = np.array_split(np.argsort(level), _BANDS)
        level, ratio = (np.array([part[band].mean() for band in bands]) for part in (level.clip(0), ratio))
        if not (ratio[-1] > _UNEVEN * ratio[0] and level[-1] > level[0]):
            return cls()
        least = 0.01 * ratio[-1]
        slope, floor = np.polyfit(level, ratio, 1, w=1 / (ratio + 10 * least))
        return cls(float(max(floor, ratio[0] / 2, least)), float(max(slope, 0)))

    def __call__(self, values: Floats) -> Floats:
        """Return the factor for each reading."""
        return np.asarray(self.floor + self.slope * values.clip(0) if self.slope else self.floor, np.float32)


def cancelling(gram: Floats) -> Floats:
    """Return for each frame a mixture of frames in which the specimen cancels and the noise keeps its size."""
    mixing = np.linalg.inv(gram / (np.trace(gram) or 1) + 1e-13 * np.eye(len(gram)))
    return np.asarray(mixing / np.linalg.norm(mixing, axis=1, keepdims=True))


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

"""A small stand-in for a frame, so that decisions about the whole stack need not read it again."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import Self

import numpy as np

from ..data import Floats, Frame
from ._convert import own_i0, readings

_PIXELS = 32_768


@dataclass(frozen=True, eq=False)
class Thumbnail:
    """Every `step`-th reading of a frame, and what they say about its counting noise.

    Attributes
    ----------
    readings, own_i0 : (y, x) array
        `own_i0` may also be one number. Both are NaN where unusable.
    typical_i0 : float
        The median of `own_i0`.
    lowest, highest : float
        The least reading, and the greatest apart from hot pixels.
    bright : float
        The reading of the pixel that a typical photon came from, which empty areas don't dilute.
    typical : float
        The harmonic mean of the positive readings, which sets the noise of an optical density.
    level : float
        The mean of the positive readings, without the highest twentieth.
    whole : bool
        Whether all readings are whole numbers.
    """

    readings: Floats
    own_i0: Floats
    step: int
    typical_i0: float
    lowest: float
    highest: float
    bright: float
    typical: float
    level: float
    whole: bool

    @classmethod
    def of(cls, frame: Frame, saturation: float | None) -> Self:
        step = ceil(sqrt(frame.data.shape[0] * frame.data.shape[1] / _PIXELS))
        image, i0 = readings(frame, saturation, step=step), own_i0(frame, step=step)
        image[np.isinf(image)] = np.nan
        i0 = np.where((i0 > 0) & np.isfinite(i0), i0, np.float32(np.nan))
        values = np.sort(_or_one(image[np.isfinite(image)])).astype(float)
        positive = _or_one(values[values > 0])
        positive = positive.clip(positive[positive.size // 100], positive[-1 - positive.size // 1000])
        return cls(
            image,
            i0,
            step,
            typical_i0=float(np.median(_or_one(i0[np.isfinite(i0)]))),
            lowest=values[0],
            highest=positive[-1],
            bright=float(np.square(positive).sum() / positive.sum()),
            typical=float(1 / np.mean(1 / positive)),
            level=float(positive[: positive.size - positive.size // 20].mean()),
            whole=bool(np.all(values == values.round())),
        )


def _or_one(values: Floats) -> Floats:
    return values if values.size else np.ones(1)

"""The registered absorbance at one energy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np

from ..data import Array, Floats, Frame, Region
from ..registration import REACH, shift_image
from ..solver.normal_equations import NoiseLaw
from ._convert import Conversion, absorbance


@dataclass(frozen=True)
class Exposure:
    """A frame, and all that was decided about it.

    Attributes
    ----------
    frame : Frame
    conversion : Conversion
    shift_px : (float, float)
    gain : float
        The variance of a pixel is `gain` times what the noise law gives.
    variance : float
        That of a typical pixel.
    """

    frame: Frame
    conversion: Conversion
    shift_px: tuple[float, float]
    gain: float
    variance: float


@dataclass(frozen=True)
class LazyImage:
    """Part of the average of some exposures, computed when NumPy asks for them. Slicing rows computes nothing."""

    exposures: tuple[Exposure, ...]
    rows: range
    columns: range

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self.rows), len(self.columns)

    def __getitem__(self, index: Any) -> Self | Floats:
        if isinstance(index, slice) and index.step is None:
            return replace(self, rows=self.rows[index])
        if isinstance(index, tuple) and isinstance(index[0], slice):
            return np.asarray(np.asarray(self[index[0]])[:, *index[1:]])
        return np.asarray(np.asarray(self)[index])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Floats:
        images = [self._registered(exposure)[:, self.columns.start : self.columns.stop] for exposure in self.exposures]
        if len(images) == 1:
            return np.ascontiguousarray(images[0], dtype)
        weights = np.isfinite(images) / np.array([e.variance for e in self.exposures])[:, None, None]
        with np.errstate(invalid="ignore"):
            return np.asarray(np.nansum(images * weights, axis=0) / weights.sum(axis=0), dtype or np.float32)

    def _registered(self, exposure: Exposure) -> Floats:
        start, stop = self.rows.start, self.rows.stop
        if not any(exposure.shift_px):
            return absorbance(exposure.frame, exposure.conversion, slice(start, stop))
        halo = ceil(abs(exposure.shift_px[0])) + REACH
        top = max(start - halo, 0)
        image = absorbance(exposure.frame, exposure.conversion, slice(top, stop + halo))
        return shift_image(image, exposure.shift_px)[start - top : stop - top]


@dataclass(frozen=True, eq=False)
class Plane:
    """The average of the frames at one requested energy. A revision makes a new plane.

    Attributes
    ----------
    image : (y, x) float32 array
        NaN where masked. It is a `LazyImage` when the frames are too large to keep.
    energy_ev : float
        The mean read-back energy.
    region : Region, optional
        That of partial frames.
    shift_px : (float, float)
        That of the latest frame.
    gain, variance : float
        As for an `Exposure`.
    law : {"constant", "linear", "exponential"}
    correct : callable, optional
        Undoes the instrument's effects on some rows of the image, given them and their slice.
    growth : float
        That multiplies the variance of a corrected reading `u` by ``exp(growth * u)``.
    """

    image: Array
    energy_ev: float
    region: Region | None
    shift_px: tuple[float, float]
    gain: float
    variance: float
    law: NoiseLaw
    correct: Callable[[Array, slice], Floats] | None = None
    growth: float = 0.0

    @classmethod
    def of(cls, exposures: tuple[Exposure, ...], image: Array, law: NoiseLaw, region: Region | None = None) -> Self:
        """Describe `image`, the average of `exposures`. That of partial frames covers `region`."""
        weights = np.array([1 / exposure.variance for exposure in exposures])
        shares = weights / weights.sum()
        return cls(
            image,
            energy_ev=float(shares @ [exposure.frame.energy_ev for exposure in exposures]),
            region=region,
            shift_px=exposures[-1].shift_px,
            gain=float(shares**2 @ [exposure.gain for exposure in exposures]),
            variance=float(1 / weights.sum()),
            law=law,
        )

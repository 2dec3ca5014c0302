"""What the instrument did to the spectra, and how to undo it."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array, Floats

_STEEPEST = 10.0  # beyond this slope a reading is saturated, and the curve goes on straight so that noise stays bounded


@dataclass(frozen=True)
class Response:
    """How the measured absorbance `y` flattens as the true one `u` grows.

    Attributes
    ----------
    stray : float
        In transmission, the share of the beam that passes unabsorbed: ``exp(-y) = stray + (1 - stray) exp(-u)``.
    bend : float
        For self-absorption and dead time, which bend the curve alike: ``bend * y = 1 - exp(-bend * u)``.
    """

    stray: float = 0.0
    bend: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.stray or self.bend)

    def undo(self, measured: Array) -> Floats:
        """Return the true absorbance."""
        if not self:
            return measured
        held = np.minimum(measured, self._limit)
        beyond = _STEEPEST * (measured - held)
        if self.stray:
            return np.asarray(beyond - np.log1p(np.expm1(-held) / (1 - self.stray)))
        return np.asarray(beyond - np.log1p(-self.bend * held) / self.bend)

    def apply(self, true: Array) -> Floats:
        """Return the absorbance that would be measured."""
        if self.stray:
            return np.asarray(-np.log1p((1 - self.stray) * np.expm1(-true)))
        return np.asarray(-np.expm1(-self.bend * true) / self.bend if self.bend else true)

    def stretch(self, measured: Array) -> Floats:
        """Return the slope of `undo`, by which it multiplies noise."""
        held = np.minimum(measured, self._limit) if self else np.zeros_like(measured)
        return np.asarray(1 / (1 - (self.stray * np.exp(held) if self.stray else self.bend * held)))

    @property
    def _limit(self) -> float:
        lost = 1 - 1 / _STEEPEST
        return float(np.log(lost / self.stray) if self.stray else lost / self.bend)


@dataclass(frozen=True, eq=False)
class Instrument:
    """The terms that all pixels share, as found in the stack itself.

    Attributes
    ----------
    response : Response
    row_gain : (frame, y) array, optional
        The logarithm of each row's gain, where the beam flickered.
    additive : bool
        Whether a gain adds to the data, as it does to optical density, or multiplies it.
    """

    response: Response = Response()
    row_gain: Floats | None = None
    additive: bool = False

    def correct(self, measured: Array, gain: Floats | None = None) -> Floats:
        """Return readings without the response and without `gain`, the part of `row_gain` that goes with each."""
        if gain is not None:
            measured = measured + gain if self.additive else measured * np.exp(-gain)
        return self.response.undo(measured)

    def image(self, measured: Array, frame: int, rows: slice = slice(None)) -> Floats:
        """Return some `rows` of a frame, corrected."""
        return self.correct(np.asarray(measured), None if self.row_gain is None else self.row_gain[frame, rows, None])

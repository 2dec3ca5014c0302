"""The running sums of a masked, weighted least-squares fit of many pixels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, get_args

import numpy as np

from ..data import Array, Floats, Ints, Mask
from .compiled import kernel

_TILE = 512  # pixels whose sums stay in the fastest cache while the frames pass

# How the variance of a reading depends on its absorbance a: not at all, as a, or as exp(a).
NoiseLaw = Literal["constant", "linear", "exponential"]


class Noisy(Protocol):
    """An image whose readings have `gain` times the variance that its `law` gives, times ``exp(growth * reading)``."""

    @property
    def gain(self) -> float: ...  # noqa: D102
    @property
    def growth(self) -> float: ...  # noqa: D102
    @property
    def law(self) -> NoiseLaw: ...  # noqa: D102


@dataclass(frozen=True)
class Equation:
    """What one plane adds to a fit: its weight, and the value of each term at its energy."""

    plane: Noisy
    weight: float
    terms: tuple[float, ...]


def equations(planes: Sequence[Noisy], weights: Floats, basis: Floats) -> list[Equation]:
    """Pair planes with their weights (frame,) and the columns of `basis` (term, frame)."""
    return list(map(Equation, planes, weights.tolist(), map(tuple, basis.T.tolist())))


class NormalEquations:
    """The sums that each pixel's fit needs. A new plane is a rank-one update, and a withdrawn one a downdate.

    Attributes
    ----------
    linear : (term, pixel) array
        The weighted sums of reading times term.
    squares, noise : (pixel,) array
        The weighted sums of the squared readings, and of their variances.
    group : (pixel,) int array
        Pixels that have the same frames masked share a group, and so a Gram matrix.
    """

    def __init__(self) -> None:
        self._reset(0, 0)

    def update(self, wanted: Sequence[Equation], read: Callable[[Any], Floats]) -> None:
        """Bring the sums to those of `wanted`, reading a plane's (pixel,) values only if it came or went."""
        stale = list(self._valid.keys() - wanted)
        if len(stale) * 2 >= len(self._valid):
            self._reset(len(wanted[0].terms), read(wanted[0].plane).size)
        elif stale:
            self._accumulate(stale, read, sign=-1)
            for equation in stale:
                del self._valid[equation]
        if fresh := [equation for equation in wanted if equation not in self._valid]:
            self._accumulate(fresh, read, sign=1)

    @property
    def n_frames(self) -> int:
        """The number of planes in the sums."""
        return len(self._valid)

    def grams(self) -> tuple[Floats, Floats, Ints]:
        """Return each group's Gram matrix (group, term, term), sum of weights, and number of valid frames."""
        valid = np.array(list(self._valid.values())).T
        weights = valid * np.array([equation.weight for equation in self._valid])
        terms = np.array([equation.terms for equation in self._valid])
        outer = (terms[:, :, None] * terms[:, None, :]).reshape(len(terms), -1)
        return (weights @ outer).reshape(-1, *2 * terms.shape[1:]), weights.sum(axis=1), valid.sum(axis=1)

    def _reset(self, n_terms: int, n_pixels: int) -> None:
        self._sums = np.zeros((n_terms + 2, n_pixels))
        self.linear, self.squares, self.noise = self._sums[:-2], self._sums[-2], self._sums[-1]
        self.group = np.zeros(n_pixels, np.intp)
        self._n_groups = 1
        self._valid: dict[Equation, Mask] = {}  # for each equation, the groups in which it is valid

    def _accumulate(self, batch: list[Equation], read: Callable[[Any], Floats], sign: int) -> None:
        values = np.array([read(equation.plane) for equation in batch], dtype=np.float32)
        weights = sign * np.array([equation.weight for equation in batch])
        gains = np.array([(equation.plane.gain, equation.plane.growth) for equation in batch])
        law = get_args(NoiseLaw).index(batch[0].plane.law)
        masked = _add(self._sums, values, np.array([equation.terms for equation in batch]), weights, gains, law)
        if sign > 0:
            self._regroup(batch, values, masked)

    def _regroup(self, batch: list[Equation], values: Floats, masked: Mask) -> None:
        """Split the groups by which of the new planes their pixels lack."""
        if not masked.any():
            self._valid.update(dict.fromkeys(batch, np.ones(self._n_groups, bool)))
            return
        before = self.group.copy()
        members = _split(self.group, self._n_groups, values, masked)
        self._n_groups = len(members)
        self._valid = {equation: valid[before[members]] for equation, valid in self._valid.items()}
        self._valid.update(zip(batch, np.isfinite(values[:, members]), strict=True))


@kernel
def _add(sums: Array, values: Array, terms: Array, weights: Array, gains: Array, law: int) -> Array:
    """Add (frame, pixel) values to the sums, and return which frames hold NaN."""
    n_frames, n_pixels = values.shape
    masked = np.zeros(n_frames, np.bool_)
    tile = np.empty(_TILE)
    for start in range(0, n_pixels, _TILE):
        stop = min(start + _TILE, n_pixels)
        squares, noise = sums[-2, start:stop], sums[-1, start:stop]
        for frame in range(n_frames):
            readings, weight, gain, growth = values[frame, start:stop], weights[frame], gains[frame, 0], gains[frame, 1]
            n_masked = 0
            for pixel in range(stop - start):
                valid = readings[pixel] == readings[pixel]
                value = np.float64(readings[pixel]) if valid else 0.0
                n_masked += not valid
                tile[pixel] = value
                squares[pixel] += weight * value * value
                stretch = relative_variance(growth * value, 2) if growth else 1.0
                noise[pixel] += weight * gain * stretch * relative_variance(value, law) if valid else 0.0
            masked[frame] |= n_masked > 0
            for term in range(terms.shape[1]):
                linear, factor = sums[term, start:stop], weight * terms[frame, term]
                for pixel in range(stop - start):
                    linear[pixel] += factor * tile[pixel]
    return masked


@kernel
def relative_variance(absorbance: float, law: int) -> float:
    """Return what the noise law at index `law` of `NoiseLaw` gives for one reading."""
    power = 1.0 + absorbance / 64  # its 64th power is close enough to exp, and unlike exp it vectorises
    for _ in range(6):
        power *= power
    return 1.0 if law == 0 else absorbance if law == 1 else power


@kernel
def _split(group: Array, n_groups: int, values: Array, masked: Array) -> Array:
    """Renumber `group` in place so that its members also share their NaNs, and return one member of each."""
    members = np.empty(len(group), np.intp)
    for frame in np.flatnonzero(masked):
        numbers = np.full(2 * n_groups, -1)
        n_groups = 0
        for pixel in range(len(group)):
            key = 2 * group[pixel] + np.isnan(values[frame, pixel])
            if numbers[key] < 0:
                numbers[key], members[n_groups] = n_groups, pixel
                n_groups += 1
            group[pixel] = numbers[key]
    return members[:n_groups]

"""Whether two images at one energy show the same place, where nothing but the images can tell."""

from itertools import product
from typing import NamedTuple, Self

import numpy as np

from beamline_analysis.data import Array, Frame

# Drift and its correction move a field by a part of its width. Neighbouring tiles overlap by far less than this.
OVERLAP = 0.75
# Two images of one place agree far better than this.
UNLIKE = 0.2
_SIGMAS = 6
_SAMPLES, _CELLS = 128, 32  # along an axis


class Likeness(NamedTuple):
    """An image over its monitor: its mean with the error, and a thumbnail. An image that was cut short is like any."""

    mean: float
    error: float
    thumbnail: Array

    @classmethod
    def of(cls, frame: Frame) -> Self:
        step = max(min(frame.data.shape) // _SAMPLES, 1)
        values = np.asarray(frame.data[::step, ::step], float)
        monitor = next((given for given in (frame.flat, frame.i0) if given is not None), 1.0)
        monitor = np.atleast_2d(monitor)[::step, ::step]
        is_image = monitor.shape == values.shape
        valid = np.isfinite(values) & np.isfinite(monitor) if is_image else np.isfinite(values)
        scale = float(np.mean(monitor[valid] if is_image else monitor)) if valid.mean() > 0.8 else 0.0
        if not scale > 0:
            return cls(np.nan, np.nan, np.empty((0, 0), np.float32))
        known = values[valid] / scale
        thumbnail = _binned(np.where(valid, values / scale, np.nan))
        return cls(float(known.mean()), float(known.std() / np.sqrt(known.size)), thumbnail)

    def differs_from(self, other: "Likeness") -> bool:
        """Return whether the means differ, or else the pictures do at every shift that drift could make."""
        level, error = max(abs(self.mean), abs(other.mean)), np.hypot(self.error, other.error)
        if abs(self.mean - other.mean) > max(UNLIKE * level, _SIGMAS * error):
            return True
        one, two = self.thumbnail, other.thumbnail
        if one.shape != two.shape or min(one.shape) < 4:
            return False
        (ny, nx), reaches = one.shape, (int(np.ceil((1 - OVERLAP) * size)) for size in one.shape)
        shifts = product(*(sorted(range(-reach, reach + 1), key=abs) for reach in reaches))
        return all(_differ(one[_part(y, ny), _part(x, nx)], two[_part(-y, ny), _part(-x, nx)]) for y, x in shifts)


def _binned(image: Array) -> Array:
    (ny, dy), (nx, dx) = ((size // (step := -(-size // _CELLS)), step) for size in image.shape)
    cells = image[: ny * dy, : nx * dx].reshape(ny, dy, nx, dx)
    with np.errstate(invalid="ignore"):
        return np.asarray(np.nansum(cells, (1, 3)) / np.isfinite(cells).sum((1, 3)), np.float32)


def _part(shift: int, size: int) -> slice:
    return slice(max(shift, 0), size + min(shift, 0))


def _differ(one: Array, two: Array) -> bool:
    """Compare by products of diagonal neighbours, to which noise, spikes and the beam's flicker add nothing."""
    difference, total = _products(one - two), _products((one + two) / 2)
    if not difference.size:
        return False
    return bool(difference.mean() > UNLIKE**2 * abs(total.mean()) and difference.mean() > _SIGMAS * _error(one - two))


def _products(image: Array) -> Array:
    products: Array = image[1:, 1:] * image[:-1, :-1]
    return products[np.isfinite(products)]


def _error(difference: Array) -> float:
    """Return the scatter of the mean product, were the difference all noise."""
    return float(np.nanmean(difference**2) / np.sqrt(np.isfinite(difference).sum()))

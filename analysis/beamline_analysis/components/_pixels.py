"""Check a stack and flatten it to pixels, for every method in this package."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..data import MAX_COMPONENTS, Array, Floats, InputError, Ints, Mask


@dataclass(frozen=True, eq=False)
class Pixels:
    """The energies and pixels of a stack that have any finite value.

    Attributes
    ----------
    values : (kept energy, kept pixel) float64 array
        Zero where not `valid`.
    valid : bool array like `values`, optional
        None when every value is.
    energies : (energy,) bool array
    kept : (...) bool array
    """

    values: Floats
    valid: Mask | None
    energies: Mask
    kept: Mask

    def filled(self) -> Floats:
        """Return `values`, with each gap filled by the mean spectrum scaled to that pixel."""
        if self.valid is None:
            return self.values
        mean = self.values.sum(axis=1) / self.valid.sum(axis=1)
        squares = mean**2 @ self.valid
        return np.where(self.valid, self.values, np.outer(mean, mean @ self.values / np.where(squares, squares, 1)))

    def as_images(self, rows: Array, blank: float = np.nan) -> Array:
        """Turn (row, kept pixel) into (row, ...)."""
        images = np.full((len(rows), *self.kept.shape), blank, rows.dtype)
        images.reshape(len(rows), -1)[:, self.kept.ravel()] = rows
        return images

    def as_spectra(self, rows: Floats) -> Floats:
        """Turn (row, kept energy) into (row, energy), NaN at the energies that have no data."""
        spectra = np.full((len(rows), self.energies.size), np.nan)
        spectra[:, self.energies] = rows
        return spectra

    def take_spectra(self, spectra: ArrayLike, name: str, count: int | None = None) -> Floats:
        """Check a user's (component, energy) array, and return it at the kept energies."""
        given = np.asarray(spectra, dtype=float)
        expected = (len(np.atleast_2d(given)) if count is None else count, self.energies.size)
        if given.shape != expected:
            raise InputError(f"{name} has shape {given.shape}; expected (component, energy) = {expected}")
        if not np.isfinite(given := given[:, self.energies]).all():
            raise InputError(f"{name} holds NaN or infinity; give a value at every measured energy")
        return given


def flatten(data: ArrayLike) -> Pixels:
    """Return the pixels of (energy, ...) `data`."""
    stack = np.asarray(data, dtype=float)
    if stack.ndim < 2 or not stack.size:
        raise InputError(f"data has shape {stack.shape}; give (energy, pixel) or (energy, y, x)")
    values = stack.reshape(len(stack), -1)
    valid = np.isfinite(values)
    energies, kept = valid.any(axis=1), valid.any(axis=0)
    if not kept.any():
        raise InputError("data has no finite value; check its I0 and its masks")
    if not (kept.all() and energies.all()):
        values, valid = values[energies].compress(kept, axis=1), valid[energies].compress(kept, axis=1)
    kept = kept.reshape(stack.shape[1:])
    if valid.all():
        return Pixels(np.ascontiguousarray(values), None, energies, kept)
    return Pixels(np.where(valid, values, 0), valid, energies, kept)


def check_count(count: int, name: str) -> None:
    """Refuse a number of components or clusters that is out of range."""
    if not isinstance(count, int | np.integer) or not 1 <= count <= MAX_COMPONENTS:
        raise InputError(f"{name} is {count!r}; give a whole number from 1 to {MAX_COMPONENTS}")


def sample_pixels(values: Array, size: int) -> Array:
    """Return at most `size` columns, evenly spread."""
    n_pixels = values.shape[1]
    return values if n_pixels <= size else values.take((_spread(size) * n_pixels).astype(int), axis=1)


def draw_pixels(chance: Floats, size: int) -> Ints:
    """Return `size` rising indices, each as often as its share of `chance` says."""
    cumulative = np.cumsum(chance)
    return np.asarray(np.searchsorted(cumulative, _spread(size) * cumulative[-1]))


def _spread(size: int) -> Floats:
    """Return one point in each of `size` parts of 0 to 1, placed by the golden ratio to follow no row of an image."""
    return np.asarray((np.arange(size) + (0.5 + np.arange(size) * (5**0.5 - 1) / 2) % 1) / size)

"""The spectra that pools may be made of: references as this beamline sees them, and how far off each may be."""

from collections.abc import Sequence

import numpy as np

from ..data import Ints
from ..data.arrays import Floats
from ..data.edge import find_edge
from ..data.library import Library
from ..data.priors import Priors

_FINE = 4  # points of the table in a step
_BLUR_STEPS = 1.5
_MAX_POINTS = 20_000
_SAME_CHANGE = 0.25  # of what a shift does to a spectrum, which a mixture may leave and still be the same change
_FRAMES_FOR_SLOPE = 7
_MOST_TILTED = 2.0  # hundreds of steps; a reference that reaches farther was normalised over that range
_ROUGH = 0.1  # of the ripple's variance, which is not smooth
_FLOOR = 0.1  # of the mean square, added to the spectrum's: errors do not vanish below the edge


class References:
    """A library on a fine grid, with each spectrum less its pre-edge level and scaled to a mean square of one.

    Attributes
    ----------
    sizes : (reference,) array
        What each was divided by.
    step_ev : float
        The usual step of a scan at this edge.
    """

    def __init__(self, library: Library, priors: Priors) -> None:
        from scipy.ndimage import gaussian_filter1d

        self.library, self.priors = library, priors
        edge = find_edge(library.energy_ev, library.spectra)
        low, high = library.energy_ev[[0, -1]]
        self.step_ev, self._middle_ev = edge.step_ev, edge.middle_ev
        self._past_ev = edge.past_ev
        self._grid_ev = np.linspace(low, high, min(int(_FINE * (high - low) / self.step_ev) + 2, _MAX_POINTS))
        self._pitch_ev = float(self._grid_ev[1] - self._grid_ev[0])
        spectra = library.sample(self._grid_ev)
        # What a reference absorbs below the edge is its own matrix, which the specimen need not share.
        spectra = spectra - np.median(spectra[:, self._grid_ev <= max(edge.onset_ev, low)], axis=1, keepdims=True)
        self._near = (self._grid_ev > edge.onset_ev - 10 * self.step_ev) & (
            self._grid_ev < edge.middle_ev + edge.width_ev
        )
        self.sizes: Floats = np.sqrt(np.mean(spectra[:, self._near] ** 2, axis=1)).clip(1e-30)
        spectra = spectra / self.sizes[:, None]

        def smooth(steps: float, order: int = 0) -> Floats:
            return np.asarray(
                gaussian_filter1d(spectra, steps * self.step_ev / self._pitch_ev, order=order, mode="nearest")
            )

        # What a shift by one step and a blur add. Neither follows the noise in a reference.
        moved, blurred = -smooth(0.5, order=1) * self.step_ev / self._pitch_ev, smooth(_BLUR_STEPS) - smooth(0.3)
        self._table = np.stack([spectra, moved, blurred], axis=-1)

    def at(self, energy_ev: Floats, offset_ev: Floats | float, rows: Ints | None = None) -> Floats:
        """Return (3, ..., reference, energy): the spectra, and what a step's shift and a unit of blur add to them.

        `offset_ev` (...) goes with the `rows` (..., reference) of the library. The spectra's ends are held.
        """
        rows = np.arange(len(self.sizes)) if rows is None else rows
        place = (energy_ev - np.asarray(offset_ev)[..., None, None] - self._grid_ev[0]) / self._pitch_ev
        place = place.clip(0, len(self._grid_ev) - 1.000001)
        below, share = place.astype(int), (place % 1)[..., None]
        lower, upper = self._table[rows[..., None], below], self._table[rows[..., None], below + 1]
        return np.asarray(np.moveaxis(lower + share * (upper - lower), -1, 0))

    def spectra(self, energy_ev: Floats, offset_ev: float) -> Floats:
        """Return the (reference, energy) spectra in the library's own units."""
        grid_ev = self.library.energy_ev
        return self.library.sample(np.clip(energy_ev - offset_ev, grid_ev[0], grid_ev[-1]))

    def mimic(self, reference: int, shifts_ev: Sequence[float]) -> int | None:
        """Return another reference whose admixture looks like a move of this one by one of `shifts_ev`, if any does."""
        energy_ev = self._grid_ev[self._near][::_FINE]
        spectra, _, blurred = self.at(energy_ev, 0.0)
        free = np.linalg.qr(np.array([np.ones(len(energy_ev)), blurred[reference]]).T).Q
        spectra = spectra - spectra @ free @ free.T
        for shift_ev in shifts_ev:
            moved = self.at(energy_ev, shift_ev, np.array([reference]))[0, 0]
            moved = moved - free @ (free.T @ moved)
            pairs = np.stack(np.broadcast_arrays(spectra[reference], spectra), axis=1)
            weights = np.linalg.pinv(pairs.mT) @ moved
            misfit = np.sum((np.einsum("pk,pke->pe", weights, pairs) - moved) ** 2, axis=1)
            misfit[(weights < -0.05).any(axis=1)] = np.inf
            if misfit.min() < _SAME_CHANGE**2 * misfit[reference] < np.inf:
                return int(misfit.argmin())
        return None

    def blur_of(self, width_ev: float) -> float:
        """Return the blur of a Gaussian with this standard deviation; a negative one sharpens."""
        return width_ev * abs(width_ev) / (_BLUR_STEPS * self.step_ev) ** 2

    def width_of(self, blur: float) -> float:
        """Return the inverse of `blur_of`."""
        return float(np.sign(blur) * np.sqrt(abs(blur)) * _BLUR_STEPS * self.step_ev)

    def shows_slope(self, energy_ev: Floats, offset_ev: float) -> bool:
        """Return whether these energies reach far enough past the edge to tell it from a sloping background."""
        beyond_ev = float(energy_ev.max(initial=-np.inf)) - offset_ev - self._past_ev
        return len(energy_ev) >= _FRAMES_FOR_SLOPE and beyond_ev > 10 * self.step_ev

    def ramp(self, energy_ev: Floats) -> Floats:
        """Return a line that rises by one in 100 steps."""
        return np.asarray((energy_ev - self._middle_ev) / (100 * self.step_ev))

    def error(self, energy_ev: Floats, offset_ev: float) -> Floats:
        """Return the (energy, energy) covariance of the difference between a reference and its phase."""
        priors, (spectra, moved, blurred) = self.priors, self.at(energy_ev, offset_ev)
        apart = (energy_ev[:, None] - energy_ev) / (priors.ripple_steps * self.step_ev)
        correlation = (1 - _ROUGH) * np.exp(-0.5 * apart**2) + _ROUGH * np.eye(len(energy_ev))
        sigma = priors.ripple * np.sqrt(np.mean(spectra**2, axis=0) + _FLOOR)
        tallest = np.abs(self._table[..., 0]).max(axis=1, keepdims=True).clip(1.5)
        modes = np.vstack(
            [
                priors.shift_steps * moved,
                priors.blur * blurred,
                priors.saturation * 1.5 * spectra**2 / tallest,
                priors.tilt * spectra * self.ramp(energy_ev).clip(-_MOST_TILTED, _MOST_TILTED),
            ]
        )
        return np.asarray(
            np.outer(sigma, sigma) * correlation + modes.T @ modes / len(spectra) * (1 + np.exp(-0.5 * apart**2)) / 2
        )

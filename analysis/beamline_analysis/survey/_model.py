"""Learn a specimen's spectra from a few pixels, choose the energies of the full images, and complete the stack.

A pixel's spectrum is the mean, plus a few components with standard normal weights, plus independent noise at each
energy: factor analysis. The completed stack is that model's expectation, given the images.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data import Advice, CompletedStack, Floats, InputError, Ints, Mask, Request
from ..noise import find_spikes
from ..selection.optimal import choose
from ..solver import masked_grams

Energies = Sequence[float] | Floats

_NOISE_ROUNDS = 10
_FILL_ROUNDS = 4
_NOISE_FLOOR = 1e-8  # of the mean square: the noise that is assumed where none is found
_SINGLE_ENERGY_TERMS = 32


@dataclass(frozen=True, eq=False)
class SurveyModel:
    """What the survey pixels say about the spectra of all pixels.

    Attributes
    ----------
    energy_ev : (energy,) array
        Rising.
    mean : (energy,) array
    components : (component, energy) array
        The ways in which spectra vary, each scaled to one standard deviation.
    variance : (energy,) array
        What the components leave unexplained, which is mostly noise.
    n_pixels : int
        How many spectra the model was learned from.
    """

    energy_ev: Floats
    mean: Floats
    components: Floats
    variance: Floats
    n_pixels: int

    def advise(self, taken_ev: Energies, candidates_ev: Energies, remaining: int) -> Advice:
        """Return the next energy to image, of the `remaining` that together leave the least error in the stack.

        The chosen energies are advised in rising order, so that the monochromator moves one way.
        """
        taken, candidates = np.asarray(taken_ev, float), np.unique(np.asarray(candidates_ev, float))
        candidates = candidates[self._covers(candidates) & ~np.isin(self._snap(candidates), self._snap(taken))]
        if remaining < 1:
            return Advice(None, "every image of the budget is taken")
        if not candidates.size:
            return Advice(None, "no surveyed energy is left to image")
        taken = taken[self._covers(taken)]
        # An image also settles what no component explains at its own energy, so the largest such parts are terms.
        own = np.argsort(self.variance)[-_SINGLE_ENERGY_TERMS:]
        terms = np.vstack([self.components, np.diag(np.sqrt(self.variance))[own]])
        noise = self.variance.copy()
        noise[own] *= 1e-3
        offered = self._snap(np.concatenate([taken, candidates]))
        basis, variance = self._sample(terms, offered), self._sample(noise[None], offered)[0]
        count = min(remaining, len(candidates))
        chosen = choose(basis, variance, np.eye(len(terms)), terms @ terms.T, count, range(len(taken)))
        plan = np.sort(candidates[chosen - len(taken)])
        error = self.expected_error(np.concatenate([taken, plan]))
        return Advice(
            Request(float(plan[0])),
            f"one of {len(taken) + count} images expected to complete the stack to {error:.1%}, "
            f"by {len(self.components)} components of {self.n_pixels} survey pixels",
        )

    def expected_error(self, measured_ev: Energies) -> float:
        """Return the relative Frobenius error, noise included, expected of a stack completed from these images."""
        measured = np.asarray(measured_ev, float)
        _, basis, weights = self._at(measured)
        doubt = np.linalg.inv(np.eye(len(basis)) + basis * weights @ basis.T)
        errors = (self.components * (doubt @ self.components)).sum(0) + self.variance
        errors[self._own(measured)[0]] = 0
        return float(np.sqrt(errors.sum() / (self.mean**2 + (self.components**2).sum(0) + self.variance).sum()))

    def complete(self, measured_ev: Energies, data: Floats) -> CompletedStack:
        """Estimate the stack at every surveyed energy, pixel by pixel, from images at a few.

        Parameters
        ----------
        measured_ev : (frame,) array
            Images outside the surveyed range are given no weight.
        data : (frame, y, x) array
            In the units of the survey, NaN where masked.

        Returns
        -------
        CompletedStack
            The first term is a constant map. The others are the images, with masked readings estimated from the
            pixel's other frames. A pixel with no valid frame is NaN. The spectra depend on `measured_ev` alone.
        """
        measured = np.asarray(measured_ev, float)
        if not 0 < len(measured) == len(data):
            raise InputError(f"there are {len(data)} images and {len(measured)} energies; give one energy per image")
        mean, basis, weights = self._at(measured)
        gain = np.linalg.solve(np.eye(len(basis)) + basis * weights @ basis.T, basis * weights)
        spectra = gain.T @ self.components
        energies, frames = self._own(measured)
        spectra[:, energies] = np.eye(len(measured))[:, frames]
        maps = np.ones((1 + len(data), data[0].size), np.float32)
        maps[1:] = data.reshape(maps[1:].shape)
        empty = ~np.isfinite(maps[1:]).any(0)
        _fill(maps[1:], mean, basis, weights)
        maps[:, empty] = np.nan
        spectra = np.vstack([self.mean - mean @ spectra, spectra])
        return CompletedStack(self.energy_ev, spectra, maps.reshape(len(maps), *data.shape[1:]))

    def _at(self, energy_ev: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the components and the weight of a reading at each energy."""
        rows = self._sample(np.vstack([self.mean, self.variance, self.components]), self._snap(energy_ev))
        return rows[0], rows[2:], self._covers(energy_ev) / rows[1]

    def _sample(self, rows: Floats, energy_ev: Floats) -> Floats:
        return np.array([np.interp(energy_ev, self.energy_ev, row) for row in rows])

    def _snap(self, energy_ev: Floats) -> Floats:
        """Move onto a surveyed energy each read-back that is within a quarter of a step of it."""
        gaps = np.diff(self.energy_ev) if len(self.energy_ev) > 1 else np.zeros(1)
        steps = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
        nearest = np.abs(energy_ev[:, None] - self.energy_ev).argmin(1)
        snapped = self.energy_ev[nearest]
        return np.where(np.abs(energy_ev - snapped) <= steps[nearest] / 4, snapped, energy_ev)

    def _covers(self, energy_ev: Floats) -> Mask:
        snapped = self._snap(energy_ev)
        return np.asarray((snapped >= self.energy_ev[0]) & (snapped <= self.energy_ev[-1]))

    def _own(self, measured_ev: Floats) -> tuple[Ints, Ints]:
        """Return the indices of the surveyed energies that were imaged, and of their images."""
        _, energies, frames = np.intersect1d(self.energy_ev, self._snap(measured_ev), return_indices=True)
        return energies, frames


def learn_survey(energy_ev: Energies, spectra: Floats) -> SurveyModel:
    """Learn the components, their number and the noise from the survey pixels.

    Parameters
    ----------
    energy_ev : (energy,) array
    spectra : (energy, pixel) array
        Absorbance, NaN where masked. Energies, and then pixels, that have under half as many valid readings as
        the best are left out. Spikes are masked.

    Returns
    -------
    SurveyModel
    """
    energies = np.asarray(energy_ev, float)
    if spectra.ndim != 2 or energies.shape != spectra.shape[:1]:
        raise InputError(f"the survey has shape {spectra.shape} for {energies.size} energies; give (energy, pixel)")
    valid = np.isfinite(spectra) & np.isfinite(energies)[:, None]
    if not valid.any():
        raise InputError("the survey has no valid reading; check the detector and I0, and survey again")
    rows = np.flatnonzero(2 * valid.sum(1) >= valid.sum(1).max())
    columns = 2 * valid[rows].sum(0) >= valid[rows].sum(0).max()
    rows = rows[valid[rows][:, columns].any(1)]
    rows = rows[np.argsort(energies[rows], kind="stable")]
    readings, valid = spectra[rows][:, columns].astype(float), valid[rows][:, columns]
    valid &= ~_spikes(_mean_filled(readings, valid))
    readings[~valid] = np.nan
    mean, components, variance = _factorise(_mean_filled(readings, valid))
    for _ in range(0 if valid.all() else _FILL_ROUNDS):
        filled = readings.copy()
        _fill(filled, mean, components, 1 / variance)
        mean, components, variance = _factorise(filled)
    # Filled readings have no noise of their own.
    return SurveyModel(energies[rows], mean, components, variance / valid.mean(1), readings.shape[1])


def _mean_filled(readings: Floats, valid: Mask) -> Floats:
    return np.where(valid, readings, readings.mean(1, where=valid, keepdims=True))


def _spikes(spectra: Floats) -> Mask:
    """Find the glitches in (energy, pixel) spectra, each of which would pass for a component and claim an image.

    A survey has close energies and no close pixels, so a reading's neighbours are those in its own spectrum.
    """
    smooth = np.median([np.roll(spectra, step, axis=0) for step in (-1, 0, 1)], axis=0)
    spiked = find_spikes(spectra, smooth, np.ones(len(spectra), bool), np.ones(spectra.shape[1], bool))
    return np.asarray(spiked & (np.abs(spectra - smooth) > np.ptp(smooth, axis=0)))  # a real peak is not so tall


def _factorise(spectra: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mean, components and noise variance, by principal components of spectra whitened by their misfit."""
    n_energies, n_pixels = spectra.shape
    mean = spectra.mean(1)
    centred = spectra - mean[:, None]
    covariance = centred @ centred.T / max(n_pixels - 1, 1)
    floor = _NOISE_FLOOR * (np.mean(spectra**2) or 1.0)
    variance = np.full(n_energies, floor)
    for _ in range(_NOISE_ROUNDS):
        scale = np.sqrt(variance)
        powers, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        rank = _rank(powers[::-1], n_pixels)
        vectors = vectors[:, ::-1][:, :rank]
        components = (vectors * np.sqrt(powers[::-1][:rank].clip(0))).T * scale
        # The components also absorb a share of the noise, along the energies and along the pixels.
        left = np.maximum(1 - (vectors**2).sum(1), 0.05) * max(1 - rank / n_pixels, 0.05)
        variance = np.maximum((covariance.diagonal() - (components**2).sum(0)) / left, floor)
    return mean, components, variance


def _rank(powers: Floats, n_pixels: int) -> int:
    """Count the falling, whitened eigenvalues above Gavish and Donoho's threshold for noise of unknown level."""
    short, long = sorted((len(powers), max(n_pixels - 1, 1)))
    aspect = short / long
    factor = 0.56 * aspect**3 - 0.95 * aspect**2 + 1.82 * aspect + 1.43
    return max(1, int(np.count_nonzero(powers > max(factor**2 * float(np.median(powers[:short])), 1.0))))


def _fill(data: Floats, mean: Floats, basis: Floats, weights: Floats) -> None:
    """Replace the masked readings of (frame, pixel) `data` by their expectation given each pixel's valid ones."""
    pixels = np.flatnonzero(~np.isfinite(data).all(0))
    for start in range(0, len(pixels), 16384):  # each pixel of a block holds a matrix
        block = pixels[start : start + 16384]
        values = data[:, block]
        valid = np.isfinite(values)
        grams, group = masked_grams(basis, weights, valid)
        evidence = basis * weights @ np.where(valid, values - mean[:, None], 0)
        amounts = np.einsum("pij,jp->ip", np.linalg.inv(grams + np.eye(len(basis)))[group], evidence)
        data[:, block] = np.where(valid, values, mean[:, None] + basis.T @ amounts)

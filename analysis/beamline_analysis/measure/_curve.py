"""The linear step of measuring an edge: from readings at any energies to a fine curve without its pre-edge, and a jump.

The readings are interpolated as a Gaussian process. Unlike a spline, that does not swing between energies that are far
apart, and it can follow a library's shapes there. Lengths are in an `Edge`'s steps, so that any edge is treated alike.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..data import Floats, InputError, Library
from ..data.edge import Edge, find_edge

_FEWEST_ENERGIES = 4
_BELOW, _ABOVE, _FINE = 20, 30, 0.5  # the curve's reach about the middle of the rise, and its spacing
_LEAD = 6  # how far below the middle a scan must start
_PRE_EDGE, _POST_EDGE = 10, 20  # how far from the middle each begins, at least
_LONG = 100  # a shorter post-edge is all oscillation, and shows no slope
_WINDOW_POINTS = 96
# What is expected of a spectrum whose jump is one.
_FEATURE_WIDTH, _FEATURE_HEIGHT, _RIPPLE, _ROUGHNESS, _SLOPE = 7.0, 0.4, 0.01, 0.008, 0.001
_SPARSE = 40  # with more energies, a library has nothing to add
_OFFSETS, _SHIFTS, _SPREAD = np.arange(-8.0, 9, 2), np.linspace(-4, 4, 9), 1.5
_FOREIGN = 0.1  # how much of a feature a fitting library may lack


@dataclass(frozen=True, eq=False)
class Curve:
    """Weights that turn (frame,) readings into the absorbance above the pre-edge line on `grid_ev`, and the jump."""

    grid_ev: Floats
    weights: Floats  # (grid + 1, frame), with the jump last

    @classmethod
    def of(cls, energy_ev: Floats, typical: Floats, library: Library | None = None) -> Self | None:
        """Lay the curve over the edge of a `typical` spectrum, or return None if the energies span none."""
        if (edge := _spanned(energy_ev, typical)) is None:
            return None
        x = (energy_ev - edge.middle_ev) / edge.step_ev
        onset = min((edge.onset_ev - edge.middle_ev) / edge.step_ev, -_PRE_EDGE)
        grid = np.arange(max(-_BELOW, x.min()), min(_ABOVE, x.max()), _FINE)
        before = np.linspace(min(x.min(), onset - _PRE_EDGE), onset, _WINDOW_POINTS)
        # The first oscillations are the strongest, so a long scan leaves them out.
        after = np.linspace(np.clip(_POST_EDGE, x.max() / 3, 0.8 * x.max()), x.max(), _WINDOW_POINTS)
        filled = _interpolation(np.concatenate([grid, before, after]), x, typical, edge, onset, library)
        on_grid, on_before, on_after = np.split(filled, [len(grid), len(grid) + len(before)])
        base = np.polynomial.polynomial.polyfit(before, on_before, 1)
        above = on_after - base[0] - np.outer(after, base[1])
        jump = np.polynomial.polynomial.polyfit(after, above, int(np.ptp(after) > _LONG))[0]
        return cls(edge.middle_ev + edge.step_ev * grid, np.vstack([on_grid - base[0] - np.outer(grid, base[1]), jump]))


def _spanned(energy_ev: Floats, typical: Floats) -> Edge | None:
    if len(energy_ev) < _FEWEST_ENERGIES:
        return None
    order = np.argsort(energy_ev)
    try:
        edge = find_edge(energy_ev[order], typical[None, order])
    except InputError:  # it never rises
        return None
    spans = energy_ev.min() <= edge.middle_ev - _LEAD * edge.step_ev and energy_ev.max() >= edge.past_ev
    return edge if spans else None


def _interpolation(
    wanted: Floats, x: Floats, typical: Floats, edge: Edge, onset: float, library: Library | None
) -> Floats:
    """Return the (wanted, x) weights, under the prior that makes the typical spectrum likeliest."""
    every = np.concatenate([x, wanted])
    rise = (1 + np.tanh(every / 4)) / 2
    height = _RIPPLE + _FEATURE_HEIGHT * np.clip(1 - every / onset, 0, 1) / (1 + (every.clip(0) / _POST_EDGE) ** 2)
    apart = np.abs(every[:, None] - x) * (np.sqrt(5) / _FEATURE_WIDTH)
    features = np.outer(height, height[: len(x)]) * (1 + apart + apart**2 / 3) * np.exp(-apart)

    def products(shapes: Floats) -> Floats:
        return np.asarray(shapes.T @ shapes[:, : len(x)])

    # The level and the jump are all but free, so that neither the background nor the thickness moves the edge.
    trend = products(np.array([np.full_like(every, 100), 5 * _SLOPE * every, _SLOPE * every.clip(0) / 3]))
    priors = [trend + features + products(10 * rise[None])]
    if library is not None and len(x) <= _SPARSE:
        own = trend + _FOREIGN**2 * (features + products(rise[None]))
        priors += [own + products(_family(library, edge, every - offset)) for offset in _OFFSETS]
    rough = _ROUGHNESS**2 * np.eye(len(x))
    scaled = (typical - typical.min()) / np.ptp(typical)
    best = min(priors, key=lambda prior: _surprise(prior[: len(x)] + rough, scaled)) if priors[1:] else priors[0]
    return np.asarray(np.linalg.solve(best[: len(x)] + rough, best[len(x) :].T).T)


def _family(library: Library, edge: Edge, x: Floats) -> Floats:
    """Return the references at small shifts, weighted so that their products are a covariance."""
    heights = np.ptp(library.spectra, axis=1, keepdims=True)
    spectra = library.spectra / np.where(heights > 0, heights, np.inf)  # a flat one is only a level
    if len(spectra) > len(_SHIFTS):  # the leading directions of a large library stand for it
        spectra = np.linalg.eigh(spectra @ spectra.T)[1][:, -len(_SHIFTS) :].T @ spectra
    share = np.exp(-((_SHIFTS / _SPREAD) ** 2) / 2)
    at_ev = edge.middle_ev + edge.step_ev * (x - _SHIFTS[:, None])
    root = np.sqrt(share / share.sum() / len(library.spectra))[:, None]
    return np.vstack([root * np.interp(at_ev, library.energy_ev, spectrum) for spectrum in spectra])


def _surprise(covariance: Floats, values: Floats) -> float:
    return float(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1])

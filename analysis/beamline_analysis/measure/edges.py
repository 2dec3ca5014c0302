"""The edge position, white line and edge jump of spectra, with their errors."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..data import Array, Floats, InputError, Library
from ..solver.compiled import kernel
from ._curve import Curve

DETECTED, _PEAKED = 5.0, 7.0  # standard deviations of a jump, and of a white line without one
_ROUNDING = 1e-5  # of the terms that sum to a jump
_CHUNK = 2048  # spectra, whose curves fit a core's cache


class Edges(NamedTuple):
    """What is measured on each spectrum. Errors are one standard deviation of noise.

    Attributes
    ----------
    edge_ev, edge_error_ev : array
        Where the spectrum passes half of its jump, on the way up to the white line. NaN where there is no edge.
    white_line_ev, white_line_error_ev : array
        Where it is highest. NaN where it has no clear peak near the edge.
    jump, jump_error : array
        The post-edge level less the pre-edge line, in the unit of the spectra. NaN where there is no edge.
    """

    edge_ev: Floats
    edge_error_ev: Floats
    white_line_ev: Floats
    white_line_error_ev: Floats
    jump: Floats
    jump_error: Floats


def measure_edges(
    energy_ev: ArrayLike, spectra: ArrayLike, variance: ArrayLike | None = None, library: Library | None = None
) -> Edges:
    """Measure the edge of each spectrum. All share one pre-edge and one post-edge range, found from their mean.

    Parameters
    ----------
    energy_ev : (frame,) array
    spectra : (frame, ...) array
        Absorbance, NaN where it was not measured.
    variance : (frame, ...) or (frame,) array, or float, optional
        That of each reading. Without it the errors are NaN, and any jump counts as an edge.
    library : Library, optional
        Guides the curve between energies that are far apart, if it resembles the spectra.

    Returns
    -------
    Edges
        Arrays of shape (...), all NaN if the energies do not span an edge.
    """
    energy_ev, spectra = np.asarray(energy_ev, float), np.asarray(spectra, float)
    if energy_ev.ndim != 1 or spectra.shape[:1] != energy_ev.shape:
        raise InputError(f"spectra have shape {spectra.shape} for {energy_ev.size} energies; put the energy first")
    values = spectra.reshape(len(spectra), int(np.prod(spectra.shape[1:])))
    noise = np.broadcast_to(np.transpose(0.0 if variance is None else variance), spectra.T.shape).T.reshape(
        values.shape
    )
    valid = np.isfinite(values) & np.isfinite(noise)
    found = np.full((len(Edges._fields), values.shape[1]), np.nan)
    kinds = np.unique(np.packbits(valid, axis=0), axis=1, return_inverse=True)[1].ravel() if valid.size else valid[:0]
    for kind in np.unique(kinds):  # spectra that lack the same frames
        alike = kinds == kind
        frames = valid[:, alike.argmax()]
        typical = values[frames][:, valid[frames].all(axis=0)].mean(axis=1)
        if curve := Curve.of(energy_ev[frames], typical, library):
            own, spread = values[frames][:, alike], noise[frames][:, alike]
            by_frame = spread.mean(axis=1)
            by_spectrum = spread.mean(axis=0) / max(by_frame.mean(), 1e-300)
            found[:, alike] = read_edges(curve, own, np.diag(by_frame), by_spectrum)
    if variance is None:
        found[1::2] = np.nan
    return Edges(*found.reshape(len(found), *spectra.shape[1:]))


def read_edges(curve: Curve, values: Floats, covariance: Floats, scale: Floats) -> Floats:
    """Return the fields of `Edges` as rows, for (term, spectrum) `values` with this covariance times their `scale`."""
    weights, step_ev = curve.weights, float(curve.grid_ev[1] - curve.grid_ev[0])
    # The noise in what decides each result: the height above half the jump, the slope, and the jump.
    deciding = np.vstack([weights[:-1] - weights[-1] / 2, np.gradient(weights[:-1], axis=0), weights[-1]])
    spread = np.sqrt(np.sum(deciding @ covariance * deciding, axis=1).clip(0))
    found = np.empty((len(Edges._fields), values.shape[1]), values.dtype)
    noise, across = np.sqrt(scale).astype(values.dtype), weights.T.astype(values.dtype)
    least = _ROUNDING * np.abs(across[:, -1]) @ np.abs(values)  # in the jump's unit, which `values` need not have
    for start in range(0, values.shape[1], _CHUNK):
        part = slice(start, start + _CHUNK)
        found[:, part] = _read(values[:, part].T @ across, spread, noise[part], least[part], curve.grid_ev[0], step_ev)
    return found


@kernel
def _read(curves: Array, spread: Array, noise: Array, least: Array, first_ev: float, step_ev: float) -> Array:
    size = curves.shape[1] - 1
    found = np.full((6, len(curves)), np.nan)
    for index in range(len(curves)):
        curve, jump_error = curves[index], spread[-1] * noise[index]
        half = curve[size] / 2
        peak, top = 0, curve[0]
        for point in range(size):
            if curve[point] > top:
                peak, top = point, curve[point]
        has_jump = 2 * half > DETECTED * jump_error + least[index]
        # At an L edge the white line is plain long before the jump is.
        if 0 < peak < size - 1 and (has_jump or top - abs(half) > _PEAKED * spread[peak] * noise[index] + least[index]):
            bend = 2 * top - curve[peak - 1] - curve[peak + 1]
            found[2, index] = first_ev + step_ev * (peak + (curve[peak + 1] - curve[peak - 1]) / (2 * bend))
            found[3, index] = step_ev * noise[index] * spread[size + peak] / bend
        below = peak
        while has_jump and below >= 0 and curve[below] >= half:
            below -= 1
        if 0 <= below < peak:
            slope = curve[below + 1] - curve[below]
            found[0, index] = first_ev + step_ev * (below + (half - curve[below]) / slope)
            found[1, index] = step_ev * noise[index] * spread[below] / slope
            found[4, index], found[5, index] = 2 * half, jump_error
    return found

"""Cluster analysis, and thickness maps by pseudo-inverse."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ..data import Floats, InputError, Ints, Mask
from ..solver import masked_grams, solve_nonnegative
from ..solver.kmeans import kmeans
from ._pixels import check_count, draw_pixels, flatten, sample_pixels
from ._principal import eigenspectra, find_knee

Measure = Literal["distance", "angle"]

_SEARCH_PIXELS = 8192


@dataclass(frozen=True, eq=False)
class Clusters:
    """Pixels grouped by their spectra.

    Attributes
    ----------
    labels : (...) int array
        Index into `spectra`, or -1 where a pixel has no finite value.
    spectra : (cluster, energy) array
        Each cluster's mean, largest cluster first. By angle, thick pixels weigh more.
    maps : (cluster, ...) array
        The thickness of each spectrum, by pseudo-inverse.
    error : (...) array
        The root-mean-square misfit of those maps.
    """

    labels: Ints
    spectra: Floats
    maps: Floats
    error: Floats

    @property
    def negative(self) -> Mask:
        """Where each map has a negative thickness, beyond rounding error: (cluster, ...)."""
        return np.asarray(self.maps < -1e-9 * np.nanmax(np.abs(self.maps)))


def cluster(data: ArrayLike, clusters: int | None = None, *, by: Measure = "distance", seed: int = 0) -> Clusters:
    """Group pixels by k-means on their significant principal components.

    Parameters
    ----------
    data : (energy, ...) array
        For the grouping and the means, a NaN is replaced as in `pca`. The maps leave it out.
    clusters : int, optional
        The default is the knee of the eigenvalues.
    by : {"distance", "angle"}
        Distance tells thick from thin as well as one material from another. Angle ignores thickness.
    seed : int
    """
    if by not in get_args(Measure):
        raise InputError(f"by is {by!r}; choose from {', '.join(get_args(Measure))}")
    if clusters is not None:
        check_count(clusters, "clusters")
    pixels = flatten(data)
    values = pixels.filled()
    eigenvalues, basis = eigenspectra(values)
    knee = find_knee(values, eigenvalues)
    count = clusters or knee
    scores = basis[: max(knee, count)] @ values
    labels = assign(scores, find_centres(sample_pixels(scores, _SEARCH_PIXELS), count, by, seed), by)
    labels = np.argsort(np.argsort(-np.bincount(labels, minlength=count), kind="stable"))[labels]
    spectra = pixels.as_spectra(mean_spectra(values, labels, count, by))
    maps = thickness_maps(spectra, data)
    misfit = pixels.values - spectra[:, pixels.energies].T @ maps[:, pixels.kept]
    error = np.sqrt(np.mean(misfit**2, axis=0, where=True if pixels.valid is None else pixels.valid))
    return Clusters(pixels.as_images(labels[None], -1)[0], spectra, maps, pixels.as_images(error[None])[0])


def thickness_maps(spectra: ArrayLike, data: ArrayLike) -> Floats:
    """Fit (component, energy) `spectra` to (energy, ...) `data` by pseudo-inverse, so that thickness may be negative.

    Returns
    -------
    (component, ...) array
        A pixel with NaN is fitted at its other energies.
    """
    pixels = flatten(data)
    basis = pixels.take_spectra(spectra, "spectra")
    maps = np.linalg.pinv(basis.T) @ pixels.values
    if pixels.valid is not None:
        gaps = ~pixels.valid.all(axis=0)
        grams, group = masked_grams(basis, np.ones(basis.shape[1]), pixels.valid[:, gaps])
        maps[:, gaps] = solve_nonnegative(grams, basis @ pixels.values[:, gaps], group=group, n_free=len(basis))
    return pixels.as_images(maps)


def find_centres(values: Floats, count: int, by: Measure, seed: int, start: Floats | None = None) -> Floats:
    """Return the (cluster, energy) centres of (energy, pixel) `values`, for `assign`."""
    if by == "angle":
        # An empty pixel's direction is noise, so pixels are drawn in proportion to their sum of squares.
        drawn = draw_pixels(np.einsum("ep,ep->p", values, values), values.shape[1])
        return kmeans(unit_rows(values.T[drawn]), count, seed, None if start is None else unit_rows(start))[0]
    return kmeans(values.T, count, seed, start)[0]


def assign(values: Floats, centres: Floats, by: Measure) -> Ints:
    """Return the index of each pixel's nearest centre."""
    centres = unit_rows(centres) if by == "angle" else centres
    return np.asarray((values.T @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1))


def mean_spectra(values: Floats, labels: Ints, count: int, by: Measure) -> Floats:
    """Return each cluster's mean spectrum, or zeros for an empty one."""
    weights = (labels == np.arange(count)[:, None]).astype(float)
    if by == "angle":
        weights *= np.sqrt(np.einsum("ep,ep->p", values, values))
    totals = weights.sum(axis=1, keepdims=True)
    return np.asarray(weights @ values.T / np.where(totals, totals, 1))


def find_spectra(values: Floats, count: int, seed: int, start: Floats | None = None) -> Floats:
    """Return cluster spectra for NNMA: by angle, since clusters by distance mostly divide thick from thin."""
    labels = assign(values, find_centres(values, count, "angle", seed, start), "angle")
    return np.maximum(mean_spectra(values, labels, count, "angle"), 0)


def unit_rows(rows: Floats) -> Floats:
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(norms, norms, 1))

"""Manifold projection image segmentation: group like pixels by PCA, UMAP and DBSCAN, and fit each group's mean."""

import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data import Array, Floats, InputError, Ints, Library
from ..engine.blocks import Block
from ..engine.stage import Prepared
from ..prepare.planes import Plane
from ._job import Weights
from .lasso import LassoFit, fit_lasso
from .normalise import normalisers, require_normaliser

_EMBEDDED = 4000  # pixels; the others only join a cluster
_N_EMBEDDINGS = 2  # embeddings whose weights are averaged, since even rounding changes the layout that UMAP finds
_COMPONENTS = 6  # as in the paper
_NEIGHBOURS = 15
_SMALLEST_CLUSTER = 20
_FEWEST_TO_EMBED = 5 * _SMALLEST_CLUSTER
_RADII = 0.05 * np.sqrt(2) ** np.arange(30)  # UMAP lays out any data at about the same scale
_MOST_UNCLUSTERED = 0.5
_CHANNELS = 0.5  # the spread of all channels together, as a share of the spectra's
_JITTER = 1e-4  # UMAP cannot lay out identical points
_BLOCK = 32768

_Part = tuple[float, Array]  # a weight, and (coordinate, pixel) values


@dataclass(frozen=True, eq=False)
class Segmentation:
    """The result of MPIS.

    Attributes
    ----------
    weights : (reference, y, x) array
        Thickness, in units of the references. Zero without an edge jump, and NaN with too few frames to tell.
    labels : (y, x) int array
        Each pixel's cluster in the last embedding, or -1 without an edge jump.
    embedding : (sample, 2) array
        The UMAP coordinates of a sample of pixels. It is empty if they are so few that each is its own cluster.
    embedded : (sample,) int array
        Those pixels, as indices into the flattened image.
    """

    weights: Floats
    labels: Ints
    embedding: Floats
    embedded: Ints


class MpisFit(LassoFit):
    """`--fit mpis`."""

    @classmethod
    def check(cls, library: Library, energy_ev: Floats | None = None) -> None:
        """Refuse also if UMAP is missing."""
        super().check(library, energy_ev)
        require_umap()

    def weights(self, stack: Prepared, planes: Sequence[Plane], references: Floats) -> Weights:
        """Segment the whole image, and hand each block its rows."""
        energy_ev, data = np.array([plane.energy_ev for plane in planes]), np.array([plane.image for plane in planes])
        position, seed = self.options.mpis_position, self.options.seed
        found = fit_mpis(energy_ev, references, data, channels=stack.channels(), position=position, seed=seed)
        return partial(_rows_of, found.weights)


def _rows_of(weights: Floats, block: Block, planes: Sequence[Plane]) -> Floats:
    return weights[:, block.rows].reshape(len(weights), -1)


def require_umap() -> None:
    """Raise an InputError if umap-learn is missing, without the long wait for its import."""
    if importlib.util.find_spec("umap") is None:
        raise InputError("the mpis fit needs umap-learn; install beamline-plugin with its `mpis` extra")


def fit_mpis(
    energy_ev: Floats,
    references: Floats,
    data: Floats,
    *,
    channels: Mapping[str, Floats] | None = None,
    position: float = 0.0,
    seed: int = 0,
) -> Segmentation:
    """Segment an image by its spectra, and fit each segment's mean spectrum by LASSO-LCF.

    Parameters
    ----------
    energy_ev : (frame,) array
        Rising.
    references : (reference, frame) array
    data : (frame, y, x) array
        Absorbance, NaN where masked.
    channels : mapping of name to (y, x) array, optional
        Maps of other elements, which become extra coordinates.
    position : float
        The spread of the pixels' positions among the coordinates, as a share of the spectra's.
    seed : int
    """
    require_umap()
    shape, channels = data.shape[1:], channels or {}
    for name, image in channels.items():
        if image.shape != shape:
            raise InputError(f"channel {name!r} has shape {image.shape} but the frames {shape}; give one that matches")
    spectra, height = _fill(energy_ev, references, data.reshape(len(data), -1))
    pixels = np.flatnonzero(height > 0)
    spectra, strength = spectra[:, pixels], height[pixels]
    ratios = np.array([image.ravel()[pixels] / strength for image in channels.values()])
    extra = [(_CHANNELS / len(ratios) ** 0.5, ratio[None]) for ratio in ratios]
    place = position, np.array(np.unravel_index(pixels, shape))
    weights = np.tile(np.where(np.isnan(height), np.nan, 0).astype(np.float32), (len(references), 1))
    for turn in range(_N_EMBEDDINGS):
        members, kinship, embedding, sample = _segment(spectra, strength, extra, place, _N_EMBEDDINGS * seed + turn)
        if pixels.size:
            sums = np.array([np.bincount(members, row) for row in (strength, *spectra)]) @ kinship
            weights[:, pixels] += fit_lasso(energy_ev, references, sums[1:] / sums[0])[:, members] * (
                strength / _N_EMBEDDINGS
            )
    labels = np.full(height.size, -1)
    labels[pixels] = members
    return Segmentation(weights.reshape(-1, *shape), labels.reshape(shape), embedding, pixels[sample])


def _fill(energy_ev: Floats, references: Floats, data: Floats) -> tuple[Floats, Floats]:
    """Return the spectra with masked frames predicted from the others, and each pixel's edge height, or 0 or NaN."""
    whole = require_normaliser(energy_ev, references)
    basis = np.vstack([references / np.abs(references).max(), np.ones(energy_ev.size)]).T
    spectra, height = data.astype(np.float32), np.full(data.shape[1], np.nan)
    for start in range(0, data.shape[1], _BLOCK):
        block, block_height = spectra[:, start : start + _BLOCK], height[start : start + _BLOCK]
        for normaliser, frames, pixels in normalisers(energy_ev, references, block):
            known = block[:, pixels][frames]
            # The cut-off keeps differences between similar references from amplifying the noise.
            masked = np.flatnonzero(~frames)
            block[masked[:, None], pixels] = basis[masked] @ np.linalg.pinv(basis[frames], 0.01) @ known
            block_height[pixels] = normaliser.has_edge(known) * (whole.rise @ block[:, pixels]).clip(0)
    return spectra, height


def _segment(
    spectra: Floats, strength: Floats, extra: list[_Part], place: _Part, seed: int
) -> tuple[Ints, Floats, Floats, Ints]:
    """Return each pixel's cluster, the clusters' kinship, the embedding, and which pixels are embedded."""
    count = strength.size
    if count < _FEWEST_TO_EMBED:
        return np.arange(count), np.eye(count), np.empty((0, 2)), np.empty(0, dtype=int)
    rng = np.random.default_rng(seed)
    # Thick pixels have the cleanest spectra, so they are the likeliest to be embedded.
    sample = np.sort(rng.choice(count, min(_EMBEDDED, count), replace=False, p=strength / strength.sum()))
    placed = place[0] > 0
    points = _coordinates(spectra, strength, sample, [*extra, place] if placed else extra)
    embedding = _embed(points[sample] + rng.normal(0, _JITTER, points[sample].shape), seed)
    nearest = _nearest(points, *_clusters(embedding, points[sample], strength[sample]))
    members = np.unique(nearest, return_inverse=True)[1]
    return members, _kinship(points[:, :-2] if placed else points, strength, members), embedding, sample


def _coordinates(spectra: Floats, strength: Floats, sample: Ints, extra: list[_Part]) -> Floats:
    """Return (pixel, coordinate): the principal components of the spectra's shapes, then each weighted extra."""

    def standardised(values: Floats) -> Floats:
        known = np.isfinite(values).all(axis=0)
        weights = (strength * known)[sample] + np.finfo(float).tiny
        values = np.where(known, values, 0)
        values = known * (values - np.average(values[:, sample], 1, weights)[:, None])
        return np.asarray(values / (np.sqrt(np.average(values[:, sample] ** 2, 1, weights).sum()) or 1))

    shapes = (spectra - spectra.mean(axis=0)) / strength.astype(np.float32)
    loadings = np.linalg.eigh(np.cov(shapes[:, sample], aweights=strength[sample]))[1][:, -_COMPONENTS:]
    parts = [(1.0, loadings.T.astype(np.float32) @ shapes), *extra]
    return np.vstack([weight * standardised(np.array(values, dtype=float)) for weight, values in parts]).T


def _embed(points: Floats, seed: int) -> Floats:
    from sklearn.neighbors import NearestNeighbors

    # Exact neighbours are quicker for so few points than compiling UMAP's own search.
    distances, indices = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(points).kneighbors(points)
    with warnings.catch_warnings():
        # They concern TensorFlow, transforming further points and a later default, none of which we use.
        warnings.filterwarnings("ignore", message="Tensorflow|precomputed_knn|compatibility_layout")
        model = importlib.import_module("umap").UMAP(
            _NEIGHBOURS,
            min_dist=0.0,
            n_epochs=200,
            init="pca",
            random_state=seed % 2**32,
            n_jobs=1,
            precomputed_knn=(indices, distances),
            force_approximation_algorithm=True,
        )
        return np.asarray(model.fit_transform(points))


def _clusters(embedding: Floats, points: Floats, strength: Floats) -> tuple[Floats, Ints]:
    """Return the centres and sizes of DBSCAN's clusters, at the radius whose centres describe the points best.

    That radius splits a phase into several clusters, which costs little: each is still large enough to average the
    noise away. Merging two phases, as a radius that is too large does, mislabels one of them.
    """
    from sklearn.cluster import DBSCAN

    trials = []
    for radius in _RADII:
        labels = DBSCAN(radius, min_samples=_SMALLEST_CLUSTER).fit_predict(embedding)
        if (labels < 0).mean() > _MOST_UNCLUSTERED:
            continue
        membership = (labels == np.arange(labels.max() + 1)[:, None]) * strength
        centres = membership @ points / membership.sum(axis=1, keepdims=True)
        distances = _squared_distances(points, centres)
        trials.append((strength @ distances.min(axis=1), centres, np.bincount(distances.argmin(1), None, len(centres))))
        if (labels < 0).sum() < _SMALLEST_CLUSTER:
            break  # a larger radius could only merge clusters
    return min(trials, key=lambda trial: trial[0])[1:]


def _nearest(points: Floats, centres: Floats, sizes: Ints) -> Ints:
    """Return each point's likeliest cluster. A noisy point, far from all of them, leans toward the large ones."""
    handicap = (sizes + 1.0) ** (-2 / points.shape[1])
    blocks = (points[start : start + _BLOCK] for start in range(0, len(points), _BLOCK))
    return np.concatenate([(_squared_distances(block, centres) * handicap).argmin(axis=1) for block in blocks])


def _kinship(points: Floats, strength: Floats, members: Ints) -> Floats:
    """Return how much each cluster lends to another's mean spectrum: much, if noise alone could have parted them.

    Pixels that were grouped by their noise share it, and their own mean would take it for another phase.
    """
    totals = np.bincount(members, strength)
    centres = np.array([np.bincount(members, strength * coordinate) / totals for coordinate in points.T]).T
    scatter = np.average(((points - centres[members]) ** 2).sum(axis=1), weights=strength**2)
    likeness = np.exp(-_squared_distances(centres, centres) / (scatter + _JITTER**2))
    # A cluster adds at most the receiving cluster's own weight, or a large one would swamp a rare phase.
    return np.asarray(likeness * np.minimum(1, totals / totals[:, None]))


def _squared_distances(points: Floats, centres: Floats) -> Floats:
    return np.asarray(((points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)).clip(0))

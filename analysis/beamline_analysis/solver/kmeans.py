"""A small seeded k-means, quick enough to run after every frame.

scikit-learn's runs as fast: both take 4 ms for 24 clusters of 2,048 points in 16 dimensions, on one core. But importing
it takes 0.8 s, which every `analyze` and the first live map would wait for.
"""

import numpy as np

from ..data import Floats, Ints

_MAX_ITERATIONS = 30
# Lloyd's iterations end once fewer than this share of the points change cluster.
_SETTLED = 0.002


def kmeans(points: Floats, k: int, seed: int = 0, start: Floats | None = None) -> tuple[Floats, Ints]:
    """Divide points into `k` clusters by Euclidean distance.

    Parameters
    ----------
    points : (point, dimension) array
        Finite, and at least one.
    k : int
    seed : int
    start : (k, dimension) array, optional
        Centres to go on from, in their order. The default is greedy k-means++.

    Returns
    -------
    centres : (k, dimension) array
        The mean of each cluster. One that is left empty, as with fewer than `k` distinct points, stays where it was.
    labels : (point,) int array
    """
    origin = points.mean(axis=0, dtype=float)
    columns = np.ascontiguousarray((points - origin).T)  # centred, so that distances keep their digits
    centres = _spread_centres(columns, k, np.random.default_rng(seed)) if start is None else start - origin
    labels = np.full(len(points), -1)
    for _ in range(_MAX_ITERATIONS):
        previous, labels = labels, ((centres**2).sum(axis=1) / 2 - columns.T @ centres.T).argmin(axis=1)
        members = labels == np.arange(k)[:, None]
        counts = np.bincount(labels, minlength=k)[:, None]
        centres = np.where(counts > 0, members.astype(float) @ columns.T / np.maximum(counts, 1), centres)
        if np.count_nonzero(labels != previous) <= _SETTLED * len(points):
            break
    return centres + origin, labels


def _spread_centres(columns: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Draw each centre far from those before it, and keep the best of a few draws."""
    norms = (columns**2).sum(axis=0)
    nearest = np.full(norms.size, np.inf)
    chosen = []
    draws = rng.integers(norms.size, size=1)
    for _ in range(k):
        distances = np.clip(norms[draws, None] + norms - 2 * columns[:, draws].T @ columns, 0, nearest)
        best = distances.sum(axis=1).argmin()
        chosen.append(draws[best])
        nearest = distances[best]
        cumulative = np.cumsum(nearest)
        draws = np.searchsorted(cumulative, rng.random(2 + int(np.log(k))) * cumulative[-1])
    return columns[:, chosen].T

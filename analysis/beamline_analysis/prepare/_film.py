"""Tell whether the brightest part of a field is empty, or is itself a thin part of the specimen.

The beam changes slowly with energy and time. So if the counts in the supposed empty region follow the spectra that
the rest of the field has against it, the region holds the same matter, and the fit says how much.
"""

from typing import NamedTuple

import numpy as np

from ..data import Floats, Mask
from ..solver import nnls
from ..solver.kmeans import kmeans

_PARTS = 4
_CLUSTERED_PIXELS = 2000
_SUSPECT, _SURE = 0.03, 0.002  # the chance that a flickering beam follows the specimen's spectra so closely
_EXPLAINED = 0.85  # of the region's spectrum beyond its trend; with less, the region may hold another phase
_LEAST_OD = 0.03  # the beam of a measured stack strays a third as far from its trend
_ON_OPTICS_EV = (270.0, 570.0)  # the K edges of carbon, nitrogen and oxygen, which mirrors and windows hold too


class Film(NamedTuple):
    """The matter in the supposed empty region.

    Attributes
    ----------
    amounts : (part,) array
        Its optical density, as a mixture of those of the parts against the region.
    share : float
        How much of the field's edge is lost if the region is taken for empty.
    sure : bool
        Whether nothing else could explain it.
    """

    amounts: Floats
    share: float
    sure: bool


def specimen_parts(images: Floats, region: Mask) -> list[Mask]:
    """Divide what absorbs most in (frame, y, x) registered counts into a few parts, by its spectrum."""
    seen = (images > 0).all(axis=0)
    if not (seen & region).any() or (seen & ~region).sum() < 2 * _PARTS:
        return []
    density = -np.log(images[:, seen & ~region] / images[:, seen & region].mean(axis=1, keepdims=True))
    density -= density.mean(axis=0)
    size = np.linalg.norm(density, axis=0)
    strong = size > max(np.median(size), np.quantile(size, 0.99) / 4, 1e-6)
    if strong.sum() < _PARTS:
        return []
    shapes = (density[:, strong] / size[strong]).T
    centres, _ = kmeans(shapes[:: len(shapes) // _CLUSTERED_PIXELS + 1], _PARTS, 0)
    labels = np.full(region.size, -1)
    labels[np.flatnonzero(seen & ~region)[strong]] = ((centres**2).sum(axis=1) / 2 - shapes @ centres.T).argmin(axis=1)
    return [labels.reshape(region.shape) == label for label in np.unique(labels[labels >= 0])]


def find_film(energy_ev: Floats, levels: Floats, field: Floats) -> Film | None:
    """Look for the specimen's edge in the supposed I0.

    Parameters
    ----------
    energy_ev : (frame,) array
        In the order taken.
    levels : (frame, 1 + part) array
        The mean counts of the region, and of each of the `specimen_parts`.
    field : (frame,) array
        The mean optical density of the whole field against the region.
    """
    good = (levels > 0).all(axis=1) & np.isfinite(field)
    if good.sum() < 4 or levels.shape[1] < 2:
        return None
    trends = np.array([np.ones(len(good)), energy_ev - energy_ev.mean(), np.arange(len(good))])[:, good]
    own = -np.log(levels[good, 0])
    parts = -np.log(levels[good, 1:].T) - own
    fit = _fit(own, parts, trends)
    on_optics = _ON_OPTICS_EV[0] < np.median(energy_ev) < _ON_OPTICS_EV[1]
    sure = fit.chance < _SURE and fit.explained > _EXPLAINED and not on_optics
    if not fit.chance < _SUSPECT:
        # A short scan cannot fit both a film and a decaying beam, so it is enough that the film fits far better.
        steady = _fit(own, parts, trends[:2])
        fit = steady if steady.left < fit.total / 2 else fit
    film = fit.amounts @ parts
    if not fit.chance < _SUSPECT or np.ptp(film) < _LEAST_OD or (on_optics and fit.explained < _EXPLAINED):
        return None
    return Film(fit.amounts, min(float(np.ptp(film) / np.ptp(film + field[good])), 1.0), sure)


class _Fit(NamedTuple):
    chance: float
    total: float  # the sum of squares that the trends leave
    left: float  # and that the parts leave of that
    amounts: Floats

    @property
    def explained(self) -> float:
        return 1 - self.left / self.total


def _fit(own: Floats, parts: Floats, trends: Floats) -> _Fit:
    """Return the most significant fit by one of the parts or by all of them, beside the trends."""
    from scipy.special import fdtrc

    rest = np.eye(len(own)) - np.linalg.pinv(trends) @ trends
    total = float(np.sum((own @ rest) ** 2)) + 1e-30
    fits = [_Fit(1.0, total, total, np.zeros(len(parts)))]
    for offered in (*np.eye(len(parts)), np.ones(len(parts))):
        amounts = offered * nnls(offered[:, None] * parts @ rest, (own @ rest)[:, None])[:, 0]
        used, left = np.count_nonzero(amounts), float(np.sum(((own - amounts @ parts) @ rest) ** 2)) + 1e-30
        if used and (spare := len(own) - len(trends) - used) > 0 and left < total:
            fits.append(_Fit(float(fdtrc(used, spare, (total - left) / used / (left / spare))), total, left, amounts))
    return min(fits, key=lambda fit: fit.chance)

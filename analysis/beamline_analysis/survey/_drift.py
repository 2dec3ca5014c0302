"""Undo the drift of a specimen during its survey.

A drifting specimen slides under the survey's pixels, so their spectra change from one phase or thickness to another
along the way, which passes for components and peaks. The pixels are too far apart to be registered among themselves.
But each partial frame is a mixture of the whole images, taken at the right place, and those show every place.
"""

from itertools import product

import numpy as np

from ..data import Floats, Ints, Region

_REACHES_PX = (2, 14)  # the longer search runs only if a frame needs it
_PIXELS = 700
_PIXELS_PER_IMAGE = 20  # fewer would fit anywhere
_STEP_COST = 10.0  # twice the log likelihood that each pixel of a step between frames must gain
_MOVED = 0.8  # the share of the misfit that following the drift must bring it under


def hold_still(survey: Floats, region: Region, images: Floats) -> Floats:
    """Return the readings as they would have been, had the specimen stayed at its median place.

    Parameters
    ----------
    survey : (frame, pixel) array
        The partial frames in the order taken, NaN where masked.
    region : Region
    images : (image, y, x) array
        Registered whole images, taken after the survey.
    """
    points = np.reshape(np.meshgrid(*region, indexing="ij"), (2, -1))
    some = slice(None, None, points.shape[1] // _PIXELS + 1)
    for reach in _REACHES_PX:
        misfit = _misfits(survey[:, some], points[:, some], images, reach)
        path, followed = _follow(misfit, min(points.shape[1], _PIXELS))
        if np.abs(path).max() < reach - 0.5:
            break
    if not followed < _MOVED * _follow(misfit.sum(axis=0, keepdims=True), _PIXELS)[1]:
        return survey
    home = _sample(images, points + np.rint(np.median(path, axis=0))[:, None])
    still = survey.copy()
    for readings, place in zip(still, path, strict=True):
        there = _sample(images, points + place[:, None])
        valid = np.isfinite(readings + there.sum(axis=0))
        readings += np.linalg.lstsq(there[:, valid].T, readings[valid])[0] @ (home - there)
    return still


def _sample(images: Floats, points: Floats) -> Floats:
    """Return the images, and a constant, at (2, pixel) `points`; NaN out of view."""
    from scipy.ndimage import map_coordinates

    values = [map_coordinates(image, points, order=1, cval=np.nan) for image in images]
    return np.array([*values, np.ones(points.shape[1])])


def _misfits(survey: Floats, points: Ints, images: Floats, reach: int) -> Floats:
    """Return the (frame, dy, dx) variance that no mixture of the images explains, at each whole-pixel shift."""
    known = np.isfinite(survey)
    means = np.where(known, survey, 0).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    centred = np.where(known, survey - means, 0).astype(float)
    padded = np.pad(images, [(0, 0), (reach, reach), (reach, reach)], constant_values=np.nan)
    misfit = np.full((len(survey), 2 * reach + 1, 2 * reach + 1), np.inf)
    for dy, dx in product(range(2 * reach + 1), repeat=2):
        terms = np.vstack([padded[:, points[0] + dy, points[1] + dx], np.ones(points.shape[1])])
        valid = np.isfinite(terms).all(axis=0)
        if valid.sum() >= _PIXELS_PER_IMAGE * len(terms):
            basis, readings = np.linalg.qr(terms[:, valid].T).Q, centred[:, valid]
            left = np.square(readings).sum(axis=1) - np.square(readings @ basis).sum(axis=1)
            misfit[:, dy, dx] = left.clip(1e-12 * np.square(readings).sum(axis=1) + 1e-100) / (valid.sum() - len(terms))
    return misfit


def _follow(misfit: Floats, n_pixels: int) -> tuple[Floats, float]:
    """Return the (frame, 2) shifts and their summed misfit. A frame without contrast keeps the next one's shift."""
    reach = misfit.shape[1] // 2
    grid, place, path = np.indices(misfit.shape[1:]), np.full(2, reach), np.zeros((len(misfit), 2))
    if not np.isfinite(misfit).any():
        return path, np.inf
    total = 0.0
    for frame in reversed(range(len(misfit))):  # from the images backwards in time
        cost = n_pixels * np.log(misfit[frame]) + _STEP_COST * np.hypot(*(grid - place[:, None, None]))
        place = np.array(np.unravel_index(cost.argmin(), cost.shape))
        steps, gains = zip(*map(_vertex, (misfit[frame, :, place[1]], misfit[frame, place[0]]), place), strict=True)
        path[frame] = place - reach + steps
        total += misfit[frame, *place] - sum(gains)
    return path, total


def _vertex(line: Floats, at: int) -> tuple[float, float]:
    """Return how far from `at`, and how much lower, the parabola through it and its neighbours is least."""
    three = line[max(at - 1, 0) : at + 2]
    if len(three) < 3 or not np.isfinite(three).all() or (curvature := three[0] - 2 * three[1] + three[2]) <= 0:
        return 0.0, 0.0
    step = float(np.clip((three[0] - three[2]) / (2 * curvature), -0.5, 0.5))
    return step, float(step * (three[0] - three[2] - curvature * step) / 2)

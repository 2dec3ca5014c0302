"""Find particles, and part those that touch."""

import numpy as np

from ..data import Floats, InputError, Ints, Mask, Snapshot
from ..noise import pixel_noise
from .regions import Regions, field_shape

MIN_AREA_PX = 9
_SMOOTHING_PX = 0.8
_SMOOTHED_NOISE = 1 / (2 * np.sqrt(np.pi) * _SMOOTHING_PX)  # of a pixel's
_DETECTED = 5.0  # standard deviations
_NECK = 0.8  # Two bodies are two particles if they join by less than this share of the smaller one's width.
_SAMPLE = 1 << 16


def material(snapshot: Snapshot) -> Floats:
    """Return a (y, x) picture of where the material is, whatever its state: the fitted thickness, or the mean image."""
    if snapshot.lcf and not snapshot.lcf.provisional:
        return snapshot.lcf.thickness
    total = np.zeros(field_shape(snapshot), np.float32)
    count = np.zeros_like(total)
    for image in snapshot.images:
        np.add(total, image, out=total, where=(valid := np.isfinite(image)))
        count += valid
    return np.asarray(total / np.where(count, count, np.float32(np.nan)))


def find_particles(
    snapshot: Snapshot, threshold: float | None = None, min_area_px: int = MIN_AREA_PX, split: bool = True
) -> Regions:
    """Return the particles in a result's `material`, numbered along the rows.

    Parameters
    ----------
    snapshot : Snapshot
    threshold : float, optional
        The least material in a particle. By default it is Li's minimum cross-entropy threshold, and clear of the noise.
    min_area_px : int
        Smaller ones are left out.
    split : bool
        Whether to part particles that touch, at their necks.
    """
    from scipy import ndimage

    if threshold is not None and not np.isfinite(threshold):
        raise InputError(f"the threshold is {threshold}; give a finite number")
    picture = material(snapshot)
    if not (valid := np.isfinite(picture)).any():
        return Regions.of(np.zeros(picture.shape, int), "particle")
    smooth = ndimage.gaussian_filter(np.where(valid, picture, 0), _SMOOTHING_PX)
    if not valid.all():
        smooth /= ndimage.gaussian_filter(valid.astype(np.float32), _SMOOTHING_PX).clip(1e-6)
    if threshold is None:
        threshold = _threshold(smooth[valid], _SMOOTHED_NOISE * pixel_noise(picture))
    inside = (smooth > threshold) & valid
    labels = ndimage.label(inside)[0]
    if split and inside.any():
        labels = _parted(labels, inside)
    numbers, first, area = np.unique(labels[inside], return_index=True, return_counts=True)
    kept = numbers[area >= min_area_px][np.argsort(first[area >= min_area_px])]
    renumbered = np.zeros(labels.max() + 1, np.int32)
    renumbered[kept] = np.arange(1, len(kept) + 1)
    return Regions.of(renumbered[labels], "particle")


def _threshold(values: Floats, noise: float) -> float:
    from skimage.filters import threshold_li

    values = np.random.default_rng(0).choice(values, _SAMPLE) if len(values) > _SAMPLE else values
    between = float(threshold_li(values, tolerance=1e-3 * np.ptp(values)))
    return max(between, float(np.median(values[values <= between]) + _DETECTED * noise))


def _parted(labels: Ints, inside: Mask) -> Ints:
    """Divide bodies into basins of the distance from their rims, and join those again that have no neck between."""
    from scipy import ndimage
    from skimage.segmentation import watershed

    # A hole of noise would make necks all around it.
    gaps = ndimage.label(~inside)[0]
    solid = inside | (np.bincount(gaps.ravel()) < MIN_AREA_PX)[gaps]
    depth = ndimage.gaussian_filter(ndimage.distance_transform_edt(solid), _SMOOTHING_PX, output=np.float32)
    peaks, n_peaks = ndimage.label((depth == ndimage.maximum_filter(depth, 3)) & inside)
    body, height, at = np.zeros(n_peaks + 1, int), np.zeros(n_peaks + 1), peaks > 0
    body[peaks[at]], height[peaks[at]] = labels[at], depth[at]
    if not (crowded := (np.bincount(body, minlength=labels.max() + 1) > 1)[labels]).any():
        return labels
    basins = watershed(-depth, peaks, mask=crowded)

    joins = []
    for one, other in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        meet = (basins[one] != basins[other]) & crowded[one] & crowded[other]
        joins.append((np.minimum(depth[one][meet], depth[other][meet]), basins[one][meet], basins[other][meet]))
    neck, first, second = map(np.concatenate, zip(*joins, strict=True))
    order = np.argsort(-neck, kind="stable")
    pair = np.minimum(first, second).astype(np.int64) * len(body) + np.maximum(first, second)
    widest = order[np.sort(np.unique(pair[order], return_index=True)[1])]

    parent = list(range(len(body)))

    def summit(basin: int) -> int:
        while parent[basin] != basin:
            parent[basin] = parent[parent[basin]]
            basin = parent[basin]
        return basin

    for width, *ends in zip(neck[widest].tolist(), first[widest].tolist(), second[widest].tolist(), strict=True):
        lower, higher = sorted(map(summit, ends), key=height.__getitem__)
        if width > min(_NECK * height[lower], height[lower] - 0.5):  # Half a pixel is the grid's own roughness.
            parent[lower] = higher
    return np.where(crowded, labels.max() + np.array([summit(basin) for basin in range(len(body))])[basins], labels)

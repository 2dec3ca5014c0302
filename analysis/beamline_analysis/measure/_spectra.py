"""The mean spectrum of each region, and its noise. One image is held at a time."""

from dataclasses import replace

import numpy as np

from ..data import Floats, Mask, Snapshot
from ..registration import noise_factor
from ._variance import cancelling
from .regions import Regions

_SEEN = 0.5  # A frame counts for a region if it shows this share of what the region's best frame does.
_COMMON = 0.1  # the least share of a region that is left when its partly masked pixels are dropped
_SAMPLE_VALUES = 1 << 21
_FEWEST, _MOST = 8, 2048  # pixels of each region that its noise is taken from
_FIELD_PIXELS = 4096
_PRIOR_PIXELS = 32  # how much the shape of the noise along energy, over all regions, counts beside a region's own


def mean_spectra(snapshot: Snapshot, regions: Regions) -> tuple[Regions, Floats, Floats]:
    """Return the pixels that were used, their corrected (frame, region) means, and the variances of those."""
    regions, seen = _steady(snapshot, regions)
    area, instrument = regions.area_px, snapshot.instrument
    most = int(np.clip(_SAMPLE_VALUES // max(seen.size, 1), _FEWEST, _MOST))
    rng, rows = np.random.default_rng(0), regions.pixels // regions.shape[1]
    drawn = np.flatnonzero(rng.random(len(rows), np.float32) <= np.float32(most / area.clip(1)).repeat(area))
    size = regions.shape[0] * regions.shape[1]
    around = rng.choice(size, min(size, _FIELD_PIXELS), replace=False)
    starts = (np.cumsum(area) - area)[area > 0]

    sums, counts = np.zeros(seen.shape), np.zeros(seen.shape)
    sample = np.empty((len(seen), len(drawn) + len(around)))
    for frame, image in enumerate(snapshot.images):
        flat, gain = np.ravel(image), None if instrument.row_gain is None else instrument.row_gain[frame]
        values = instrument.correct(flat[regions.pixels], None if gain is None else gain[rows])
        others = instrument.correct(flat[around], None if gain is None else gain[around // regions.shape[1]])
        sample[frame] = np.concatenate([values[drawn], others])
        valid = np.isfinite(values)
        sums[frame, area > 0] = np.add.reduceat(np.where(valid, values, 0), starts, dtype=float)
        counts[frame] = area - np.bincount(regions.owner[~valid], minlength=len(area))
    counts[~seen | (counts == 0)] = np.nan
    means, sampled = sums / counts, replace(regions, pixels=regions.pixels[drawn], owner=regions.owner[drawn])
    smoothed = np.array([noise_factor(shift) for shift in snapshot.shift_px])
    return regions, means, _pixel_variance(sample, sampled, means, smoothed) / counts


def _steady(snapshot: Snapshot, regions: Regions) -> tuple[Regions, Mask]:
    """Return the (frame, region) frames that show each region, and its pixels that are valid in all of those.

    A mean over other pixels at each energy would turn differences of thickness into features of the spectrum.
    """
    area = regions.area_px
    gaps = [np.packbits(~np.isfinite(np.ravel(image)[regions.pixels])) for image in snapshot.images]

    def masked(frame: int) -> Mask:
        return np.unpackbits(gaps[frame], count=len(regions.pixels)).view(bool)

    counts = np.array([area - np.bincount(regions.owner[masked(n)], minlength=len(area)) for n in range(len(gaps))])
    best, times = counts.max(axis=0), np.zeros(len(regions.pixels), np.int32)
    seen = counts > _SEEN * best
    for frame in np.flatnonzero((counts < area).any(axis=1)).tolist():
        lost = np.flatnonzero(masked(frame))
        times[lost] += seen[frame, regions.owner[lost]]
    enough = area - np.bincount(regions.owner[times > 0], minlength=len(area)) > _COMMON * best
    kept = times < np.where(enough, best > 0, seen.sum(axis=0)).astype(np.int32).repeat(area)
    return replace(regions, pixels=regions.pixels[kept], owner=regions.owner[kept]), seen


def _pixel_variance(sample: Floats, sampled: Regions, means: Floats, smoothed: Floats) -> Floats:
    """Return the (frame, region) variance of one reading, from what the other frames cannot predict of it.

    `sample` is (frame, pixel): the members of `sampled`, and then pixels from all over the field. `smoothed` is the
    share of each frame's noise that is left in a pixel after registration, though all of it is still in a mean.
    """
    own = sample[:, : len(sampled.pixels)]
    np.copyto(own, np.nan_to_num(means)[:, sampled.owner], where=(gaps := ~np.isfinite(own)))
    frames = np.isfinite(means).any(axis=1)
    variance = np.full(means.shape, np.nan)
    if not frames.any():
        return variance
    usable = np.isfinite(sample[frames]).all(axis=0)
    usable[: own.shape[1]] = ~gaps[frames].any(axis=0)
    teach = sample[frames][:, usable] if usable.sum() > 2 * frames.sum() else own[frames]
    gram = teach @ teach.T
    mixing = cancelling(gram)
    absent = np.isnan(means[frames])[:, sampled.owner]
    # A frame that a region lacks takes the value that the others predict.
    own = own[frames]
    for pattern in np.unique(np.isnan(means[frames]), axis=1).T:
        if pattern.any() and not pattern.all():
            alike = np.flatnonzero((absent == pattern[:, None]).all(axis=0))
            predict = np.linalg.lstsq(gram[np.ix_(~pattern, ~pattern)], gram[np.ix_(~pattern, pattern)])[0]
            own[np.ix_(pattern, alike)] = predict.T @ own[np.ix_(~pattern, alike)]
    squares = (mixing @ own) ** 2 / (mixing**2 @ smoothed[frames])[:, None] + 1e-14 * np.mean(own**2) + 1e-60
    found, count = np.array([sampled.mean(row) for row in squares]), np.bincount(sampled.owner, minlength=len(sampled))
    usual = squares.mean(axis=1, keepdims=True)
    expected = usual * (found / usual).mean(axis=0)
    variance[frames] = (count * found + _PRIOR_PIXELS * expected) / (count + _PRIOR_PIXELS)
    return variance

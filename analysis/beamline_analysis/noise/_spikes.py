"""Readings that stand far out from their neighbours, as from a cosmic ray or a hot pixel."""

import numpy as np

from ..data import Array, Floats, Mask
from ..solver.compiled import kernel
from ._level import pixel_noise

_SPIKE = 4.0  # times what other readings differ from their neighbours
_FEWEST_FRAMES = 6
_SAMPLE_PIXELS = 512
_ROWS_OF_AN_IMAGE = 20  # fewer are separate lines


def find_spikes(values: Floats, around: Floats, frames: Mask, pixels: Mask) -> Mask:
    """Return the pixels that stand out in only a frame or two. Most real grains stand out in many.

    Parameters
    ----------
    values, around : (frame, pixel) array
        The readings, and what their neighbours suggest that they should be.
    frames : (frame,) bool array
    pixels : (pixel,) bool array
        Those to search, in which nothing is masked.
    """
    if frames.sum() < _FEWEST_FRAMES:
        return np.zeros_like(pixels)
    some = np.flatnonzero(pixels)[:: pixels.sum() // _SAMPLE_PIXELS + 1]
    usual = np.quantile(np.abs(values[:, some] - around[:, some]), 0.98, axis=1)
    return pixels & _spiked(values, around, np.where(frames, _SPIKE * usual, np.inf))


@kernel
def _spiked(values: Array, around: Array, limits: Array) -> Array:
    tallest = np.zeros(values.shape[1], np.float32)
    for frame, limit in enumerate(limits):
        for pixel in range(len(tallest)):
            height = abs(values[frame, pixel] - around[frame, pixel])
            tallest[pixel] = max(tallest[pixel], height) if height > limit else tallest[pixel]
    spiked = tallest > 0
    for suspect in np.flatnonzero(spiked):
        n_tall = 0
        for frame in range(len(limits)):
            n_tall += _SPIKE * abs(values[frame, suspect] - around[frame, suspect]) > tallest[suspect]
        spiked[suspect] = n_tall <= 1 + len(limits) // 12
    return spiked


def despike(image: Array) -> Floats:
    """Return a copy in which hot, dead and masked pixels, alone or in pairs, follow their neighbours in the row."""
    image = np.asarray(image, np.float32)
    noise = pixel_noise(image)
    clean = _despike_rows(image, _SPIKE * noise)
    if (
        noise == 0 and len(image) >= _ROWS_OF_AN_IMAGE
    ):  # sparse counts, among which a chance cluster would pass for a grain
        clean = _despike_rows(clean.T, 0).T
    return clean


def _despike_rows(image: Floats, threshold: float) -> Floats:
    source = np.ascontiguousarray(image).view()
    source.flags.writeable = False  # so that writable and read-only images share one compiled kernel
    out = np.empty_like(source)
    _replace_spikes(source, np.float32(threshold), np.full(source.shape[1] + 4, np.nan, np.float32), out)
    return out


@kernel
def _replace_spikes(image: Floats, threshold: np.float32, line: Floats, out: Floats) -> None:
    for y in range(len(image)):
        row, clean = image[y], out[y]
        for x in range(row.size):
            line[x + 2] = row[x] if abs(row[x]) < np.inf else np.nan
        for x in range(row.size):
            # The middle two of the four neighbours: NaN only if both on one side are masked.
            a, b, centre, c, d = line[x], line[x + 1], line[x + 2], line[x + 3], line[x + 4]
            one, other = np.maximum(np.fmin(a, b), np.fmin(c, d)), np.minimum(np.fmax(a, b), np.fmax(c, d))
            middle = (one + other) / 2
            clean[x] = centre if abs(centre - middle) <= threshold + 2.5 * abs(one - other) else middle

"""Reduce an image to the detail that moves with the specimen."""

from dataclasses import dataclass

import numpy as np

from ..data import Floats
from ..noise import pixel_noise

MIN_ROWS = 20
"""An image with fewer rows is a set of lines, and is followed along x alone."""

_SMOOTH = np.array([1, 4, 6, 4, 1]) / 16  # a Gaussian of one pixel
_BACKGROUND = np.array([1, *[2] * 7, 1]) / 16
_NOISE_GAIN = 0.055  # the variance that the band-pass leaves of unit white noise
_ONLY_NOISE, _CHANCE_RICHNESS = 1.3, 1e-3  # times that, and a share of the field, which noise does not reach
_SIDE = 192  # a patch has at most this many bins squared


@dataclass(frozen=True)
class Patch:
    """A window on the specimen: its corner in pixels, its size in bins, and the pixels to a side of a bin."""

    corner: tuple[int, int]
    shape: tuple[int, int]
    bin: int

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> "Patch":
        """Cover an image, binned as far as speed needs and its shorter side allows."""
        size = max(1, min(int(np.ceil(np.sqrt(shape[0] * shape[1]) / _SIDE)), min(shape) // 32))
        return cls((0, 0), (shape[0] // size, shape[1] // size), size)

    def coarsen(self) -> "Patch":
        """Return the same window in wider bins, which bring out a faint or smooth specimen."""
        factor = max(2, min(min(self.shape) // 32, 4))
        return Patch(self.corner, (max(self.shape[0] // factor, 1), max(self.shape[1] // factor, 1)), self.bin * factor)

    def zoom(self, detail: Floats) -> "Patch":
        """Return a window with bins a quarter as wide, on the busiest part of this patch's `detail`."""
        from scipy.ndimage import uniform_filter

        size = -(-self.bin // 4)
        span = np.multiply(self.shape, self.bin)
        shape = np.minimum(span // size, _SIDE)
        half = np.maximum(shape * size // self.bin // 2, 1)
        busy = np.abs(np.nan_to_num(detail))
        for _ in range(2):  # smoothing twice gives a peak at the centre of a lone particle
            busy = uniform_filter(busy, half, mode="constant")
        centre = np.multiply(np.unravel_index(busy.argmax(), busy.shape), self.bin)
        corner = self.corner + np.clip(centre - shape * size // 2, 0, span - shape * size)
        return Patch(tuple(corner.tolist()), tuple(shape.tolist()), size)

    def cut(self, image: Floats, shift: Floats) -> Floats:
        """Return the binned window on `image` after a shift by whole pixels, NaN where there is no reading."""
        out = np.full(self.shape, np.nan, np.float32)
        source, target = [], []
        for corner, moved, bins, pixels in zip(self.corner, shift, self.shape, image.shape, strict=True):
            start = corner - int(moved)
            first, last = max(0, -(start // self.bin)), min(bins, (pixels - start) // self.bin)
            if last <= first:
                return out
            source.append(slice(start + first * self.bin, start + last * self.bin))
            target.append(slice(first, last))
        out[tuple(target)] = _bin(image[tuple(source)], self.bin)
        return out


def _bin(image: Floats, size: int) -> Floats:
    def total(values: Floats) -> Floats:
        rows = values.reshape(-1, size, values.shape[1]).sum(1, dtype=np.float32)
        return np.asarray(np.einsum("ijk->ij", rows.reshape(len(rows), -1, size)))

    if size == 1:
        return image
    valid = np.isfinite(image)
    if valid.all():
        return total(image) / size**2
    counts = total(valid)
    return total(np.where(valid, image, 0)) / np.where(counts > size**2 / 2, counts, np.nan)


def extract_detail(image: Floats) -> Floats:
    """Return a band-passed image without stripes or ramps; NaN near its edges and near masked areas.

    The scale is such that the mean square and the variance of the noise in the image's pixels add up to one.
    So a clear image has a mean square near one, and a blank image counts for little beside it.
    """
    noise, clean = pixel_noise(image), image.copy()
    if len(image) < MIN_ROWS:
        detail = _blur(clean, _SMOOTH, 1) - _blur(clean, _BACKGROUND, 1)
    else:
        if noise > 0:  # lines of one value are padding, left by an earlier alignment
            clean[:, (image == image[len(image) // 2]).all(0)] = np.nan
            clean[(image == image[:, [image.shape[1] // 2]]).all(1)] = np.nan
        np.copyto(clean[1:-1], (clean[:-2] + clean[2:]) / 2, where=np.isnan(clean[1:-1]))
        detail = _blur(clean, _SMOOTH, 0, 1) - _blur(clean, _BACKGROUND, 0, 1)
    valid = np.isfinite(detail)
    # A flickering beam leaves stripes along the rows of a raster.
    detail -= np.where(valid, detail, 0).sum(1, keepdims=True) / np.maximum(valid.sum(1, keepdims=True), 1)
    power = np.square(detail[valid], dtype=float).mean() if valid.any() else 0.0
    rounding = 1e-5 * float(np.fmax.reduce(np.abs(clean), axis=None))
    if not power > rounding**2:
        return np.full_like(image, np.nan)
    detail /= np.float32(np.sqrt(power + noise**2))
    # Noise alone is no picture, even if it repeats, as a camera's fixed pattern or a simulation's random numbers do.
    if power < _ONLY_NOISE * _NOISE_GAIN * noise**2 and richness(detail) < _CHANCE_RICHNESS:
        detail[:] = np.nan
    return detail


def noise_power(detail: Floats) -> float:
    """Return the part of the mean square of `detail` that is noise."""
    values = detail[np.isfinite(detail)]
    return _NOISE_GAIN * max(1 - float(values @ values) / max(values.size, 1), 0)


def richness(detail: Floats) -> float:
    """Return the share of the field in which `detail` is four times as strong as its noise."""
    return float(np.count_nonzero(np.square(detail) > max(16 * noise_power(detail), 0.01)) / detail.size)


def extent(detail: Floats) -> float:
    """Return the diameter of gyration, in bins, of the strongest detail."""
    weights = np.nan_to_num(detail).astype(float) ** 4 + 1e-30
    places = np.indices(detail.shape).reshape(2, -1)
    return 2 * float(np.sqrt(np.cov(places, aweights=weights.ravel(), ddof=0).trace()))


def _blur(image: Floats, weights: Floats, *axes: int) -> Floats:
    from scipy.ndimage import correlate1d

    for axis in axes:
        image = correlate1d(image, weights, axis, mode="constant", cval=np.nan)
    return image

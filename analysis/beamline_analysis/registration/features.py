"""Reduce an image to the detail that moves with the specimen."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Floats

MIN_ROWS = 12
"""An image with fewer rows is a set of lines, and is followed along x alone."""

_SMOOTH = np.array([1, 4, 6, 4, 1]) / 16  # a Gaussian of one pixel
_BAND = np.pad(_SMOOTH, 3) - np.array([1, *[2] * 9, 1]) / 20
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

    def zoom(self, detail: Floats) -> "Patch":
        """Return a window with bins a quarter as wide, on the busiest part of this patch's `detail`."""
        from scipy.ndimage import uniform_filter

        size = -(-self.bin // 4)
        extent = np.multiply(self.shape, self.bin)
        shape = np.minimum(extent // size, _SIDE)
        half = np.maximum(shape * size // self.bin // 2, 1)
        busy = np.abs(np.nan_to_num(detail))
        for _ in range(2):  # a tent, which centres a lone particle
            busy = uniform_filter(busy, half, mode="constant")
        centre = np.multiply(np.unravel_index(busy.argmax(), busy.shape), self.bin)
        corner = self.corner + np.clip(centre - shape * size // 2, 0, extent - shape * size)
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
        out[np.isinf(out)] = np.nan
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
    """Return a band-passed image without spikes, row offsets or ramps; NaN near its edges and near masked areas.

    The background is removed along rows only, which cancels the stripes that a flickering beam leaves in a raster.
    The result has a root mean square near one if the image is clear, and a quarter of that if it is noise.
    """
    from scipy.ndimage import correlate1d

    steps = np.abs(np.diff(image[:: 1 + len(image) // 48], axis=1))
    steps = steps[np.isfinite(steps)]
    if not steps.size:
        return np.full_like(image, np.nan)
    rank = 2 * steps.size // 3
    noise = float(np.partition(steps, rank)[rank]) / 1.37  # that quantile of a difference of unit normals
    clean = _despike(image, noise)
    if noise > 0 and len(image) >= MIN_ROWS:
        clean[:, (image == image[len(image) // 2]).all(0)] = np.nan  # padding left by an earlier alignment
    detail: Floats = correlate1d(clean, _BAND, axis=1, mode="constant", cval=np.nan)
    if len(image) >= MIN_ROWS:
        np.copyto(detail[1:-1], (detail[:-2] + detail[2:]) / 2, where=np.isnan(detail[1:-1]))
        detail = correlate1d(detail, _SMOOTH, axis=0, mode="constant", cval=np.nan)
    values = detail[np.isfinite(detail)]
    power = np.square(values, dtype=float).mean() if values.size else 0.0
    rounding = 1e-5 * np.fmax.reduce(np.abs(clean), axis=None)
    if not power > rounding**2:
        return np.full_like(image, np.nan)
    return detail / np.float32(np.sqrt(power + noise**2))


def _despike(image: Floats, noise: float) -> Floats:
    """Replace hot, dead and masked pixels, alone or in pairs, by the middle of their four neighbours in the row."""
    padded = np.full((len(image), image.shape[1] + 4), np.nan, np.float32)
    padded[:, 2:-2] = image
    smaller, larger = np.fmin(padded[:, :-1], padded[:, 1:]), np.fmax(padded[:, :-1], padded[:, 1:])
    one, other = np.maximum(smaller[:, :-3], smaller[:, 3:]), np.minimum(larger[:, :-3], larger[:, 3:])
    middle = (one + other) / 2
    return np.where(np.abs(image - middle) <= 4 * noise + 2.5 * np.abs(one - other), image, middle)


def richness(detail: Floats) -> float:
    """Return the share of the field in which `extract_detail` found something four times as strong as the noise."""
    squares = np.square(detail[np.isfinite(detail)])
    return float(np.count_nonzero(squares > max(1 - squares.mean(), 0.01)) / detail.size) if squares.size else 0.0

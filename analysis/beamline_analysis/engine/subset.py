"""A few thousand pixels that stand for the stack while its spectra are learned."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, get_args

import numpy as np

from ..data import Array, Floats, Ints, Mask
from ..noise import find_spikes, noise_scale
from ..prepare.planes import Plane
from ..solver.compiled import kernel, map_threads
from ..solver.normal_equations import NoiseLaw, relative_variance

SUBSET_PIXELS = 16_384
_MOSTLY_VALID = 0.75  # a frame with fewer valid pixels than this share of the median frame's is not learned from


@dataclass(frozen=True, eq=False)
class Digest:
    """One plane at the subset's pixels: a row for each field of a `PixelSubset`.

    `lines` marks the image's rows, and its columns, that have any reading. `contrast` is its standard deviation.
    """

    rows: Floats
    mean: float
    masked_fraction: float
    lines: tuple[Array, Array]
    contrast: float

    @classmethod
    def of(cls, plane: Plane, pixels: Ints) -> Self:
        """Read a plane once."""
        image = np.asarray(plane.image)
        valid = np.isfinite(image)
        n_valid = np.count_nonzero(valid)
        total = image.sum(axis=1, where=True if n_valid == image.size else valid).sum(dtype=float)
        rows, lines = _gather(plane, image, pixels), (valid.any(axis=1), valid.any(axis=0))
        smooth = rows[1][np.isfinite(rows[1])]
        contrast = float(smooth.std()) if smooth.size else 0.0
        return cls(rows, total / n_valid if n_valid else np.nan, 1 - n_valid / image.size, lines, contrast)


@dataclass(frozen=True, eq=False)
class PixelSubset:
    """Spectra of some pixels, each (frame, pixel) and NaN where masked.

    Attributes
    ----------
    values : array
    around : array
        The mean of each pixel's neighbours, whose noise is independent of its own.
    variance : array
        What counting statistics predict, up to a factor that all share.
    slope_y, slope_x : array
        The change from one pixel to the next, or zero where that is unknown.
    """

    values: Floats
    around: Floats
    variance: Floats
    slope_y: Floats
    slope_x: Floats

    @classmethod
    def of(cls, digests: Sequence[Digest]) -> Self:
        """Stack the digests of the planes."""
        return cls(*np.stack([digest.rows for digest in digests], axis=1))

    @classmethod
    def at(cls, planes: Sequence[Plane], pixels: Ints) -> Self:
        """Read some more pixels, by flat index."""
        return cls(*np.stack(map_threads(lambda plane: _gather(plane, plane.image, pixels), planes), axis=1))

    def take(self, frames: Mask, pixels: Mask) -> Self:
        """Return some of the frames and pixels."""
        return type(self)(*(within(part, frames, pixels) for part in self._parts))

    @property
    def complete(self) -> tuple[Mask, Mask]:
        """The frames that are mostly valid, and the pixels that are valid and free of spikes in all of those."""
        frames, pixels = self._valid
        return frames, calm if (calm := pixels & ~self.spiked).any() else pixels

    @cached_property
    def spiked(self) -> Mask:
        """The valid pixels that stand out from their neighbours in only a frame or two."""
        frames, pixels = self._valid
        return find_spikes(self.values, self.around, frames, pixels)

    @cached_property
    def _valid(self) -> tuple[Mask, Mask]:
        valid = np.isfinite(self.values)
        counts = np.count_nonzero(valid, axis=1)
        frames = counts >= max(_MOSTLY_VALID * np.median(counts), 1)
        if not frames.all():
            # After a jump in drift many frames lack the same border, and they tell more than its pixels do.
            order = np.argsort(-counts, kind="stable")
            shared = np.count_nonzero(np.logical_and.accumulate(valid[order]), axis=1)
            worth = shared * np.arange(1, len(order) + 1) ** 2
            frames[order[: worth.argmax() + 1]] |= worth.any()
        while not (pixels := valid[frames].all(axis=0)).any():
            frames[np.where(frames, counts, np.inf).argmin()] = False
        return frames, pixels & frames.any()

    def joined(self, other: Self) -> Self:
        """Return this subset with the pixels of another."""
        return type(self)(*map(np.hstack, zip(self._parts, other._parts, strict=True)))

    @property
    def _parts(self) -> tuple[Floats, ...]:
        return self.values, self.around, self.variance, self.slope_y, self.slope_x

    def noise_scale(self, counts_photons: bool) -> float:
        """Return the factor that `variance` lacks, such as a camera's gain, from the scatter that no phase explains."""
        return noise_scale(self.values, self.variance, *self.complete, counts_photons)


def within(values: Floats, frames: Mask, pixels: Mask) -> Floats:
    """Return some frames and pixels of (frame, pixel) values, without a copy if they are all."""
    values = values if frames.all() else values[frames]
    return values if pixels.all() else values.take(np.flatnonzero(pixels), axis=1, mode="clip")  # the quickest mode


def subset_pixels(shape: tuple[int, ...]) -> Ints:
    """Return the flat indices of a fixed subset, spread evenly so that no row or region is missed."""
    size = shape[0] * shape[1]
    edges = np.linspace(0, size, min(size, SUBSET_PIXELS) + 1).astype(np.intp)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


class SubsetReader:
    """Reads each plane once, however many snapshots it lasts."""

    def __init__(self) -> None:
        self._digests: dict[Plane, Digest] = {}

    def digests(self, planes: Sequence[Plane]) -> list[Digest]:
        """Return the planes' digests at the fixed subset."""
        if new := [plane for plane in planes if plane not in self._digests]:
            pixels = subset_pixels(new[0].image.shape)
            self._digests.update(zip(new, map_threads(lambda plane: Digest.of(plane, pixels), new), strict=True))
        self._digests = {plane: self._digests[plane] for plane in planes}
        return list(self._digests.values())


def _gather(plane: Plane, image: Array, pixels: Ints) -> Floats:
    image = np.require(image, np.float32, "C").view()
    image.flags.writeable = False  # one compiled signature, whether or not the image is writable
    return _read_around(image, pixels, get_args(NoiseLaw).index(plane.law), plane.gain)


@kernel
def _read_around(image: Array, pixels: Array, law: int, gain: float) -> Array:
    height, width = image.shape
    rows = np.empty((5, len(pixels)), np.float32)
    for index, pixel in enumerate(pixels):
        y, x = pixel // width, pixel % width
        total, count = 0.0, 0
        for j in range(max(y - 1, 0), min(y + 2, height)):
            for i in range(max(x - 1, 0), min(x + 2, width)):
                if (j != y or i != x) and image[j, i] == image[j, i]:
                    total += image[j, i]
                    count += 1
        rows[0, index] = image[y, x]
        rows[1, index] = total / count if count else image[y, x]
        rows[2, index] = gain * relative_variance(np.float64(image[y, x]), law)
        down = (image[min(y + 1, height - 1), x] - image[max(y - 1, 0), x]) / 2
        across = (image[y, min(x + 1, width - 1)] - image[y, max(x - 1, 0)]) / 2
        rows[3, index] = down if down == down else 0
        rows[4, index] = across if across == across else 0
    return rows

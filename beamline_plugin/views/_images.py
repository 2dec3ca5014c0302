"""Maps as pictures: reduction, colouring and the scale bar. Pictures are (y, x, 4) bytes, clear where masked."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from beamline_analysis.data import Array, Floats, Mask

# The thinnest pixel with signal keeps this much of its colour, so that its phase can still be told.
_DIMMEST = 0.4
_MAX_ASPECT = 4.0


@dataclass(frozen=True)
class Field:
    """The field of view: its (y, x) size in pixels and, if known, their pitch in um."""

    shape: tuple[int, int]
    pixel_um: tuple[float, float] | None

    @property
    def true_aspect(self) -> float:
        """Width over height."""
        along_y, along_x = self.pixel_um or (1.0, 1.0)
        return self.shape[1] * along_x / (self.shape[0] * along_y)

    @property
    def aspect(self) -> float:
        """Width over height as drawn: a thin strip is stretched until it can be seen."""
        return min(max(self.true_aspect, 1 / _MAX_ASPECT), _MAX_ASPECT)

    @property
    def caption(self) -> str:
        """The size in pixels, and any stretch."""
        stretch = self.true_aspect / self.aspect
        text = f"{self.shape[1]} \N{MULTIPLICATION SIGN} {self.shape[0]} pixels"
        if abs(stretch - 1) < 0.05:
            return text
        return f"{text}, {'height' if stretch > 1 else 'width'} stretched {max(stretch, 1 / stretch):.3g} times"

    def scale_bar(self, columns: float) -> tuple[float, str]:
        """Return a round length for a view `columns` pixels wide: its share of the width, and its label."""
        width = columns * (self.pixel_um[1] if self.pixel_um else 1.0)
        decade = 10.0 ** math.floor(math.log10(0.3 * width))
        length = decade * max(step for step in (1, 2, 5) if step == 1 or step * decade <= 0.3 * width)
        if not self.pixel_um:
            return length / width, f"{length:g} px"
        unit, size = ("nm", 1e-3) if length < 1 else ("µm", 1.0) if length < 1000 else ("mm", 1e3)
        return length / width, f"{length / size:g} {unit}"


@dataclass(frozen=True, eq=False)
class Detail:
    """How to `paint` some rows and columns of a map of this `shape` on its own scale, within `limit` pixels a side."""

    shape: tuple[int, ...]
    limit: int
    paint: Callable[[tuple[slice, slice]], Array]

    def is_finer(self, box: tuple[slice, slice]) -> bool:
        """Return whether that part would be reduced less than the whole is."""
        sizes = zip((part.stop - part.start for part in box), self.shape, strict=True)
        return any(math.ceil(part / self.limit) < math.ceil(whole / self.limit) for part, whole in sizes)


def shrink(image: Array, limit: int) -> Floats:
    """Average blocks of valid pixels until neither side exceeds `limit`. A block with none is NaN."""
    valid = np.isfinite(image)
    values = np.where(valid, image, 0).astype(np.float32, copy=False)
    with np.errstate(invalid="ignore"):
        return _block_sums(values, limit) / _block_sums(valid, limit)


def _block_sums(image: Array, limit: int) -> Floats:
    # Adding strided rows is several times faster than np.add.reduceat down the columns.
    for _ in range(2):
        step = math.ceil(len(image) / limit)
        total = image[::step].astype(np.float32)
        for offset in range(1, step):
            rows = image[offset::step]
            total[: len(rows)] += rows
        image = total.T
    return image


def thin(labels: Array, limit: int) -> Array:
    """Keep one label from each block that `shrink` would average, since labels have no mean."""
    return labels[tuple(slice(None, None, math.ceil(size / limit)) for size in labels.shape)].copy()


def bounds(image: Floats) -> tuple[float, float]:
    """Return the range of an image's values, without the outliers that would wash it out."""
    values = image[np.isfinite(image)]
    if not values.size:
        return 0.0, 0.0
    low, high = np.percentile(values, (0.2, 99.8))
    return (float(low), float(high)) if high > low else (float(values.min()), float(values.max()))


def _channels(colours: Sequence[str]) -> Floats:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], dtype=np.float32)


def _levels(image: Floats, low: float, high: float) -> Floats:
    return np.asarray(np.clip(np.nan_to_num((image - low) / (high - low if high > low else 1.0)), 0, 1))


def _picture(rgb: Array, image: Floats) -> Array:
    picture = np.empty((*image.shape, 4), np.uint8)
    picture[..., :3] = rgb
    picture[..., 3] = 255 * np.isfinite(image)
    return picture


def tint(image: Floats, ramp: Sequence[str], low: float, high: float) -> Array:
    """Colour an image along a `ramp` of evenly spaced colours, from `low` to `high`."""
    stops = np.linspace(0, 255, len(ramp))
    table = np.array([np.interp(np.arange(256), stops, channel) for channel in _channels(ramp).T], np.uint8).T
    return _picture(table[(255 * _levels(image, low, high)).astype(np.uint8)], image)


def brightest(thickness: Floats, has_material: Mask) -> float:
    """Return the thickness from which a pixel has its full colour."""
    values = thickness[np.isfinite(thickness) & has_material]
    return float(np.percentile(values, 90)) if values.size else 0.0


def blend(
    amounts: Sequence[Floats],
    colours: Sequence[str],
    thickness: Floats,
    dimmest: float = _DIMMEST,
    full: float | None = None,
) -> Array:
    """Mix the colours in each pixel as it holds their (y, x) `amounts`, as bright as it is thick. Nothing is black.

    `full` is the `brightest` of a larger map that this is a part of.
    """
    held = np.fmax(np.array(amounts, np.float32).reshape(-1, *thickness.shape), 0)
    total = held.sum(axis=0)
    level = _levels(thickness, 0.0, brightest(thickness, total > 0) if full is None else full)
    held *= (dimmest + (1 - dimmest) * level) / np.where(total > 0, total, 1)
    return _picture(np.rint(np.tensordot(held, _channels(colours).reshape(-1, 3), (0, 0))), thickness)


def overlay(pictures: Sequence[Array]) -> Array:
    """Add the light of several pictures."""
    return np.asarray(np.minimum(np.sum(pictures, axis=0, dtype=np.uint16), 255).astype(np.uint8))


def stipple(picture: Array, marked: Mask, limit: int) -> Array:
    """Dot the marked pixels white, so that their colour still shows. A small picture is enlarged to hold the dots."""
    factor = min(max(limit // max(marked.shape), 1), 3)
    picture, marked = (image.repeat(factor, axis=0).repeat(factor, axis=1) for image in (picture, marked))
    dots = np.s_[1::3, 1::3] if factor == 3 else np.s_[::2, ::2]
    picture[dots][marked[dots], :3] = 255
    return picture

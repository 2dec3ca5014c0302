"""The parts of a field that are measured: boxes, a mask, clusters, phases or particles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from .. import components
from ..data import Floats, InputError, Ints, Snapshot
from ..noise import pixel_noise

_DETECTED = 5.0  # standard deviations of a pixel's sum over the frames


@dataclass(frozen=True, eq=False)
class Regions:
    """Sets of pixels, which may overlap.

    Attributes
    ----------
    shape : (int, int)
        The rows and columns of the field.
    label : (region,) int array
        Rising.
    names : tuple of str
    pixels : (member,) int array
        Indices into the flattened field, one region after the other.
    owner : (member,) int array
        The index of each one's region.
    """

    shape: tuple[int, int]
    label: Ints
    names: tuple[str, ...]
    pixels: Ints
    owner: Ints

    @classmethod
    def of(cls, labels: Ints, kind: str) -> Self:
        """Return the regions of a (y, x) image of labels, in which 0 is none. They are named `kind` and the label."""
        pixels = np.flatnonzero(labels)
        pixels = pixels[np.argsort(labels.ravel()[pixels], kind="stable")]
        numbers = labels.ravel()[pixels]
        is_first = np.diff(numbers, prepend=0) > 0
        names = tuple(f"{kind} {number}" for number in numbers[is_first].tolist())
        return cls((labels.shape[0], labels.shape[1]), numbers[is_first], names, pixels, np.cumsum(is_first) - 1)

    def __post_init__(self) -> None:
        for name in ("pixels", "owner"):  # At 64 bits they would weigh as much as four images.
            object.__setattr__(self, name, np.asarray(getattr(self, name), np.int32))

    def __len__(self) -> int:
        return len(self.label)

    @property
    def area_px(self) -> Ints:
        """The (region,) number of pixels."""
        return np.diff(np.searchsorted(self.owner, np.arange(len(self) + 1, dtype=self.owner.dtype)))

    def image(self) -> Ints:
        """Return the (y, x) labels. Where regions overlap, the last shows."""
        image = np.zeros(self.shape, np.int64)
        np.maximum.at(image.reshape(-1), self.pixels, self.label[self.owner])
        return image

    def mean(self, values: Floats) -> Floats:
        """Average (member,) values over each region; NaN for one without pixels."""
        area, means = self.area_px, np.full(len(self), np.nan)
        means[area > 0] = np.add.reduceat(values, (np.cumsum(area) - area)[area > 0], dtype=float) / area[area > 0]
        return means

    def moved(self, shift_px: Sequence[float]) -> Self:
        """Return the regions moved by the nearest whole pixels along (y, x), less what leaves the field."""
        dy, dx = map(round, shift_px)
        y, x = np.arange(self.shape[0]) + dy, np.arange(self.shape[1]) + dx
        inside = np.outer((y >= 0) & (y < len(y)), (x >= 0) & (x < len(x))).ravel()[self.pixels]
        return replace(self, pixels=self.pixels[inside] + (dy * len(x) + dx), owner=self.owner[inside])


def field_shape(snapshot: Snapshot) -> tuple[int, int]:
    """Return the rows and columns of a result's images."""
    if not len(snapshot.images):
        raise InputError("the result has no frames to measure; take at least one full image")
    rows, columns = snapshot.images[0].shape
    return rows, columns


def whole_field(snapshot: Snapshot) -> Regions:
    """Return the field as one region, with the label 0."""
    pixels = np.arange(np.prod(shape := field_shape(snapshot)))
    return Regions(shape, np.array([0]), ("field",), pixels, np.zeros_like(pixels))


def from_boxes(snapshot: Snapshot, boxes: Sequence[tuple[slice, slice]]) -> Regions:
    """Return a region for each pair of rows and columns, such as ``np.s_[10:30, 40:55]``."""
    shape, members = field_shape(snapshot), [np.empty(0, int)]
    for number, box in enumerate(boxes, 1):
        ends = [
            (part.start or 0, size if part.stop is None else part.stop) for part, size in zip(box, shape, strict=True)
        ]
        for (start, stop), size, axis in zip(ends, shape, ("rows", "columns"), strict=True):
            if not 0 <= start < stop <= size:
                raise InputError(f"box {number} has the {axis} {start}:{stop}; give a rising range within 0:{size}")
        members.append(np.add.outer(np.arange(*ends[0]) * shape[1], np.arange(*ends[1])).ravel())
    label, owner = np.arange(1, len(members)), np.arange(len(boxes)).repeat([len(one) for one in members[1:]])
    return Regions(shape, label, tuple(f"box {number}" for number in label), np.concatenate(members), owner)


def from_mask(snapshot: Snapshot, mask: ArrayLike) -> Regions:
    """Return a region for each number in a (y, x) image. 0 and NaN are no region."""
    values, shape = np.asarray(mask, float), field_shape(snapshot)
    if values.shape != shape:
        raise InputError(f"the mask has {values.shape} rows and columns but the result has {shape}; draw it on a map")
    values = np.where(np.isnan(values), 0, values)
    if (odd := values[(values < 0) | (values > 2**53) | (values != np.rint(values))]).size:
        raise InputError(f"the mask holds {odd[0]:g}; label each region with a whole number, and the rest with 0")
    return Regions.of(values.astype(np.int64), "region")


def from_phases(snapshot: Snapshot) -> Regions:
    """Return the pixels that each phase dominates. Its label is its place among the phases, from 1."""
    if (lcf := snapshot.lcf) is None:
        raise InputError("the result has no phases; analyse it with references, or measure its clusters")
    regions = Regions.of(lcf.dominant.astype(np.int64) + 1, "phase")
    return replace(regions, names=tuple(f"mostly {lcf.labels[label - 1]}" for label in regions.label))


def from_clusters(snapshot: Snapshot, count: int | None = None, by: Literal["distance", "angle"] = "angle") -> Regions:
    """Return clusters of pixels with like spectra, the largest first, as `components.cluster` finds them.

    By angle, empty pixels are in none. Their noise would sort them, and add up to a false spectrum in each cluster.
    """
    images = np.array([snapshot.instrument.image(image, frame) for frame, image in enumerate(snapshot.images)])
    if by == "angle":
        noise = np.linalg.norm([pixel_noise(image) for image in images])
        is_empty = np.nansum(images, axis=0) <= _DETECTED * noise
        if is_empty.all():
            return Regions.of(np.zeros(is_empty.shape, int), "cluster")
        images[:, is_empty] = np.nan
    return Regions.of(components.cluster(images, count, by=by, seed=snapshot.options.seed).labels + 1, "cluster")

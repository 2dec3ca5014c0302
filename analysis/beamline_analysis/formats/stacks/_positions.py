"""From the positions in a file to the size of a pixel, and the order in which the pixels lie."""

from typing import NamedTuple

import numpy as np

from ...data import Floats, InputError, Mask
from ._choice import Notes, Quantity, settle


class Grid(NamedTuple):
    """The pixel size, whether y and x fall, and which rows of a serpentine scan run against the others."""

    pixel_um: tuple[float, float] | None
    flip: tuple[bool, bool]
    backward: Mask | None
    notes: Notes


def grid_of(y: Quantity | None, x: Quantity | None, shape: tuple[int, ...]) -> Grid:
    """Describe (y, x) images from a position for each row and column, or for each pixel."""
    steps, sizes, backward, notes = [0.0, 0.0], list[float | None](), None, list[str]()
    for axis, positions in enumerate((y, x)):
        if positions is None or shape[axis] < 2:
            continue
        lines = _lines(positions.values, shape, axis)
        along = steps_along(lines)
        if not (moving := along[np.isfinite(along) & (along != 0)]).size:
            continue
        steps[axis] = float(np.sign(moving[0]) * np.median(np.abs(moving)))
        if axis == 1 and (against := along * steps[axis] < 0).any():
            backward = against
            notes.append("Reversed the rows that were scanned backwards.")
        if not positions.unit and np.isin(lines[0, 0], (0, 1)) and (np.diff(lines) == 1).all():
            notes.append("Left out the pixel size, since the file's positions only count the pixels.")
        else:
            size, said = settle(abs(steps[axis]), positions, "pixel size")
            sizes.append(size)
            notes += said
    flip = steps[0] < 0, steps[1] < 0
    if any(flip):
        notes.append(f"Reversed {' and '.join(np.compress(flip, ['y', 'x']))}, so that positions rise.")
    y_um, x_um = sizes if len(sizes) == 2 else (None, None)
    return Grid((y_um, x_um) if y_um and x_um else None, flip, backward, tuple(dict.fromkeys(notes)))


def steps_along(lines: Floats) -> Floats:
    """Return the step of each row of (line, point) positions, whatever an encoder's jitter or a few stray points."""
    half = lines.shape[1] // 2
    with np.errstate(all="ignore"):
        spans = lines[:, half:] - lines[:, : lines.shape[1] - half]
    spans[~np.isfinite(spans).any(axis=1)] = 0  # A row that was never scanned.
    return np.asarray(np.nanmedian(spans, axis=1) / half)


def _lines(positions: Floats, shape: tuple[int, ...], axis: int) -> Floats:
    """Return positions as (line, point), with the points along `axis`."""
    if positions.size == shape[axis]:
        return positions.reshape(1, -1)
    if positions.size % (n_pixels := shape[0] * shape[1]) or not positions.size:
        raise InputError(
            f"has {shape[axis]} pixels along {'yx'[axis]} but {positions.size} positions; check the header"
        )
    first_frame = positions.ravel()[:n_pixels].reshape(shape)
    return first_frame if axis else first_frame.T

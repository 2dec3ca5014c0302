"""Images out of pixels, rows, flat maps and repeated exposures, with y and x rising."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beamline_analysis.data import Array, InputError
from beamline_plans.sums import as_float

CLOCK = (
    "The monitor {!r} only ever rises along a row, as a clock does. Its gain in each pixel is used, and the first "
    "pixel of each row is masked; name a monitor that counts each pixel afresh, if there is one."
)


def as_image(values: Any) -> Array:
    """Return a (y, x) reading as it is, and the mean of several exposures (..., y, x)."""
    values = np.asarray(values)
    if values.ndim < 2:
        raise InputError(f"an image has shape {values.shape}; give the layout the path of its `shape`")
    exposures = values.reshape(-1, *values.shape[-2:])
    if len(exposures) == 1:
        return exposures[0] if values.dtype.kind in "iuf" else as_float(exposures[0])
    mean: Array = sum(map(as_float, exposures[1:]), as_float(exposures[0])) / len(exposures)
    return mean


def at_pixels(positions: Any, n_pixels: int, nx: int) -> Any:
    """Return an encoder's positions at the pixels' centres, if it was read at their edges or several times in each."""
    size = np.size(positions)
    if n_pixels > 1 and size == n_pixels + n_pixels // nx:
        edges = np.asarray(positions, float).reshape(-1, nx + 1)
        return (edges[:, :-1] + edges[:, 1:]) / 2
    if size > n_pixels > 1 and size % n_pixels == 0:
        return np.asarray(positions, float).reshape(n_pixels, -1).mean(axis=1)
    return positions


def clock_steps(monitor: Any) -> Array | None:
    """Return what a monitor gained in each pixel if it only ever rises along the rows, as a clock does, or else None.

    Every second row may run backwards. The first pixel of a row is NaN, since the clock ran on between the rows.
    """
    # Noise breaks the rise of a true monitor within a few pixels.
    if np.ndim(monitor) != 2 or monitor.shape[1] < 6 or not (monitor[0, 1:6] > monitor[0, :5]).all():
        return None
    steps = np.diff(monitor.astype(float), axis=1)
    backwards = (np.arange(len(steps)) % 2 == 1) & (steps < 0).any(axis=1)
    steps[backwards] *= -1
    if (steps <= 0).any() or np.isfinite(steps).sum() < 12 or np.nanmax(monitor) < 1.2 * np.nanmin(monitor):
        return None
    gained = np.full(monitor.shape, np.nan)
    gained[~backwards, 1:], gained[backwards, :-1] = steps[~backwards], steps[backwards]
    return gained


class Canvas:
    """The images of one energy, by data key, filling up in the order of the scan."""

    def __init__(self, shape: tuple[int, int], piece_size: int) -> None:
        self.shape = shape
        self.images: dict[str, Array] = {}
        self.piece_size = piece_size

    def place(self, piece: int, data: Mapping[str, Any]) -> None:
        """Put an event's readings in place. A short piece leaves NaN, and one number fills a whole piece."""
        for key, reading in data.items():
            values = as_float(reading).ravel()
            if values.size > self.piece_size:
                raise InputError(
                    f"an event holds {values.size} values of {key!r} where {self.piece_size} fit; check the layout's "
                    "`event`, `shape` and `bins`"
                )
            if key not in self.images:
                self.images[key] = np.full(self.shape, np.nan, values.dtype)
            target = self.images[key].reshape(-1, self.piece_size)[piece]
            if np.ndim(reading) == 0:
                target[:] = values
            else:
                target[: values.size], target[values.size :] = values, np.nan


def orient(
    images: Mapping[str, Array], x_key: str | None, y_key: str | None, snake: bool
) -> tuple[dict[str, Array], tuple[float, float] | None]:
    """Turn images in scan order so that y and x rise. Return copies, and the (y, x) pitch if both are known."""
    images = {key: image.copy() for key, image in images.items()}
    x, y = images.get(x_key or ""), images.get(y_key or "")
    sideways = x is not None and y is not None and _pitch(y) > _pitch(x)
    fast, slow = (y, x) if sideways else (x, y)
    n_rows = len(next(iter(images.values())))
    backwards = (np.arange(n_rows) % 2 == 1) & snake
    if fast is not None:
        steps = np.nansum(np.diff(fast, axis=1), axis=1)
        for row, step in enumerate(steps):
            # A row cut after one pixel runs as the last but one did.
            backwards[row] = step < 0 if step else backwards[row - 2 if row > 1 else row]
    for image in images.values():
        image[backwards] = image[backwards, ::-1]
    if slow is not None and np.nansum(np.diff(slow, axis=0)) < 0:
        images = {key: image[::-1] for key, image in images.items()}
    if sideways:
        images = {key: image.T for key, image in images.items()}
    pitch = (_pitch(images[y_key].T), _pitch(images[x_key])) if x_key in images and y_key in images else (0.0, 0.0)
    return {key: np.ascontiguousarray(image) for key, image in images.items()}, pitch if all(pitch) else None


def _pitch(coordinate: Array) -> float:
    """Return the typical step along a row."""
    steps = np.abs(np.diff(coordinate, axis=1))
    steps = steps[np.isfinite(steps)]
    return float(np.median(steps)) if steps.size else 0.0

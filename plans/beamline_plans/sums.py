"""Images that are sums of a fluorescence detector's readings: over data keys, elements and windows of its spectra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np

from beamline_analysis.data import Array, InputError

Keys = str | Sequence[str]
Bins = tuple[int, int] | Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Sum:
    """How one image is added up.

    Attributes
    ----------
    keys : sequence of str
        The data keys to add.
    bins : sequence of (int, int)
        If they hold spectra: the first bin of each window, and the one after its last.
    dead_time_keys : sequence of str
        Data keys of factors that multiply the counts: one for all, one for each key, or one for each element.
    """

    keys: Sequence[str]
    bins: Sequence[Sequence[int]] = ()
    dead_time_keys: Sequence[str] = ()

    @property
    def sources(self) -> list[str]:
        """Every data key that it reads."""
        return [*self.keys, *self.dead_time_keys]

    def add_up(self, data: Mapping[str, Any], shape: tuple[int, ...] | None) -> Array:
        """Return the sum for an event that covers `shape`: () for a pixel, (x,), (y, x), or None for any image."""
        if missing := [key for key in self.sources if key not in data]:
            raise InputError(f"no detector gives {missing[0]!r}; choose from {', '.join(data)}")
        parts = [self._by_element(key, data[key], shape) for key in self.keys]
        factors = [self._factor(data[key], parts[0], shape) for key in self.dead_time_keys]
        if len(parts[0].shape) > 1:  # One card may miss the last pulses of a row.
            length = min(len(values) for values in (*parts, *factors) if values.ndim > 1)
            parts, factors = ([v[:length] if v.ndim > 1 else v for v in group] for group in (parts, factors))
        try:
            if len(factors) > len(parts):
                factors = [np.concatenate(np.broadcast_arrays(*factors), axis=-1)]
            for index, part in enumerate(parts if factors else ()):
                parts[index] = part * np.broadcast_to(factors[index % len(factors)], part.shape)
            return np.asarray(np.sum([part.sum(axis=-1) for part in parts], axis=0))
        except ValueError:
            shapes = ", ".join(f"{key} {np.shape(data[key])}" for key in self.sources)
            raise InputError(f"the shapes of {shapes} do not fit together; name keys of the same pixels") from None

    def _by_element(self, key: str, reading: Any, shape: tuple[int, ...] | None) -> Array:
        """Return the counts as (pixels..., element)."""
        values = np.asarray(reading)
        if not self.bins:
            return _elements_last(as_float(values), shape) if len(shape or ()) == 1 else as_float(values)[..., None]
        if not values.ndim or values.shape[-1] < max(stop for _, stop in self.bins):
            raise InputError(f"{key!r} has shape {values.shape}, which lacks the bins {list(self.bins)}; check `bins`")
        windows = [as_float(values[..., start:stop]).sum(axis=-1, dtype=float) for start, stop in self.bins]
        return _elements_last(np.asarray(np.sum(windows, axis=0)), shape)

    def _factor(self, reading: Any, counts: Array, shape: tuple[int, ...] | None) -> Array:
        factor = np.asarray(reading, float)
        if factor.size == 1 or factor.shape == counts.shape[-1:] != counts.shape[:-1]:
            return factor.ravel()  # the same for every pixel
        return _elements_last(factor, shape) if self.bins or len(shape or ()) == 1 else factor[..., None]


def _elements_last(values: Array, shape: tuple[int, ...] | None) -> Array:
    """Tell the axes of the pixels, which may be flat, from those of the detector's elements, and join the latter."""
    if shape == ():
        return values.ravel()
    values = np.atleast_1d(values)
    # A file gives even one exposure an axis of its own.
    while values.ndim > 1 and len(values) == 1 and values.shape[: len(shape or ())] != shape:
        if values.ndim == 2 and (shape is None or values.size != prod(shape)):
            break
        values = values[0]
    is_image = shape is None or (len(shape) == 2 and (values.ndim > 2 or values.shape == shape))
    n_axes = 2 if is_image else 1
    return values.reshape(*values.shape[:n_axes], prod(values.shape[n_axes:]))


def as_float(values: Any) -> Array:
    """Convert readings to floats, with NaN where an integer detector was saturated."""
    values = np.asarray(values)
    floats: Array = values.astype(np.result_type(values.dtype, np.float32) if values.dtype.kind in "biuf" else float)
    if values.dtype.kind in "iu":
        floats[values == np.iinfo(values.dtype).max] = np.nan
    return floats


class Named(NamedTuple):
    """One key for each image. Those in `sums` are added up from a detector's own."""

    image_key: str
    channel_keys: dict[str, str]
    sums: dict[str, Sum]


def name_images(
    image_key: Keys,
    channel_keys: Mapping[str, Keys] | None = None,
    bins: Bins | None = None,
    channel_bins: Mapping[str, Bins] | None = None,
    dead_time_key: Keys | None = None,
) -> Named:
    """Check what a user named, in `Fields` or a `Layout`, and give each sum a key of its own."""
    keys, factors = _keys("image_key", image_key), _keys("dead_time_key", dead_time_key) if dead_time_key else []
    if len(factors) > 1 and len(keys) not in (1, len(factors)):
        raise InputError(f"dead_time_key names {len(factors)} keys and image_key {len(keys)}; give one, or one each")
    if channel_bins and not bins:
        raise InputError("channel_bins names windows of the signal's spectra; give the signal's own as `bins`")
    sums: dict[str, Sum] = {}

    def named(name: str, total: Sum) -> str:
        if len(total.sources) == 1 and not total.bins:
            return total.keys[0]
        sums[name] = total
        return name

    image = named(f"{keys[0]}_sum", Sum(keys, _windows("bins", bins) if bins else [], factors))
    channels = {}
    for name, given in (channel_keys or {}).items():
        own = _keys(f"channel_keys[{name!r}]", given)
        # A key for each of the signal's is another line on the same elements, which are dead for the same time.
        channels[name] = named(f"channel_{name}", Sum(own, [], factors if len(own) == len(keys) > 1 else []))
    for name, windows in (channel_bins or {}).items():
        channels[name] = named(f"channel_{name}", Sum(keys, _windows(f"channel_bins[{name!r}]", windows), factors))
    return Named(image, channels, sums)


def sources(key: str, sums: Mapping[str, Sum], present: Mapping[str, Any]) -> list[str]:
    """Return the data keys that give an image: its own if that is `present`, as when a raster has added it up."""
    return sums[key].sources if key in sums and key not in present else [key]


def with_sums(data: Mapping[str, Any], sums: Mapping[str, Sum], shape: tuple[int, ...] | None) -> dict[str, Any]:
    """Return an event's readings, and the sums that are not yet among them. `shape` is as for `Sum.add_up`."""
    return {**data, **{key: total.add_up(data, shape) for key, total in sums.items() if key not in data}}


def _keys(name: str, given: Keys) -> list[str]:
    keys = [given] if isinstance(given, str) else list(given)
    if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError(f"{name} is {given!r}; give a data key, or a list of different ones")
    return keys


def _windows(name: str, given: Bins) -> list[list[int]]:
    try:
        windows = sorted(np.array(given, ndmin=2).astype(int, casting="same_kind").tolist())
    except (TypeError, ValueError):
        windows = [[]]
    edges = [edge for window in windows for edge in window]
    if not all(len(window) == 2 and 0 <= window[0] < window[1] for window in windows) or edges != sorted(edges):
        raise InputError(
            f"{name} is {given!r}; give the first bin and the one after the last, or such pairs that do not overlap"
        )
    return windows

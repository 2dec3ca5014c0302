"""What a stack file holds, and the steps from there to a `Stack` that are the same for every format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from ...data import Array, Floats, InputError, Signal, Stack
from .._shared.disk import DiskStack

Images = Array | DiskStack

I0_CHANNEL = re.compile(r"i[_ ]?(0|o|zero)", re.IGNORECASE)
RING_CHANNEL = re.compile(r"(storage|sr|dnm)?[_ ]?ring.*|sr[_ ]?current", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Contents:
    """A file's images, (energy, y, x) in the order stored, with whatever else it tells.

    The fields are those of `Stack`, except that `y_um` and `x_um` are the positions of the rows and columns, and
    that `dwell_s` has a value for each frame. `image_names` are the file names of a folder's images.
    """

    data: Images
    energy_ev: Floats | None = None
    signal: Signal | None = None
    y_um: Floats | None = None
    x_um: Floats | None = None
    pixel_um: tuple[float, float] | None = None
    dwell_s: Floats | None = None
    i0: Array | None = None
    ring_current_ma: Floats | None = None
    channels: Mapping[str, Images] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    image_names: tuple[str, ...] = ()

    def to_stack(self, energy_ev: Floats) -> Stack:
        """Return the stack with y and x rising, one dwell for all frames, and an I0 only if it is usable."""
        notes = list(self.notes)
        steps = _step(self.y_um, self.data.shape[1], "y"), _step(self.x_um, self.data.shape[2], "x")
        flip = steps[0] < 0, steps[1] < 0
        if any(flip):
            notes.append(f"Reversed {' and '.join(np.compress(flip, ['y', 'x']))}, so that positions rise.")
        dwell_s, gain = self._one_dwell()
        if gain is not None:
            notes.append(f"The dwell varies with energy; scaled the counts to the shortest, {dwell_s:g} s.")
        i0 = self.i0
        if i0 is not None and not _is_live(i0):
            i0 = None
            notes.append("Ignored the file's I0, which is constant or not positive.")
        return Stack(
            energy_ev,
            _adjust(self.data, flip, gain),
            signal=self.signal,
            pixel_um=(abs(steps[0]), abs(steps[1])) if all(steps) else self.pixel_um,
            dwell_s=dwell_s,
            i0=i0 if i0 is None or i0.ndim == 1 else _adjust(i0, flip, gain),
            ring_current_ma=self.ring_current_ma,
            channels={name: _adjust(images, flip, gain) for name, images in self.channels.items()},
            notes=tuple(notes),
        )

    def _one_dwell(self) -> tuple[float | None, Floats | None]:
        if self.dwell_s is None or not (self.dwell_s.size and np.all(self.dwell_s > 0)):
            return None, None
        shortest = float(self.dwell_s.min())
        if np.allclose(self.dwell_s, shortest, rtol=1e-3, atol=0):
            return shortest, None
        return shortest, (shortest / self.dwell_s).reshape(len(self.data))


def index_of(options: Sequence[str], wanted: str | int | None, kind: str, default: int = 0) -> int:
    """Return the index of a channel or region, given by its name or by its number from 0."""
    if wanted is None:
        return default
    for keys in ([option.lower() for option in options], [str(index) for index in range(len(options))]):
        if str(wanted).lower() in keys:
            return keys.index(str(wanted).lower())
    raise InputError(f"has no {kind} {wanted!r}; choose from {', '.join(options)}")


def say_choice(options: Sequence[str], index: int, kind: str) -> tuple[str, ...]:
    """Return a note on which channel or region was read, if there was a choice."""
    return (f"Read {kind} {options[index]}, of {', '.join(options)}.",) if len(options) > 1 else ()


def first_detector(channels: Sequence[str]) -> int:
    """Return the index of the first channel that is not a beam monitor."""
    monitors = [bool(I0_CHANNEL.fullmatch(name) or RING_CHANNEL.fullmatch(name)) for name in channels]
    return int(np.argmin(monitors))


def _step(positions: Floats | None, size: int, axis: str) -> float:
    if positions is None or size < 2:
        return 0.0
    if positions.shape != (size,):
        raise InputError(f"has {size} pixels along {axis} but {positions.size} positions; check the header")
    step = (positions[-1] - positions[0]) / (size - 1)
    return float(f"{step:.9g}") if np.isfinite(step) else 0.0


def _is_live(i0: Array) -> bool:
    readings = i0[np.isfinite(i0)]
    return bool(readings.size and np.mean(readings > 0) > 0.5 and np.ptp(readings) > 0)


def _adjust(images: Images, flip: tuple[bool, bool], gain: Floats | None) -> Array:
    dtype = images.dtype if gain is None else np.result_type(images.dtype, np.float32)
    if isinstance(images, DiskStack):
        return cast(Array, replace(images, dtype=dtype, flip=flip, gain=None if gain is None else tuple(gain.tolist())))
    images = np.flip(images, tuple(axis for axis, flipped in enumerate(flip, 1) if flipped))
    return np.ascontiguousarray(images if gain is None else images * gain[:, None, None], dtype)

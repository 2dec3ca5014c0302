"""What a stack file holds, and the steps from there to a `Stack` that are the same for every format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self, cast

import numpy as np

from ...data import Array, Floats, InputError, Signal, Stack
from .._shared.disk import DiskStack
from ._choice import Notes, Quantity, settle
from ._positions import Grid, grid_of

Images = Array | DiskStack

# After I0 itself come the upstream ion chambers of SRX, HXN and the APS microprobes.
I0_CHANNEL = re.compile(r"(sclr_)?i[_ ]?(0|o|zero)|sclr1_ch4|us_ic", re.IGNORECASE)
RING_CHANNEL = re.compile(r"(storage|sr|dnm)?[_ ]?ring.*|sr[_ ]?current", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Contents:
    """A file's images, (energy, y, x) in the order stored, with whatever else it tells.

    The fields are those of `Stack`, except that `y` and `x` are the positions of the rows and columns or of each
    pixel, and that `dwell` may have a value for each frame. `flat` is at the shortest dwell. `image_names` are the
    file names of a folder's images.
    """

    data: Images
    energy_ev: Floats | None = None
    signal: Signal | None = None
    y: Quantity | None = None
    x: Quantity | None = None
    pixel_um: tuple[float, float] | None = None
    dwell: Quantity | None = None
    i0: Array | None = None
    flat: Images | None = None
    dark: Images | None = None
    ring_current_ma: Floats | None = None
    channels: Mapping[str, Images] = field(default_factory=dict)
    notes: Notes = ()
    image_names: tuple[str, ...] = ()

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))

    def to_stack(self, energy_ev: Floats) -> Stack:
        """Return the stack with y and x rising, one dwell for all frames, and an I0 only if it is usable."""
        grid = grid_of(self.y, self.x, self.data.shape[1:])
        dwell_s, gain, said = self._one_dwell()
        notes = [*self.notes, *grid.notes, *said]
        i0 = self.i0
        if i0 is not None and not _is_live(i0):
            i0 = None
            notes.append("Ignored the file's I0, which is constant or not positive.")
        return Stack(
            energy_ev,
            _adjust(self.data, grid, gain),
            signal=self.signal or (None if self.flat is None else "transmission"),
            pixel_um=grid.pixel_um or self.pixel_um,
            dwell_s=dwell_s,
            i0=i0 if i0 is None or i0.ndim == 1 else _adjust(i0, grid, gain),
            ring_current_ma=self.ring_current_ma,
            channels={name: _adjust(images, grid, gain) for name, images in self.channels.items()},
            notes=tuple(notes),
            flat=None if self.flat is None else _adjust(self.flat, grid),
            dark=None if self.dark is None else _adjust(self.dark, grid),
        )

    def _one_dwell(self) -> tuple[float | None, Floats | None, Notes]:
        """Return the shortest dwell in s, and what scales each frame to it."""
        if self.dwell is None or not ((dwells := self.dwell.values).size and np.all(dwells > 0)):
            return None, None, ()
        dwell_s, notes = settle(float(dwells.min()), self.dwell, "dwell")
        if np.allclose(dwells, dwells.min(), rtol=1e-3, atol=0):
            return dwell_s, None, notes
        if dwells.size != len(self.data):
            raise InputError(f"has {len(self.data)} frames but {dwells.size} dwell times, which differ; save it again")
        note = "The dwell varies with energy; scaled the counts to the shortest."
        return dwell_s, dwells.min() / dwells.ravel(), (*notes, note)


def first_detector(channels: Sequence[str]) -> list[str]:
    """Return the first channel that is not a beam monitor, which is where microscopes put their main detector."""
    return sorted(channels, key=lambda name: bool(I0_CHANNEL.fullmatch(name) or RING_CHANNEL.fullmatch(name)))[:1]


def _is_live(i0: Array) -> bool:
    readings = i0[np.isfinite(i0)]
    return bool(readings.size and np.mean(readings > 0) > 0.5 and readings.max() > readings.min())


def _adjust(images: Images, grid: Grid, gain: Floats | None = None) -> Array:
    dtype = images.dtype if gain is None else np.result_type(images.dtype, np.float32)
    if grid.backward is not None:
        images = np.where(grid.backward[:, None], np.flip(loaded := np.asarray(images), -1), loaded)
    if isinstance(images, DiskStack):
        gains = None if gain is None else tuple(gain.tolist())
        return cast(Array, replace(images, dtype=dtype, flip=grid.flip, gain=gains))
    images = np.flip(images, tuple(axis for axis, flipped in enumerate(grid.flip, -2) if flipped))
    return np.ascontiguousarray(images if gain is None else images * gain[:, None, None], dtype)

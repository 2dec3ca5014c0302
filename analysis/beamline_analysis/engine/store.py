"""The frames of one stack, as measured. Any number of analyses can read them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data import Frame, FrameKey, InputError
from ._spill import Spill

_IMAGES = ("data", "i0", "flat", "dark")


class FrameStore:
    """Keeps frames in memory up to a budget, and in the files of `spill` beyond it."""

    def __init__(self) -> None:
        self.spill = Spill()
        self._frames: dict[FrameKey, Frame] = {}

    def add(self, frame: Frame) -> None:
        """Take a frame; a retake replaces the earlier one."""
        alike = (other for other in self.frames(partial=frame.region is not None) if other.key != frame.key)
        _check(frame, next(alike, frame).data.shape)
        self._frames.pop(frame.key, None)
        images = {name: self._keep(getattr(frame, name)) for name in _IMAGES}
        channels = {name: self._keep(image) for name, image in frame.channels.items()}
        self._frames[frame.key] = replace(frame, **images, channels=channels)

    def frames(self, *, partial: bool = False) -> list[Frame]:
        """Return the whole images, or those that cover only a region, in the order of their arrival."""
        return [frame for frame in self._frames.values() if (frame.region is not None) == partial]

    def _keep(self, image: Any) -> Any:
        return self.spill.keep(image) if isinstance(image, np.ndarray) and image.ndim else image


def _check(frame: Frame, shape: tuple[int, ...]) -> None:
    name = f"the frame at {frame.requested_ev:g} eV"
    if not np.isfinite([frame.energy_ev, frame.requested_ev]).all():
        raise InputError(f"{name} was read back at {frame.energy_ev:g} eV; check the energy signal")
    if len(frame.data.shape) != 2 or 0 in frame.data.shape:
        raise InputError(f"{name} has shape {frame.data.shape}; expected (y, x)")
    for part in _IMAGES:
        if (found := getattr(getattr(frame, part), "shape", ())) not in ((), shape):
            raise InputError(f"{part} of {name} has shape {found} but the stack has {shape}; scan one field per stack")

"""A measured stack of images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from .arrays import Array, Floats
from .errors import InputError
from .frames import Frame, FrameKey, check_channels
from .options import Signal


@dataclass(frozen=True, eq=False)
class Stack:
    """Images as measured, in the file's order.

    Attributes
    ----------
    energy_ev : (energy,) array
    data : (energy, y, x) array
    signal : {"transmission", "fluorescence", "absorbance"}, optional
        What the file says that `data` is.
    pixel_um : (float, float), optional
        The pixel pitch along y and x.
    dwell_s : float, optional
    i0 : (energy,) or (energy, y, x) array, optional
        The incident beam.
    ring_current_ma : (energy,) array, optional
    channels : mapping of str to (y, x) or (energy, y, x) array
        Other images of the same field.
    notes : tuple of str
        What was done on reading, for the user.
    flat, dark : (y, x) or (energy, y, x) array, optional
        A camera's images without the specimen and without the beam.
    """

    energy_ev: Floats
    data: Array
    signal: Signal | None = None
    pixel_um: tuple[float, float] | None = None
    dwell_s: float | None = None
    i0: Array | None = None
    ring_current_ma: Floats | None = None
    channels: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    flat: Array | None = None
    dark: Array | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "energy_ev", np.array(self.energy_ev, dtype=float))
        shape = tuple(self.data.shape)
        if len(shape) != 3 or 0 in shape:
            raise InputError(f"a stack has the axes (energy, y, x), but this one has shape {shape}")
        if self.energy_ev.shape != shape[:1]:
            raise InputError(f"stack has {shape[0]} frames but {self.energy_ev.size} energies; give one per frame")
        camera = {name: images for name in ("flat", "dark") if (images := getattr(self, name)) is not None}
        check_channels({**self.channels, **camera}, shape[1:], shape)

    def frames(self) -> Iterator[Frame]:
        """Yield the images as frames."""
        for index, energy_ev in enumerate(self.energy_ev.tolist()):
            yield Frame(
                FrameKey("file", "primary", index),
                energy_ev,
                energy_ev,
                self.data[index],
                signal=self.signal,
                i0=None if self.i0 is None else self.i0[index],
                flat=None if self.flat is None else _at(self.flat, index),
                dark=None if self.dark is None else _at(self.dark, index),
                dwell_s=self.dwell_s,
                pixel_um=self.pixel_um,
                channels={name: _at(images, index) for name, images in self.channels.items()},
            )


def _at(images: Array, index: int) -> Array:
    return images if images.ndim == 2 else images[index]

"""One image at one energy: the unit that scans, stored runs and files all become."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from .arrays import Array, Ints
from .errors import InputError
from .options import Signal


class FrameKey(NamedTuple):
    """A frame's identity. A frame with a key already seen is a retake, and replaces the earlier one."""

    run: str
    stream: str
    number: int


class Region(NamedTuple):
    """The rows and columns of the full image that a partial frame covers."""

    rows: Ints
    columns: Ints


@dataclass(frozen=True, eq=False)
class Frame:
    """An image as measured.

    Attributes
    ----------
    key : FrameKey
    requested_ev : float
        Frames with different keys and the same requested energy are averaged.
    energy_ev : float
        The read-back energy, at which the frame is fitted.
    data : (y, x) array
        Of any real type, with y and x rising. NaN marks a pixel that is invalid or was not scanned.
    signal : {"transmission", "fluorescence", "absorbance"}, optional
        What the source says that `data` is.
    i0 : float or (y, x) array, optional
        The incident-beam monitor.
    flat, dark : (y, x) array, optional
        A camera's images without the specimen and without the beam. `dark` may be one number.
    dwell_s : float, optional
    pixel_um : (float, float), optional
        The pixel pitch along y and x.
    channels : mapping of str to (y, x) array
        Other images taken with this one, such as the fluorescence of other elements.
    region : Region, optional
        Set when `data` holds only these rows and columns.
    """

    key: FrameKey
    requested_ev: float
    energy_ev: float
    data: Array
    signal: Signal | None = None
    i0: float | Array | None = None
    flat: Array | None = None
    dark: float | Array | None = None
    dwell_s: float | None = None
    pixel_um: tuple[float, float] | None = None
    channels: Mapping[str, Array] = field(default_factory=dict)
    region: Region | None = None

    def with_channels(self, channels: Mapping[str, Array]) -> Self:
        """Return the frame with more (y, x) images of its field. A partial frame has no use for them."""
        if self.region is not None or not channels:
            return self
        check_channels(channels, self.data.shape)
        return replace(self, channels={**self.channels, **channels})


def check_channels(channels: Mapping[str, Array], *shapes: tuple[int, ...]) -> None:
    """Refuse a channel that has none of `shapes`, the first of which is that of an image."""
    for name, channel in channels.items():
        if tuple(channel.shape) not in shapes:
            raise InputError(
                f"channel {name!r} has shape {channel.shape} but the images have {shapes[0]}; crop it to their field"
            )

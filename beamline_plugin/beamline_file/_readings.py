"""A detector's data PVs: whether each is new, and what its numbers mean."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from beamline_analysis.data import Array, InputError

from ._channels import Channel, Connector
from ._schema import DetectorTable, ImageTable

# The types of a waveform's FTVL. Channel Access itself has unsigned bytes, and no other unsigned type.
_FIELD_TYPES = {"CHAR": "i1", "UCHAR": "u1", "SHORT": "i2", "USHORT": "u2", "LONG": "i4", "ULONG": "u4"}


class Mark(NamedTuple):
    """What changes when a PV gets a new value. Both are the IOC's own, so no two clocks are compared."""

    stamp: float
    counter: int | None


class DataPV:
    """The PV of an image, a row or a count."""

    def __init__(self, make: Connector, key: str, pv: str, detector: DetectorTable, image: ImageTable) -> None:
        self.channel, self.key = make.channel(f"detector.{key}", pv), key
        self._image, self._unsigned = image, detector.unsigned
        self._field_type = make.field(pv, "FTVL")
        self._is_plugin = pv.endswith("ArrayData")  # of areaDetector's NDStdArrays
        self._data_type = make.sibling(pv, "DataType_RBV")
        self._width = make.sibling(pv, "ArraySize0_RBV")
        self._has_own_counter = bool(detector.counter) and key != "i0"
        self._counter: Channel
        if detector.counter and self._has_own_counter:
            self._counter = make.channel("detector.counter", detector.counter)
        else:
            self._counter = make.sibling(pv, "ArrayCounter_RBV")

    def mark(self) -> Mark:
        counter = self._counter.get() if self._counter else None
        return Mark(self.channel.fetch(count=1)["timestamp"], counter)

    def is_counted(self, before: Mark) -> bool:
        """Return whether its counter has moved, if that alone is proof: a count that repeats gets no new stamp."""
        is_proof = self._has_own_counter or self._is_plugin or self._is_number
        return bool(self._counter) and is_proof and self._counter.get() != before.counter

    def is_stamped(self, before: Mark) -> bool:
        """Return whether its time stamp has moved, and its counter too if it has one."""
        now = self.mark()
        return now.stamp != before.stamp and (now.counter is None or now.counter != before.counter)

    def read(self) -> Any:
        flat, image, name = self._typed(np.ravel(self.channel.sound())), self._image, self.channel.name
        if flat.size == 1 and self._is_number:
            return float(flat[0])
        if image.mode == "fly":
            return flat
        size = prod(image.shape) if image.mode == "camera" else 1
        if flat.size < size or flat[size:].any():
            raise InputError(f"{name} holds {flat.size} values, not {size}; check image.shape and image.mode")
        if image.mode == "raster":
            return float(flat[0])
        # A plugin also hands on an image that is flat to begin with.
        if self._is_plugin and self._width and (width := self._width.get()) not in (image.shape[1], size):
            raise InputError(f"{name} has rows of {width} pixels, not {image.shape[1]}; give image.shape as [y, x]")
        return flat[:size].reshape(image.shape)

    @property
    def _is_number(self) -> bool:
        return self._image.mode == "raster" or (self.key == "i0" and self.channel.pv.nelm == 1)

    def _typed(self, flat: Array) -> Array:
        """Undo the casts on the way: a plugin sends its array as the waveform's type, and that as Channel Access's."""
        kind = np.dtype(_FIELD_TYPES.get(self._field_type.state() if self._field_type else "", flat.dtype))
        if self._is_plugin and self._data_type and kind.kind != "f":
            source = np.dtype(self._data_type.state().lower())
            if source.kind == "f" or source.itemsize > kind.itemsize:
                raise InputError(
                    f"{self.channel.name} is a waveform of {kind}, too narrow for the detector's {source}; name a "
                    "wider one, or change the detector's DataType"
                )
            kind = source
        if kind.kind == "f":
            return flat
        if self._unsigned is not None:
            kind = np.dtype(f"{'u' if self._unsigned else 'i'}{kind.itemsize}")
        return (flat.astype(np.int64) if flat.dtype.kind == "f" else flat).astype(kind)

"""Documents as bytes, for the journal and for 0MQ. Unlike pickle, reading them runs no code."""

from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

Document = Mapping[str, Any]

_ARRAY = 1


def serialize(document: object) -> bytes:
    """Pack a document, NumPy arrays included. Give this to Bluesky's `Publisher` as its `serializer`."""
    packed: bytes = msgpack.packb(document, default=_plain)
    return packed


def deserialize(payload: bytes) -> Any:
    """Unpack a document. Give this to Bluesky's `RemoteDispatcher` as its `deserializer`."""
    return msgpack.unpackb(payload, ext_hook=_array, strict_map_key=False)


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufcSU" and value.ndim and value.size:
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset | range):
        return list(value)
    # A path or a device in the metadata is not worth a failed scan.
    return str(value)


def _array(code: int, payload: bytes) -> Any:
    if code != _ARRAY:
        raise ValueError(f"unknown extension type {code} in a document; publish with beamline_plugin.serialize")
    dtype, shape, data = msgpack.unpackb(payload)
    return np.frombuffer(data, dtype).reshape(shape)

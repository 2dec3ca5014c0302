"""Fitting readings to Tiled, which limits a data key's name, and fixes its type and shape at the first batch."""

import json
import re
import zlib
from typing import Any

import numpy as np

from ..documents import Document
from ._references import COLUMN

ORIGINAL_KEY = "original_key"

_MAX_NAME = 60  # SQL allows 63 bytes, and the column of timestamps adds "ts_"
_SQL_NAME = re.compile(r"""[A-Za-z](?:(?!--)[^'"`;\\%()=+\n])*""")


class Columns:
    """The names, types and shapes that one run's readings are stored with. They outlast an attempt to write it.

    Attributes
    ----------
    is_outgrown : bool
        Set when a reading needs a wider type or shape than those before it, which must then be written again.
    """

    def __init__(self) -> None:
        self.is_outgrown = False
        self._names: dict[str, dict[str, str]] = {}  # by descriptor
        self._forms: dict[tuple[str, str], tuple[np.dtype[Any], tuple[int, ...]]] = {}  # by stream and key

    def rename_keys(self, descriptor: Document) -> Document:
        """Give a new name to each data key that SQL would refuse, and keep the old one in its description."""
        names = self._names[descriptor["uid"]] = {}
        keys, taken = dict(descriptor["data_keys"]), {"time", "seq_num", COLUMN}
        for key in sorted(key for key, about in keys.items() if "external" not in about):
            columns = {key.lower(), f"ts_{key.lower()}"}  # SQL ignores case
            if columns & taken or len(key.encode()) > _MAX_NAME or not _SQL_NAME.fullmatch(key):
                plain = re.sub(r"\W", "_", key, flags=re.ASCII)[-48:]
                names[key] = f"k_{plain}_{zlib.crc32(key.encode()):08x}"
                keys[names[key]] = {**keys.pop(key), ORIGINAL_KEY: key}
            taken |= columns
        owners = {name: [names.get(key, key) for key in own] for name, own in descriptor.get("object_keys", {}).items()}
        return {**descriptor, "data_keys": keys, "object_keys": owners}

    def rename_readings(self, event: Document) -> Document:
        """Give an event's readings the names that `rename_keys` chose."""
        names = self._names[event["descriptor"]]
        parts = [part for part in ("data", "timestamps", "filled") if part in event]
        return {**event, **{part: {names.get(key, key): v for key, v in event[part].items()} for part in parts}}

    def fit(self, stream: str, key: str, value: Any, json_type: str) -> Any:
        """Return a reading in its column's type, and padded to its shape: with NaN, or with empty text."""
        try:
            array = np.asarray(np.nan if value is None and json_type in ("number", "integer", "array") else value)
        except ValueError:  # lists of unequal lengths
            array = np.asarray(value, object)
        if array.dtype.kind == "O" and value is not None:
            return json.dumps(value, default=str)
        is_text = array.dtype.kind in "SU" and array.ndim > 0
        if array.dtype.kind not in "biuf" and not is_text:
            return array if array.ndim else value
        first = np.dtype(float) if json_type == "number" and not array.ndim else array.dtype, array.shape
        dtype, shape = self._forms.get((stream, key), first)
        array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
        shape = (1,) * (array.ndim - len(shape)) + shape
        shape = tuple(max(1, *sizes) for sizes in zip(shape, array.shape, strict=True))  # Zarr has no empty arrays
        if array.shape != shape:
            padded = np.zeros(shape, array.dtype) if is_text else np.full(shape, np.nan, np.result_type(array, "f4"))
            padded[tuple(map(slice, array.shape))] = array
            array = padded
        form = np.result_type(dtype, array.dtype), shape
        self.is_outgrown |= self._forms.get((stream, key), form) != form
        self._forms[stream, key] = form
        array = array.astype(form[0], copy=False)
        return array if shape else array.item()

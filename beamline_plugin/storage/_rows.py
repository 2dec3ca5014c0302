"""The readings in a stream's events: arrays in Zarr, since SQLite has no list columns, and the rest in a table."""

from typing import Any

import numpy as np
from bluesky_tiled_plugins.utils import truncate_json_overflow

from ..documents import Document
from ._columns import Columns

_MAX_COLUMNS = 1024  # SQL limits a table's width, and a beamline's baseline can exceed it


class Rows:
    """Collects the events of one stream, and appends them at each `flush`."""

    def __init__(self, stream: Any, descriptor: Document, columns: Columns, tags: list[str] | None) -> None:
        self._stream, self._name, self._columns, self._tags = stream, descriptor["name"], columns, tags
        self._keys = truncate_json_overflow(descriptor["data_keys"])
        self._rows: list[dict[str, Any]] = []
        self.nodes: dict[str, Any] = {}

    def add(self, event: Document, more_columns: Document) -> None:
        """Keep each reading as what it is, which a descriptor may not tell truly."""
        data = {
            key: self._columns.fit(self._name, key, value, self._keys[key]["dtype"])
            for key, value in event["data"].items()
        }
        times = {f"ts_{key}": time for key, time in event["timestamps"].items()}
        self._rows.append({"seq_num": event["seq_num"], "time": event["time"], **data, **times, **more_columns})

    def flush(self) -> None:
        """Write the arrays, and then the rows that make them visible."""
        rows, self._rows = self._rows, []
        for key, first in list(rows[0].items()) if rows else ():
            if isinstance(first, np.ndarray):
                self._append_array(key, [row.pop(key) for row in rows])
        if rows:
            self._append_table(rows)

    def _append_array(self, key: str, readings: list[Any]) -> None:
        array = np.stack(readings)
        if (node := self.nodes.get(key)) is not None:
            node.patch(array, offset=node.shape[0], extend=True)
            return
        # xarray aligns the axes of a stream's arrays by name, and refuses one name twice in an array.
        dims = ("time", *(f"dim_{axis}_{size}" for axis, size in enumerate(array.shape[1:], 1)))
        about = {**self._keys[key], "dtype_numpy": array.dtype.str}
        self.nodes[key] = self._stream.write_array(array, key=key, metadata=about, dims=dims, access_tags=self._tags)

    def _append_table(self, rows: list[dict[str, Any]]) -> None:
        import pyarrow

        whole = pyarrow.Table.from_pylist(rows)
        for number, first in enumerate(range(0, whole.num_columns, _MAX_COLUMNS)):
            key = "internal" if whole.num_columns <= _MAX_COLUMNS else f"internal_{number}"
            table = whole.select(whole.column_names[first : first + _MAX_COLUMNS])
            if key not in self.nodes:
                # Only text can still be None, since a missing number has become NaN.
                fields = [
                    field.with_type(pyarrow.string()) if field.type == "null" else field for field in table.schema
                ]
                about = {name: self._keys[name] for name in table.column_names if name in self._keys}
                self.nodes[key] = self._stream.create_appendable_table(
                    schema=pyarrow.schema(fields), key=key, metadata=about, access_tags=self._tags
                )
            self.nodes[key].append_partition(0, table)

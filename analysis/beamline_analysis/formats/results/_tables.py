"""Tables of regions as CSV."""

import csv
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...data import Array
from ..atomic import replacing
from ..spectra._writers import as_text

_ROWS = 10_000  # that are turned into text at a time


def write_table(path: str | Path, columns: Mapping[str, Array]) -> None:
    """Write (row,) columns under their names. NaN is an empty cell, and text is never a spreadsheet's formula."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(map(as_text, columns))
        for start in range(0, len(next(iter(columns.values()))), _ROWS):
            writer.writerows(zip(*(_cells(values[start : start + _ROWS]) for values in columns.values()), strict=True))


def _cells(values: Array) -> list[object]:
    if values.dtype.kind == "U":
        return list(map(as_text, values.tolist()))
    return list(np.where(np.isnan(values), "", values.astype(object)))

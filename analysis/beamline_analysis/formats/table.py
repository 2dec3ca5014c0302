"""Text tables as instruments, spreadsheets and people write them. Every table is parsed here."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from beamline_analysis.arrays import Floats
from beamline_analysis.errors import InputError

from .guard import read_text

_COMMENT = "#%*!"
_DELIMITERS = ("\t", ";", " ", ",", "|")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+|(?=\{mark}\d))(\{mark}\d*)?([ed][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_ENERGY = re.compile(r"(photon|mono|beam)?[ _]?(energ|énerg)|(e|en|k?ev)\b|e_k?ev", re.IGNORECASE)
_UNIT = re.compile(r"[(\[]?k?ev[)\]]?", re.IGNORECASE)

Line = tuple[int, str]


class NotATableError(InputError):
    """The file holds something else, as opposed to a damaged table."""


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers (row, column) with NaN for empty cells, the columns' `labels` if any, and the `header` text above."""

    values: Floats
    labels: tuple[str, ...]
    header: str

    @property
    def energy_column(self) -> int | None:
        """The first column that is labelled as energy."""
        return next((index for index, label in enumerate(self.labels) if _ENERGY.match(label)), None)


def read_table(path: Path, *, one_column: bool = False) -> Table:
    """Read a table. With `one_column`, lines such as ``7112,5`` hold one number rather than two."""
    text = read_text(path)
    if "\0" in text:
        raise NotATableError("is binary or UTF-16, not a text table; save it as UTF-8 text")
    lines = [
        (n, line) for n, line in enumerate(text.replace("\u2212", "-").split("\n"), 1) if line.strip(' \t,;|"\x1a')
    ]
    content = [(n, line.partition(" #")[0]) for n, line in lines if line.lstrip(' \t"')[0] not in _COMMENT]
    delimiter, mark = _dialect([line for _, line in content], one_column)
    rows = [(n, _split(line, delimiter)) for n, line in content]
    first = next((index for index, (_, cells) in enumerate(rows) if _is_data(cells, mark)), None)
    if first is None:
        raise NotATableError("holds no rows of numbers; give a text table with a row for each energy")
    body = rows[first:]
    values = _values(body, mark)
    if first and len(rows[first - 1][1]) == values.shape[1] and re.fullmatch(r"[\d.,]+\S?\d*", rows[first - 1][1][0]):
        _values(rows[first - 1 :], mark)  # A mistyped first row must not pass for a title.
    if (
        not text.endswith("\n")
        and len(body) > 2
        and [n for n, row in body if "e" not in row[-1].lower()] == [body[-1][0]]
    ):
        raise InputError(f"line {body[-1][0]} ends in the middle of a number; the file is truncated, so copy it again")
    header = [line for n, line in lines if n < body[0][0]]
    used = ~np.isnan(values).all(axis=0)
    return Table(values[:, used], _labels(header, delimiter, used.tolist()), "\n".join(header))


def _dialect(lines: list[str], one_column: bool) -> tuple[str, str]:
    """Return the delimiter and the decimal mark that make the most rows of one width."""
    numeric = [line for line in lines if re.match(r"[\s\"',;|]*[-+.,]?\d", line)]
    sample = numeric[:: len(numeric) // 24 + 1] + numeric[-1:]

    def score(dialect: tuple[str, str]) -> tuple[int, int]:
        rows = [_split(line, dialect[0]) for line in sample]
        widths = Counter(len(cells) for cells in rows if _is_data(cells, dialect[1]))
        width, count = max(widths.items(), key=lambda item: item[1], default=(0, 0))
        return count, -width if one_column and len(numeric) > 1 else width

    # 1.234 and 1,234 are decimals unless other numbers show that the mark groups thousands.
    marks = ".," if any("." in line for line in numeric) else ",."
    return max(((delimiter, mark) for delimiter in _DELIMITERS for mark in marks), key=score)


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )
    return [cell.strip() for cell in cells]


def _number(cell: str, mark: str) -> float | None:
    """Return a cell's value: NaN if it is empty, and None if it is text."""
    if mark == "." and "_" not in cell:
        try:
            return float(cell)
        except ValueError:
            pass
    cell = cell.lower()
    if cell in _MISSING or cell == "nan":
        return np.nan
    if not _NUMBER[mark].fullmatch(cell):
        return None
    return float(re.sub(rf"[^-+\ded{mark}]", "", cell).replace(",", ".").replace("d", "e"))


def _is_data(cells: list[str], mark: str) -> bool:
    values = [_number(cell, mark) for cell in cells]
    return None not in values and any(value == value for value in values)


def _values(body: list[tuple[int, list[str]]], mark: str) -> Floats:
    width = Counter(len(cells) for _, cells in body).most_common(1)[0][0]
    values = np.empty((len(body), width))
    for row, (n, cells) in zip(values, body, strict=True):
        numbers = [_number(cell, mark) for cell in cells]
        if None in numbers:
            raise InputError(f"line {n} has {cells[numbers.index(None)][:40]!r} for a number; correct or remove it")
        if len(cells) < width or any(cells[width:]):
            raise InputError(f"line {n} has {len(cells)} values but most have {width}; is the file truncated?")
        row[:] = numbers[:width]
    return values


def _labels(header: list[str], delimiter: str, used: list[bool]) -> tuple[str, ...]:
    """Return the used columns' labels: XDI's Column fields, or else the last line of the header that fits."""
    fields = {int(n): label.strip() for n, label in re.findall(r"(?im)^#\s*column\.(\d+)\s*:(.*)", "\n".join(header))}
    if fields:
        if max(fields) > len(used):
            raise InputError(f"names {max(fields)} columns but holds {len(used)}; is the file truncated?")
        if len(fields) == len(used):
            return tuple(fields[n + 1] for n, keep in enumerate(used) if keep)
    fitting = [_line_labels(line, delimiter, used) for line in header[-4:] if re.search(r"[^\W_]", line)]
    if len(fitting) > 1 and fitting[-2] and any(map(_UNIT.fullmatch, fitting[-1])):  # A row of units under the names.
        return tuple(
            f"{name} {unit}" if _UNIT.fullmatch(unit) else name for name, unit in zip(*fitting[-2:], strict=True)
        )
    return fitting[-1] if fitting else ()


def _line_labels(line: str, delimiter: str, used: list[bool]) -> tuple[str, ...]:
    line = re.sub(rf"^\s*[{_COMMENT}]+(L )?", "", line)
    words = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)  # "Energy (eV)" is one label.
    spaced = [[word.strip('"') for word in words], re.split(r"\s{2,}|\t", line.strip()), _split(line, ",")]
    for cells in spaced if delimiter == " " else [_split(line, delimiter), *spaced[:2]]:
        # Athena labels a standard deviation that it does not always write.
        if len(cells) >= len(used) and set(cells[len(used) :]) <= {"", "stddev"}:
            return tuple(cell for cell, keep in zip(cells, used, strict=False) if keep)
        if len(cells) == sum(used):
            return tuple(cells)
    return ()

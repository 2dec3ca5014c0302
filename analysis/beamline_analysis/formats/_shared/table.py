"""Text tables as instruments, spreadsheets and people write them. Every table is parsed here."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from ...data import Floats, InputError
from .guard import read_text
from .headers import column_labels, header_lines, split_cells

_COMMENT = re.compile(r'[\s"]*(?!#N/A|#[A-Z/0]+[!?])[#%*!`]')  # A spreadsheet's #DIV/0! is no comment.
_DELIMITERS = ("\t", ";", " ", ",", "|")
_PREAMBLE_ROWS = 10
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}
_NUMBER = {
    mark: re.compile(
        rf"[-+]?(\d+|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+|(?=\{mark}\d))(\{mark}\d*)?([ed][-+]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_SET_POINT = r"request|(?<!off)set|demand|goal|target|nominal|(?<![a-z])(sp|req|cmd)(?![a-z])"
_OTHER_DEVICE = r"undul|gap|(?<![a-z])ring|storage|emission|analy[sz]er|(^|\s)(id|ivu|epu|und)(?![a-z])"
NOT_THE_BEAM = re.compile(f"{_SET_POINT}|{_OTHER_DEVICE}")
# Labels of the energy, the surest first. A set point is second best.
_ENERGIES = (
    rf"(?!.*({NOT_THE_BEAM.pattern}))((photon|mono|beam|achieved|enc)?[ _]?(energ|énerg)|(e|en|k?ev)\b|e_k?ev)",
    rf"(?!.*({NOT_THE_BEAM.pattern})).*energy",
    rf"(?!.*({_OTHER_DEVICE})).*energy",
)
_ENERGY_LABEL = re.compile(r"((photon )?energy|e)?[ _/]*[(\[]?(k?ev)?[)\]]?(?<=.)", re.IGNORECASE)
_MISTYPED = re.compile(r"\d[\d.,]*\S?\d*|[^\d\s]+ ?\d{3,5}[.,]\d+|#.*|nan|n/a", re.IGNORECASE)

Row = tuple[int, list[str]]  # A line's number and its cells.


class NotATableError(InputError):
    """The file holds something else, as opposed to a damaged table."""


@dataclass(frozen=True, eq=False)
class Table:
    """A table's columns of numbers.

    Attributes
    ----------
    values : (row, column) array
        NaN where a cell is empty.
    labels : tuple of str
        One for each column, or none.
    header : str
        The lines above the numbers.
    left_out : tuple of str
        The labels of columns that hold text or nothing.
    places : tuple of int
        Where each column stands in the file, from 1.
    surplus : tuple of str
        The header's labels, if there are more of them than columns.
    """

    values: Floats
    labels: tuple[str, ...]
    header: str
    left_out: tuple[str, ...]
    places: tuple[int, ...]
    surplus: tuple[str, ...]

    @property
    def energy_column(self) -> int | None:
        names = [label.partition("||")[0].lower() for label in self.labels]
        return next((n for pattern in _ENERGIES for n, name in enumerate(names) if re.match(pattern, name)), None)


def read_table(path: Path, *, one_column: bool = False) -> Table:
    """Read a table. With `one_column`, lines such as ``7112,5`` hold one number rather than two."""
    return parse_table(read_text(path), one_column=one_column)


def parse_table(text: str, *, one_column: bool = False, first_line: int = 1) -> Table:
    """Parse a table that starts at `first_line` of its file."""
    if "\0" in text:
        raise NotATableError("is binary or UTF-16, not a text table; save it as UTF-8 text")
    if one_column:  # A list pasted from Python.
        text = re.sub(r"\A\s*\[([^]]*)\]\s*\Z", "\\1\n", text)
    numbered = enumerate(text.replace("\u2212", "-").split("\n"), first_line)
    lines = [(n, line) for n, line in numbered if line.strip(' \t,;|"\x1a')]
    start = first_line + header_lines(text)
    content = {n: line.partition(" # ")[0] for n, line in lines if n >= start and not _COMMENT.match(line)}
    if one_column and sum(not line.rstrip().endswith((",", ";")) for line in content.values()) <= len(content) // 4:
        content = {n: line.rstrip(",; \t") for n, line in content.items()}
    delimiter, mark = _dialect(list(content.values()), one_column)
    rows = [(n, split_cells(line, delimiter)) for n, line in content.items()]
    numeric = _numeric_columns([cells for _, cells in rows], mark)
    body = rows[_first_row(rows, numeric, mark) :]
    if len(body[-1][1]) < len(numeric) and not text.endswith("\n"):
        raise InputError(f"line {body[-1][0]}, the last, stops short; the file is truncated, so copy it again")
    values = np.array([_row_values(row, numeric, mark) for row in body])
    if len(body) == 1:  # A lone row has no columns of remarks, so a cell with digits is a mistyped number.
        _row_values(body[0], [bool(re.search(r"\d", cell)) for cell in body[0][1]], mark)
    without_exponent = [n for n, cells in body if "e" not in cells[-1].lower()]
    if numeric[-1] and not text.endswith("\n") and len(body) > 2 and without_exponent == [body[-1][0]]:
        raise InputError(f"line {body[-1][0]} ends in the middle of a number; the file is truncated, so copy it again")
    header = [line for n, line in lines if n < body[0][0]]
    used = ~np.isnan(values).all(axis=0)
    labels, surplus = column_labels(header, delimiter, used.tolist())
    kept, left_out = (tuple(compress(labels, mask)) for mask in (used, ~used))
    return Table(values[:, used], kept, "\n".join(header), left_out, tuple(np.flatnonzero(used) + 1), surplus)


def _dialect(lines: list[str], one_column: bool) -> tuple[str, str]:
    """Return the delimiter and the decimal mark that find the most numbers and the least text in rows of one width."""
    with_digits = [line for line in lines if re.search(r"\d", line)]
    sample = with_digits[:: -(len(with_digits) // 24 + 1)]
    # 1.234 and 1,234 are decimals unless other numbers show that the mark groups thousands.
    marks = ".," if any("." in line for line in sample[: len(sample) // 2 + 1]) else ",."
    numbered = [line.partition(",")[0].strip() for line in lines[-3:]] if len(lines) > 2 else []
    indexed = any(numbered == [str(last - n) for n in (2, 1, 0)] for last in range(len(lines) - 2, len(lines) + 1))
    for mark in marks if one_column and not indexed else ():  # 1,7100 then 2,7110 is a list with row numbers.
        others = [line for line in lines if _number(line.strip(), mark) is None]
        if len(lines) - len(others) > max(1, len(others)) and not re.search(r",\S", "".join(others[-1:])):
            return "\t", max(marks, key=lambda mark: sum(_number(line.strip(), mark) is not None for line in lines))

    def score(dialect: tuple[str, str]) -> int:
        by_width: Counter[int] = Counter()
        for line in sample:
            values = [_number(cell, dialect[1]) for cell in split_cells(line, dialect[0])]
            by_width[len(values)] += sum(-1 if value is None else 2 * (value == value) for value in values)
        return max(by_width.values(), default=0)

    # Between tabs, the space in 7 112.5 groups thousands.
    tabbed = any(re.match(r"\d{1,2}[^\S\t]\d{3}([.,]\d+)?\t", line) for line in sample[:1])
    delimiters = "\t" if tabbed else _DELIMITERS
    return max(((delimiter, mark) for delimiter in delimiters for mark in marks), key=score)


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


def _numeric_columns(rows: list[list[str]], mark: str) -> list[bool]:
    """Return, for each column of the usual row, whether it holds numbers rather than remarks."""
    parsed = [[_number(cell, mark) for cell in cells] for cells in rows[:: -(len(rows) // 50 + 1)]]
    parsed = [values for values in parsed if any(value is not None and value == value for value in values)]
    width = Counter(map(len, reversed(parsed))).most_common(1)[0][0] if parsed else 0
    columns = zip(*(values for values in parsed if len(values) == width), strict=True)
    return [column.count(None) <= sum(value is not None and value == value for value in column) for column in columns]


def _first_row(rows: list[Row], numeric: list[bool], mark: str) -> int:
    """Return where the numbers start. A mistyped first row must not pass for a title."""
    labelled = False
    for index, (_, cells) in enumerate(rows):
        values = [_number(cell, mark) for cell in compress(cells, numeric)]
        fits = bool(values) and len(cells) == len(numeric)
        if values and None not in values and any(value == value for value in values):
            if fits or labelled or index > _PREAMBLE_ROWS or _resembles(values, rows[index + 1 :], numeric, mark):
                return index
            continue  # Such as the number of points.
        if fits and any(map(_ENERGY_LABEL.fullmatch, cells)):
            labelled = True
        elif fits and (_MISTYPED.fullmatch(cells[0]) or (labelled and re.search(r"\w", "".join(cells)))):
            return index
    raise NotATableError("holds no rows of numbers; give a text table with a row for each energy")


def _resembles(values: list[float | None], below: list[Row], numeric: list[bool], mark: str) -> bool:
    """Return whether a row of another width has a number close to the one in the next full row."""
    full = next((cells for _, cells in below if len(cells) == len(numeric)), [])
    pairs = np.array(list(zip(values, (_number(cell, mark) for cell in compress(full, numeric)), strict=False)), float)
    return not pairs.size or bool(np.isclose(pairs[:, 0], pairs[:, 1], rtol=0.1).any())


def _row_values(row: Row, numeric: list[bool], mark: str) -> list[float]:
    n, cells = row
    values = []
    for cell, wanted in zip(cells, numeric, strict=False):
        if (value := _number(cell, mark) if wanted else np.nan) is None:
            raise InputError(f"line {n} has {cell[:40]!r} for a number; correct or remove it")
        values.append(value)
    if len(cells) < len(numeric) or any(cells[len(numeric) :]):
        raise InputError(f"line {n} has {len(cells)} values but most have {len(numeric)}; correct or remove it")
    return values

"""The formulas in which users name columns, such as ``ln(i0/it)``. They are parsed, never run."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from ...data import Floats, InputError
from .._shared.table import Table

_FUNCTIONS: dict[str, Callable[[Floats], Floats]] = {
    "ln": np.log,
    "log": np.log,
    "abs": np.abs,
    "sin": lambda degrees: np.sin(np.radians(degrees)),
}
_OPERATORS = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide}
_COLUMN = re.compile(r""""[^"]*"|'[^']*'|\$\d+|(?<![\w.])[^\W\d][\w.:]*+(?!\s*\()""")
_LONGEST = 1000  # Characters.


class NoSuchColumnError(InputError):
    """A formula names a column that the table lacks."""


@dataclass(frozen=True)
class Formula:
    """``[FILE=][ENERGY,]ABSORPTION``, with the columns replaced by their numbers in `columns`."""

    text: str
    files: str
    columns: tuple[str, ...]
    energy: ast.expr | None
    absorption: ast.expr

    @classmethod
    def parse(cls, entry: str) -> "Formula":
        files, _, text = (part.strip() for part in entry.rpartition("="))
        columns = _COLUMN.findall(text)
        numbers = iter(range(len(columns)))
        try:
            if not columns or len(text) > _LONGEST:
                raise ValueError
            tree = ast.parse(_COLUMN.sub(lambda _: f"c{next(numbers)}", text), mode="eval").body
            *energy, absorption = tree.elts if isinstance(tree, ast.Tuple) and len(tree.elts) == 2 else [tree]
            for part in (*energy, absorption):
                _evaluate(part, [np.ones(1)] * len(columns))
        except (SyntaxError, ValueError, RecursionError):
            raise InputError(
                f"the columns {entry[:80]!r} are no formula; use labels or col1, col2, ... with + - * / and ln(), "
                "as in 'ln(i0/it)'"
            ) from None
        return cls(text, files, tuple(name.strip("\"'") for name in columns), next(iter(energy), None), absorption)

    def names(self, path: Path) -> bool:
        """Return whether the formula was given for this file, by its name with or without the folder or suffix."""
        wanted, names = self.files.lower(), [name.lower() for name in (path.name, path.stem, str(path))]
        return any(name == wanted or fnmatchcase(name, wanted) for name in names)

    def apply(self, table: Table, part: ast.expr) -> tuple[Floats, str | None]:
        """Return the values of `energy` or `absorption`, and the label if that part is one column."""
        found = [_find(table, name) for name in self.columns]
        values = _evaluate(part, [table.values[:, indices].sum(axis=1) for indices in found])
        alone = found[int(part.id[1:])] if isinstance(part, ast.Name) else []
        label = (table.labels[alone[0]] if table.labels else "") if len(alone) == 1 else None
        return np.broadcast_to(values, len(table.values)), label


def key(label: str) -> str:
    """Return a label without its PV, case and punctuation, as labels are compared."""
    return "_".join(re.findall(r"[^\W_]+", label.partition("||")[0].lower()))


def spell(table: Table, index: int) -> str:
    """Return the shortest way to name a column in a formula."""
    label = table.labels[index].partition("||")[0].strip() if table.labels else ""
    for name in (label.partition(" ")[0], label):
        if key(name) and not re.search("[*\"'=]", name) and _matches(table, name) == [index]:
            if _COLUMN.fullmatch(name):
                return name
            if name == label:
                return f'"{name}"'
    return f"col{table.places[index]}"


def listing(table: Table) -> str:
    count = len(table.places)
    return ", ".join(spell(table, index) for index in range(min(count, 20))) + (
        f" and {count - 20} more" * (count > 20)
    )


def _matches(table: Table, name: str) -> list[int]:
    keys = [key(label) for label in table.labels]
    if "*" in name:
        pattern = ".*".join(map(key, re.split(r"\*+", name, maxsplit=3)))
        return [index for index, one in enumerate(keys) if re.fullmatch(pattern, one)]
    words = [key(re.split(r"[\s(\[]", label)[0]) for label in table.labels]  # Without the unit.
    for known in (keys, words):
        if found := [index for index, one in enumerate(known) if one == key(name)]:
            return found
    number = re.fullmatch(r"(?i)(?:col|\$)(\d+)", name)
    return [index for index, place in enumerate(table.places) if number and place == int(number[1])]


def _find(table: Table, name: str) -> list[int]:
    if not (found := _matches(table, name)):
        raise NoSuchColumnError(f"has no column {name!r}; choose from {listing(table)}")
    if len(found) > 1 and "*" not in name:
        raise InputError(f'has {len(found)} columns {name!r}; give one by number, or "{name}*" for their sum')
    return found


def _evaluate(node: ast.expr, columns: list[Floats]) -> Floats:
    with np.errstate(all="ignore"):  # Points without beam become NaN, and are dropped.
        match node:
            case ast.Name(name) if re.fullmatch(r"c\d+", name):
                return columns[int(name[1:])]
            case ast.Constant(int() | float() as number):
                return np.array([float(str(number))])
            case ast.UnaryOp(ast.USub(), operand):
                return -_evaluate(operand, columns)
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return np.asarray(_OPERATORS[type(operator)](_evaluate(left, columns), _evaluate(right, columns)))
            case ast.Call(ast.Name(name), [argument], []) if name.lower() in _FUNCTIONS:
                return _FUNCTIONS[name.lower()](_evaluate(argument, columns))
    raise ValueError

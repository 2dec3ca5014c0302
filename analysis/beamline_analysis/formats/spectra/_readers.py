"""The table of spectrum readers."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from .._shared.table import NotATableError
from ._athena import read_athena
from ._columns import Request, is_spec, read_columns, read_spec
from ._references import Spectrum, Unread


class Reader(NamedTuple):
    """A format: whether a path is its own, how to read it, and the suffixes that are looked for in a folder."""

    owns: Callable[[Path], bool]
    read: Callable[[Path, Request], Iterable[Spectrum | Unread]]
    suffixes: tuple[str, ...]


# The first that owns a path reads it.
READERS = (
    Reader(lambda path: path.suffix.lower() == ".prj", lambda path, ask: read_athena(path, ask.notes), (".prj",)),
    Reader(is_spec, read_spec, (".spec",)),
    Reader(
        lambda path: True,
        read_columns,
        (".csv", ".dat", ".e", ".fio", ".nor", ".norm", ".t", ".tsv", ".txt", ".xas", ".xdi", ".xmu"),
    ),
)
SUFFIXES = tuple(sorted(suffix for reader in READERS for suffix in reader.suffixes))


def read_spectra(path: Path, request: Request) -> list[Spectrum | Unread]:
    if not (found := list(next(reader for reader in READERS if reader.owns(path)).read(path, request))):
        raise NotATableError("holds no absorption spectra; give a project with mu(E) groups")
    return found

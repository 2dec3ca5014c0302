"""Reference libraries from any mix of files and folders."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from ...data import InputError, Library
from .._shared.guard import MAX_REFERENCES, reading
from .._shared.table import NotATableError
from ._athena import read_athena
from ._columns import read_columns
from ._references import Spectrum, build_library

_SUFFIXES = (".csv", ".dat", ".e", ".nor", ".norm", ".prj", ".t", ".tsv", ".txt", ".xas", ".xdi", ".xmu")


def read_library(*paths: str | Path, names: Sequence[str] | None = None) -> Library:
    """Read reference spectra onto one energy grid, over the range that all of them cover.

    Parameters
    ----------
    *paths : path
        Text spectra, tables with a column per reference, XDI files, Athena projects, or folders of them.
    names : sequence of str, optional
        The references to keep, in this order. The others do not narrow the range.

    Returns
    -------
    Library
        Its notes say which spectra were normalised, and what was trimmed or skipped.
    """
    if not paths:
        raise InputError("no references were given; give a file or a folder")
    spectra: list[Spectrum] = []
    notes: list[str] = []
    for path in map(Path, paths):
        with reading(path, "reference spectrum"):
            spectra += _read_folder(path, notes) if path.is_dir() else _read_file(path, notes)
            _check_count(len(spectra))
    by_name = _by_unique_name(spectra, notes)
    for name in names or ():
        if name not in by_name:
            nearest = get_close_matches(name, by_name) or list(by_name)
            raise InputError(f"no reference is named {name!r}; choose from {', '.join(nearest)}")
    return build_library([by_name[name] for name in names or by_name], notes)


def _read_file(path: Path, notes: list[str]) -> list[Spectrum]:
    return read_athena(path) if path.suffix.lower() == ".prj" else read_columns(path, notes)


def _read_folder(folder: Path, notes: list[str]) -> list[Spectrum]:
    """Read a folder's spectra. Files of another kind are skipped and noted, but a damaged spectrum is an error."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    files = [path for path in entries if path.suffix.lower() in _SUFFIXES and path.is_file()]
    _check_count(len(files))
    spectra, skipped = [], set(entries) - set(files)
    for path in files:
        with reading(path, "reference spectrum"):
            try:
                spectra += _read_file(path, notes)
            except NotATableError:
                skipped.add(path)
    if not spectra:
        raise InputError(f"holds no reference spectra; give a folder of {', '.join(_SUFFIXES)} files")
    if skipped:
        listed = ", ".join(sorted(path.name for path in skipped)[:5]) + (" and more" if len(skipped) > 5 else "")
        notes.append(f"Skipped what is not a reference in {folder.name}: {listed}.")
    return spectra


def _check_count(count: int) -> None:
    if count > MAX_REFERENCES:
        raise InputError(f"brings the references to {count}, past the limit of {MAX_REFERENCES}; give fewer")


def _by_unique_name(spectra: list[Spectrum], notes: list[str]) -> dict[str, Spectrum]:
    by_name: dict[str, Spectrum] = {}
    seen: Counter[str] = Counter()
    for spectrum in spectra:
        name = spectrum.name
        while name in by_name:
            seen[spectrum.name] += 1
            name = f"{spectrum.name} ({seen[spectrum.name] + 1})"
        by_name[name] = spectrum if name == spectrum.name else replace(spectrum, name=name)
    if seen:
        notes.append(f"Numbered the references that share a name: {', '.join(seen)}.")
    return by_name

"""Reference libraries from any mix of files and folders."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from ...data import InputError, Library
from .._shared.guard import MAX_REFERENCES, FileError, reading
from .._shared.table import NotATableError
from ._columns import Request
from ._formulas import Formula
from ._readers import SUFFIXES, read_spectra
from ._references import Spectrum, Unread, build_library, rescale

_Found = tuple[Path, Spectrum | Unread]


def read_library(*paths: str | Path, names: Sequence[str] | None = None, columns: str | Sequence[str] = ()) -> Library:
    """Read reference spectra onto one energy grid, over the range that all of them cover.

    A bad file in a folder, group in a project or scan in a SPEC file is left out, unless `names` asks for it.

    Parameters
    ----------
    *paths : path
        Text spectra, raw scans, tables with a column per reference, Athena projects, or folders of them.
    names : sequence of str, optional
        The references to keep, in this order. The others do not narrow the range.
    columns : str or sequence of str, optional
        Which columns of a raw scan are the absorption, as ``[FILE=][ENERGY,]FORMULA``: ``"ln(i0/it)"`` for each
        file that has these columns, or ``"foil.dat=col2,col7/col4"`` for one.

    Returns
    -------
    Library
        Its notes say which columns were taken, which spectra were normalised, and what was trimmed or left out.
    """
    if not paths:
        raise InputError("no references were given; give a file or a folder")
    request = Request(names or (), [Formula.parse(one) for one in ([columns] if isinstance(columns, str) else columns)])
    found: list[_Found] = []
    for path in map(Path, paths):
        with reading(path, "reference spectrum"):
            found += _read_folder(path, request) if path.is_dir() else _read_file(path, request)
            _check_count(len(found))
    for formula in request.formulas:
        if formula not in request.used:
            raise InputError(request.misfits.get(formula, f"no text file among the references takes {formula.text!r}"))
    by_name = _by_unique_name(found, request.notes)
    for name in request.names:
        if name not in by_name:
            nearest = get_close_matches(name, by_name) or list(by_name)
            raise InputError(f"no reference is named {name!r}; choose from {', '.join(nearest)}")
    tried = [(by_name[name][0], _rescaled(by_name[name][1])) for name in names or by_name]
    good = [one for _, one in tried if not isinstance(one, Unread)]
    for path, one in tried:
        if isinstance(one, Unread):
            where = str(path) if one.name == path.stem else f"{path}: {one.name!r}"
            alone = path in map(Path, paths) and sum(other == path for other, _ in tried) == 1
            if names or alone or not good:
                raise FileError(f"{where}: {one.cause}")
            request.notes.append(f"Left out {where.replace(str(path), path.name)}: {one.cause}.")
    return build_library([spectrum for spectrum, _ in good], [outcome for _, outcome in good], request.notes)


def _read_file(path: Path, request: Request) -> list[_Found]:
    try:
        found = read_spectra(path, request)
    except NotATableError:
        raise
    except InputError as error:
        found = [Unread(path.stem, str(error))]
    return [(path, one) for one in found]


def _read_folder(folder: Path, request: Request) -> list[_Found]:
    """Read a folder's spectra. Files of another kind are skipped and noted."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    named = [formula for formula in request.formulas if formula.files]
    files = [
        path
        for path in entries
        if path.is_file()
        and (
            re.fullmatch(r"\.\d+", path.suffix) or path.suffix.lower() in SUFFIXES or any(f.names(path) for f in named)
        )
    ]
    _check_count(len(files))
    found: list[_Found] = []
    skipped = set(entries) - set(files)
    for path in files:
        try:
            with reading(path, "reference spectrum"):
                try:
                    found += _read_file(path, request)
                except NotATableError:
                    skipped.add(path)
        except FileError as error:
            found.append((path, Unread(path.stem, str(error).removeprefix(f"{path}: "))))
    if not found:
        raise InputError(f"holds no reference spectra; give a folder of {', '.join(SUFFIXES)} or numbered files")
    if skipped:
        listed = ", ".join(sorted(path.name for path in skipped)[:5]) + (" and more" if len(skipped) > 5 else "")
        request.notes.append(f"Skipped what is not a reference in {folder.name}: {listed}.")
    return found


def _rescaled(one: Spectrum | Unread) -> tuple[Spectrum, str] | Unread:
    try:
        return one if isinstance(one, Unread) else rescale(one)
    except InputError as error:
        return Unread(one.name, str(error))


def _check_count(count: int) -> None:
    if count > MAX_REFERENCES:
        raise InputError(f"brings the references to {count}, past the limit of {MAX_REFERENCES}; give fewer")


def _by_unique_name(found: list[_Found], notes: list[str]) -> dict[str, _Found]:
    by_name: dict[str, _Found] = {}
    seen: Counter[str] = Counter()
    for path, one in found:
        name = one.name
        while name in by_name:
            seen[one.name] += 1
            name = f"{one.name} ({seen[one.name] + 1})"
        by_name[name] = path, one if name == one.name else replace(one, name=name)
    if seen:
        notes.append(f"Numbered the references that share a name: {', '.join(seen)}.")
    return by_name

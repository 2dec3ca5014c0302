"""Reference spectra in columns of text: two-column files, XDI, Athena's exports and tables of references."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from ...data import Floats, InputError
from .._shared.table import NotATableError, Table, read_table
from .._shared.units import to_ev
from ..atomic import replacing
from ._references import Spectrum

# Labels of the columns that describe one spectrum, the most processed first: XDI's, Athena's and Larch's.
_NORMALISED = ("flat", "norm", "normtrans", "normfluor", "normalized", "normalised")
_ABSORPTION = ("xmu", "mu", "mutrans", "mufluor")
_INCIDENT = ("i0", "io", "izero", "monitor")
_TRANSMITTED, _EMITTED = ("itrans", "it", "i1"), ("ifluor", "if", "iff")
_INDEX = ("", "index", "id", "no", "no.", "point", "row")
_ABSOLUTE = re.compile(r"\bod\b|optical.density|cm\^?[2²]\s*/\s*g", re.IGNORECASE)
_UNCERTAINTY = re.compile(r"(.*?)[\W_]*(err(ors?)?|sd|std(dev|err)?|stdev|sigma|uncertainty)\W*", re.IGNORECASE)
_SWEEP_POINTS, _SWEEP_TOLERANCE = 10, 0.02  # The tolerance is a share of the spectrum's height.
_NOT_ABSORPTION = re.compile(r"(?im)^#.*(output_filetype:|saving .* as ).*(chi\(|deriv)")
_FORMULA = r"[=+\-@]"


def read_columns(path: Path, notes: list[str]) -> list[Spectrum]:
    """Read the one spectrum of a file, named after it, or a spectrum from each labelled column. Add to `notes`."""
    table = read_table(path)
    width = table.values.shape[1]
    if width < 2:
        raise NotATableError("has one column, like an energy list; a reference needs energy and absorption")
    labels = table.labels or ("",) * width
    if _NOT_ABSORPTION.search(table.header) or labels[0].lower() in ("k", "r"):
        raise NotATableError("holds a derivative or EXAFS; export the normalised absorption instead")
    energy = table.energy_column or 0
    energy_ev = to_ev(table.values[:, energy], labels[energy])
    columns = [(label, table.values[:, index]) for index, label in enumerate(labels) if index != energy]
    final = path.suffix.lower() == ".nor" or re.search(r"(?i)output_filetype:.*normalized", table.header)
    if one := _one_spectrum(columns):
        _check_sweeps(energy_ev, one[0])
        return [Spectrum(path.stem, energy_ev, *one)]
    if left_out := ", ".join(filter(None, table.left_out)):
        notes.append(f"Left out the columns of {path.name} that hold no numbers: {left_out}.")
    if missing := np.count_nonzero(~np.isfinite(table.values)):
        notes.append(f"Skipped the empty or infinite cells of {path.name}: {missing}.")
    if width > 2:
        columns = _named_columns(table, columns)
        if errors := _uncertainties([label for label, _ in columns]):
            notes.append(f"Left out the columns of {path.name} that hold uncertainties: {', '.join(errors)}.")
            columns = [column for column in columns if column[0] not in errors]
    for _, values in columns:
        _check_sweeps(energy_ev, values)
    return [
        Spectrum(
            label if width > 2 else path.stem, energy_ev, values, "final" if final or _ABSOLUTE.search(label) else None
        )
        for label, values in columns
    ]


def _one_spectrum(columns: list[tuple[str, Floats]]) -> tuple[Floats, Literal["raw", "final"] | None] | None:
    """Return the absorption and its scale, if the labels say that the columns belong to one spectrum."""
    kinds = [re.sub(r"\s*([(\[|].*|\bcounts)$|_", "", label.lower()) for label, _ in columns]
    by_kind = {kind: values for kind, (_, values) in zip(kinds, columns, strict=True)}

    def find(wanted: tuple[str, ...]) -> Floats | None:
        """Return the first such column, or the clearer of a pair such as mutrans and mufluor."""
        found = [kind for kind in wanted if kind in by_kind]
        pair = found[:2] if found and found[0] in ("normtrans", "mutrans") else found[:1]
        return max((by_kind[kind] for kind in pair), key=_edge_to_noise, default=None)

    known = {*_NORMALISED, *_ABSORPTION}
    for kind in sorted(known.intersection(kinds)):
        labels = [label for (label, _), other in zip(columns, kinds, strict=True) if other == kind]
        if len(set(labels)) < len(labels):
            raise InputError(f"has {len(labels)} columns labelled {kind!r}; label each with its reference's name")
        if len(labels) > 1:  # Such as "mu (hematite)" and "mu (pyrite)".
            return None
    if kinds[0] not in known and find(_INCIDENT) is None and (named := known.intersection(kinds)):
        raise InputError(
            f"has the columns {columns[0][0]!r} and {min(named)!r}, so it could be one spectrum or several; "
            f"rename {min(named)!r} or remove the others"
        )
    if (values := find(_NORMALISED)) is not None:
        return values, "final"
    if (values := find(_ABSORPTION)) is not None:
        return values, "final" if _ABSOLUTE.search(columns[0][0]) else None
    if (i0 := find(_INCIDENT)) is None:
        return None
    with np.errstate(all="ignore"):  # Points without beam become NaN, and are dropped.
        ratios = [] if (values := find(_TRANSMITTED)) is None else [np.log(i0 / values)]
        ratios += [] if (values := find(_EMITTED)) is None else [values / i0]
    if not ratios:
        raise NotATableError("has an i0 column but none labelled itrans or ifluor; label the detector's column")
    return max(ratios, key=_edge_to_noise), "raw"


def _edge_to_noise(values: Floats) -> float:
    """Beamlines record both detectors, also when the specimen suits only one."""
    values = values[np.isfinite(values)]
    if values.size < 3:
        return 0.0
    rise = (values - np.minimum.accumulate(values)).max()
    return float(rise / (np.abs(np.diff(values, 2)).mean() or np.inf))


def _uncertainties(labels: list[str]) -> list[str]:
    """Return labels such as "error", or "Pyrite std" beside "Pyrite". Alone, that one is a standard."""
    return [label for label in labels[1:] if (match := _UNCERTAINTY.fullmatch(label)) and match[1] in ("", *labels)]


def _check_sweeps(energy_ev: Floats, values: Floats) -> None:
    """Refuse different spectra that follow each other in the same columns, and would be averaged as repeats."""
    rows = np.column_stack([energy_ev, values])[np.isfinite(values)]
    if len(rows) < 2 * _SWEEP_POINTS:
        return
    rows = rows if np.median(np.diff(rows[:, 0])) >= 0 else rows[::-1]
    span_ev, height = np.ptp(rows, axis=0)
    runs = np.split(rows, np.flatnonzero(np.diff(rows[:, 0]) < 0) + 1)
    sweeps = [run.T for run in runs if len(run) >= _SWEEP_POINTS and np.ptp(run[:, 0]) > span_ev / 2]
    for sweep_ev, sweep in sweeps[1:]:
        first = np.interp(sweep_ev, sweeps[0][0], sweeps[0][1], np.nan, np.nan)
        if (np.abs(sweep - first) > _SWEEP_TOLERANCE * height).any():
            raise InputError(
                f"holds {len(sweeps)} different spectra, one below the other; "
                "give each a file or a column of its own, or merge them if they are repeats"
            )


def _named_columns(table: Table, columns: list[tuple[str, Floats]]) -> list[tuple[str, Floats]]:
    if not table.labels:
        raise InputError(f"has {len(columns) + 1} columns but no line that names each; add one, such as 'energy,A,B'")
    named, energy = [], np.median(table.values[:, table.energy_column or 0])
    for label, values in columns:
        if label.lower() in _INDEX and (np.diff(values) == 1).all():
            continue
        if not label or "\ufffd" in label:
            raise InputError(f"a column's name, {label!r}, is empty or not UTF-8; name it and save the file as UTF-8")
        valid = values[np.isfinite(values)]
        in_order = valid.size > 2 and abs(np.sign(np.diff(valid)).sum()) == valid.size - 1
        if re.match(r"(?i)energy\b", label) or (in_order and abs(np.median(valid) / energy - 1) < 0.1):
            raise InputError(f"has a second energy column, {label!r}; give one, or a file for each reference")
        named.append((re.sub(f"^'(?={_FORMULA})", "", label), values))
    return named


def write_csv(path: Path, energy_ev: Floats, spectra: Mapping[str, Floats]) -> None:
    """Write a column for each spectrum. A name that a spreadsheet would run as a formula gets an apostrophe."""
    names = [re.sub(f"^(?={_FORMULA})", "'", " ".join(name.split())) for name in spectra]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        # Quoted, so that a spreadsheet that splits at semicolons starts no cell inside a name.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerow(["energy (eV)", *names])
        csv.writer(file).writerows(np.column_stack([energy_ev, *spectra.values()]).tolist())


def write_xdi(path: Path, energy_ev: Floats, values: Floats, column: str, fields: Mapping[str, str]) -> None:
    """Write one spectrum as XDI, with `column` as its label and `fields` in the header."""
    fields = {"Column.1": "energy eV", "Column.2": column, **fields}
    header = ["XDI/1.0", *(f"{key}: {' '.join(value.split())}" for key, value in fields.items()), "///", "-" * 20]
    rows = np.column_stack([energy_ev, values])[np.isfinite(values)]
    with replacing(path) as scratch:
        np.savetxt(scratch, rows, "%.12g", header="\n".join([*header, f"energy {column}"]), encoding="utf-8")

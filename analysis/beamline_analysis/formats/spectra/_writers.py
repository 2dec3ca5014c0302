"""Spectra as CSV and XDI."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ...data import Floats
from ..atomic import replacing

ENERGY_LABEL = "energy (eV)"
FORMULA = r"[=+\-@]"  # What a spreadsheet would run.
# Atomic numbers. The usual edges are the K edges from boron on, but for neon's, and the L3 edges of Ca and Ti to Zn.
_EDGES = {"K": range(3, 84), "L3": range(13, 99), "M5": (*range(57, 72), *range(74, 84), *range(90, 97))}
_USUAL = {"K": {*range(5, 84)} - {10}, "L3": {20, *range(22, 31)}, "M5": set()}
_HANDICAP_EV = 14  # Of an unusual edge. Nitrogen's first peak is 12 eV below its listed edge, and on scandium's.


def as_text(name: str) -> str:
    """Return a name on one line, with an apostrophe if a spreadsheet would run it as a formula."""
    return re.sub(f"^(?={FORMULA})", "'", " ".join(name.split()))


def from_text(cell: str) -> str:
    """Return a name without the apostrophe that `as_text` gave it."""
    return re.sub(f"^'(?={FORMULA})", "", cell)


def write_csv(path: Path, energy_ev: Floats, spectra: Mapping[str, Floats]) -> None:
    """Write the energy and a column for each (energy,) spectrum, as `read_library` reads them."""
    names = map(as_text, spectra)
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        # Quoted, so that a spreadsheet that splits at semicolons starts no cell inside a name.
        csv.writer(file, quoting=csv.QUOTE_ALL).writerow([ENERGY_LABEL, *names])
        csv.writer(file).writerows(np.column_stack([energy_ev, *spectra.values()]).tolist())


def write_xdi(path: Path, energy_ev: Floats, values: Floats, column: str, fields: Mapping[str, str]) -> None:
    """Write one spectrum as XDI, with `column` as its label and `fields` in the header."""
    fields = {"Column.1": "energy eV", "Column.2": column, **fields}
    header = ["XDI/1.0", *(f"{key}: {' '.join(value.split())}" for key, value in fields.items()), "///", "-" * 20]
    rows = np.column_stack([energy_ev, values])[np.isfinite(values)]
    with replacing(path) as scratch:
        np.savetxt(scratch, rows, "%.12g", header="\n".join([*header, f"energy {column}"]), encoding="utf-8")


def name_edge(energy_ev: Floats, values: Floats) -> tuple[str, str]:
    """Return the element and the edge, such as ("Fe", "K"), at which a spectrum with rising energies sets in."""
    import xraydb

    # The onset, since the second of two white lines can be the higher and the steeper.
    rise = np.nan_to_num(values - np.fmin.accumulate(values))
    onset_ev = energy_ev[np.argmax(rise >= 0.4 * rise.max())]
    distances = {
        (number, edge): abs(listed.energy - onset_ev) + _HANDICAP_EV * (number not in _USUAL[edge])
        for number in range(3, 99)
        for edge, listed in xraydb.xray_edges(number).items()
        if number in _EDGES.get(edge, ())
    }
    number, edge = min(distances, key=distances.__getitem__)
    return xraydb.atomic_symbol(number), edge

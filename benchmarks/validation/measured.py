"""A short scan of each measured stack against its full scan.

Differs is the share of the material that the two put in different phases, over the pixels above a tenth of the
thickest. References that either result groups count as one phase, and so do all phases named "unknown...". Blank is the
share of those pixels that the short scan shows as having no signal. A wrong answer can be a steady one, so read the
compositions too.
"""

import argparse
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

from beamline_analysis.data.arrays import Mask
from benchmarks.measurements import DATA, fetch

from ._command import SCANS, Phases, parse_cases, run_command
from ._show import table

_NANO, _STXM, _THICK = DATA / "fe-k-nanoxanes", DATA / "fe-l-stxm", DATA / "fe-k-thick/DS4.hdf5"
_FOR_SIX = "rfe", "optimal", "adaptive"
_PAPER = ("--references", DATA / "fe-k-phases/FeLibNov2021.nor")
_LFP = (_NANO / "test_stack.tiff", "--stack-energies", _NANO / "test_energy.txt", "--signal", "fluorescence")
CASES: dict[str, Sequence[str | Path]] = {
    "lfp": [*_LFP, *_PAPER],
    "lfp-absent": [*_LFP, "--references", _NANO / "test_ref_athena.nor"],
    "oxides": [_THICK, *_PAPER],
    "oxides-65": [_THICK, "--references", DATA / "fe-k-library"],
    "stxm": [_STXM / "71214078.hdr", "--references", _STXM / "reduced.t", "--references", _STXM / "oxidized.t"],
}


def _composition(found: Phases, pixels: Mask) -> str:
    """List the groups that hold at least one percent of the material, largest first."""
    amounts, shares = found.weights[:, pixels].sum(axis=1), {}
    for group in np.unique(found.groups):
        members = found.groups == group
        shares[" or ".join(np.array(found.names)[members])] = round(100 * float(amounts[members].sum() / amounts.sum()))
    return ", ".join(
        f"{name} {shares[name]}" for name in sorted(shares, key=lambda name: -shares[name]) if shares[name]
    )


def compare(full: Phases, short: Phases) -> tuple[float, float, str, str]:
    """Return the percentages that differ and that are blank, and the two compositions."""
    results = full, short
    keys = [["unknown" if name.startswith("unknown") else name for name in result.names] for result in results]
    everything = sorted({*keys[0], *keys[1]})
    rows = [np.array([everything.index(key) for key in some]) for some in keys]
    linked = np.zeros((len(everything), len(everything)), bool)
    for row, result in zip(rows, results, strict=True):
        first, second = np.nonzero(result.groups[:, None] == result.groups)
        linked[row[first], row[second]] = True
    n_phases, phase = connected_components(linked, directed=False)

    thickness = full.weights.sum(axis=0)
    thick = thickness > 0.1 * np.quantile(thickness, 0.99)
    shares = np.zeros((2, n_phases, thick.sum()))
    for share, row, result in zip(shares, rows, results, strict=True):
        weights = result.weights[:, thick]
        np.add.at(share, phase[row], weights / weights.sum(axis=0).clip(1e-30))
    same = shares.min(axis=0).sum(axis=0) @ thickness[thick] / thickness[thick].sum()
    blank = np.mean(short.dominant[thick] < 0)
    return 100 * float(1 - same), 100 * float(blank), _composition(full, thick), _composition(short, thick)


@cache
def _full(name: str) -> Phases:
    return run_command("analyze", *CASES[name])


def tabulate(names: Iterable[str], options: Sequence[str] = ()) -> str:
    """Analyse each case at all its energies, and replay it with these options of the scan."""
    rows = []
    for name in names:
        short = run_command("scan", "--replay", *CASES[name], *options)
        differs, blank, *compositions = compare(_full(name), short)
        rows.append([f"`{name}`", f"{short.readings:.1f}", f"{differs:.1f}", f"{blank:.0f}", *compositions])
    return table(["Stack", "Readings (%)", "Differs (%)", "Blank (%)", "Full scan (%)", "Short scan (%)"], rows)


def run(out: Path) -> str:
    """Tabulate every case with 16 and with 8 energies, and the STXM stack with 6."""
    scans = [(label, CASES, options) for label, options in {**SCANS, "`rfe` 8": ("--n-energies", "8")}.items()]
    scans += [(f"`{method}` 6", ["stxm"], ("--method", method, "--n-energies", "6")) for method in _FOR_SIX]
    return "\n\n".join(f"{label}\n\n{tabulate(names, options)}" for label, names, options in scans)


if __name__ == "__main__":
    arguments = parse_cases(
        argparse.ArgumentParser("python -m benchmarks.validation.measured", description=__doc__), CASES
    )
    fetch()
    print(tabulate(arguments.cases, arguments.options))

"""All energies against 16, and per-pixel NNLS against MPIS, on the simulated twin (Fig. 5)."""

from pathlib import Path

import numpy as np

from beamline_analysis import select_energies
from beamline_analysis.lcf.lasso import fit_lasso
from beamline_analysis.lcf.mpis import fit_mpis

from . import _twin
from ._paper import library
from ._show import grouped_bars, new_figure, table

_FITS = ("Per-pixel NNLS", "Per-pixel LASSO", "MPIS with LASSO")


def run(out: Path) -> str:
    """Count the wrong particle pixels of each fit, and those that differ from its map of all energies."""
    lists = {
        f"All {_twin.ENERGY_EV.size}": _twin.ENERGY_EV,
        "The paper's 16": _twin.PAPER_EV,
        "Our RFE's 16": select_energies(library(), 16, candidates=_twin.ENERGY_EV).energy_ev,
    }
    wrong, changed = np.empty((2, len(_twin.SEEDS), len(lists), len(_FITS)))
    for seed in _twin.SEEDS:
        twin, labels = _twin.make(seed), []
        for energy_ev in lists.values():
            _, references, frames = twin.at(energy_ev)
            lasso = fit_lasso(energy_ev, references, frames)
            mpis = fit_mpis(energy_ev, references, frames).weights
            labels.append([twin.nnls_labels(energy_ev), lasso.argmax(axis=0), mpis.argmax(axis=0)])
        wrong[seed] = [[twin.differing(image) for image in row] for row in labels]
        changed[seed] = [list(map(twin.differing, row, labels[0])) for row in labels]
    maps = {"NNLS, all": labels[0][0], "NNLS, 16": labels[1][0], "MPIS, all": labels[0][2], "MPIS, 16": labels[1][2]}
    _twin.draw_maps("mpis-maps.png", twin, maps)

    figure = new_figure()
    axes = figure.subplots()
    grouped_bars(axes, _FITS, dict(zip(lists, wrong.swapaxes(0, 1), strict=True)), "Wrong particle pixels (%)")
    axes.set_title("Simulated twin, three seeds")
    figure.savefig(out / "mpis-maps.png")
    paper = {(1, 0): "6.5%", (1, 2): "3.9%"}
    rows = [
        [
            fit,
            name,
            f"{wrong[:, row, column].mean():.1f}% (at most {wrong[:, row, column].max():.1f}%)",
            f"{changed[:, row, column].mean():.1f}%" if row else "",
            paper.get((row, column), ""),
        ]
        for column, fit in enumerate(_FITS)
        for row, name in enumerate(lists)
    ]
    return table(["Fit", "Energies", "Wrong", "Differs from all energies", "The same, in the paper"], rows)

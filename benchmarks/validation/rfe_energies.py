"""RFE's energies, against the paper's and scikit-learn's (Fig. 2 and 3a)."""

from pathlib import Path

import numpy as np
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression

from beamline_analysis.data.arrays import Floats
from beamline_analysis.selection import Training, rank_ensemble, select_energies
from beamline_analysis.selection._training import training_set

from ._paper import GRID_EV, PAPER_EV, library, published_ev
from ._show import new_figure, table


def run(out: Path) -> str:
    """Draw how often each method ranks an energy among its best seven."""
    methods = ("rfe", "forest", "tree", "linear")
    figure = new_figure(height=5)
    for axes, method in zip(figure.subplots(len(methods), sharex=True), methods, strict=True):
        ours = rank_ensemble(library(), method, GRID_EV).share_in_best(7)
        theirs = (published_ev(method)[:, 2:-1, None] == GRID_EV).any(axis=1).mean(axis=0)
        axes.bar(GRID_EV - 0.4, theirs, 0.8, label="Paper")
        axes.bar(GRID_EV + 0.4, ours, 0.8, label="Ours")
        axes.set(ylabel=method, ylim=(0, 1.05), yticks=[0, 1])
    axes.set_xlabel("Energy (eV)")
    axes.legend(frameon=False)
    figure.suptitle("Share of 10 training sets that rank an energy among the best 7")
    figure.savefig(out / "rfe-energies.png")

    examples = training_set(library().sample(GRID_EV), Training(mixtures=50_000))
    ranking = RFE(LinearRegression(), n_features_to_select=1).fit(*examples).ranking_
    rows = []
    for n, paper in ((10, published_ev("rfe")[0]), (16, np.array(PAPER_EV))):
        selection = select_energies(library(), n, candidates=GRID_EV)
        rows += [
            (f"Paper, best {n - 3}", _listed(paper[2:-1])),
            (f"Ours, best {n - 3}", _listed(np.setdiff1d(selection.energy_ev, selection.anchors_ev))),
            (f"scikit-learn's `RFE` on 50,000 mixtures, best {n - 3}", _listed(GRID_EV[ranking <= n - 3])),
        ]
    rows += [("Paper, anchors", _listed(published_ev("rfe")[0, [0, 1, -1]]))]
    return table(["Selection", "Energies (eV)"], [*rows, ("Ours, anchors", _listed(selection.anchors_ev))])


def _listed(energy_ev: Floats) -> str:
    return ", ".join(f"{energy:g}" for energy in energy_ev)

"""Coefficient error by number of energies, with RFE (Fig. 3f)."""

from pathlib import Path

import numpy as np

from ._paper import ANCHORS, NOISE, chosen_ev, coefficient_errors, published
from ._show import new_figure, table

_COUNTS = range(7, 27)  # with the three anchors
_LISTED = (7, 8, 10, 13, 16, 20, 26)


def run(out: Path) -> str:
    """Score RFE's lists of every length."""
    ours = np.array([coefficient_errors(chosen_ev(n - ANCHORS), 0) for n in _COUNTS]).T
    names = ("Paper", "Ours, SLSQP", "Ours, exact", f"Ours, exact, {NOISE:.0%} noise")
    series = dict(zip(names, (published("LCF_scores")[:, 0], *ours), strict=True))
    figure = new_figure()
    axes = figure.subplots()
    for name, errors in series.items():
        axes.plot(_COUNTS, errors, ".-", label=name)
    axes.set(xlabel="Energies, with the three anchors", ylabel="Coefficient RMSE on simulated mixtures")
    axes.set(xticks=_COUNTS[1::2], ylim=(0, None))
    axes.legend(frameon=False)
    figure.savefig(out / "error-by-count.png")
    rows = [[n, *(f"{errors[_COUNTS.index(n)]:.3f}" for errors in series.values())] for n in _LISTED]
    return table(["Energies", *series], rows)

"""Coefficient error by selector, with 7 energies (Fig. 3b)."""

from pathlib import Path

import numpy as np

from ._paper import NOISE, chosen_ev, coefficient_errors, published, published_ev
from ._show import grouped_bars, new_figure, spread, table

_PAPER_METHODS = ("random", "rfe", "forest", "tree", "linear")
_METHODS = (*_PAPER_METHODS, "uniform", "optimal")
_REPEATS = range(10)


def run(out: Path) -> str:
    """Score the authors' lists and ours on the same mixtures."""
    ours = np.array(
        [[coefficient_errors(chosen_ev(7, method, seed), seed) for method in _METHODS] for seed in _REPEATS]
    )
    theirs = [
        [coefficient_errors(published_ev(name)[seed, 2:-1], seed)[0] for name in _PAPER_METHODS] for seed in _REPEATS
    ]
    ours_only = np.full((len(_REPEATS), len(_METHODS) - len(_PAPER_METHODS)), np.nan)
    series = {
        "Paper": np.hstack([published("Sim_LCF_by_model").T, ours_only]),
        "Their lists, SLSQP": np.hstack([theirs, ours_only]),
        "Our lists, SLSQP": ours[..., 0],
        "Our lists, exact": ours[..., 1],
        f"Our lists, exact, {NOISE:.0%} noise": ours[..., 2],
    }
    figure = new_figure(8.5)
    grouped_bars(figure.subplots(), _METHODS, series, "Coefficient RMSE on simulated mixtures")
    figure.savefig(out / "error-by-selector.png")
    rows = [
        [f"`{method}`", *("" if np.isnan(values[0, at]) else spread(values[:, at]) for values in series.values())]
        for at, method in enumerate(_METHODS)
    ]
    return table(["Selector", *series], rows)

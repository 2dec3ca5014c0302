"""Wrong pixels against the number of energies, for every method and both fits (simulated twins)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from beamline_analysis import analyze, select_energies
from beamline_analysis.selection import METHODS

from ._scans import PHASE_MAPS_ALONE, advised_scan, twin
from ._show import new_figure, table

COUNTS = (6, 7, 8, 10, 12, 16)
SEEDS = range(3)
MORE_SEEDS = range(3, 23)
SCANS = (("rfe", 16), ("optimal", 8), ("adaptive", 8), ("optimal", 6), ("adaptive", 6))
TWINS = {"paper": "The paper's phases", "fe-k-library": "Fe minerals", "xdi/S": "Sulfur compounds"}


def scores(source: str, seed: int, method: str, n: int) -> np.ndarray:
    """Return (fit, score) for the plain and the pooled fit of the same frames."""
    specimen = twin(source, seed)
    if method == "adaptive":
        energy_ev = advised_scan(specimen.stack, specimen.library, n).energy_ev
    else:
        energy_ev = select_energies(specimen.library, n, method, specimen.stack.energy_ev, seed=seed).energy_ev
    fits = (replace(PHASE_MAPS_ALONE, fit="nnls"), PHASE_MAPS_ALONE)
    return np.array([specimen.score(analyze(specimen.at(energy_ev), specimen.library, fit)) for fit in fits])


def run(out: Path) -> str:
    """Draw the errors on the paper's twin, and tabulate them and those on further twins."""
    wrong = {
        method: np.array([np.mean([scores("paper", seed, method, n)[:, 0] for seed in SEEDS], axis=0) for n in COUNTS])
        for method in (*METHODS, "adaptive")
        if method != "edge"
    }
    _draw(out / "fewer-energies.png", wrong)
    by_count = [[f"`{method}`", *(f"{a:.1f} / {b:.1f}" for a, b in rows)] for method, rows in wrong.items()]
    by_seed = [[seed, *(f"{value:g}" for value in scores("paper", seed, "adaptive", 8)[1])] for seed in SEEDS]
    by_twin = []
    for source, name in TWINS.items():
        errors = np.array([[scores(source, seed, *scan)[:, 0] for seed in MORE_SEEDS] for scan in SCANS])
        columns = [errors[0, :, 0], *errors[:, :, 1]]
        by_twin.append([name, *(f"{np.median(column):.1f} ({column.mean():.1f})" for column in columns)])
    tables = [
        table(["Method", *map(str, COUNTS)], by_count),
        table(["Seed", "Wrong (%)", "Grains found", "False grain pixels"], by_seed),
        table(["Twin", "`rfe` 16, NNLS", *(f"`{method}` {n}" for method, n in SCANS)], by_twin),
    ]
    return "\n\n".join(tables)


def _draw(path: Path, wrong: dict[str, np.ndarray]) -> None:
    figure = new_figure(9, 3.8)
    panels = figure.subplots(1, 2, sharey=True)
    for fit, (panel, title) in enumerate(zip(panels, ("Per-pixel NNLS", "Pooled fit"), strict=True)):
        for method, rows in wrong.items():
            main = method in ("rfe", "optimal", "adaptive")
            panel.semilogy(COUNTS, rows[:, fit], "o-" if main else ".:", label=method, linewidth=2 if main else 1)
        panel.set(title=f"{title} (simulated twin)", xlabel="Number of energies")
        panel.set_yticks([2, 3, 5, 10, 20, 50], labels=["2", "3", "5", "10", "20", "50"])
        panel.yaxis.set_minor_formatter("")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Wrong particle pixels (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path)

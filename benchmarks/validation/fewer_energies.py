"""Wrong pixels against the number of energies, for every method and both fits (simulated twins)."""

from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from beamline_analysis import analyze, select_energies
from beamline_analysis.selection import METHODS

from ._scans import PHASE_MAPS_ALONE, advised_scan, twin

COUNTS = (6, 7, 8, 10, 12, 16)
SEEDS = range(3)
MORE_SEEDS = range(3, 23)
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
    lines = ["| Method | " + " | ".join(map(str, COUNTS)) + " |", "|---" * (1 + len(COUNTS)) + "|"]
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
    for method in (*METHODS, "adaptive"):
        wrong = np.array([np.mean([scores("paper", seed, method, n)[:, 0] for seed in SEEDS], axis=0) for n in COUNTS])
        lines.append(f"| `{method}` | " + " | ".join(f"{plain:.1f} / {pooled:.1f}" for plain, pooled in wrong) + " |")
        for panel, curve in zip(panels, wrong.T, strict=True):
            main = method in ("rfe", "optimal", "adaptive")
            panel.semilogy(COUNTS, curve, "o-" if main else ".:", label=method, linewidth=2 if main else 1)
    for panel, title in zip(panels, ("Per-pixel NNLS", "Pooled fit"), strict=True):
        panel.set(title=f"{title} (simulated twin)", xlabel="Number of energies")
        panel.set_yticks([1, 2, 3, 5, 10, 20, 50], labels=["1", "2", "3", "5", "10", "20", "50"])
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Wrong particle pixels (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(out / "fewer-energies.png", dpi=100)
    plt.close(figure)

    lines += ["", "| Seed | Wrong (%) | Grains found | False grain pixels |", "|---|---|---|---|"]
    lines += [
        "| {} | {:.2f} | {:.0f} | {:.0f} |".format(seed, *scores("paper", seed, "adaptive", 8)[1]) for seed in SEEDS
    ]
    lines += [
        "",
        "| Twin | `rfe` 16, NNLS | `rfe` 16 | `optimal` 8 | `adaptive` 8 | `optimal` 6 | `adaptive` 6 |",
        "|---" * 7 + "|",
    ]
    for source, name in TWINS.items():
        scans = (("rfe", 16), ("optimal", 8), ("adaptive", 8), ("optimal", 6), ("adaptive", 6))
        wrong = np.array([[scores(source, seed, *scan)[:, 0] for seed in MORE_SEEDS] for scan in scans])
        columns = [wrong[0, :, 0], *wrong[:, :, 1]]
        lines.append(f"| {name} | " + " | ".join(f"{np.median(c):.1f} ({c.mean():.1f})" for c in columns) + " |")
    return "\n".join(lines)

"""The composition against a simulated truth, and how far fewer energies move that of a measured stack."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from beamline_analysis.data import Share

from ._command import Phases, run_command
from ._maker import write_replay
from ._show import table
from .measured import CASES
from .trials import TRIALS, Simulation, simulate

_SEEDS = range(3)


def _misses(made: Simulation, found: Phases) -> list[tuple[float, float]]:
    """Return how far each group's share is from that of the true phases in it, with its stated error.

    A true phase that was not found misses by its whole share, and has no error.
    """
    truth = dict(zip(made.trial.phases, made.maps.sum(axis=(1, 2)) / made.maps.sum(), strict=True))
    misses = [
        (abs(share - sum(truth.pop(name, 0) for name in label.split(" or "))), error)
        for label, (share, error) in found.composition.items()
    ]
    return [*misses, *((share, 0.0) for share in truth.values())]


def _blend() -> str:
    rows = []
    for seed in _SEEDS:
        made = simulate(TRIALS["blend"], seed)
        with TemporaryDirectory() as folder:
            replay = write_replay(Path(folder), made.stack, made.library)
            found = run_command("scan", *replay, "--signal", "fluorescence")
        miss, error = 100 * np.transpose(_misses(made, found))
        with np.errstate(divide="ignore"):
            worst = np.max(miss / error)
        stated = f"{error.min():.1f} to {error.max():.1f}"
        rows.append([seed, len(found.composition), f"{miss.max():.1f}", f"{worst:.1f}", stated])
    return table(["Seed", "Phases found, of 5", "Largest miss (points)", "In errors", "Stated errors (points)"], rows)


def _stxm() -> str:
    results = {str(n): run_command("scan", "--replay", *CASES["stxm"], "--n-energies", str(n)) for n in (8, 16)}
    results["All"] = run_command("analyze", *CASES["stxm"])
    rows = []
    for energies, found in results.items():
        share, error = found.composition.get("oxidized", Share(np.nan, np.nan))
        area = np.mean(found.dominant[found.dominant >= 0] == found.names.index("oxidized"))
        rows.append([energies, f"{100 * share:.1f} ± {100 * error:.1f}", f"{100 * area:.1f}"])
    return table(["Energies", "Oxidised, of the material (%)", "Of the area (%)"], rows)


def run(out: Path) -> str:
    """Tabulate the `blend` trial under the default options, and `fe-l-stxm` at 8, 16 and all energies."""
    return f"{_blend()}\n\n{_stxm()}"

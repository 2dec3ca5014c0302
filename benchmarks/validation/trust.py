"""Uncertainty, the missing-phase warning and the energy offset (simulated)."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from bluesky import RunEngine

from beamline_analysis import Snapshot, analyze, select_energies
from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis
from beamline_sim import SimBeamline

from ._scans import PHASE_MAPS_ALONE, twin
from ._show import table

SCANS = (("optimal", 8), ("rfe", 16), ("uniform", 70))
_Z_90 = 1.645


def calibration(snapshot: Snapshot, truth: dict[str, np.ndarray], particle: np.ndarray) -> np.ndarray:
    """Return the coverage of the 90% intervals, and the simulated error over the reported one."""
    assert snapshot.lcf is not None
    phases, true = [snapshot.lcf.phases.index(name) for name in truth], np.array(list(truth.values()))
    present = particle & (true > 0.01 * true.sum(axis=0))
    error, sigma = (snapshot.lcf.weights[phases] - true)[present], snapshot.lcf.uncertainty[phases][present]
    return np.array([100 * np.mean(np.abs(error) <= _Z_90 * sigma), np.sqrt(np.mean(error**2) / np.mean(sigma**2))])


def _on_twin(method: str, n: int, seed: int) -> np.ndarray:
    specimen = twin("paper", seed)
    stack = specimen.at(select_energies(specimen.library, n, method, specimen.stack.energy_ev).energy_ev)
    return calibration(analyze(stack, specimen.library, PHASE_MAPS_ALONE), dict(specimen.maps), specimen.particle)


def _on_simulator(engine: RunEngine, name: str, method: str, n: int) -> np.ndarray:
    sim = SimBeamline(name)
    assert sim.specimen is not None
    with LiveAnalysis(sim.library, PHASE_MAPS_ALONE) as live:
        engine(energy_stack([sim.detector], sim.mono, select_energies(sim.library, n, method, sim.candidates_ev)), live)
    snapshot = live.status.snapshot
    assert snapshot is not None
    assert snapshot.lcf is not None
    # Fluorescence weights are in units of the monitor's ratio.
    matter = sim.specimen.matter
    unit = snapshot.lcf.thickness[matter].sum() / sim.specimen.weights[:, matter].sum()
    scale = unit if snapshot.signal == "fluorescence" else 1
    return calibration(snapshot, {name: scale * image for name, image in sim.specimen.maps.items()}, matter)


def run(out: Path) -> str:
    """Tabulate the three checks."""
    engine = RunEngine(context_managers=[])
    rows = {"Twin, seeds 0 to 2": [np.mean([_on_twin(*scan, seed) for seed in range(3)], axis=0) for scan in SCANS]}
    rows |= {f"`{name}`": [_on_simulator(engine, name, *scan) for scan in SCANS] for name in ("fe", "carbon")}
    cells = [[name, *(f"{share:.0f}% ({ratio:.2f})" for share, ratio in row)] for name, row in rows.items()]
    return table(["Specimen", *(f"`{method}` {n}" for method, n in SCANS)], cells) + "\n\n" + _warnings()


def _warnings() -> str:
    rows = []
    specimen = twin("paper", 0)
    pyrite, others = (specimen.particle & ((specimen.phase == "Pyrite") == wanted) for wanted in (True, False))
    lacking = specimen.library.pick([name for name in specimen.library.names if name != "Pyrite"])
    for method, n in SCANS:
        stack = specimen.at(select_energies(specimen.library, n, method, specimen.stack.energy_ev).energy_ev)
        whole, without = (analyze(stack, library, PHASE_MAPS_ALONE) for library in (specimen.library, lacking))
        # The twin itself reads 0.3 eV low.
        moved = analyze(replace(stack, energy_ev=stack.energy_ev + 5.3), specimen.library, PHASE_MAPS_ALONE).lcf
        assert without.lcf is not None
        assert moved is not None
        marked = [f"{without.lcf.unexplained[pixels].mean():.0%}" for pixels in (pyrite, others)]
        rows.append([f"`{method}` {n}", len(whole.caveats), *marked, f"{moved.offset_ev:.1f} eV"])
    header = ["Energies", "Warnings, whole library", "Without pyrite: its pixels marked", "Others", "5 eV found as"]
    return table(header, rows)

"""How often the 90% interval of a phase's share of the whole field covers the truth (simulated)."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from beamline_analysis import Stack, analyze, select_energies

from ._scans import PHASE_MAPS_ALONE
from ._show import table
from .trials import TRIALS, Simulation, simulate

_Z_90 = 1.645


def errors(made: Simulation) -> Iterator[tuple[float, float]]:
    """Yield how far off each share is with RFE's 16 energies, and how far off its 90% interval allows.

    A group is held to the sum of its true phases, and a true phase that was not found to its upper limit.
    """
    stack = made.stack
    chosen = np.isin(stack.energy_ev, select_energies(made.library, 16, "rfe", stack.energy_ev).energy_ev)
    short = Stack(stack.energy_ev[chosen], np.asarray(stack.data)[chosen], signal=stack.signal)
    lcf = analyze(short, made.library, replace(PHASE_MAPS_ALONE, edge_maps=False)).lcf
    assert lcf is not None
    labels, truth = dict(zip(lcf.phases, lcf.labels, strict=True)), dict.fromkeys(lcf.composition, 0.0)
    for name, amount in zip(made.trial.phases, made.maps.sum(axis=(1, 2)) / made.maps.sum(), strict=True):
        label = labels.get("unknown 1" if name == made.trial.absent else name, name)
        truth[label] = truth.get(label, 0.0) + amount
    for label, share in truth.items():
        if found := lcf.composition.get(label):
            yield abs(found.share - share), _Z_90 * found.error
        else:
            yield share, lcf.upper_limits.get(label, 0.0)


def run(out: Path) -> str:
    """Tabulate every trial over seeds 0 to 9."""
    found = {
        f"`{name}`": np.array([pair for seed in range(10) for pair in errors(simulate(trial, seed))])
        for name, trial in TRIALS.items()
    }
    found["All"] = np.concatenate(list(found.values()))
    rows = [
        [name, f"{np.mean(pairs[:, 0] <= pairs[:, 1]):.0%}", *(f"{value:.3f}" for value in pairs.mean(axis=0))]
        for name, pairs in found.items()
    ]
    return table(["Trial", "Covered", "Mean error", "Mean half-width"], rows)

"""How well a survey and 8 images complete the measured stacks."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from beamline_analysis import Stack, read_stack
from benchmarks.measurements import DATA

from ._scans import advised_scan
from ._show import table


def run(out: Path) -> str:
    """Replay each stack's absorbance as a survey scan, and tabulate the relative Frobenius error."""
    stxm = read_stack(DATA / "fe-l-stxm/71214078.hdr")
    i0 = np.loadtxt(DATA / "fe-l-stxm/i0.xsp")[:, 1, None, None] * 1e3 * stxm.dwell_s
    nanoxanes = read_stack(DATA / "fe-k-nanoxanes/test_stack.tiff", DATA / "fe-k-nanoxanes/test_energy.txt")
    stacks = {"fe-l-stxm": Stack(stxm.energy_ev, -np.log(stxm.data / i0)), "fe-k-nanoxanes": nanoxanes}
    rows = []
    for name, stack in stacks.items():
        completed = advised_scan(replace(stack, signal="absorbance"), None, 8).completed
        assert completed is not None
        error = np.tensordot(completed.spectra.T, completed.maps, 1) - stack.data
        rows.append([name, len(stack.energy_ev), f"{np.linalg.norm(error) / np.linalg.norm(stack.data):.2%}"])
    return table(["Stack", "Energies", "Error"], rows)

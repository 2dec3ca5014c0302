"""Simulated twins, and scans of them through the plans and the live callback."""

import atexit
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from bluesky import RunEngine

from beamline_analysis import AnalysisOptions, Library, Snapshot, Stack, read_library, read_stack, select_energies
from beamline_analysis.data.edge import default_candidates
from beamline_plans import adaptive_stack, survey_stack
from beamline_plugin import LiveAnalysis
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline
from benchmarks.harness import DATA, load_twin

PHASE_MAPS_ALONE = AnalysisOptions(components=0)
_FOLDER = tempfile.TemporaryDirectory()
atexit.register(_FOLDER.cleanup)
_REFERENCES = 11


@dataclass(frozen=True)
class Twin:
    """A simulated stack with a known answer."""

    library: Library
    stack: Stack
    folder: Path

    def at(self, energy_ev: np.ndarray) -> Stack:
        """Return the frames nearest to these energies."""
        frames = np.abs(self.stack.energy_ev[:, None] - energy_ev).argmin(axis=0)
        return replace(self.stack, energy_ev=self.stack.energy_ev[frames], data=self.stack.data[frames])

    def score(self, snapshot: Snapshot) -> list[float]:
        """Return the percentage of wrong particle pixels, the grains found, and the false grain pixels."""
        assert snapshot.lcf is not None
        labels = np.array([*snapshot.lcf.phases, "none"])[snapshot.lcf.dominant]
        return list(load_twin().score(self.folder, labels).values())


@cache
def twin(source: str, seed: int) -> Twin:
    """Make the paper's twin or, from a folder of references, one of 5 phases among 11 that the seed draws."""
    maker, folder = load_twin(), Path(_FOLDER.name, source, str(seed))
    if source == "paper":
        library, energy_ev, phases = Library(*maker.fe_library()), maker.fe_energies(), [*maker.PHASES, "Fe(III)PO4"]
    else:
        library = read_library(DATA / source)
        library = library.pick(np.random.default_rng(seed).permutation(library.names)[:_REFERENCES].tolist())
        energy_ev, phases = default_candidates(library), list(library.names[:5])
    maker.make(
        folder, (list(library.names), library.energy_ev, library.spectra), energy_ev, phases[:4], phases[4], seed
    )
    return Twin(
        library, replace(read_stack(folder / "stack.tiff", folder / "energies.txt"), signal="fluorescence"), folder
    )


def advised_scan(stack: Stack, library: Library | None, n_energies: int) -> Snapshot:
    """Replay a stack: adaptively with a library, and as a survey without."""
    beamline = simulated_beamline(SimBeamline(stack))
    devices = beamline.detectors, beamline.mono
    with LiveAnalysis(library, PHASE_MAPS_ALONE) as live:
        if library is None:
            plan = survey_stack(*devices, stack.energy_ev, n_energies, live, setup=beamline.setup)
        else:
            fallback = select_energies(library, n_energies, "optimal", stack.energy_ev)
            plan = adaptive_stack(*devices, fallback, live, setup=beamline.setup)
        _engine()(plan, live)
    assert live.status.snapshot is not None, live.status.problems
    return live.status.snapshot


@cache
def _engine() -> RunEngine:
    return RunEngine(context_managers=[])

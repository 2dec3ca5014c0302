"""Simulated twins, and scans of them through the plans and the live callback."""

from functools import cache

import numpy as np
from bluesky import RunEngine

from beamline_analysis import AnalysisOptions, Library, Snapshot, Stack, read_library, select_energies
from beamline_analysis.data.edge import default_candidates
from beamline_plans import adaptive_stack, survey_stack
from beamline_plugin import LiveAnalysis
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline
from benchmarks.measurements import DATA

from ._maker import Twin, make_twin
from ._paper import THINNEST, paper_twin, phase_maps

PHASE_MAPS_ALONE = AnalysisOptions(components=0)
_REFERENCES = 11


@cache
def twin(source: str, seed: int) -> Twin:
    """Make the paper's twin or, from a folder of references, one of 5 phases among 11 that the seed draws."""
    if source == "paper":
        return paper_twin(seed)
    library = read_library(DATA / source)
    library = library.pick(np.random.default_rng(seed).permutation(library.names)[:_REFERENCES].tolist())
    maps = dict(zip(library.names[:4], phase_maps(), strict=True))
    return make_twin(library, default_candidates(library), maps, THINNEST, library.names[4], seed)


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

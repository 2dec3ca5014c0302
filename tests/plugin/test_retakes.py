import pytest

from beamline_analysis import AnalysisOptions, select_energies
from beamline_plans import adaptive_stack, energy_stack, survey_stack
from beamline_plugin import LiveAnalysis
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import Faults, SimBeamline, Specimen
from support import toy
from support.beamlines import Documents


def scan(RE, strategy, blank):
    library = toy.library()
    specimen = Specimen(library, dict(zip(library.names, toy.weights(), strict=True)), energy_ev=toy.ENERGY_EV)
    b = simulated_beamline(SimBeamline(specimen, faults=Faults(bad_frames=tuple((number, 0) for number in blank))))
    documents = Documents()
    with LiveAnalysis(library, AnalysisOptions(components=0)) as live:
        if strategy == "fixed":
            plan = energy_stack(b.detectors, b.mono, toy.ENERGY_EV[::2], setup=b.setup)
        elif strategy == "adaptive":
            fallback = select_energies(library, 6, "optimal", toy.ENERGY_EV)
            plan = adaptive_stack(b.detectors, b.mono, fallback, live, setup=b.setup)
        else:
            plan = survey_stack(b.detectors, b.mono, toy.ENERGY_EV, 3, live, setup=b.setup)
        RE(plan, [live, documents])
    return documents, [caveat.message for caveat in live.status.snapshot.caveats if caveat.code == "bad-frame"]


@pytest.mark.parametrize(("strategy", "stream"), [("fixed", "primary"), ("adaptive", "primary"), ("survey", "survey")])
def test_a_blank_frame_is_taken_again(RE, strategy, stream):
    documents, caveats = scan(RE, strategy, [3])
    numbers = documents.column("frame_number", stream)
    assert sorted(numbers) == sorted([3, *set(numbers)])
    assert not caveats


def test_a_detector_that_stays_dead_ends_the_scan_all_the_same(RE):
    documents, (caveat,) = scan(RE, "fixed", range(5, 100))
    assert documents.column("frame_number") == [0, 1, 2, 3, 4, 5, 6, 5, 6, 5, 6]
    assert "7135 eV is blank" in caveat

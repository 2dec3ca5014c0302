from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis import InputError
from beamline_analysis.data.frames import Region
from beamline_analysis.data.requests import Advice, Request
from beamline_plans import (
    Fields,
    Progress,
    Scanner,
    StackMetadata,
    ZonePlate,
    adaptive_stack,
    dry_run,
    resume_stack,
    survey_stack,
)
from beamline_plans.imaging.shot import survey_grid
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline
from support.beamlines import ENERGIES, answer, numbered_stack, small_specimen, stack_plan


class Fallback:
    energy_ev = ENERGIES[[0, 2, 3, 5, 7, 9, 11]]

    def to_json(self):
        return {"method": "optimal", "candidates_ev": ENERGIES.tolist(), "energy_ev": self.energy_ev.tolist()}


class Scripted:
    def __init__(self, *answers):
        self.answers, self.questions = iter(answers), []

    def advise(self, candidates_ev, remaining):
        self.questions.append((list(candidates_ev), remaining))
        value = next(self.answers)
        return value if isinstance(value, Future) else answer(value)


def adaptive(advisor, **options):
    b = simulated_beamline(SimBeamline(numbered_stack()))
    return adaptive_stack(b.detectors, b.mono, Fallback(), advisor, setup=b.setup, **options)


def test_an_adaptive_scan_spans_the_range_then_follows_advice_until_told_to_stop(RE, documents):
    advisor = Scripted(Advice(Request(704.0), "tells a from b"), Advice(None, "certain enough"))
    RE(adaptive(advisor))
    assert documents.column("requested_ev") == [700, 703, 707, 711, 704]
    assert documents.column("decision_ev", "decisions") == [704, 0]
    assert documents.column("decision_reason", "decisions") == ["tells a from b", "certain enough"]
    assert advisor.questions[1] == ([701, 702, 705, 706, 708, 709, 710], 2)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (RuntimeError("boom"), "failed (boom)"),
        (Future(), "no answer"),
        (Advice(Request(704.5), ""), "704.5"),
        (Advice(Request(np.nan), ""), "nan"),
    ],
)
def test_bad_advice_gives_the_fallback_list(RE, documents, bad, reason):
    RE(adaptive(Scripted(bad, bad, bad), advice_timeout_s=0.02))
    assert sorted(documents.column("requested_ev")) == Fallback.energy_ev.tolist()
    assert all(reason in text for text in documents.column("decision_reason", "decisions"))


def test_a_request_may_name_a_region_and_a_longer_dwell(RE, documents):
    stack, region = replace(numbered_stack(), dwell_s=0.01), Region(np.array([1]), np.array([0, 2]))
    b = simulated_beamline(SimBeamline(stack))
    advisor = Scripted(Advice(Request(704.0, region), ""), Advice(Request(705.0, dwell_s=0.02), ""))
    RE(adaptive_stack(b.detectors, b.mono, Fallback(), advisor, setup=b.setup))
    np.testing.assert_array_equal(documents.column("image", "survey"), stack.data[4:5, 1:2, [0, 2]])
    assert documents.column("requested_ev") == [700, 703, 707, 711, 705, 705]


def test_a_resumed_adaptive_scan_fills_the_place_of_a_lost_frame(RE, documents):
    RE(adaptive(Scripted(Advice(Request(704.0), ""), Advice(Request(709.0), ""), Advice(None, ""))))
    start, taken_ev = documents.named("start")[0], dict(enumerate(documents.column("requested_ev")))
    del taken_ev[4]
    progress = Progress(start["uid"], StackMetadata.from_start(start), taken_ev)
    b = simulated_beamline(SimBeamline(numbered_stack()))
    advisor = Scripted(Advice(Request(704.0), ""), Advice(Request(701.0), ""))
    (uid,) = RE(resume_stack(b.detectors, b.mono, progress, advisor, setup=b.setup))
    assert documents.column("frame_number", run=uid) == [4, 6]
    assert documents.column("requested_ev", run=uid) == [704, 701]


def test_a_resumed_adaptive_scan_counts_the_frames_already_taken(RE, documents):
    RE(adaptive(Scripted(Advice(Request(704.0), ""), Advice(None, ""))))
    start = documents.named("start")[0]
    progress = Progress(
        start["uid"], StackMetadata.from_start(start), dict(enumerate(documents.column("requested_ev")))
    )
    b, advisor = (
        simulated_beamline(SimBeamline(numbered_stack())),
        Scripted(Advice(Request(704.0), ""), Advice(Request(701.0), "")),
    )
    (uid,) = RE(resume_stack(b.detectors, b.mono, progress, advisor, setup=b.setup))
    assert documents.column("frame_number", run=uid) == [5, 6]
    assert documents.column("requested_ev", run=uid) == [709, 701]


@pytest.mark.parametrize("mode", ["scanner", "fly", "raster"])
def test_a_survey_takes_a_coarse_grid_at_every_energy_and_can_be_resumed(RE, documents, mode):
    stack = numbered_stack((6, 12))
    b = simulated_beamline(SimBeamline(stack), mode)
    RE(survey_stack(b.detectors, b.mono, ENERGIES, 2, Scripted(Advice(Request(705.0), ""), OSError()), setup=b.setup))
    np.testing.assert_array_equal(documents.column("image", "survey"), stack.data[:, 3::6, 3::6])
    np.testing.assert_array_equal(documents.column("survey_columns", "survey")[0], [3, 9])
    np.testing.assert_array_equal(documents.column("image"), stack.data[[5, 11]])

    start = documents.named("start")[0]
    progress = Progress(start["uid"], StackMetadata.from_start(start), {}, dict(enumerate(ENERGIES[:10])))
    (uid,) = RE(
        resume_stack(
            b.detectors, b.mono, progress, Scripted(Advice(Request(705.0), ""), Advice(None, "")), setup=b.setup
        )
    )
    assert documents.column("frame_number", "survey", uid) == [10, 11]
    assert documents.column("requested_ev", run=uid) == [705]


@given(st.integers(6, 500), st.integers(6, 500))
def test_a_survey_never_takes_over_three_percent(n_rows, n_columns):
    rows, columns = survey_grid(Scanner(None), Fields(shape=(n_rows, n_columns)))
    assert 0 < rows.size * columns.size <= 0.03 * n_rows * n_columns


def test_a_camera_says_that_it_cannot_survey(RE, documents):
    b = simulated_beamline(SimBeamline(small_specimen()), "camera")
    with pytest.raises(InputError, match="Camera takes every pixel at once, so it cannot survey"):
        RE(survey_stack(b.detectors, b.mono, ENERGIES, 2, Scripted(), setup=b.setup))
    assert documents == []


@pytest.mark.parametrize("dwell_s", [0.001, 1.0])
@pytest.mark.parametrize(
    ("mode", "survey"), [("camera", False), *((m, s) for m in ("scanner", "fly", "raster") for s in (False, True))]
)
def test_the_dry_run_moves_nothing_and_gives_the_scans_time(RE, mode, survey, dwell_s):
    sim = SimBeamline(small_specimen((6, 12), dwell_s=dwell_s))
    sim.mono.settle_s = 0.1  # so that the image's overheads are most of the time
    b = simulated_beamline(sim, mode)
    b = replace(b, setup=replace(b.setup, backlash_ev=3, zone_plate=ZonePlate(sim.zone_plate, 700, 0, 2000)))
    energies = [700, 711] if survey else [700, 709, 703]
    estimate = dry_run(b, energies, survey=survey)
    assert sim.clock.now() == 0
    failing = Scripted(OSError(), OSError())
    RE(survey_stack(b.detectors, b.mono, ENERGIES, 2, failing, setup=b.setup) if survey else stack_plan(b, energies))
    assert estimate.time_s == pytest.approx(sim.clock.now(), rel=0.05)
    assert estimate.dose == pytest.approx(2 / 12 + 2 / 72 if survey else 3 / 12)

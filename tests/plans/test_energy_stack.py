import inspect
import json
import runpy
from dataclasses import replace
from pathlib import Path

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import numpy as np
import pytest
from bluesky import SupplementalData
from ophyd import Signal
from ophyd.sim import SynAxis, SynSignal

import beamline_plans
from beamline_analysis import InputError, select_energies
from beamline_plans import (
    Fields,
    Recentre,
    Setup,
    StackMetadata,
    ZonePlate,
    dry_run,
    energy_stack,
    nest_monitors,
    repeated_stacks,
)
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import Faults, SimBeamline
from support.beamlines import ENERGIES, answer, numbered_stack, small_specimen, stack_plan


def changed(beamline, **changes):
    return replace(beamline, setup=replace(beamline.setup, **changes))


def test_the_start_document_describes_the_stack_in_json(RE, documents):
    sim, md = SimBeamline("fe"), {"sample": "cathode"}
    selection = select_energies(sim.library, 6, candidates=sim.candidates_ev)
    RE(energy_stack([sim.detector], sim.mono, selection, md=md))
    start = json.loads(json.dumps(documents.named("start")[0], allow_nan=False))
    stack = StackMetadata.from_start(start)
    assert stack.selection == selection.to_json()
    assert (stack.signal, stack.shape, stack.i0_key) == ("fluorescence", sim.specimen.shape, "i0")
    assert (start["plan_name"], start["num_points"], start["sample"]) == ("energy_stack", 6, "cathode")
    assert documents.column("readback_ev") == selection.energy_ev.tolist()
    assert md == {"sample": "cathode"}


def test_a_plain_detector_needs_no_description_and_numbers_keep_one_type(RE, documents):
    camera = SynSignal(lambda: np.ones((2, 3)), name="camera")
    RE(energy_stack([camera], SynAxis(name="mono"), [700, 700.5]))
    stack = StackMetadata.from_start(documents.named("start")[0])
    assert (stack.image_key, stack.signal) == ("camera", None)
    first, second = (event["data"] for event in documents.events())
    assert [type(value) for value in first.values()] == [type(value) for value in second.values()]


@pytest.mark.parametrize(
    ("mode", "snake"), [("scanner", None), ("fly", False), ("fly", True), ("raster", False), ("raster", True)]
)
def test_every_stub_puts_each_reading_in_its_pixel(RE, documents, mode, snake):
    stack = numbered_stack()
    beamline = simulated_beamline(SimBeamline(stack), mode)
    if snake is not None:
        beamline = changed(beamline, image=replace(beamline.setup.image, snake=snake))
    RE(stack_plan(beamline, ENERGIES[[5, 2]]))
    np.testing.assert_array_equal(documents.column("image"), stack.data[[5, 2]])
    np.testing.assert_array_equal(documents.column("i0"), stack.i0[[5, 2]])
    np.testing.assert_array_equal(documents.column("channel_Cr")[1], stack.channels["Cr"])
    if snake is not None:
        np.testing.assert_array_equal(documents.column("row_values", "preview"), stack.data[[5, 2]].reshape(6, 4))


def test_a_short_row_keeps_what_was_measured(RE, documents):
    stack = numbered_stack((4, 9))
    beamline = simulated_beamline(SimBeamline(stack, faults=Faults(short_rows=1.0)), "fly")
    RE(stack_plan(changed(beamline, image=replace(beamline.setup.image, snake=True)), [700]))
    (image,) = documents.column("image")
    assert np.isnan([image[0, -1], image[1, 0]]).all()
    np.testing.assert_array_equal(image[:, 3:6], stack.data[0, :, 3:6])


def test_flat_and_dark_images_give_the_optical_density(RE, documents):
    specimen = small_specimen(counts=3000)
    RE(stack_plan(simulated_beamline(SimBeamline(specimen), "camera"), [711]))
    image, flat, dark = (documents.column(key)[0].astype(float) for key in ("image", "flat", "dark"))
    truth = np.tensordot(specimen.library.spectra[:, -1], specimen.weights, 1)
    np.testing.assert_allclose(-np.log((image - dark) / (flat - dark)), truth, atol=0.06)


def test_moves_end_from_below_in_kev_and_in_focus(RE, documents):
    sim, mono, stops, focus = SimBeamline(small_specimen()), Signal(name="mono", value=0.7), [], []
    mono.subscribe(lambda value, **_: stops.append(value), run=False)

    def note_focus(shot):
        focus.append((yield from bps.rd(sim.zone_plate)))

    plate = ZonePlate(sim.zone_plate, energy_ev=700, position=5, focal_length=1400)
    setup = Setup(mono_unit="keV", backlash_ev=2, zone_plate=plate, before_image=[note_focus])
    RE(energy_stack([sim.detector], mono, [710, 705], setup=setup))
    assert stops == pytest.approx([0.71, 0.703, 0.705])
    assert focus == pytest.approx([25, 15])
    assert documents.column("readback_ev") == pytest.approx([710, 705])


def test_the_shutter_is_open_only_for_the_users_image_plan(RE, documents):
    sim, seen = SimBeamline(small_specimen()), []

    def look(shot):
        seen.append((yield from bps.rd(sim.shutter)))
        return np.full((2, 3), shot.number)

    RE(stack_plan(changed(simulated_beamline(sim), image=look, before_image=[look], after_image=[look],
                          fields=Fields(i0_key="")), [700, 701]))  # fmt: skip
    assert seen == [0, 1, 0] * 2
    np.testing.assert_array_equal(documents.column("image")[1], np.ones((2, 3)))


def test_the_example_ties_each_inner_run_to_its_frame(RE, documents):
    RE(runpy.run_path(Path(__file__).parents[2] / "examples" / "own_scan.py")["plan"])
    outer, *inner = documents.named("start")
    assert documents.column("image_run") == [start["uid"] for start in inner]
    assert inner[1]["energy_stack_frame"] == {"run": outer["uid"], "frame_number": 1, "requested_ev": 7127}
    assert len(documents.events(run=inner[1]["uid"])) == 24
    assert len(documents.events("ring")) == 3


def test_the_profiles_monitors_follow_inner_runs(RE, documents):
    sim = SimBeamline(small_specimen())
    setup = Setup(image=lambda shot: bp.count([sim.detector]))
    RE.preprocessors.append(SupplementalData(monitors=[sim.ring_current]))
    with pytest.raises(InputError, match="nest_monitors"):
        RE(energy_stack([sim.detector], sim.mono, [700], setup=setup))
    documents.clear()
    RE.preprocessors.append(nest_monitors)
    uids = RE(energy_stack([sim.detector], sim.mono, [700, 701], setup=setup))
    assert [d["run_start"] for d in documents.named("descriptor") if "monitor" in d["name"]] == list(uids)
    assert documents.column("image_run") == list(uids[1:])


def test_repeated_stacks_are_separate_runs_a_period_apart(RE, documents):
    b = simulated_beamline(SimBeamline(small_specimen()))
    RE(repeated_stacks(b.detectors, b.mono, [700], 3, period_s=1000, setup=b.setup))
    starts = documents.named("start")
    assert [start["series"]["index"] for start in starts] == [0, 1, 2]
    assert len({start["energy_stack"]["stack_id"] for start in starts}) == 3
    assert 2000 < b.setup.clock.now() < 2010


@pytest.mark.parametrize("coarse", [False, True])
def test_recentring_follows_the_drift_and_ignores_a_bad_answer(RE, documents, coarse):
    sim = SimBeamline(small_specimen())
    drifts = iter([(0.1, -0.2), RuntimeError("no contrast"), (50.0, 0.0), (0.1, 0.0), (0.0, 0.0)])
    hook = Recentre(lambda: answer(next(drifts)), 1.0, (sim.coarse_y, sim.coarse_x) if coarse else None)
    RE(stack_plan(changed(simulated_beamline(sim, "fly"), after_image=[hook]), ENERGIES[:5]))
    last_pixel = np.array([sim.y.position + sim.coarse_y.position, sim.x.position + sim.coarse_x.position])
    np.testing.assert_allclose(last_pixel, [0.5 + 0.2, 0.75 - 0.2])


@pytest.mark.parametrize(
    ("energies", "message"),
    [([700, 9000], "mono cannot move to 9000"), ([], "shape"), ([700, np.nan], "nan"), ("700 eV", "numbers in eV")],
)
def test_bad_energies_are_refused_before_anything_moves(RE, documents, energies, message):
    sim = SimBeamline(small_specimen())
    with pytest.raises(InputError, match=message):
        RE(stack_plan(simulated_beamline(sim), energies))
    with pytest.raises(InputError, match=message):
        dry_run(simulated_beamline(sim), energies)
    assert (sim.mono.n_moves, documents) == (0, [])


def test_a_replay_refuses_an_energy_that_it_lacks_before_anything_moves(RE, documents):
    with pytest.raises(InputError, match=r"no frame at 700\.4 eV"):
        RE(stack_plan(simulated_beamline(SimBeamline(numbered_stack())), [700, 700.4, 705]))
    assert documents == []


def test_a_wrong_data_key_stops_the_scan_at_its_first_frame(RE, documents):
    beamline = changed(simulated_beamline(SimBeamline(small_specimen())), fields=Fields(i0_key="ic1"))
    with pytest.raises(InputError, match="no detector gives 'ic1'"):
        RE(stack_plan(beamline, ENERGIES))
    assert len(documents.events()) == 1


def test_a_plan_can_be_listed_without_a_run_engine():
    messages = list(stack_plan(simulated_beamline(SimBeamline(small_specimen())), [700, 705]))
    assert [m.args[0] for m in messages if m.command == "set" and m.obj.name == "mono"] == [700, 705]


@pytest.mark.parametrize("name", [name for name in beamline_plans.__all__ if "stack" in name])
def test_every_plan_takes_md_and_setup_by_keyword(name):
    parameters = inspect.signature(getattr(beamline_plans, name)).parameters
    assert {parameters[key].kind for key in ("md", "setup")} == {inspect.Parameter.KEYWORD_ONLY}


def test_a_detector_that_gives_no_image_stops_the_scan_at_its_first_frame(RE, documents):
    with pytest.raises(InputError, match=r"'diode' has shape \(\), which is no image"):
        RE(energy_stack([Signal(name="diode", value=1.0)], SynAxis(name="mono"), ENERGIES))
    assert len(documents.events()) == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shutter": Signal(name="fast")}, r"give Shutter\(fast"),
        ({"before_image": print}, "before_image is not a list"),
        ({"before_image": [lambda shot: None]}, "returned None"),
    ],
)
def test_a_mistaken_setup_is_named(RE, changes, message):
    sim = SimBeamline(small_specimen())
    with pytest.raises(InputError, match=message):
        RE(energy_stack([sim.detector], sim.mono, [700], setup=Setup(**changes)))


def test_one_monitor_reading_holds_for_its_whole_flown_row(RE, documents):
    beamline = changed(simulated_beamline(SimBeamline(numbered_stack()), "fly"), fields=Fields(i0_key="ic"))
    RE(stack_plan(replace(beamline, detectors=[*beamline.detectors, Signal(name="ic", value=7.0)]), [700]))
    np.testing.assert_array_equal(documents.column("ic"), np.full((1, 3, 4), 7))

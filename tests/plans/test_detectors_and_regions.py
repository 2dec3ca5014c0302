from dataclasses import replace

import bluesky.plan_stubs as bps
import numpy as np
import pytest
from bluesky import RunEngineInterrupted, SupplementalData
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from ophyd import Component, PseudoPositioner, PseudoSingle, Signal, SoftPositioner
from ophyd.pseudopos import pseudo_position_argument, real_position_argument
from ophyd.sim import SynSignal

from beamline_analysis import InputError
from beamline_analysis.data import FrameKey
from beamline_plans import (
    Beamline,
    Camera,
    Fields,
    FlyRows,
    Grid,
    PointRaster,
    Progress,
    Setup,
    StackMetadata,
    Timing,
    dry_run,
    energy_stack,
    region_stacks,
    resume_stack,
)
from beamline_plans.review import offer_review
from beamline_plans.sums import name_images
from support.beamlines import answer
from support.sites import read

SPECTRA = np.random.default_rng(0).poisson(20, (3, 4, 2, 12)).astype("u4")  # y, x, element, bin
FACTORS = 1 + np.random.default_rng(1).random((3, 4, 2))
MCA = Fields("mca", "fluorescence", bins=[(2, 4), (7, 8)], channel_bins={"Zn": (9, 12)}, dead_time_key="dead")


def motor(name, **options):
    return SoftPositioner(name=name, init_pos=0.0, **options)


@pytest.mark.parametrize("stub", ["camera", "rows", "points"])
def test_windows_of_spectra_are_corrected_for_dead_time_and_summed(stub, RE, documents):
    y, x = motor("y"), motor("x")
    grid = Grid(y, x, (3, 4), (1, 1))
    image, where = {
        "camera": (Camera(), lambda: ...),
        "rows": (FlyRows(grid, 0.001, velocity=Signal(name="v", value=1), n_points=Signal(name="n")), None),
        "points": (PointRaster(grid, 0.001), lambda: (round(y.position), round(x.position))),
    }[stub]
    where = where or (lambda: round(y.position))
    detectors = [SynSignal(lambda: SPECTRA[where()], name="mca"), SynSignal(lambda: FACTORS[where()], name="dead")]
    RE(energy_stack(detectors, motor("mono"), [7100], setup=Setup(image=image, fields=MCA)))
    (frame,), stack = read(documents)
    assert_allclose(frame.data, (SPECTRA[..., [2, 3, 7]].sum(-1) * FACTORS).sum(-1), rtol=1e-6)
    assert_allclose(frame.channels["Zn"], (SPECTRA[..., 9:].sum(-1) * FACTORS).sum(-1), rtol=1e-6)
    assert not stack.problems


@given(st.sampled_from([(), (5,), (2,), (3, 5), (2, 2)]), st.integers(1, 3), st.booleans(), st.booleans())
def test_spectra_in_any_usual_shape_give_the_same_sum(shape, n_elements, flat, from_file):
    spectra = np.random.default_rng(0).poisson(9, (*shape, n_elements, 6))
    factors = 1 + np.random.default_rng(0).random((*shape, n_elements))
    data = {"mca": spectra, **{f"dead{n}": factors[..., n] for n in range(n_elements)}}
    if flat and len(shape) == 2:
        data = {key: value.reshape(-1, *value.shape[2:]) for key, value in data.items()}
    data = {key: value[None] if from_file else value for key, value in data.items()}
    (total,) = name_images("mca", bins=(1, 4), dead_time_key=list(data)[1:]).sums.values()
    assert_allclose(total.add_up(data, shape).reshape(shape), (spectra[..., 1:4].sum(-1) * factors).sum(-1))


def test_keys_are_added_each_with_its_own_factor_as_far_as_the_shortest_goes():
    (total,) = name_images(["a", "b"], dead_time_key=["fa", "fb"]).sums.values()
    assert_array_equal(total.add_up({"a": [1, 2, 3], "b": [10, 20], "fa": 2.0, "fb": [1, 3, 5]}, (3,)), [12, 64])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"bins": [(2, 5), (4, 8)]}, "do not overlap"),
        ({"bins": (2, 40)}, "lacks the bins"),
        ({"dead_time_key": "dad"}, "no detector gives 'dad'"),
        ({"dead_time_key": "y"}, "do not fit together"),
        ({"image_key": ["mca", "mca"]}, "different ones"),
    ],
)
def test_a_sum_that_cannot_be_made_stops_the_scan_at_once(changes, words, RE, documents):
    y, x = motor("y"), motor("x")
    detectors = [Signal(name="mca", value=SPECTRA[0, 0]), Signal(name="dead", value=1.0)]
    detectors.append(Signal(name="y", value=np.ones(3)))
    setup = Setup(image=PointRaster(Grid(y, x, (3, 4), (1, 1)), 0.001), fields=replace(MCA, **changes))
    with pytest.raises(InputError, match=words):
        RE(energy_stack(detectors, motor("mono"), [7100], setup=setup))
    assert not documents.named("event")


class Energy(PseudoPositioner):
    """As at SRX and HXN: one pseudo axis in keV, over a Bragg angle that is hinted too."""

    energy = Component(PseudoSingle, limits=(4, 25))
    bragg = Component(SoftPositioner, init_pos=15.0, kind="hinted")

    @pseudo_position_argument
    def forward(self, pseudo):
        return self.RealPosition(np.degrees(np.arcsin(1.977 / pseudo.energy)))

    @real_position_argument
    def inverse(self, real):
        return self.PseudoPosition(1.977 / np.sin(np.radians(real.bragg)))


def test_a_pseudo_positioner_is_a_mono(RE, documents):
    mono, camera, setup = Energy(name="e"), Signal(name="det", value=np.ones((3, 4))), Setup(mono_unit="keV")
    RE(energy_stack([camera], mono, [7120, 7100], setup=replace(setup, backlash_ev=5)))
    assert_allclose(documents.column("readback_ev"), [7120, 7100])
    with pytest.raises(InputError, match="cannot move to 30"):
        dry_run(Beamline("b", [camera], mono, setup), [30000])


def test_a_dry_run_of_the_users_own_plan_takes_its_time_from_what_is_known():
    def time_s(timing, **fields):
        setup = Setup(image=lambda shot: bps.null(), fields=Fields(**fields))
        return dry_run(Beamline("b", [], motor("mono"), setup, timing=timing), [7100, 7120]).time_s

    assert time_s(Timing(readout_s=1), shape=(10, 20), dwell_s=0.1) == pytest.approx(60)
    assert time_s(Timing(other_s=45), shape=(10, 20), dwell_s=0.1) == 90
    assert np.isnan(time_s(Timing()))


class Regions:
    def __init__(self):
        self.x, self.mono, self.moves = motor("x", limits=(-5, 5)), motor("mono"), []
        self.camera = SynSignal(lambda: np.full((3, 4), self.mono.position + self.x.position), name="det")
        self.places = {"rim": {self.x: 0.25}, "core": {self.x: 0.5}}

    def plan(self, resume=(), **setup):
        def move_energy(energy_ev):
            self.moves.append(energy_ev)
            yield from bps.mv(self.mono, energy_ev)

        setup = Setup(move_energy=move_energy, **setup)
        return region_stacks([self.camera], self.mono, [700, 710, 720], self.places, setup=setup, resume=resume)


def images(documents):
    starts = documents.named("start")
    found = {start["energy_stack"]["region"]["name"]: [] for start in starts}
    for start in starts:
        found[start["energy_stack"]["region"]["name"]] += [v[0, 0] for v in documents.column("det", run=start["uid"])]
    return found


BOTH = {"rim": [700.25, 710.25, 720.25], "core": [700.5, 710.5, 720.5]}


def test_regions_get_a_run_each_and_share_each_move_of_the_energy(RE, documents):
    scan = Regions()
    RE(scan.plan())
    assert (images(documents), scan.moves) == (BOTH, [700, 710, 720])
    assert [stop["exit_status"] for stop in documents.named("stop")] == ["success"] * 2


def test_regions_keep_their_baselines_and_go_on_after_a_pause(RE, documents):
    scan, pauses = Regions(), [bps.pause]

    def pause_once(shot):
        yield from pauses.pop()() if pauses and (shot.number, scan.x.position) == (1, 0.5) else bps.null()

    RE.preprocessors.append(SupplementalData(baseline=[Signal(name="ring", value=400.0)]))
    with pytest.raises(RunEngineInterrupted):
        RE(scan.plan(before_image=[pause_once]))
    scan.mono.set(900)
    RE.resume()
    assert (images(documents), scan.moves) == (BOTH, [700, 710, 710, 720])
    assert [stop["num_events"] for stop in documents.named("stop")] == [{"baseline": 2, "primary": 3}] * 2


def test_a_bad_frame_is_taken_again_in_its_own_region(RE, documents):
    scan = Regions()

    def review(name, start):
        if (stack := start["energy_stack"])["region"]["name"] == "rim":
            verdicts = iter([[FrameKey(stack["stack_id"], "primary", 1)], []])
            offer_review(stack["stack_id"], lambda: answer(next(verdicts)))

    RE(scan.plan(), {"start": review})
    assert images(documents) == {**BOTH, "rim": [*BOTH["rim"], 710.25]}


def test_the_energy_is_set_again_if_a_hook_moved_it(RE, documents):
    scan = Regions()
    RE(scan.plan(after_image=[lambda shot: bps.mv(scan.mono, 900)]))
    assert images(documents) == BOTH


def test_interrupted_regions_resume_together_and_only_in_their_places(RE, documents):
    scan = Regions()

    def fail(shot):
        yield from bps.null()
        if (shot.number, scan.x.position) == (1, 0.5):
            raise RuntimeError("the motor fell off")

    with pytest.raises(RuntimeError, match="fell off"):
        RE(scan.plan(before_image=[fail]))
    progress = [
        Progress(uid, StackMetadata.from_start(start), dict(enumerate(documents.column("requested_ev", run=uid))))
        for start in documents.named("start")
        for uid in [start["uid"]]
    ]
    with pytest.raises(InputError, match="one of several regions"):
        RE(resume_stack([scan.camera], scan.mono, progress[0]))
    scan.places["core"][scan.x] = 0.75
    with pytest.raises(InputError, match="had region"):
        RE(scan.plan(progress))
    scan.places["core"][scan.x] = 0.5
    RE(scan.plan(progress))
    assert images(documents) == BOTH


@pytest.mark.parametrize(("core", "words"), [(9, "keep the region 'core' within"), (None, "different motors")])
def test_a_bad_region_is_refused_before_anything_moves(core, words, RE):
    scan = Regions()
    scan.places["core"] = {scan.x: core} if core else {}
    with pytest.raises(InputError, match=words):
        RE(scan.plan())
    assert not scan.moves

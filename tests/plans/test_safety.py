"""Readings and moves are verified, and however a scan ends the beamline is left safe."""

import time
from dataclasses import replace

import numpy as np
import pytest
from bluesky.utils import RunEngineInterrupted
from ophyd import Signal

from beamline_analysis import InputError
from beamline_plans import Progress, ScanError, Setup, StackMetadata, energy_stack, repeated_stacks, resume_stack
from beamline_plans.metadata import Series
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline
from beamline_sim._motors import Done
from support.beamlines import numbered_stack, stack_plan

STACK = numbered_stack()


def flying(sim, **changes):
    beamline = simulated_beamline(sim, "fly")
    return replace(beamline, setup=replace(beamline.setup, image=replace(beamline.setup.image, **changes)))


def progress_of(start, frames):
    return Progress(start["uid"], StackMetadata.from_start(start), frames, {}, Series.from_start(start), time.time())


@pytest.mark.parametrize(("ev_per_s", "error"), [(2.0, None), (0.0, r"reads 690\.00 eV after a move to 700\.00")])
def test_a_read_back_that_trails_its_move_is_waited_for(RE, documents, ev_per_s, error):
    sim = SimBeamline(STACK)

    class Trailing(Signal):
        def read(self):
            return {"mono": {"value": min(690 + ev_per_s * sim.clock.now(), 700), "timestamp": 0}}

    plan = energy_stack([sim.detector], Trailing(name="mono"), [700], setup=Setup(clock=sim.clock))
    if error:
        with pytest.raises(ScanError, match=error):
            RE(plan)
    else:
        RE(plan)
    assert documents.column("readback_ev") == ([] if error else [700])


def test_an_exposure_of_unknown_length_times_out_and_the_detector_is_stopped(RE):
    calls = []

    class Hung(Signal):
        def trigger(self):
            return Done()

        def stop(self, success=False):
            calls.append("stop")

    with pytest.raises(ScanError, match=r"exposure of camera did not finish in 0\.11 s"):
        RE(energy_stack([Hung(name="camera")], SimBeamline(STACK).mono, [700], setup=Setup(timeout_s=0.01)))
    assert calls == ["stop"]


@pytest.mark.parametrize("snake", [False, True])
def test_a_run_up_leaves_each_reading_in_its_pixel(RE, documents, snake):
    sim, targets = SimBeamline(STACK), []
    RE.msg_hook = lambda message: message.command == "set" and message.obj is sim.x and targets.append(*message.args)
    RE(stack_plan(flying(sim, run_up_s=0.35, snake=snake), [703]))
    np.testing.assert_array_equal(documents.column("image"), STACK.data[[3]])
    assert (min(targets), max(targets)) == (-0.625, 1.375)  # two pixels beyond the row's edges


def test_a_gated_detector_gets_no_bins_for_the_run_up(RE):
    sim = SimBeamline(STACK)
    RE(stack_plan(flying(sim, run_up_s=0.35, binning="gate"), [703]))
    assert (sim.row_detector.n_points.get(), sim.x.position) == (4, 1.375)


def test_an_ophyd_signal_that_clamps_the_speed_is_still_put_back(RE):
    class Clamping(Signal):
        floor = 50

        def put(self, value, **options):
            super().put(max(value, self.floor), **options)

    velocity = Clamping(name="velocity", value=100.0)
    beamline = flying(SimBeamline(STACK), velocity=velocity)
    with pytest.raises(ScanError, match=r"move of velocity to 2\.5 did not finish") as caught:
        RE(stack_plan(replace(beamline, setup=replace(beamline.setup, timeout_s=0.05)), [700]))
    assert (velocity.get(), getattr(caught.value, "__notes__", [])) == (100, [])
    velocity.floor = 0
    velocity.put(2.5)  # which ends ophyd's thread


def test_a_long_row_is_not_cut(RE):
    sim = SimBeamline(STACK)
    sim.row_detector.n_points.put(6)
    with pytest.raises(ScanError, match="gave 6 values for a row of 4 bins"):
        RE(stack_plan(flying(sim, n_points=Signal(name="unconnected")), [700]))


@pytest.mark.parametrize("end", ["fail", "abort", "halt"])
def test_a_raster_that_ends_in_a_sweep_keeps_its_rows_and_gives_back_the_speed(RE, documents, end):
    sim, arm, n_rows = SimBeamline(STACK), None, []

    def trigger():
        n_rows.append(1)
        if len(n_rows) < 3:
            return arm()
        if end == "fail":
            raise OSError("no link")
        RE.loop.create_task(RE._request_pause_coro() if end == "abort" else RE._halt_coro())
        return Done()

    arm, sim.row_detector.trigger = sim.row_detector.trigger, trigger
    with pytest.raises(ScanError if end == "fail" else RunEngineInterrupted):
        RE(stack_plan(flying(sim), [703]))
    assert (sim.shutter.get(), sim.x.velocity.get()) == (0, 100)
    if end == "abort":
        RE.abort()
    if end != "halt":  # which allows no further message
        assert documents.column("beam_ok") == [0]
        np.testing.assert_array_equal(documents.column("image")[0], [*STACK.data[3, :2], [np.nan] * 4])


@pytest.mark.parametrize(("found", "left"), [(2.5, 100), (40, 40)])
def test_a_resume_puts_back_a_sweeps_speed_but_not_one_that_the_user_chose(RE, documents, found, left):
    sim = SimBeamline(STACK)
    b = flying(sim)
    RE(stack_plan(b, [700]))
    sim.x.velocity.put(found)
    RE(resume_stack(b.detectors, b.mono, progress_of(documents.named("start")[0], {}), setup=b.setup))
    assert sim.x.velocity.get() == left


def test_a_resume_at_another_place_is_refused(RE, documents):
    sim = SimBeamline(STACK)
    b = flying(sim)
    RE(stack_plan(b, [700]))
    moved = flying(sim, grid=replace(b.setup.image.grid, origin_um=(0, 5))).setup
    with pytest.raises(InputError, match=r"had origin_um \(0.0, 0.0\), not \(0.0, 5.0\)"):
        RE(resume_stack(b.detectors, b.mono, progress_of(documents.named("start")[0], {}), setup=moved))


@pytest.mark.parametrize(("frames", "indices"), [({0: 700.0}, [1, 2, 3]), ({0: 700.0, 1: 701.0}, [2, 3])])
def test_a_resume_finishes_a_time_series(RE, documents, frames, indices):
    b = simulated_beamline(SimBeamline(STACK))
    RE(repeated_stacks(b.detectors, b.mono, [700, 701], 4, period_s=1000, setup=b.setup))
    second, began = documents.named("start")[1], b.setup.clock.now()
    documents.clear()
    RE(resume_stack(b.detectors, b.mono, progress_of(second, frames), setup=b.setup))
    starts = documents.named("start")
    assert [start["series"] for start in starts] == [{**second["series"], "index": index} for index in indices]
    assert len({start["energy_stack"]["stack_id"] for start in (second, *starts)}) == 3
    assert len(documents.named("event")) == 6 - len(frames)
    assert b.setup.clock.now() - began == pytest.approx(2000, abs=60)

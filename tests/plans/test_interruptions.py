import asyncio
from dataclasses import replace

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import h5py
import numpy as np
import pytest
from bluesky.suspenders import SuspendFloor
from bluesky.utils import RunEngineInterrupted
from ophyd import Signal
from ophyd.utils import DisconnectedError

from beamline_analysis import InputError
from beamline_plans import BeamCheck, Progress, ScanError, Setup, Shutter, StackMetadata, energy_stack, resume_stack
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import Faults, SimBeamline
from support.beamlines import ENERGIES, Documents, numbered_stack, small_specimen, stack_plan


def run_interrupted(RE, plan, at, suspend=False, paused=lambda: None):
    """Interrupt during or just after message number `at`. Return the documents, and whether the scan got that far."""
    documents, seen = Documents(), []

    def hook(message):
        seen.append(message)
        if len(seen) == at + 1:
            if suspend:
                RE.request_suspend(lambda: asyncio.sleep(0))
            else:
                RE.loop.create_task(RE._request_pause_coro())

    RE.msg_hook = hook
    try:
        RE(plan, documents)
    except RunEngineInterrupted:
        if RE.state == "paused":
            paused()
            RE.resume()
    return documents, not any(message.command == "close_run" and message.run is None for message in seen[:at])


@pytest.mark.parametrize(
    ("mode", "suspend"), [("scanner", False), ("scanner", True), ("fly", False), ("raster", False)]
)
def test_an_interruption_at_any_message_gives_each_frame_once(RE, mode, suspend):
    stack, at, more = numbered_stack((2, 2) if mode == "fly" else (1, 2)), 0, True
    energies = ENERGIES[[1, 4]] if mode == "scanner" else ENERGIES[[1]]
    while more:
        sim = SimBeamline(stack)

        def meddle(sim=sim, at=at):
            assert sim.shutter.get() == 0 or at == 0
            sim.mono.set(711)

        plan = stack_plan(simulated_beamline(sim, mode), energies)
        documents, more = run_interrupted(RE, plan, at, suspend, meddle)
        assert documents.column("readback_ev") == energies.tolist(), at
        assert [event["seq_num"] for event in documents.events()] == [1, 2][: len(energies)]
        np.testing.assert_array_equal(documents.column("image"), stack.data[np.isin(ENERGIES, energies)])
        assert documents.named("stop")[0]["exit_status"] == "success"
        assert (sim.shutter.get(), sim.x.velocity.get()) == (0, 100), at
        at += 1
    assert at > 30


def test_a_pause_at_any_message_of_an_inner_run_leaves_one_whole_inner_run(RE):
    stack, at, more = numbered_stack((1, 2)), 0, True
    while more:
        sim = SimBeamline(stack)
        setup = Setup(image=lambda shot, sim=sim: bp.scan([sim.point_detector], sim.x, 0, 0.25, 2))
        documents, more = run_interrupted(RE, energy_stack([sim.point_detector], sim.mono, [703], setup=setup), at)
        (inner,) = documents.column("image_run")
        assert documents.column("image", run=inner) == stack.data[3, 0].tolist(), at
        assert len(documents.named("stop")) == len(documents.named("start"))
        at += 1


def test_a_hook_may_scan_with_the_stacks_own_detector_through_any_pause(RE):
    at, more = 0, True
    while more:
        sim, staged = SimBeamline(numbered_stack((1, 2))), []

        def trigger(detector=sim.detector, expose=sim.detector.trigger, staged=staged):
            staged.append(detector._staged.value)
            return expose()

        sim.detector.trigger = trigger
        setup = Setup(before_image=[lambda shot, sim=sim: bp.count([sim.detector])])
        documents, more = run_interrupted(RE, energy_stack([sim.detector], sim.mono, [703], setup=setup), at)
        assert documents.column("readback_ev") == [703], at
        assert (set(staged), sim.detector._staged.value) == ({"yes"}, "no"), at
        at += 1


def test_a_deferred_pause_waits_for_the_end_of_the_frame(RE, documents):
    sim = SimBeamline(numbered_stack())

    def image(shot):
        if shot.number == 0:
            yield from bps.deferred_pause()
        yield from bp.count([sim.detector])

    with pytest.raises(RunEngineInterrupted):
        RE(energy_stack([sim.detector], sim.mono, [700, 701], setup=Setup(image=image)))
    assert len(documents.events()) == 1
    RE.resume()
    assert len(documents.named("start")) == 3


def test_ophyd_async_devices_keep_events_and_file_in_step_through_any_pause(RE, tmp_path):
    from ophyd_async.core import StaticPathProvider, UUIDFilenameProvider, init_devices
    from ophyd_async.sim import SimBlobDetector, SimMotor

    with init_devices():
        mono = SimMotor(instant=True)
        camera = SimBlobDetector(StaticPathProvider(UUIDFilenameProvider(), tmp_path))
    at, more = 0, True
    while more:
        documents, more = run_interrupted(RE, energy_stack([camera], mono, [700]), at)
        assert StackMetadata.from_start(documents.named("start")[0]).image_key == "camera"
        assert documents.column("beam_ok") in ([1], [0, 1]), at
        (resource,) = (d for d in documents.named("stream_resource") if d["data_key"] == "camera")
        datums = [d for d in documents.named("stream_datum") if d["stream_resource"] == resource["uid"]]
        assert [d["indices"]["start"] + 1 for d in datums] == [e["seq_num"] for e in documents.events()], at
        with h5py.File(resource["uri"].removeprefix("file://localhost"), swmr=True) as file:
            assert len(file[resource["parameters"]["dataset"]]) == len(datums)
        at += 1


@pytest.mark.parametrize("mode", ["scanner", "fly"])
@pytest.mark.parametrize("length_s", [2, 5000])
def test_an_image_with_a_beam_dump_in_it_is_taken_again_after_the_optics_warm(RE, documents, mode, length_s):
    sim = SimBeamline(small_specimen(dwell_s=1.0), faults=Faults(beam_dumps=((80, length_s),)))
    RE(stack_plan(simulated_beamline(sim, mode), ENERGIES[:3]))
    assert documents.column("frame_number") == [0, 1, 1, 2]
    assert documents.column("beam_ok") == [1, 0, 1, 1]
    assert documents.column("elapsed_s")[2] > 80 + length_s + 600
    assert documents.column("i0")[2].min() > 1e6


def test_a_suspender_holds_the_scan_with_the_shutter_closed_until_the_beam_is_back(RE, documents):
    sim, ring, attempts, shutter = SimBeamline(numbered_stack()), Signal(name="ring", value=400.0), [], []

    def refill():
        shutter.append(sim.shutter.get())
        ring.put(400.0)
        yield from bps.null()

    def image(shot):
        attempts.append(shot.number)
        if len(attempts) == 2:
            RE.loop.run_in_executor(None, ring.put, 0.0)
            yield from bps.sleep(60)
        yield from bps.trigger(sim.detector, wait=True)

    RE.install_suspender(SuspendFloor(ring, 10, pre_plan=refill))
    RE(energy_stack([sim.detector], sim.mono, [700, 701], setup=Setup(image=image, shutter=Shutter(sim.shutter))))
    assert (attempts, shutter, documents.column("frame_number")) == ([0, 1, 1], [0], [0, 1])


def test_a_beam_that_never_returns_ends_in_a_clear_error(RE):
    beamline = simulated_beamline(SimBeamline(small_specimen(), faults=Faults(beam_dumps=((0, np.inf),))))
    setup = replace(beamline.setup, beam=replace(beamline.setup.beam, max_wait_s=100))
    with pytest.raises(ScanError, match="ring_current did not stay above 10"):
        RE(stack_plan(replace(beamline, setup=setup), [700]))


@pytest.mark.parametrize("end", ["fail", "abort", "halt"])
def test_the_shutter_closes_however_an_image_ends(RE, end):
    sim = SimBeamline(small_specimen())

    def image(shot):
        if end == "fail":
            raise KeyError("broken")
        yield from bps.pause()

    with pytest.raises(KeyError if end == "fail" else RunEngineInterrupted):
        RE(energy_stack([], sim.mono, [700], setup=replace(simulated_beamline(sim).setup, image=image)))
    if end != "fail":
        getattr(RE, end)()
    assert sim.shutter.get() == 0


def test_a_stuck_motor_times_out_and_resuming_completes_the_stack(RE, documents):
    stack = numbered_stack()
    b = simulated_beamline(SimBeamline(stack, faults=Faults(stuck_after=2)))
    setup = replace(b.setup, timeout_s=0.2)
    with pytest.raises(ScanError, match=r"move of mono to 702\.0 did not finish in 0\.2 s"):
        RE(energy_stack(b.detectors, b.mono, ENERGIES[:4], setup=setup))
    (start,) = documents.named("start")
    progress = Progress(start["uid"], StackMetadata.from_start(start), {0: 700.0, 1: 701.0})
    (uid,) = RE(resume_stack(b.detectors, b.mono, progress, setup=b.setup))
    resumed = StackMetadata.from_start(documents.named("start")[1])
    assert resumed == replace(progress.stack, resumes=start["uid"])
    assert documents.column("frame_number", run=uid) == [2, 3]
    np.testing.assert_array_equal(documents.column("image") + documents.column("image", run=uid), stack.data[:4])

    other = simulated_beamline(SimBeamline(numbered_stack((4, 4))))
    with pytest.raises(InputError, match=r"had shape \(3, 4\), not \(4, 4\)"):
        RE(resume_stack(other.detectors, other.mono, progress, setup=other.setup))


def test_the_users_own_energy_move_times_out_too(RE):
    sim = SimBeamline(small_specimen(), faults=Faults(stuck_after=0))
    setup = Setup(move_energy=lambda energy_ev: bps.mv(sim.mono, energy_ev), timeout_s=0.05)
    with pytest.raises(ScanError, match="the move to 700 eV did not finish"):
        RE(energy_stack([sim.detector], sim.mono, [700], setup=setup))


def test_an_image_is_kept_when_the_shutter_then_fails_to_close(RE, documents):
    class Jamming(Signal):
        def set(self, value):
            if self.get() == 1:
                raise OSError("jammed")
            return super().set(value)

    stack = numbered_stack()
    sim = SimBeamline(stack)
    with pytest.raises(ScanError, match="jammed"):
        RE(energy_stack([sim.detector], sim.mono, [700, 701], setup=Setup(shutter=Shutter(Jamming(name="s", value=0)))))
    np.testing.assert_array_equal(documents.column("image"), stack.data[:1])


def test_a_beam_signal_that_does_not_answer_is_waited_for(RE, documents):
    sim = SimBeamline(small_specimen())

    class Restarting(Signal):
        def read(self):
            if sim.clock.now() < 100:
                raise TimeoutError if sim.clock.now() < 50 else DisconnectedError
            return super().read()

    setup = Setup(beam=BeamCheck(Restarting(name="ring", value=400.0), 10, poll_s=30), clock=sim.clock)
    RE(energy_stack([sim.detector], sim.mono, [700], setup=setup))
    assert documents.column("beam_ok") == [1]
    assert documents.column("elapsed_s")[0] > 100


def test_a_disconnected_device_ends_in_a_clear_error(RE):
    class Gone(Signal):
        def read(self):
            raise DisconnectedError("mono is not connected")

    with pytest.raises(ScanError, match=r"did not answer at 700 eV \(mono is not connected\)"):
        RE(energy_stack([SimBeamline(small_specimen()).detector], Gone(name="mono"), [700]))

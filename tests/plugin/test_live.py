import asyncio
import gc
import json
import subprocess
import sys
import threading
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import bluesky.plans as bp
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from beamline_analysis import Analysis, AnalysisOptions, select_energies
from beamline_analysis.formats import read_result
from beamline_analysis.selection.adaptive import next_energy
from beamline_plans import Progress, StackMetadata, energy_stack, repeated_stacks
from beamline_plugin import LiveAnalysis, deserialize, serialize, write_outputs
from beamline_plugin.documents._run import DROPPED
from beamline_plugin.live import _solving as solving
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline, Specimen
from support import scans, sites, toy
from support.catalogs import ENVIRONMENT, free_port, until
from support.sites import COUNTS, ENERGY_EV, LIBRARY, OPTIONS, TRUTH, feed


@pytest.fixture
def live():
    with LiveAnalysis(LIBRARY, OPTIONS) as live:
        yield live


def test_a_new_snapshot_follows_each_frame(RE, live):
    seen = []
    RE.subscribe(live)
    RE.subscribe(lambda name, doc: seen.append(live.wait()), "event")
    RE(scans.scan())
    assert [status.snapshot.energy_ev.tolist() for status in seen] == [ENERGY_EV[: n + 1] for n in range(5)]
    assert [(s.state, s.coming_ev) for s in seen] == [("running", tuple(ENERGY_EV[n + 1 :])) for n in range(5)]
    status = live.wait()
    assert (status.state, status.snapshot.final, status.problems) == ("finished", True, ())
    assert_allclose(status.snapshot.lcf.weights, TRUTH, atol=0.01)


def test_progress_time_dose_and_row_preview(RE):
    specimen = Specimen(LIBRARY, dict(zip(LIBRARY.names, TRUTH, strict=True)), energy_ev=toy.GRID_EV[::3])
    beamline = simulated_beamline(SimBeamline(specimen), "fly")
    selection = select_energies(LIBRARY, 6, "uniform", beamline.candidates_ev)
    documents = scans.record(RE, energy_stack(beamline.detectors, beamline.mono, selection, setup=beamline.setup))
    rows = [index for index, (_, doc) in enumerate(documents) if "row_values" in doc.get("data", {})]
    cut = rows[3 * sites.NY + 2] + 1
    with LiveAnalysis(LIBRARY, replace(OPTIONS, signal=None)) as live:
        feed(live, documents[:cut])
        until(lambda: live.status.preview is not None and np.isfinite(live.status.preview).sum() == 3 * sites.NX)
        half = live.wait()
        feed(live, documents[cut:])
    n_full = len(beamline.candidates_ev)
    assert (len(half.measured_ev), half.n_planned, half.n_full, half.method) == (3, 6, n_full, "uniform")
    assert half.current_ev == selection.energy_ev[3]
    assert half.elapsed_s + half.remaining_s == pytest.approx(live.status.elapsed_s, rel=0.15)
    assert live.status.measured_fraction == pytest.approx(6 / n_full)
    assert live.status.saved_s == pytest.approx(live.status.elapsed_s * (n_full - 6) / 6, rel=0.15)


def test_the_library_and_options_come_from_the_run(RE, live):
    with LiveAnalysis() as bare:
        RE(scans.scan(md=live.md), bare)
    assert (bare.status.snapshot.options, bare.status.library.names) == (OPTIONS, LIBRARY.names)


def test_an_image_plan_may_open_its_own_run(RE, live):
    detectors, mono = scans.devices()

    def image(shot):
        yield from bp.count([mono])
        yield from bp.count(detectors)

    RE(energy_stack(detectors, mono, ENERGY_EV, setup=scans.setup(image=image)), live)
    assert live.wait().problems == ()
    assert_allclose(live.status.snapshot.lcf.weights, TRUTH, atol=0.01)


def test_a_device_may_reuse_its_array(RE, live):
    buffer = np.empty(sites.SHAPE)
    for name, doc in scans.record(RE, scans.scan()):
        if name == "event":
            buffer[:] = doc["data"]["det"]
            doc["data"]["det"] = buffer
        live(name, doc)
    assert_allclose(live.wait().snapshot.lcf.weights, TRUTH, atol=0.01)


def test_drift_and_advice_answer_for_every_frame_so_far(RE):
    measured = toy.fluorescence(energy_ev=np.array(ENERGY_EV), counts=4000).data
    measured[-1] = np.roll(measured[-1], (3, -4), axis=(0, 1))
    documents = scans.record(RE, scans.scan())[:-1]
    for (_, event), image in zip(documents[2:], measured, strict=True):
        event["data"].update(det=image, i0=1.0)
    with LiveAnalysis(toy.library(), AnalysisOptions(signal="fluorescence", components=0)) as live:
        assert live.drift_um().result(60) == (0, 0)
        feed(live, documents)
        assert live.drift_um().result(200) == pytest.approx((3 * 0.5, -4 * 0.25), abs=0.15)
        advice = live.advise([7122.0, 7140.0], 2).result(200)
        assert advice == next_energy(live.status.snapshot, [7122.0, 7140.0], 2)


def test_each_stack_keeps_its_own_files_and_a_resumed_one_is_whole(RE, tmp_path):
    starts = []
    with LiveAnalysis(LIBRARY, OPTIONS, out=tmp_path) as live:
        RE.subscribe(live)
        RE.subscribe(lambda name, doc: starts.append(doc), "start")
        with pytest.raises(RuntimeError, match="fell off"):
            RE(scans.scan(**scans.failing_after(2)))
        assert (live.wait().state, len(read_result(tmp_path / "result.h5").energy_ev)) == ("interrupted", 3)
        RE(
            scans.resume(
                Progress(starts[0]["uid"], StackMetadata.from_start(starts[0]), dict(enumerate(ENERGY_EV[:3])))
            )
        )
        (other,) = RE(repeated_stacks(*scans.devices(), ENERGY_EV[1:], 1, setup=scans.setup()))
    uids = [start["uid"] for start in starts]
    folders = [tmp_path / "earlier" / uids[0], tmp_path / "earlier" / uids[1], tmp_path]
    cut, whole, newest = (json.loads((f / "summary.json").read_text(), parse_constant=pytest.fail) for f in folders)
    assert (cut["state"], cut["measured_fraction"], newest["uid"]) == ("interrupted", 0.6, other)
    assert (whole["runs"], whole["energy_ev"]) == (uids[:2], ENERGY_EV)
    assert (whole["state"], whole["measured_fraction"], whole["warnings"]) == ("finished", 1, [])
    assert sum(whole["phase_shares"].values()) == pytest.approx(1)
    for _ in range(2):
        write_outputs(live.status, tmp_path, [tmp_path / "result.h5"])
    assert {path.name for path in tmp_path.iterdir()} == {"result.h5", "summary.json", "report.png", "earlier"}
    assert len(list(tmp_path.glob("earlier/*/result.h5"))) == 4


def test_an_analysis_that_raises_is_shown_and_recovers(RE, live, monkeypatch):
    documents = scans.record(RE, scans.scan())
    live.subscribe(lambda status: 1 / 0)
    with monkeypatch.context() as patch:
        patch.setattr(Analysis, "snapshot", lambda self: [][0])
        feed(live, [*documents[:4], ("event", {}), ("start", None)])
        assert any("The analysis failed: IndexError" in problem for problem in live.wait().problems)
        with pytest.raises(RuntimeError, match="IndexError"):
            live.advise([7122.0], 1).result(60)
    feed(live, documents[4:])
    assert not any("IndexError" in problem for problem in live.wait().problems)
    assert_allclose(live.status.snapshot.lcf.weights, TRUTH, atol=0.01)


def test_frames_that_do_not_yet_tell_their_signal_are_no_failure(RE, caplog):
    sim, seen = SimBeamline(toy.fluorescence()), []
    documents = scans.record(RE, energy_stack([sim.detector], sim.mono, sim.candidates_ev[::2]))
    documents[0][1]["energy_stack"]["signal"] = None
    with LiveAnalysis(options={"components": 0}) as live:
        for name, doc in documents:
            live(name, doc)
            seen += live.wait().problems
    assert {problem.split(" until")[0] for problem in seen} == {"The maps wait"}
    assert (live.status.snapshot.signal, live.status.problems, caplog.records) == ("fluorescence", (), [])


def test_a_fault_that_costs_every_frame_is_told_once(RE):
    with LiveAnalysis(LIBRARY, {"align_channel": "Zn"}) as live:
        RE(scans.scan(), live)
    (problem,) = live.status.problems
    assert "no channel 'Zn'" in problem
    assert "4 more" in problem


def test_a_hung_analysis_is_shown_and_its_backlog_waits_on_disk(RE, monkeypatch):
    release, added = threading.Event(), []
    monkeypatch.setattr(solving, "BACKLOG_BYTES", 1 << 20)
    monkeypatch.setattr(Analysis, "add", lambda self, frame: release.wait() and added.append(frame.data[0, 0]))
    monkeypatch.setattr(Analysis, "snapshot", lambda self: None)
    start, descriptor, (_, event) = scans.record(RE, scans.scan())[:3]
    live = LiveAnalysis(LIBRARY, OPTIONS, patience_s=0.2)
    feed(live, [start, descriptor])
    tracemalloc.start()
    try:
        for number in range(200):
            data = {**event["data"], "det": np.full((100, 250), float(number)), "frame_number": number}
            live("event", {**event, "seq_num": number + 1, "data": data})
        until(lambda: len(live.status.measured_ev) == 200)
        assert tracemalloc.get_traced_memory()[0] < 5e6  # of 40 MB
        assert "stalled" in live.wait().problems[0]
    finally:
        tracemalloc.stop()
        release.set()
    until(lambda: len(added) == 200)
    live.close()
    assert added == list(range(200))


def test_a_hung_analysis_cannot_hang_exit_and_an_unclosed_one_finishes():
    script = """
import threading
from bluesky import RunEngine
from beamline_analysis import Analysis
from beamline_plugin import LiveAnalysis
from support import scans, sites
add = Analysis.add
Analysis.add = lambda self, frame: add(self, frame) if self._library else threading.Event().wait()
RE, live = RunEngine(), LiveAnalysis(sites.LIBRARY, sites.OPTIONS)
live.subscribe(lambda status: print(status.state))
RE(scans.scan(), [live, LiveAnalysis(patience_s=0.2)])
"""
    done = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stdout.split()[-1]) == (0, "finished")


@pytest.mark.slow
def test_200_scans_leave_nothing_behind(RE, live):
    def usage():
        live.wait()
        until(lambda: not any(t.name in ("beamline-analysis", "beamline-documents") for t in threading.enumerate()))
        gc.collect()
        return np.array([len(gc.get_objects()), threading.active_count(), psutil.Process().num_fds()])

    documents = serialize(scans.record(RE, scans.scan(ENERGY_EV[:3])))
    finished = set()
    live.subscribe(lambda status: status.state == "finished" and finished.add(status.stack_id))
    stack_id = deserialize(documents)[0][1]["energy_stack"]["stack_id"].encode()
    for number in range(210):
        if number == 10:
            before = usage()
        feed(live, deserialize(documents.replace(stack_id, b"%036d" % number)))
    assert (usage() - before <= [150, 0, 0]).all()
    assert len(finished) == 210


def test_it_works_behind_0mq_without_pickle_and_says_what_was_dropped(RE, live):
    from bluesky.callbacks.zmq import Publisher, RemoteDispatcher

    inbound, outbound = (f"127.0.0.1:{free_port()}" for _ in range(2))
    code = f"from bluesky.callbacks.zmq import Proxy; Proxy({inbound!r}, {outbound!r}).start()"
    dispatcher, heard = RemoteDispatcher(outbound, deserializer=deserialize, loop=asyncio.new_event_loop()), []
    dispatcher.subscribe(lambda name, doc: heard.append(name) if doc.get("ping") else live(name, doc))

    def listen():
        with suppress(asyncio.CancelledError):
            dispatcher.start()

    documents = scans.record(RE, scans.scan())
    proxy, thread = subprocess.Popen([sys.executable, "-c", code]), threading.Thread(target=listen)
    publisher = Publisher(inbound, serializer=serialize)
    thread.start()
    try:
        until(lambda: publisher("datum", {"ping": True}) or heard)
        feed(publisher, documents[:3] + documents[4:])
        until(lambda: live.status.state == "finished", 200)
    finally:
        dispatcher.loop.call_soon_threadsafe(dispatcher._task.cancel)
        thread.join()
        publisher.close()
        proxy.kill()
        proxy.wait()
    assert live.status.problems == (DROPPED,)
    assert_array_equal(live.status.preview, COUNTS[-1])
    assert live.status.snapshot.energy_ev.tolist() == [ENERGY_EV[0], *ENERGY_EV[2:]]

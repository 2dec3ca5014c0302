import logging
import signal
import subprocess
import sys
import threading
from functools import partial

import bluesky.plans as bp
import numpy as np
import pytest
from bluesky.utils import RunEngineInterrupted
from numpy.testing import assert_allclose, assert_array_equal
from ophyd import Signal

from beamline_analysis import Analysis, InputError, analyze
from beamline_plans import Fields, Setup, energy_stack
from beamline_plugin import Layout, LiveAnalysis, StorageError, open_catalog
from beamline_plugin.storage._journal import Journal
from support import scans, sites
from support.catalogs import API_KEY, ENVIRONMENT, Server
from support.processes import until
from support.sites import COUNTS, ENERGY_EV, LIBRARY, OPTIONS, TRUTH, feed, read


def images(stack):
    return np.array(list({frame.key: frame.data for frame in stack.frames()}.values()))


@pytest.mark.parametrize("site", sites.SITES)
def test_each_site_gives_the_same_maps_live_and_stored(site, catalog, tmp_path, RE):
    documents, layout = sites.SITES[site](tmp_path, RE)
    with LiveAnalysis(LIBRARY, OPTIONS, layout=layout) as live:
        feed(live, documents)
    assert_allclose(live.status.snapshot.lcf.weights, TRUTH, atol=0.01)
    # A run with many files is slow to store, so of those sites the last two energies stand for all.
    starts = [index for index, (name, _) in enumerate(documents) if name == "start"]
    first, begin = (3, starts[-2]) if site in ("hxn", "srx") else (0, 0)
    feed(catalog.writer, documents[begin:])
    stored = catalog.stack(documents[-1][1]["run_start"], layout=layout).analyze(LIBRARY, OPTIONS)
    for status, part in ((live.status, slice(None)), (stored, slice(first, None))):
        assert (status.state, status.problems) == ("finished", ())
        assert status.snapshot.energy_ev.tolist() == ENERGY_EV[part]
        assert_allclose(status.snapshot.images, -np.log(COUNTS / sites.I0[:, None, None])[part], atol=1e-5)
    if not first:
        assert_array_equal(stored.snapshot.lcf.weights, live.status.snapshot.lcf.weights)


def test_a_uid_gives_the_live_result_again_without_md_and_after_a_resume(catalog, RE):
    RE.subscribe(catalog.writer)
    with pytest.raises(RuntimeError, match="fell off"):
        RE(scans.scan(md={"title": "rust"}, **scans.failing_after(1)))
    (first,) = catalog.scans(1)
    assert (first.title, first.state, first.n_planned, first.has_result) == ("rust", "fail", 5, False)
    with LiveAnalysis(LIBRARY, OPTIONS, catalog=catalog) as live:
        (uid,) = RE(scans.resume(catalog.stack(first.uid).progress()), live)
    assert (live.status.runs, live.status.measured_ev, live.status.problems) == ((first.uid, uid), tuple(ENERGY_EV), ())
    weights = live.status.snapshot.lcf.weights
    assert_array_equal(catalog.stack(first.uid[:8]).analyze().snapshot.lcf.weights, weights)
    assert_array_equal(catalog.result(first.uid)["weights"].read(), weights)
    assert catalog.scans(1)[0].phase_shares == live.status.snapshot.lcf.shares()
    np.testing.assert_equal(catalog.scans(1)[0].composition, live.status.snapshot.lcf.composition)
    for unknown in ("nothing", "%", ""):
        with pytest.raises(InputError, match="has no run"):
            catalog.stack(unknown)


def test_runs_open_with_tiled_and_databroker_and_stay_whole_when_the_analysis_hangs(catalog, RE, monkeypatch):
    from databroker import Broker

    release = threading.Event()
    monkeypatch.setattr(Analysis, "add", lambda self, frame: release.wait())
    try:
        (uid,) = RE(scans.scan(), [catalog.writer, LiveAnalysis(LIBRARY, OPTIONS)])
        assert_array_equal(catalog.runs.v3[uid]["primary"]["det"].read(), COUNTS)
    finally:
        release.set()
    assert Broker(catalog.runs)[uid].table()["requested_ev"].tolist() == ENERGY_EV
    assert_array_equal(images(catalog.stack(uid)), COUNTS)  # databroker has now switched Bluesky's clients


def test_inner_runs_are_read_back_with_their_stack(catalog, RE):
    detectors, mono = scans.devices()
    plan = energy_stack(detectors, mono, ENERGY_EV[:2], setup=scans.setup(image=lambda shot: bp.count(detectors)))
    outer, inner, _ = RE(plan, catalog.writer)
    assert_array_equal(images(catalog.stack(inner)), COUNTS[:2])
    assert catalog.scans(1)[0].uid == outer


def test_items_of_a_file_that_a_pause_left_unused_are_skipped(catalog, tmp_path):
    out = sites.Composer()
    out.start(ev=ENERGY_EV[:2])
    path = sites.write(tmp_path / "camera.h5", COUNTS[:4])
    resource = out.run.compose_resource("OUR_OWN_CAMERA", "/", str(path), {"frame_per_point": 1})
    out.describe("primary", {"det": COUNTS[:1]}, {"det": "FILESTORE:"})
    out.documents.append(("resource", resource.resource_doc))
    for point in (1, 3):
        out.documents.append(("datum", datum := resource.compose_datum({"point_number": point})))
        out.event("primary", det=datum["datum_id"], filled={"det": False})
    out.stop()
    feed(catalog.writer, out.documents)
    layout = Layout(image_key="det", energy="start.ev", run="stack")
    assert_array_equal([frame.data for frame in read(out.documents, layout)[0]], COUNTS[[1, 3]])
    assert_array_equal(images(catalog.stack(out.run.start_doc["uid"], layout=layout)), COUNTS[[1, 3]])


def test_readings_that_change_type_or_shape_or_have_names_that_sql_refuses_are_stored(catalog):
    first = {"row": np.arange(2, dtype="u2"), "i0": 0, "T": None, "t": 1.0, "2θ (deg)": 1.0, "x" * 70: np.ones(0)}
    second = {**first, "row": np.arange(3) + 0.5, "i0": 0.5, "T": 300.0}
    out = sites.Composer()
    out.start()
    out.describe("primary", first).descriptor_doc["data_keys"]["i0"]["dtype"] = "integer"  # as ophyd would say
    for data in (first, second, first):
        out.event("primary", **data)
    out.stop()
    feed(catalog.writer, out.documents[:3])
    catalog.sync()
    feed(catalog.writer, out.documents[3:])
    stored = [doc["data"] for name, doc in catalog.stack(out.run.start_doc["uid"]).documents() if name == "event"]
    assert set(stored[0]) == set(first)
    assert_array_equal([data["row"].read() for data in stored], [[0, 1, np.nan], [0.5, 1.5, 2.5], [0, 1, np.nan]])
    assert_array_equal([(data["i0"], data["T"]) for data in stored], [(0, np.nan), (0.5, 300), (0, np.nan)])


def test_a_flat_waveform_of_counts_is_the_same_image_live_and_stored(catalog, RE):
    waveform = Signal(name="det", value=COUNTS[0].astype("u2").ravel())
    setup = Setup(fields=Fields(shape=sites.SHAPE))
    documents = scans.record(RE, energy_stack([waveform], scans.devices()[1], ENERGY_EV[:1], setup=setup))
    feed(catalog.writer, documents)
    for (frame,) in (read(documents)[0], catalog.stack(documents[0][1]["uid"]).frames()):
        assert_array_equal(frame.data, COUNTS[0].astype("u2"), strict=True)


def stock_scan():
    (camera,), mono = scans.devices()
    return bp.list_scan([camera], mono, ENERGY_EV[1:4], md={"ev": ENERGY_EV[1:4]})


@pytest.mark.parametrize(
    ("plan", "layout"),
    [
        (partial(scans.scan, ENERGY_EV[1:4]), None),
        (stock_scan, Layout(image_key="det", i0_key="i0", energy="start.ev", run="stack")),
    ],
    ids=["ours", "stock"],
)
def test_a_pause_at_any_message_changes_nothing(plan, layout, catalog, RE):
    def run(pause_at):
        documents, messages = [], []

        def pausing(message):
            messages.append(message)
            # Bluesky itself cannot resume a stock plan that was paused as its run closed.
            is_closing = layout is not None and any(earlier.command == "close_run" for earlier in messages)
            if len(messages) == pause_at and not is_closing:
                RE.loop.create_task(RE._request_pause_coro())

        RE.msg_hook, token = pausing, RE.subscribe(lambda *named: documents.append(named))
        try:
            RE(plan())
        except RunEngineInterrupted:
            if RE.state == "paused":
                RE.resume()
        RE.unsubscribe(token)
        return documents, len(messages)

    documents, n_messages = run(None)
    expected = analyze(read(documents, layout)[0], LIBRARY, OPTIONS).lcf.weights
    patterns = {}
    for pause_at in range(1, n_messages + 1):
        documents, _ = run(pause_at)
        with LiveAnalysis(LIBRARY, OPTIONS, layout=layout) as live:
            feed(live, documents)
        assert (live.status.measured_ev, live.status.problems) == (tuple(ENERGY_EV[1:4]), ())
        assert_array_equal(live.status.snapshot.lcf.weights, expected)
        patterns[tuple((name, doc.get("seq_num"), doc.get("data", {}).get("beam_ok")) for name, doc in documents)] = (
            documents
        )
    assert layout is None or len(patterns) > 3  # each event was repeated by some pause
    # Most pauses leave the same documents, but for their times and uids. One of each kind is stored.
    for documents in patterns.values():
        feed(catalog.writer, documents)
        stored = catalog.stack(documents[0][1]["uid"], layout=layout).analyze(LIBRARY, OPTIONS)
        assert_array_equal(stored.snapshot.lcf.weights, expected)


def crash(kind, folder):
    command = [sys.executable, "-m", "support.crashes", kind, str(folder)]
    return subprocess.run(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_after_kill_9_every_reported_frame_is_there_and_a_resume_completes_the_stack(tmp_path, RE):
    reports = [line.split() for line in crash("kill", tmp_path)]
    assert len(reports) == 20
    with open_catalog(tmp_path) as catalog:
        for uid, *done in reports:
            progress = catalog.stack(uid).progress()
            assert set(progress.frames) >= set(map(int, done))
            if len(progress.frames) < 3:
                RE(scans.resume(progress), catalog.writer)
            assert_array_equal(images(catalog.stack(uid)), COUNTS[:3])
    assert not any((tmp_path / "journal").iterdir())


def test_an_array_that_a_kill_left_half_made_does_not_keep_its_run_out(catalog, RE):
    import zarr

    documents = scans.record(RE, scans.scan(ENERGY_EV[:1]))
    journal = Journal.create(catalog.writer.folder, uid := documents[0][1]["uid"])
    feed(journal.append, documents)
    journal.close()
    zarr.create_array(f"{catalog.name}/data/runs/{uid}/primary/det", shape=(1,), dtype=float)
    assert uid in catalog.sync()
    assert_array_equal(images(catalog.stack(uid)), COUNTS[:1])


@pytest.mark.slow
def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path):
    uid, n_exposed, error = crash("fill", tmp_path)[0].split(maxsplit=2)
    assert "The frames so far are kept; free some space" in error
    assert 0 < int(n_exposed) < 500
    with open_catalog(tmp_path) as catalog:
        assert_array_equal(images(catalog.stack(uid)), np.tile(COUNTS, (100, 1, 1))[: int(n_exposed)])


def test_a_torn_record_ends_the_journal(tmp_path):
    journal = Journal.create(tmp_path, "uid")
    for number in range(3):
        journal.append("event", {"seq_num": number})
    assert Journal.adopt(journal.path) is None
    journal.close()
    journal.path.write_bytes(journal.path.read_bytes()[:-1] + b"\xff")
    adopted = Journal.adopt(journal.path)
    assert [doc["seq_num"] for _, doc, _ in adopted.read()] == [0, 1]
    adopted.close()


def test_a_missing_catalog_is_not_made_for_a_reader(tmp_path):
    with pytest.raises(InputError, match="no catalog in"):
        open_catalog(tmp_path / "typo", create=False)
    with pytest.raises(InputError, match="without #"):
        open_catalog(tmp_path / "run #2")


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_server_that_is_down_stalls_or_dies_costs_nothing_and_a_late_watcher_catches_up(
    tmp_path, RE, caplog, monkeypatch
):
    caplog.set_level(logging.DEBUG)
    server, stop = Server(tmp_path / "server"), threading.Event()
    connect = partial(open_catalog, server.uri, journal=tmp_path / "journal")
    try:
        with connect() as catalog, LiveAnalysis(LIBRARY, OPTIONS, catalog=catalog) as live:
            (down,) = RE(scans.scan(), [catalog.writer, live])
            with pytest.raises(StorageError, match="The data waits in"):
                catalog.sync()
            assert "is behind" in live.wait().problems[0]
        assert not any(API_KEY.encode() in path.read_bytes() for path in (tmp_path / "journal").rglob("*.journal"))
        server.start()

        with connect() as catalog, connect(journal=tmp_path / "elsewhere") as remote, LiveAnalysis() as watcher:
            assert (catalog.sync(), catalog.sync()) == ([down], [])
            assert_array_equal(catalog.stack(down).analyze().snapshot.lcf.weights, live.status.snapshot.lcf.weights)
            documents = scans.record(RE, scans.scan(md=live.md))
            feed(catalog.writer, documents[:4])
            catalog.sync()
            watching = threading.Thread(target=remote.watch, args=(watcher, stop), kwargs={"poll_s": 0.1})
            watching.start()
            until(lambda: len(watcher.status.measured_ev) == 2)
            feed(catalog.writer, documents[4:])
            until(lambda: watcher.status.state == "finished")
            stop.set()
            watching.join()
            assert_array_equal(watcher.status.snapshot.lcf.weights, live.status.snapshot.lcf.weights)

            documents = scans.record(RE, scans.scan())
            feed(catalog.writer, documents[:4])
            catalog.sync()
            server.process.send_signal(signal.SIGSTOP)
            feed(catalog.writer, documents[4:6])
            monkeypatch.setattr(catalog.writer, "_patience_s", 0.2)
            assert "does not answer" in until(lambda: catalog.writer.problems)[0]
            server.kill()
            feed(catalog.writer, documents[6:])
        server.start()

        with connect() as catalog:
            assert_array_equal(images(catalog.stack(documents[0][1]["uid"])), COUNTS)
            assert [scan.state for scan in catalog.scans()] == ["success"] * 3
    finally:
        stop.set()
        server.kill()
    assert API_KEY not in caplog.text

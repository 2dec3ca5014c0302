"""A catalog among other writers and readers, and away from where it was made."""

import shutil
import sqlite3
import threading
from contextlib import closing

import event_model
import numpy as np
import pytest
from bluesky_tiled_plugins import TiledWriter
from numpy.testing import assert_array_equal

from beamline_plugin import Layout, LiveAnalysis, StorageError, open_catalog
from beamline_plugin.storage._connection import access_tags
from beamline_plugin.storage._journal import Journal
from support import scans, sites
from support.sites import COUNTS, ENERGY_EV, LIBRARY, OPTIONS, feed


def test_a_run_that_another_writer_makes_is_left_to_it(catalog, RE):
    documents = scans.record(RE, scans.scan(ENERGY_EV[:1]))
    uid, theirs = documents[0][1]["uid"], TiledWriter(catalog.runs, batch_size=1)
    feed(theirs, documents[:-1])
    catalog.runs.v3[uid].update_metadata({"proposal": 7})
    feed(catalog.writer, documents)
    for _ in range(2):
        with pytest.raises(StorageError, match="another writer began"):
            catalog.sync()
    theirs(*documents[-1])
    assert catalog.sync() == [uid]
    assert catalog.runs.v3[uid].metadata["proposal"] == 7
    assert not any(catalog.writer.folder.iterdir())


def test_a_result_has_the_access_tags_of_its_run(catalog, RE, request):
    from tiled.access_control.access_policies import DummyAccessPolicy

    # With no policy at all, Tiled drops the tags.
    state = catalog.runs.context.http_client.app.state
    state.access_policy = DummyAccessPolicy()
    request.addfinalizer(lambda: setattr(state, "access_policy", None))
    with LiveAnalysis(LIBRARY, OPTIONS, catalog=catalog) as live:
        (uid,) = RE(scans.scan(md={"tiled_access_tags": ["pass-1234"]}), [catalog.writer, live])
    result, stream = catalog.result(uid), catalog.runs.v3[uid]["primary"].base
    for node in (result, *result.values(), *stream.values()):
        assert access_tags(node) == {"pass-1234"}


def test_a_reader_and_a_writer_of_the_tables_do_not_lock_each_other_out(catalog, RE):
    import adbc_driver_sqlite.dbapi as adbc  # Tiled's own SQLite: another copy in this process would share no locks

    (uid,) = RE(scans.scan(ENERGY_EV[:1]), catalog.writer)
    stack = catalog.stack(uid)
    with adbc.connect(f"{catalog.name}/tables.db", autocommit=True) as writer, writer.cursor() as cursor:
        cursor.execute("BEGIN EXCLUSIVE")
        assert stack.progress().frames == {0: ENERGY_EV[0]}


@pytest.mark.parametrize("content", [b"", b"beamline-plu", bytes(5000)], ids=["empty", "torn", "zeros"])
def test_an_empty_journal_is_dropped(content, tmp_path):
    (path := tmp_path / "1-uid.journal").write_bytes(content)
    assert Journal.adopt(path) is None
    assert not path.exists()


def test_a_journal_that_cannot_be_read_is_kept_and_blocks_no_scan(catalog, tmp_path, RE, caplog):
    (path := tmp_path / "1-uid.journal").write_bytes(b"beamline-plugin journal 9\n...")
    with open_catalog(catalog.name, journal=tmp_path) as other:
        RE(scans.scan(ENERGY_EV[:1]), other.writer)
        assert other.scans(1)[0].state == "success"
        with pytest.raises(StorageError, match="is not a journal that this version can read"):
            other.sync()
    assert path.exists()
    assert str(path) in caplog.text


def test_a_copy_opens_with_the_files_that_came_along_and_leaves_the_original_alone(tmp_path, RE):
    beamline, home = tmp_path / "beamline", tmp_path / "my home"
    beamline.mkdir()
    out = sites.Composer()
    out.start(ev=ENERGY_EV[:1])
    resource = out.run.compose_resource("AD_HDF5", "/", str(sites.write(beamline / "camera.h5", COUNTS[:1])), {})
    out.describe("primary", {"det": COUNTS[0]}, {"det": "FILESTORE:"})
    out.documents += [("resource", resource.resource_doc), ("datum", datum := resource.compose_datum({"frame": 0}))]
    out.event("primary", det=datum["datum_id"], filled={"det": False})
    out.stop()
    ours = scans.record(RE, scans.scan(ENERGY_EV[:2]))
    with open_catalog(beamline / "catalog") as catalog:
        feed(catalog.writer, [*out.documents, *ours[:-1]])
        catalog.sync()
        shutil.copytree(beamline, home)  # with the journal of a run that is not over
        feed(catalog.writer, ours[-1:])
    before = sorted((beamline / "catalog/data").rglob("*"))
    with open_catalog(home / "catalog") as catalog:
        assert catalog.sync() == [ours[0][1]["uid"]]  # which deletes the copy's part of that run, and writes it again
        assert sorted((beamline / "catalog/data").rglob("*")) == before
        shutil.rmtree(beamline)
        assert_array_equal([frame.data for frame in catalog.stack(ours[0][1]["uid"]).frames()], COUNTS[:2])
        layout = Layout(image_key="det", energy="start.ev", run="stack")
        (frame,) = catalog.stack(out.run.start_doc["uid"], layout=layout).frames()
        assert np.array_equal(frame.data, COUNTS[0])
        home.rename(moved := tmp_path / "moved")
        with pytest.raises(StorageError, match=r"is in use as .*my home"):
            open_catalog(moved / "catalog")
        moved.rename(home)
    with closing(sqlite3.connect(home / "catalog/catalog.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'of the future'")
    with pytest.raises(StorageError, match="made by a newer Tiled"):
        open_catalog(home / "catalog")


def test_a_watcher_gets_each_document_once_from_an_open_run_and_from_one_that_comes_in_late(catalog):
    first, late, second = (event_model.compose_run() for _ in range(3))
    steps = [
        [("start", second.start_doc), ("stop", second.compose_stop())],
        [("start", late.start_doc), ("stop", late.compose_stop())],
        [("stop", first.compose_stop())],
    ]
    expected, seen = [first.start_doc["uid"], *(doc["uid"] for step in steps for _, doc in step)], []

    class BetweenPolls(threading.Event):
        def wait(self, timeout):
            feed(catalog.writer, steps.pop(0) if steps else self.set() or [])
            catalog.sync()

    catalog.writer("start", first.start_doc)
    catalog.watch(lambda name, doc: seen.append(doc["uid"]), BetweenPolls(), uid=first.start_doc["uid"])
    assert seen == expected


@pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")  # about text in Zarr
def test_a_wide_baseline_lists_of_text_and_ragged_rows_open_in_tiled(catalog, monkeypatch):
    monkeypatch.setattr("beamline_plugin.storage._rows._MAX_COLUMNS", 8)
    wide = {f"motor_{number}": float(number) for number in range(5)}
    out = sites.Composer()
    out.start()
    out.event("baseline", **wide)
    out.describe("primary", {"names": ["a"], "hits": [1.0]}).descriptor_doc["data_keys"]["hits"]["shape"] = [None]
    out.event("primary", names=["Fe"], hits=[1.0])
    out.event("primary", names=["Mn", "Ni K"], hits=[2.0, 3.0])
    out.stop()
    feed(catalog.writer, out.documents)
    documents = catalog.stack(uid := out.run.start_doc["uid"]).documents()
    assert next(doc["data"] for name, doc in documents if name == "event") == wide
    stream = catalog.runs.v3[uid]["primary"]
    assert stream["names"].read().tolist() == [["Fe", ""], ["Mn", "Ni K"]]
    assert_array_equal(stream["hits"].read(), [[1, np.nan], [2, 3]])

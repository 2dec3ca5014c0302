"""Runs whose readings lie in a detector's own files, as Tiled's client and as a stored stack give them back."""

from dataclasses import replace

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

from beamline_plugin.storage._files import Files
from support import sites
from support.sites import feed

FRAMES = np.arange(12 * 3 * 4, dtype="u2").reshape(12, 3, 4)  # the descriptors name no type, as older ophyd's do not


class Run(sites.Composer):
    """A run with one key in files."""

    def __init__(self):
        super().__init__()
        self.start()

    def file(self, spec, path, data=None, dataset="/entry/data/data", **arguments):
        if data is not None:
            with h5py.File(path, "w") as file:
                file[dataset] = data
        self.resource = self.run.compose_resource(spec, "/", str(path), arguments)
        self.documents.append(("resource", self.resource.resource_doc))

    def point(self, stream, shape, **arguments):
        self.describe(stream, {"det": np.zeros(shape)}, {"det": "FILESTORE:"})
        self.documents.append(("datum", datum := self.resource.compose_datum(arguments)))
        self.event(stream, det=datum["datum_id"], filled={"det": False})

    def store(self, catalog, n_first=4):
        """Store it in two batches, and return its uid."""
        self.stop()
        feed(catalog.writer, self.documents[:n_first])
        catalog.sync()
        feed(catalog.writer, self.documents[n_first:])
        catalog.sync()
        return self.run.start_doc["uid"]


def readings(catalog, uid, stream="primary", key="det"):
    documents = list(catalog.stack(uid).documents())
    streams = {doc["uid"]: doc["name"] for name, doc in documents if name == "descriptor"}
    events = [doc for name, doc in documents if name == "event" and streams[doc["descriptor"]] == stream]
    # As the catalog serves them, to a machine that cannot open the files.
    return [replace(event["data"][key], reference=None).read() for event in events]


def test_an_abort_during_an_exposure_leaves_the_frames_before_it(catalog, RE, tmp_path):
    from ophyd_async.core import StaticFilenameProvider, StaticPathProvider
    from ophyd_async.sim import SimBlobDetector

    detector = SimBlobDetector(StaticPathProvider(StaticFilenameProvider("blobs"), tmp_path), name="det")

    @bpp.stage_decorator([detector])
    @bpp.run_decorator()
    def plan():
        yield from bps.repeat(lambda: bps.trigger_and_read([detector]), 2)
        yield from bps.trigger(detector, wait=True)
        raise RuntimeError("stopped")

    with pytest.raises(RuntimeError, match="stopped"):
        RE(plan(), catalog.writer)
    uid = catalog.scans(1)[0].uid
    with h5py.File(tmp_path / "blobs.h5") as file:
        exposed = file["/entry/data/data"][()]
    assert len(exposed) == 3
    assert_array_equal(catalog.runs.v3[uid]["primary"]["det"].read(), exposed[:2, None])
    assert_array_equal(readings(catalog, uid), exposed[:2, None])


def test_dark_primary_and_flat_share_one_file_as_at_fxi(catalog, tmp_path):
    run = Run()
    run.file("AD_HDF5", tmp_path / "all.h5", FRAMES, frame_per_point=2)
    for number, stream in enumerate(["dark", "primary", "flat", "primary", "flat"]):
        run.point(stream, (2, 3, 4), point_number=number)
    uid, points = run.store(catalog), FRAMES.reshape(6, 2, 3, 4)
    stored = catalog.runs.v3[uid]
    assert_array_equal(readings(catalog, uid), points[[1, 3]], strict=True)
    for stream, numbers in {"dark": [0], "primary": [1, 3], "flat": [2, 4]}.items():
        assert_array_equal(stored[stream].read()["det"].values, points[numbers], strict=True)
    assert [doc["data"] for name, doc in stored.documents() if name == "event"] == [{}] * 5


def test_with_only_tileds_own_readers_a_stream_with_gaps_opens_and_names_them(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr("beamline_plugin.storage._run.Files", lambda *given, can_pick: Files(*given, False))
    run = Run()
    run.file("AD_HDF5", tmp_path / "all.h5", FRAMES, frame_per_point=2)
    for number in (1, 3):
        run.point("primary", (2, 3, 4), point_number=number)
    uid, points = run.store(catalog, n_first=1), FRAMES.reshape(6, 2, 3, 4)
    stream = catalog.runs.v3[uid]["primary"]
    assert_array_equal(stream.read()["det"].values, points[1:4])
    assert stream.metadata["skipped_indices"] == {"det": [[1, 2]]}
    assert_array_equal(readings(catalog, uid), points[[1, 3]])


@pytest.mark.parametrize("n_last", [4, 3], ids=["whole", "short"])
def test_a_file_for_each_row_with_empty_datum_arguments_as_at_srx(n_last, catalog, tmp_path):
    run, rows = Run(), [FRAMES[:4], FRAMES[4 : 4 + n_last], FRAMES[8:]]
    for number, row in enumerate(rows):
        run.file("XSP3_FLY", tmp_path / f"{number}.h5", row, "entry/instrument/detector/data")
        run.point("primary", (4, 3, 4))
    uid = run.store(catalog, n_first=5)
    for found, row in zip(readings(catalog, uid), rows, strict=True):
        assert_array_equal(found, row, strict=True)
    stored = catalog.runs.v3[uid]["primary"]["det"].read()
    assert_array_equal(stored, np.stack(rows) if n_last == 4 else np.concatenate(rows))


def test_a_stream_opens_whole_when_two_detectors_cut_a_row_differently(catalog, tmp_path):
    out = sites.Composer()
    out.start()
    for row, (n_i0, n_it) in enumerate([(4, 4), (3, 2)]):
        path = sites.write_columns(tmp_path / f"{row}.h5", i0=np.ones(n_i0), it=np.ones(n_it))
        ids = out.datums("SIS_HDF51", path, {}, i0={"column": "i0"}, it={"column": "it"})
        out.external_event("primary", ids, {"i0": [4], "it": [4]})
    out.stop()
    feed(catalog.writer, out.documents)
    stream = catalog.runs.v3[out.run.start_doc["uid"]]["primary"].read()
    assert (stream["i0"].shape, stream["it"].shape) == ((7,), (6,))


def test_a_file_that_ends_with_an_unused_frame_does_not_shift_the_next_file(catalog, tmp_path):
    run = Run()
    for name, frames in {"before": FRAMES[:3], "after": FRAMES[3:7]}.items():
        run.file("AD_HDF5", tmp_path / f"{name}.h5", frames, frame_per_point=2)
        run.point("primary", (2, 3, 4), point_number=0)
    assert_array_equal(readings(catalog, uid := run.store(catalog)), [FRAMES[:2], FRAMES[3:5]])
    assert_array_equal(catalog.runs.v3[uid]["primary"]["det"][1, 0], FRAMES[3])


def test_a_file_that_appears_only_after_its_run_is_read(catalog, tmp_path):
    run = Run()
    run.file("AD_HDF5", tmp_path / "late.h5", frame_per_point=2)
    for number in (1, 2):
        run.point("primary", (2, 3, 4), point_number=number)
    uid = run.store(catalog)
    sites.write(tmp_path / "late.h5", FRAMES.astype(float))
    assert_array_equal(readings(catalog, uid), [FRAMES[2:4], FRAMES[4:6]])


def test_series_of_tiff_files_follow_each_other(catalog, tmp_path):
    run = Run()
    for name, frames in {"a": FRAMES[:2], "b": FRAMES[2:4]}.items():
        run.file("AD_TIFF", f"{tmp_path}/", template="%s%s_%6.6d.tiff", filename=name, frame_per_point=1)
        for number, frame in enumerate(frames):
            tifffile.imwrite(tmp_path / f"{name}_{number:06}.tiff", frame.astype(float))
            run.point("primary", (1, 3, 4), point_number=number)
    assert_array_equal(readings(catalog, run.store(catalog)), FRAMES[:4, None])

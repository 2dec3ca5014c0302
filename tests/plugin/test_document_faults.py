"""Detectors' files through handlers, and what the user is told when documents give no frame."""

from dataclasses import replace

import bluesky.plans as bp
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from ophyd import Signal, SoftPositioner
from ophyd.sim import SynSignal

from beamline_analysis import InputError
from beamline_plans import Fields, Setup, energy_stack
from beamline_plugin import Layout, LiveAnalysis
from beamline_plugin.documents import FileAccess, StackReader
from support import scans, sites
from support.processes import until
from support.sites import COUNTS, ENERGY_EV, LIBRARY, NX, NY, OPTIONS, SHAPE, Composer, feed, read

CAMERA = Layout(run="stack", image_key="det", energy="start.ev")
IMAGES = COUNTS[:2].astype("u2")


class Packed:
    """A user's own handler, of a format that nothing else knows."""

    def __init__(self, path, *, dtype):
        self.images = np.fromfile(path, dtype).reshape(-1, *SHAPE)

    def __call__(self, *, slot):
        return self.images[slot]


def camera(folder, kind):
    out = Composer()
    out.start(ev=ENERGY_EV[:2])
    if kind == "own handler":
        IMAGES[::-1].tofile(folder / "images.raw")
        resource, given = ("PACKED", "images.raw", {"dtype": "<u2"}), [{"slot": 1}, {"slot": 0}]
    elif kind == "AD_TIFF":
        for number, image in enumerate(np.repeat(IMAGES, 2, axis=0)):
            tifffile.imwrite(folder / f"cam_{number:06d}.tiff", image)
        names = {"template": "%s%s_%6.6d.tiff", "filename": "cam", "frame_per_point": 2}
        resource, given = ("AD_TIFF", ".", names), [{"point_number": 0}, {"point_number": 1}]
    else:  # as ophyd-async writes TIFF
        stream = out.describe("primary", {"det": IMAGES[:1], "i0": 1.0}, {"det": "STREAM:"})
        names = {"template": "cam_{:06d}.tiff", "chunk_shape": [1, *SHAPE]}
        files = out.run.compose_stream_resource(
            "multipart/related;type=image/tiff", folder.as_uri() + "/", "det", names
        )
        out.documents.append(("stream_resource", files.stream_resource_doc))
        for n, image in enumerate(IMAGES):
            tifffile.imwrite(folder / f"cam_{n:06d}.tiff", image)
            ranges = {"start": n, "stop": n + 1}, {"start": n + 1, "stop": n + 2}
            out.documents.append(("stream_datum", files.compose_stream_datum(*ranges, stream.descriptor_doc)))
            out.event("primary", i0=1.0)
        given = []
    if given:
        files = out.run.compose_resource(resource[0], str(folder), *resource[1:])
        out.documents.append(("resource", files.resource_doc))
    for arguments in given:
        out.documents.append(("datum", datum := files.compose_datum(arguments)))
        out.external_event("primary", {"det": datum["datum_id"]}, {"det": (2, *SHAPE) if kind == "AD_TIFF" else SHAPE})
    out.stop()
    return out.documents


def updates(reader, documents):
    return [update for named in documents for update in reader.read(*named)]


@pytest.mark.parametrize("kind", ["own handler", "AD_TIFF", "streamed TIFF"])
def test_moved_files_are_read_through_handlers_live_and_stored(kind, catalog, tmp_path):
    (there := tmp_path / "there").mkdir()
    documents = camera(there, kind)
    feed(catalog.writer, documents)
    catalog.sync()
    how = {"handlers": {"PACKED": Packed}, "root_map": {there: there.rename(tmp_path / "here")}}
    live = [update.frame for update in updates(StackReader(CAMERA, access=FileAccess(**how)), documents)]
    stored = catalog.stack(documents[0][1]["uid"], layout=CAMERA, **how).frames()
    for frames in (live, stored):
        assert_array_equal([frame.data for frame in frames if frame], IMAGES)
    with pytest.raises(
        InputError, match="no handler reads files of the spec 'PACKED'" if "own" in kind else "root map"
    ):
        list(catalog.stack(documents[0][1]["uid"], layout=CAMERA).frames())


def test_a_root_map_takes_the_longest_root_and_whole_folder_names():
    access = FileAccess(root_map={"/data": "/a", "/data/hxn/": "/b", "X:\\cam": "/c"})
    paths = ["/data/hxn/1.h5", "/data/hxn2/1.h5", "/database/1.h5", "X:\\cam\\day\\1.h5"]
    assert list(map(access.locate, paths)) == ["/b/1.h5", "/a/hxn2/1.h5", "/database/1.h5", "/c/day/1.h5"]


def test_the_elements_of_a_stepped_xspress3_are_each_counted_once(tmp_path):
    spectra, out = np.random.default_rng(0).poisson(9, (6, 2, 5)), Composer()
    out.start(ev=7100, shape=[2, 3])
    path = sites.write_columns(tmp_path / "xs.h5", **{"entry/instrument/detector/data": spectra})
    for frame in range(6):
        ids = out.datums("XSP3", path, {}, **{f"ch{n}": {"frame": frame, "channel": n} for n in (1, 2)})
        out.external_event("primary", ids, dict.fromkeys(ids, (5,)))
    layout = Layout(image_key=["ch1", "ch2"], bins=(1, 3), energy="start.ev", event="pixel", shape="start.shape")
    assert_array_equal(read(out.documents, layout)[0][0].data, spectra[..., 1:3].sum((1, 2)).reshape(2, 3))


def test_hxn_gives_its_other_elements_and_its_pixel_size(tmp_path):
    frames, _ = read(*sites.hxn(tmp_path))
    assert_array_equal([frame.channels["Cr"] for frame in frames], COUNTS / 8)
    assert frames[0].pixel_um == pytest.approx((0.5, 0.25))


def test_a_short_or_missing_row_of_srx_costs_only_its_pixels(tmp_path):
    documents, layout = sites.srx(tmp_path, energies_ev=ENERGY_EV[:1])
    sites.write_columns(tmp_path / "xs0 2.h5", **{"entry/instrument/detector/data": np.ones((7, 2, 6))})
    (tmp_path / "sis0 4.h5").unlink()
    *_, last = found = updates(StackReader(replace(layout, x_key="enc1", y_key="enc2")), documents)
    expected = COUNTS[0].copy()
    expected[2], expected[2, 7:], expected[4] = 4, np.nan, np.nan
    assert_array_equal(next(update.frame.data for update in found if update.frame), expected)
    assert "sis0 4.h5" in last.stack.problems[0]


def until_event(documents, stream, seq_num, nth=0):
    uids = [doc["uid"] for name, doc in documents if name == "descriptor" and doc["name"] == stream]
    places = [(doc.get("descriptor"), doc.get("seq_num")) for _, doc in documents]
    return documents[: places.index((uids[nth], seq_num)) + 1]


def test_a_file_that_cannot_be_read_is_on_screen_by_the_second_frame_and_until_it_can(tmp_path):
    documents, layout = sites.fxi(tmp_path)
    (tmp_path / "andor.h5").rename(tmp_path / "late")
    first = until_event(documents, "dark", 1)
    early = until_event(documents, "primary", 2)
    with LiveAnalysis(LIBRARY, OPTIONS, layout=layout) as live:
        feed(live, first)
        feed(live, early[len(first) :])
        until(lambda: "andor.h5: there is no such file" in "".join(live.status.problems))
        (tmp_path / "late").rename(tmp_path / "andor.h5")
        feed(live, documents[len(early) :])
    assert (live.status.problems, live.status.measured_ev) == ((), tuple(ENERGY_EV))


def test_an_unreadable_file_is_told_without_waiting_for_any_time_to_pass(tmp_path):
    documents, layout = sites.fxi(tmp_path)
    (tmp_path / "andor.h5").write_bytes(b"not yet")
    last = updates(StackReader(layout, file_wait_s=3600), until_event(documents, "primary", 2))[-1]
    assert "cannot be read yet" in last.stack.problems[0]


@pytest.mark.parametrize(
    ("site", "changes", "words"),
    [
        ("fxi", {"stream": "main"}, "no stream 'main'; choose from primary"),
        ("fxi", {"flat_stream": "flats"}, "wait for each image's flat and dark, from 'flats'"),
        ("fxi", {"energy": "primary.XEng"}, "no energy at 'primary.XEng'"),
        ("fxi", {"match": {"start.plan_name": "xanes"}}, "'xanes_scan2' at 'start.plan_name'"),
        ("fxi", {"shape": "start.shape"}, "no shape of two dimensions at 'start.shape'"),
        ("fxi", {"image_key": None}, "no image_key; choose from Andor_image"),
        ("fxi", {"region": "primary.place"}, "no region at 'primary.place'"),
        ("srx", {"event": "image"}, "which is no image"),
        ("srx", {"bins": None}, "check the layout's `event`, `shape` and `bins`"),
        ("srx", {"bins": (630, 650)}, "lacks the bins"),
    ],
)
def test_a_layout_that_gives_no_frame_says_why_by_the_second(site, changes, words, tmp_path):
    documents, layout = sites.fxi(tmp_path) if site == "fxi" else sites.srx(tmp_path, energies_ev=[7100])
    reader = StackReader(replace(layout, **changes))
    found = updates(reader, until_event(documents, layout.stream, 2))
    assert words in " ".join([*reader.problems, *(found[-1].stack.problems if found else ())])


def test_a_key_that_is_described_and_never_given_is_told_by_the_second_frame(tmp_path):
    documents, layout = sites.streamed(tmp_path)
    documents = [named for named in until_event(documents, "primary", 2) if named[0] != "stream_datum"]
    assert "wait for 'det'" in updates(StackReader(layout), documents)[-1].stack.problems[0]


def own_map(RE, **fields):
    """Return the documents of a stack whose image plan opens a run with two elements' flat maps."""
    (camera,), mono = scans.devices()
    flat = lambda: camera.read()["det"]["value"].ravel() / 2  # noqa: E731
    detectors = [SynSignal(flat, name="Det1_Fe"), SynSignal(flat, name="Det2_Fe")]

    class Both:
        name, parent = "xspress3", None

        def describe(self):
            return {key: about for detector in detectors for key, about in detector.describe().items()}

    setup = Setup(image=lambda shot: bp.count(detectors, md={"shape": [NX, NY]}), fields=Fields(**fields))
    return scans.record(RE, energy_stack([Both()], mono, ENERGY_EV[:2], setup=setup))


def test_keys_are_named_once_in_the_fields_or_in_the_layout(RE):
    keys = ["Det1_Fe", "Det2_Fe"]
    for fields, layout in [({"image_key": keys}, {}), ({}, {"image_key": keys})]:
        frames, stack = read(own_map(RE, **fields), Layout.preset("hxn", **layout))
        assert_array_equal([frame.data for frame in frames], COUNTS[:2])
        assert not stack.problems


@pytest.mark.parametrize(
    ("changes", "words"), [({}, "choose from Det1_Fe, Det2_Fe"), ({"shape": "start.size"}, "no shape of two")]
)
def test_an_image_plans_run_that_cannot_be_read_is_told_at_its_frame(changes, words, RE):
    found = updates(StackReader(Layout.preset("hxn", **changes)), until_event(own_map(RE), "primary", 1, nth=1))
    assert words in found[-1].stack.problems[0]


def srx_rows(rows):
    out = Composer()
    out.start(scan={"energy": 7.1, "shape": [NX, NY], "snake": False})
    for row in rows:
        out.event("stream0", **row)
    out.stop()
    return out.documents


DWELL_S = np.random.default_rng(0).uniform(0.08, 0.12, SHAPE)


def test_a_monitor_that_is_a_running_clock_is_named_and_gives_each_pixel_its_own_time():
    documents = srx_rows({"fluor": 1e4 * dwell, "time": 3.5 + np.cumsum(dwell)} for dwell in DWELL_S)
    (frame,), stack = read(documents, Layout.preset("srx", image_key="fluor", i0_key="time"))
    assert_allclose((frame.data / frame.i0)[:, 1:], 1e4)
    assert np.isnan(frame.i0[:, 0]).all()
    assert "monitor 'time'" in stack.problems[0]


def test_a_clock_that_is_read_at_the_pixels_edges_loses_no_pixel():
    documents = srx_rows({"fluor": 1e4 * dwell, "time": np.cumsum([3.5, *dwell])} for dwell in DWELL_S)
    (frame,), stack = read(documents, Layout.preset("srx", image_key="fluor", i0_key="time"))
    assert_allclose(frame.data / frame.i0, 1e4)
    assert not stack.problems


def test_a_running_clock_in_a_snaking_image_of_our_own_plan_is_caught_too(RE):
    clock = np.cumsum(DWELL_S, axis=1)
    dwell_s, clock[1::2] = DWELL_S.copy(), clock[1::2, ::-1].copy()
    dwell_s[1::2] = DWELL_S[1::2, ::-1]
    detectors = [Signal(name="det", value=1e4 * dwell_s), Signal(name="time", value=clock)]
    plan = energy_stack(
        detectors, SoftPositioner(name="mono", init_pos=0), [7100], setup=Setup(fields=Fields(i0_key="time"))
    )
    (frame,), _ = read(scans.record(RE, plan))
    assert_allclose((frame.data / frame.i0)[:, 1:-1], 1e4)


def test_a_monitor_that_drifts_smoothly_is_no_clock():
    monitor = 1000 + np.arange(NY * NX).reshape(SHAPE)
    documents = srx_rows({"fluor": row, "i0": row} for row in monitor)
    (frame,), stack = read(documents, Layout.preset("srx", image_key="fluor", i0_key="i0"))
    assert_array_equal(frame.i0, monitor)
    assert not stack.problems


def test_positions_at_the_pixels_edges_give_the_map_and_its_pixel_size():
    edges = 0.1 * np.arange(NX + 1)
    documents = srx_rows({"fluor": row, "x": edges, "y": np.full(NX + 1, 0.2 * y)} for y, row in enumerate(COUNTS[1]))
    (frame,), stack = read(documents, Layout.preset("srx", image_key="fluor", x_key="x", y_key="y"))
    assert_array_equal(frame.data, COUNTS[1])
    assert (frame.pixel_um, stack.problems) == (pytest.approx((0.2, 0.1)), [])

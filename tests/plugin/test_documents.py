import pickle
import tomllib
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

from beamline_analysis import InputError
from beamline_plugin import Layout, deserialize, serialize
from beamline_plugin.documents import StackReader
from beamline_plugin.documents._run import DROPPED
from support import sites
from support.sites import COUNTS, ENERGY_EV, NX, NY, Composer, read

ROWS = Layout(image_key="det", energy="start.ev", event="row", shape="start.shape", x_key="x", y_key="y")


def rows(image, backwards_y=False, snake=False, sideways=False):
    out, (y, x) = Composer(), np.meshgrid(0.5 * np.arange(NY), 0.25 * np.arange(NX), indexing="ij")
    planes = np.array([image, y, x]).transpose((0, 2, 1) if sideways else (0, 1, 2))[:, :: -1 if backwards_y else 1]
    out.start(ev=7100, shape=planes.shape[1:])
    for index in range(planes.shape[1]):
        det, y, x = planes[:, index, :: -1 if snake and index % 2 else 1]
        out.event("primary", det=det, y=y, x=x)
    return out


@given(st.booleans(), st.booleans(), st.booleans())
def test_coordinates_orient_the_image(backwards_y, snake, sideways):
    (frame,), _ = read(rows(COUNTS[1], backwards_y, snake, sideways).documents, ROWS)
    assert_array_equal(frame.data, COUNTS[1])
    assert frame.pixel_um == (0.5, 0.25)


def test_an_interrupted_image_keeps_its_rows_and_a_short_row_its_pixels():
    out = rows(COUNTS[1], snake=True)
    out.documents = out.documents[:6]
    out.documents[-1][1]["data"] = {key: values[:7] for key, values in out.documents[-1][1]["data"].items()}
    (frame,), stack = read(out.documents, ROWS)
    expected = COUNTS[1].copy()
    expected[4:], expected[3, : NX - 7] = np.nan, np.nan
    assert_array_equal(frame.data, expected)
    assert (stack.scan, stack.to_status().measured_fraction) == ("interrupted", 0.5)


def test_a_rewind_into_the_previous_image_replaces_its_rows():
    out = Composer()
    out.start(stxm={"energies": ENERGY_EV[:2], "shape": [2, NY, NX]})
    good = COUNTS[:2].reshape(-1, NX)
    for index in range(NY + 2):
        out.event("primary", det=good[index] * (index < NY - 2), seq_num=index + 1)
    for index in range(NY - 2, 2 * NY):
        out.event("primary", det=good[index], seq_num=index + 1)
    frames, stack = read(out.documents, Layout.preset("lightfall", image_key="det"))
    assert_array_equal([frame.data for frame in frames], COUNTS[:2])
    assert not stack.problems


def test_an_image_without_its_own_flat_is_left_out_and_reported(tmp_path):
    documents, layout = sites.fxi(tmp_path)
    frames, stack = read(documents[:-2], layout)
    assert [frame.energy_ev for frame in frames] == ENERGY_EV[:-1]
    assert "image 5 has no flat" in stack.problems[0]


def test_a_saturated_exposure_masks_its_pixel_in_the_mean():
    out, exposures = Composer(), np.full((5, NY, NX), 9, np.uint16)
    exposures[2, 1, 3] = 65535
    out.start(ev=7100)
    out.event("primary", det=exposures)
    (frame,), _ = read(out.documents, Layout(image_key="det", energy="start.ev"))
    assert np.argwhere(frame.data != 9).tolist() == [[1, 3]]
    assert np.isnan(frame.data[1, 3])


def test_the_read_back_energy_is_kept_beside_the_requested_one():
    out = Composer()
    out.start(kev=7.1123)
    out.event("primary", det=COUNTS[0], mono=7.1125)
    (frame,), _ = read(
        out.documents, Layout(image_key="det", energy="start.kev", readback="primary.mono", energy_unit="keV")
    )
    assert (frame.requested_ev, frame.energy_ev) == (7112.3, 7112.5)


def test_a_file_that_appears_late_is_read_then_and_a_missing_one_is_reported(tmp_path):
    documents, layout = sites.hxn(tmp_path)
    (tmp_path / "ROI0_0.h5").rename(tmp_path / "late")
    (tmp_path / "ROI0_3.h5").unlink()
    reader, frames = StackReader(layout), []
    for name, doc in documents:
        if name == "stop" and doc["num_events"].get("baseline") == 2 and (tmp_path / "late").exists():
            assert not frames
            (tmp_path / "late").rename(tmp_path / "ROI0_0.h5")
        frames += [update.frame for update in reader.read(name, doc) if update.frame]
    assert_array_equal([frame.data for frame in frames], COUNTS[[0, 1, 2, 4]])
    (problem,) = list(reader.end())[-1].stack.problems
    assert "ROI0_3.h5" in problem


def test_a_file_is_read_while_its_writer_has_it_open(tmp_path):
    documents, layout = sites.fxi(tmp_path)
    with h5py.File(tmp_path / "andor.h5", "w", libver="latest") as file:
        file["/entry/data/data"] = np.repeat([COUNTS[2], COUNTS[0], COUNTS[1]], 5, axis=0)
        file.swmr_mode = True
        (frame,), _ = read(documents, layout)
    assert_array_equal([frame.dark, frame.data, frame.flat], COUNTS[[2, 0, 1]])


def test_alignment_maps_are_ignored_by_match_and_never_mixed_in_without():
    documents = []
    for shape, kind in [((NY, NX), "map"), ((3, 4), "align"), ((NY, NX), "map")]:
        out = Composer()
        out.start(ev=7100 + len(documents), shape=shape, kind=kind)
        out.event("primary", det=np.ones(shape).ravel())
        out.stop()
        documents += out.documents
    layout = Layout(image_key="det", energy="start.ev", shape="start.shape")
    assert len(read(documents, replace(layout, match={"start.kind": "map"}))[0]) == 2
    reader = StackReader(layout)
    stacks = [update.stack for named in documents for update in reader.read(*named) if update.frame]
    assert stacks[0] is stacks[2] is not stacks[1]


def test_a_stack_of_many_runs_ends_with_its_planned_energies(tmp_path):
    documents, layout = sites.srx(tmp_path)
    documents[0][1]["planned"] = [energy / 1000 for energy in ENERGY_EV]
    reader = StackReader(replace(layout, planned="start.planned"))
    last = [update for named in documents for update in reader.read(*named)][-1]
    assert (last.ended, last.stack.scan, len(last.stack.runs)) == (True, "finished", 5)


@pytest.mark.parametrize("lost", [1, 3, -2])
def test_a_lost_document_is_reported(lost):
    documents, layout = sites.lightfall()
    del documents[lost]
    reader = StackReader(layout)
    updates = [update for named in documents for update in reader.read(*named)]
    assert DROPPED in (reader.problems or updates[-1].stack.problems)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"i0_key": "io"}, "has no 'io'; choose from det, i0"),
        ({"event": "pixel"}, "holds 11 values"),
        ({"energy": "start.energies"}, "no energy at 'start.energies'"),
        ({"image_key": "dett"}, "has no 'dett'; choose from det, i0"),
    ],
)
def test_a_layout_that_does_not_fit_says_why(changes, words):
    documents, layout = sites.lightfall()
    reader = StackReader(replace(layout, **changes))
    stacks = [update.stack for named in documents for update in reader.read(*named)]
    assert words in " ".join([*reader.problems, *(stacks[-1].problems if stacks else ())])


def test_a_layout_comes_from_toml_and_survives_json():
    table = tomllib.loads('preset = "srx"\nimage_key = "f"\nbins = [2, 4]\nmatch = {"start.scan.type" = "FLY"}')
    layout = Layout.from_table(table)
    assert (layout.stream, layout.bins) == ("stream0", (2, 4))
    assert Layout.from_table(deserialize(serialize(layout.to_json()))) == layout


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"preset": "hxm"}, "layout.preset is 'hxm'"),
        ({"strem": "a"}, "layout.strem is unknown; use stream"),
        ({"event": "line"}, "layout.event is 'line'"),
        ({"shape": "shape"}, "layout.shape has 'shape'"),
        ({"energy": "mono"}, "layout.energy is 'mono'"),
        ({"bins": [4, 2]}, "layout.bins"),
        ({"preset": None}, "layout.energy is missing"),
    ],
)
def test_a_bad_table_names_its_key(changes, words):
    with pytest.raises(InputError, match=words):
        Layout.from_table({"preset": "hxn", "image_key": "f", **changes})


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes()))
def test_arrays_cross_the_wire_unchanged(array):
    assert_array_equal(deserialize(serialize({"data": array.T}))["data"], array.T, strict=True)


def test_the_wire_refuses_a_pickle():
    with pytest.raises(ValueError, match="extra data"):
        deserialize(pickle.dumps({"uid": "a"}))

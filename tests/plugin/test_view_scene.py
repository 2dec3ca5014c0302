import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.color import rgb2lab

from beamline_plugin.views._charts import component_chart, place_chart, reference_chart
from beamline_plugin.views._colours import OTHER, PALETTE, assign_colours
from beamline_plugin.views._images import Field, shrink, thin
from beamline_plugin.views._scene import MAP_PIXELS, compose
from beamline_plugin.views.headline import headline
from support.statuses import PLANNED_EV, make_snapshot, make_status

# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protan": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deutan": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
    "tritan": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
}


def rgb(colour):
    return list(bytes.fromhex(colour[1:]))


def colours(snapshot):
    return {key.name: key.colour for key in compose(snapshot).legend if key.share is not None}


@pytest.mark.parametrize("vision", VISION)
def test_colours_differ_for_every_reader(vision):
    linear = (np.array([rgb(colour) for colour in PALETTE]) / 255) ** 2.2
    seen = rgb2lab(np.clip(linear @ np.transpose(VISION[vision]), 0, 1) ** (1 / 2.2))
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(seen, 2)) > 15


def test_a_small_library_is_coloured_in_its_order():
    assert colours(make_snapshot(("a", "b", "c"), present=(2, 1))) == {"b": PALETTE[1], "c": PALETTE[2]}


def test_colours_stay_with_their_phase_as_others_of_65_come_and_go():
    names = [f"mineral {index}" for index in range(65)]
    seen = {}
    for present in [(7,), (14, 7, 21), (63, 14), (0, 21, 63), (7, 28, 0, 14)]:
        for name, colour in colours(make_snapshot(names, present)).items():
            assert seen.setdefault(name, colour) == colour
    assert len(set(seen.values())) == len(seen) == 6


def test_a_phase_that_returns_after_many_others_has_its_colour_back():
    names = tuple(f"oxide {index}" for index in range(65))
    first = assign_colours(names, names[:2])
    for start in range(2, 40, 3):
        assign_colours(names, names[start : start + 3])
    assert assign_colours(names, [names[50], *names[:2]]).items() >= first.items()


@given(st.lists(st.lists(st.integers(0, 20), unique=True, max_size=10), max_size=12))
def test_a_phase_in_sight_never_shares_or_changes_its_colour(frames):
    names, before = tuple(map(str, range(21))), {}
    for frame in frames:
        now = assign_colours(names, [names[index] for index in frame])
        assert len(set(now.values())) == len(now) == min(len(frame), len(PALETTE))
        assert all(before.get(name, colour) == colour for name, colour in now.items())
        before = now


def test_phases_beyond_the_palette_are_counted_together():
    legend = compose(make_snapshot(list("abcdefghij"), range(10))).legend
    assert (legend[7].name, legend[7].colour) == ("3 more", OTHER)
    assert sum(key.share or 0 for key in legend) == pytest.approx(1)


def test_the_map_shows_phase_thickness_empty_and_masked_pixels():
    scene = compose(make_snapshot())
    assert scene.picture[-1, 0].tolist() == [*rgb(PALETTE[0]), 255]
    assert scene.picture[-1, -1].tolist() == [*rgb(PALETTE[1]), 255]
    assert 0 < scene.picture[3, 5, 0] < scene.picture[15, 5, 0] < scene.picture[-1, 5, 0]
    assert scene.picture[0, 5].tolist() == [0, 0, 0, 255]
    assert scene.picture[1, 0, 3] == 0
    assert [key.name for key in scene.legend[2:]] == ["no signal", "masked"]


def test_the_small_maps_follow_the_legend():
    scene = compose(make_snapshot(("a", "b", "c"), (2, 2, 2, 0, 0, 1)))
    assert [tile.title for tile in scene.phases] == [key.name for key in scene.legend[:3]] == ["c", "a", "b"]


def test_a_fit_without_signal_names_no_phase_and_yields_to_the_image_until_it_is_determined():
    early, late = make_snapshot(n_frames=2), make_snapshot()
    early.lcf.dominant[:] = late.lcf.dominant[:] = -1
    assert compose(early).title == "No phases yet: fluorescence / I0 at 7104.0 eV"
    assert compose(late).title == "Phase map: no signal"
    assert colours(early) == colours(late) == {}


def test_stacked_spectra_keep_to_their_own_lanes():
    chart = component_chart(make_snapshot(list("abc"), range(3)))
    lines = [curve for curve in chart.curves if curve.label]
    assert [curve.label for curve in lines] == ["1", "2", "3"]
    assert chart.limits()[1][0] < lines[-1].floor
    for upper, lower in itertools.pairwise(lines):
        assert upper.values.min() >= upper.floor > lower.values.max() + 0.2


def test_unexplained_pixels_are_dotted_and_keep_their_colour():
    snapshot = make_snapshot()
    snapshot.lcf.unexplained[-1, 0] = True
    scene = compose(snapshot)
    assert np.argwhere((scene.picture == 255).all(axis=2)).tolist() == [[88, 1]]
    assert scene.picture[-1, 0].tolist() == [*rgb(PALETTE[0]), 255]
    assert "unexplained" in [key.name for key in scene.legend]


def test_without_references_the_map_shows_the_strongest_component():
    scene = compose(make_snapshot(lcf=None, library=None))
    assert [key.colour for key in scene.legend[:2]] == list(PALETTE[:2])
    assert scene.picture[-1, 0, 0] > scene.picture[-1, 0, 2]
    assert scene.picture[-1, -1, 0] < scene.picture[-1, -1, 2]


def test_a_component_keeps_only_what_its_name_adds_to_its_number():
    snapshot = make_snapshot(list("abc"), range(3))
    nnma = replace(snapshot.nnma, names=("Component 1", "Component 2 (empty)", "pyrite"))
    titles = [tile.title for tile in compose(replace(snapshot, nnma=nnma)).components]
    assert titles == ["NNMA 1", "NNMA 2 (empty)", "NNMA 3: pyrite"]


def test_a_large_map_is_reduced_but_keeps_its_field():
    scene = compose(make_snapshot(shape=(100, 2048), n_frames=1))
    assert scene.picture.shape[1] <= MAP_PIXELS
    assert scene.field.shape == (100, 2048)


@given(st.integers(1, 23), st.integers(1, 23), st.integers(1, 9))
def test_shrink_averages_the_valid_pixels_of_each_block(rows, columns, limit):
    image = np.random.default_rng(0).random((rows, columns))
    image[image < 0.4] = np.nan
    small = shrink(image, limit)
    assert small.shape == thin(image, limit).shape
    assert max(small.shape) <= limit
    dy, dx = -(-rows // limit), -(-columns // limit)
    for (y, x), value in np.ndenumerate(small):
        block = np.ma.masked_invalid(image[y * dy : (y + 1) * dy, x * dx : (x + 1) * dx])
        assert value == pytest.approx(block.mean() if block.count() else np.nan, nan_ok=True)


@pytest.mark.parametrize(
    ("pixel_um", "share", "label"),
    [(None, 0.25, "50 px"), ((9, 0.01), 0.25, "500 nm"), ((0.06, 0.06), 2 / 12, "2 µm"), ((50, 50), 0.2, "2 mm")],
)
def test_the_scale_bar_is_as_long_as_it_says(pixel_um, share, label):
    assert Field((10, 200), pixel_um).scale_bar(200) == (pytest.approx(share), label)


def test_the_field_is_drawn_to_scale_or_says_that_it_is_not():
    assert Field((100, 100), (1, 2)).aspect == 2
    assert Field((10, 400), None).caption.endswith("height stretched 10 times")


def test_references_carry_the_map_colours_and_the_energies():
    status = make_status(make_snapshot(("a", "b", "c"), (0, 2), n_frames=5))
    chart = reference_chart(status)
    assert [curve.colour for curve in chart.curves] == [None, PALETTE[0], PALETTE[2]]
    assert [tuple(energies) for energies in chart.marks.values()] == [PLANNED_EV[:5], PLANNED_EV[5:6], PLANNED_EV[6:]]


def test_a_place_is_named_by_what_it_holds():
    snapshot = make_snapshot()
    assert place_chart(snapshot, slice(5, 9), slice(17, 21)).hint == "fit: 75% pyrite, 25% hematite; strongest: NNMA 1"
    assert place_chart(replace(snapshot, lcf=None), slice(5, 6), slice(30, 31)).hint == "strongest: NNMA 2"
    assert place_chart(snapshot, slice(0, 1), slice(3, 4)).hint == "fit: no signal"
    assert place_chart(snapshot, slice(1, 2), slice(0, 1)).hint == "masked"


def test_figures_count_the_dose_still_to_come_and_no_saving_after_an_abort():
    status = make_status(make_snapshot(n_frames=4))
    assert headline(status).figures == {
        "energies": "4 of 16",
        "time left": "2 h 00 min",
        "time saved": "10 h 40 min",
        "dose saved": "80%",
        "drift": "500 nm",
        "map changed": "2.0%",
    }
    assert not {"time left", "time saved", "dose saved"} & set(headline(replace(status, state="interrupted")).figures)

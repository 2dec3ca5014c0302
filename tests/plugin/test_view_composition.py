"""The share of the material is the headline, mixtures look mixed, and the fit is drawn against the data."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from beamline_analysis.data import Instrument, Response, Share
from beamline_analysis.formats import export
from beamline_plugin.status import Status
from beamline_plugin.views._charts import reference_chart
from beamline_plugin.views._colours import PALETTE
from beamline_plugin.views._fits import fit_charts
from beamline_plugin.views._scene import compose
from beamline_plugin.views.names import abridge, brief, share_text
from beamline_plugin.views.page._content import FRAGMENTS
from beamline_plugin.views.terminal import print_summary
from support.statuses import make_mixture, make_snapshot, make_status

ORANGE, BLUE = (np.array(list(bytes.fromhex(colour[1:]))) for colour in PALETTE[:2])
GROUP = "Hematite FeXANES or feroxyhite_trans_FeEXAFS_fl_OA or NAU-2 clay FeXANES"


def named(chart):
    return {curve.name: curve for curve in chart.curves}


def test_a_uniform_mixture_reads_its_share_and_not_the_area_that_it_leads():
    snapshot = make_mixture(0.3)
    assert snapshot.lcf.shares() == {"pyrite": 1, "hematite": 0}
    scene = compose(snapshot)
    assert [(key.name, key.figure) for key in scene.legend[:3]] == [
        ("pyrite", "70.0%"),
        ("hematite", "30.0%"),
        ("mixed", ""),
    ]
    np.testing.assert_allclose(scene.picture[-1, 5, :3], 0.7 * ORANGE + 0.3 * BLUE, atol=1)


def test_the_fits_own_errors_and_limits_reach_the_terminal_and_the_page():
    composition = {"pyrite": Share(0.68, 0.04), "hematite": Share(0.32, 0.012)}
    snapshot = make_mixture(0.3, composition=composition, upper_limits={"goethite": 0.021})
    print_summary(make_status(snapshot), Console(file=(output := io.StringIO()), width=100))
    text = " ".join(output.getvalue().replace("█", "").split())
    assert "of the material of the area pyrite 68 ± 4% 100.0% hematite 32.0 ± 1.2% 0.0%" in text
    assert "goethite <3%" in text
    for expected in ("share of the material", "68 ± 4%"):
        assert expected in FRAGMENTS.legend(compose(snapshot))


def test_the_export_tells_the_material_from_the_area(tmp_path):
    composition = {"=pyrite": Share(0.7, 0.04), "hematite": Share(0.3, np.nan)}
    export(make_mixture(0.3, tuple(composition), composition=composition), tmp_path, ["csv"])
    assert list(csv.reader((tmp_path / "composition.csv").read_text("utf-8-sig").splitlines())) == [
        ["phase", "share_of_material", "error", "share_of_area"],
        ["'=pyrite", "0.7", "0.04", "1.0"],
        ["hematite", "0.3", "", "0.0"],
    ]


def test_a_gradient_has_no_border():
    row = compose(make_mixture(np.linspace(0, 1, 40))).picture[-1, :, :3].astype(int)
    assert [row[0].tolist(), row[-1].tolist()] == [ORANGE.tolist(), BLUE.tolist()]
    assert np.abs(np.diff(row, axis=0)).max() <= np.abs(ORANGE - BLUE).max() / 39 + 1


def test_a_group_is_one_phase_with_its_members_in_its_colour():
    snapshot = make_snapshot(("a", "b", "c"), (0, 1, 2, 2))
    lcf = replace(snapshot.lcf, group=np.array([0, 2, 2]), labels=("a", GROUP, GROUP), composition={})
    lcf.dominant[lcf.dominant == 1] = 2
    snapshot = replace(snapshot, lcf=lcf)
    key = compose(snapshot).legend[0]
    assert (key.label, key.name, key.figure) == (GROUP, "Hematite FeXANES or 2 others", "75.0%")
    curves = reference_chart(Status(snapshot=snapshot)).curves
    assert [curve.style for curve in curves if curve.colour == key.colour] == ["faint", "line"]


def test_an_unknown_phase_has_its_spectrum_and_no_dots():
    snapshot = make_snapshot(("pyrite", "unknown 1"))
    snapshot.lcf.unexplained[:] = snapshot.lcf.dominant == 1
    snapshot = replace(snapshot, library=snapshot.library.pick(["pyrite"]))
    assert "unexplained" not in [key.name for key in compose(snapshot).legend]
    curve = named(reference_chart(Status(snapshot=snapshot)))["unknown 1"]
    np.testing.assert_array_equal([curve.energy_ev, curve.values], [snapshot.energy_ev, snapshot.lcf.basis[1]])


def test_the_fit_is_drawn_against_corrected_data_of_the_same_pixels():
    snapshot, response = make_mixture(0.3), Response(stray=0.1)
    images = snapshot.images.copy()
    images[5] += 0.1
    images[8:, -5:] = np.nan  # The thickest rows drifted out of view.
    snapshot = replace(snapshot, images=response.apply(images), instrument=Instrument(response))
    curves = named(fit_charts(snapshot)["fit"])
    misfit = 0.1 * (np.arange(16) == 5)
    np.testing.assert_allclose(curves["data"].values - curves["fit"].values, misfit, atol=1e-5)
    np.testing.assert_allclose(curves["residual"].values - curves["residual"].floor, misfit, atol=1e-5)
    thickness = np.nanmean(snapshot.lcf.thickness[1:-5])
    np.testing.assert_allclose(curves["hematite"].values, 0.3 * thickness * snapshot.lcf.basis[1], atol=1e-5)


def test_a_minor_phases_misfit_shows_where_it_leads():
    snapshot = make_snapshot(present=(0,) * 19 + (1,))
    snapshot.images[3, :, -2:] += 0.2
    major, major_data, minor, minor_data = fit_charts(snapshot)["spectra"].curves
    assert np.abs(major.values - major_data.values).max() < 1e-5
    assert (minor_data.values - minor.values)[3] > 0.1


def test_a_wholly_masked_stack_has_no_fit_to_draw():
    snapshot = make_snapshot(present=(0,))
    snapshot.images[:] = np.nan
    assert fit_charts(snapshot) == {}


@pytest.mark.parametrize(
    ("share", "error", "text"),
    [(0.5, np.nan, "50.0%"), (0.764, 0.041, "76 ± 4%"), (0.764, 0.0123, "76.4 ± 1.2%"), (1, 1e-4, "100.0 ± 0.1%")],
)
def test_a_share_has_the_digits_that_its_error_warrants(share, error, text):
    assert share_text(share, error) == text


def test_shortened_names_keep_what_tells_them_apart():
    names = [f"Montmorillionite_{kind}_powder_FeXANES_transmission" for kind in ("SCa-3", "StX-1")]
    assert abridge([*names, "pyrite"], 18) == ["Montmo…SCa-3_powd…", "Montmo…StX-1_powd…", "pyrite"]
    assert abridge([brief(GROUP), "magnetite syn FeEXAFS"], 14) == ["Hematite F… +2", "magnetite syn…"]
    assert brief("hematite or maghemite") == "hematite or maghemite"


@given(st.lists(st.text("ab _", max_size=12), unique=True, max_size=9), st.integers(8, 30), st.integers(0, 20))
def test_shortened_names_are_distinct_and_short_enough(middles, length, shared):
    names = [f"{'x' * shared}{middle}{'y' * 15}" for middle in middles]
    short = abridge(names, length)
    assert len(set(short)) == len(names)
    assert all(len(name) <= length for name in short)

"""Thickness in nm, on simulated wedges of measured spectra, against Elam's tables, which the product does not read."""

import json
from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, InputError, Library, Stack, analyze, read_library
from beamline_analysis.formats import export, read_result, write_result
from beamline_analysis.measure.regions import from_boxes
from beamline_analysis.measure.table import measure
from beamline_analysis.measure.thickness import nm_per_weight
from support import toy

PLAIN = AnalysisOptions(align=False, components=0, edge_maps=False, response=0, gains=False, fit="nnls")
IRON_STEP_CM2_G = 406 - 51  # across the K edge
HEMATITE, IRON = "Fe2O3_rt_01", "Fe_metal_rt_01"
OD_PER_NM = {HEMATITE: IRON_STEP_CM2_G * 0.6994 * 5.26e-7, IRON: IRON_STEP_CM2_G * 7.874e-7}


@pytest.fixture(scope="module")
def library(data):
    read = read_library(*(data / "xdi" / "Fe" / f"{name}.xdi" for name in OD_PER_NM))
    return replace(read, materials={HEMATITE: ("Fe2O3", 5.26), IRON: ("Fe", 7.874)})


def test_wedges_get_their_thickness_in_the_maps_the_files_and_the_table(library, tmp_path):
    truth_nm = np.zeros((2, 12, 20))
    truth_nm[0, :6], truth_nm[1, 4:] = np.linspace(500, 3000, 20), np.linspace(1500, 200, 20)
    energy_ev = np.arange(7080.0, 7200, 4)
    density = np.tensordot(library.sample(energy_ev).T * list(OD_PER_NM.values()), truth_nm, 1) + 0.2
    counts = np.random.default_rng(0).poisson(1e6 * np.exp(-density))
    stack = Stack(energy_ev, counts, "transmission", i0=np.full(len(counts), 1e6))
    write_result(tmp_path / "result.h5", analyze(stack, library, PLAIN))
    result = read_result(tmp_path / "result.h5")
    named, error = (result.maps[f"lcf/thickness{part}_nm"] for part in ("", "_error"))
    assert (named.unit, named.layers) == ("nm", (HEMATITE, IRON))
    np.testing.assert_allclose(named.values, truth_nm, rtol=0.03, atol=30)
    np.testing.assert_allclose(error.values * result.lcf.weights, named.values * result.lcf.uncertainty, rtol=1e-5)
    assert Library.from_json(json.loads(json.dumps(result.library.to_json()))).materials == library.materials
    assert f"thickness_nm_01_{IRON}.tiff" in [path.name for path in export(result, tmp_path, "maps")]
    table = measure(result, from_boxes(result, [np.s_[4:6, :]])).columns()
    assert table["thickness_nm"] == pytest.approx([1750 + 850], rel=0.03)


@pytest.mark.filterwarnings("ignore:Elam tables")
def test_a_soft_edge_gives_the_same_thickness_with_or_without_its_background():
    import xraydb

    energy_ev = np.arange(275.0, 320, 0.25)
    atoms = {"C": 0.9226, "H": 0.0774}  # of polystyrene's mass
    film = 100e-7 * 1.05 * sum(share * xraydb.mu_elam(atom, energy_ev, "photo") for atom, share in atoms.items())
    film += np.exp(-(((energy_ev - 285.2) / 0.4) ** 2))
    spectra = [film, 3 * (film - film[0] * (energy_ev / 275) ** -3)]
    library = Library(("raw", "bare"), energy_ev, spectra, materials=dict.fromkeys(("raw", "bare"), ("C8H8", 1.05)))
    assert nm_per_weight(library) == pytest.approx([100, 300], rel=0.1)


def test_fluorescence_gets_no_thickness():
    result = analyze(toy.fluorescence(), replace(toy.library(), materials={"metal": ("Fe", 7.9)}), PLAIN)
    assert "nm" not in {named.unit for named in result.maps.values()}
    assert "units" in [caveat.code for caveat in result.caveats]


@pytest.mark.parametrize(
    ("materials", "last_ev", "message"),
    [
        ({"metl": ("Fe", 7.9)}, 7180, "choose from metal"),
        ({"metal": ("Fe", 7874)}, 7180, "in g/cm3"),
        ({"metal": ("iron", 7.9)}, 7180, "write it like"),
        ({"metal": ("FeSO4.7H2O", 1.9)}, 7180, "write it like"),
        ({"metal": ("NiO", 6.7)}, 7180, "no edge near"),
        ({"metal": ("Fe", 7.9)}, 7140, "too soon"),
    ],
)
def test_a_material_that_can_give_no_thickness_is_refused(materials, last_ev, message):
    energy_ev = toy.GRID_EV[last_ev >= toy.GRID_EV]
    with pytest.raises(InputError, match=message):
        nm_per_weight(Library(toy.library().names, energy_ev, toy.library().sample(energy_ev), materials=materials))

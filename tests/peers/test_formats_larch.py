import numpy as np
import pytest

from beamline_analysis.formats import export, read_library
from beamline_analysis.formats.spectra._athena import read_athena
from beamline_analysis.formats.spectra._columns import Request
from beamline_analysis.formats.spectra._readers import read_spectra
from support.files import full_snapshot
from support.raw_scans import D_SPACING, ENERGY_EV, MU, STYLES

pytestmark = pytest.mark.filterwarnings("ignore")  # Larch leaves files open.


def near_edge_difference(library, group):
    """The largest difference from Larch's flattened spectrum, as a share of the edge step or of a higher peak."""
    near = (group.energy > group.e0 - 20) & (group.energy < group.e0 + 50) & library.covers(group.energy)
    ours = library.sample(group.energy[near])[0]
    return np.max(np.abs(ours - group.flat[near]) / np.maximum(group.flat[near], 1))


def test_raw_xdi_spectra_are_normalised_as_larch_does(data):
    from larch.io import read_ascii
    from larch.xafs import pre_edge

    differences = {}
    for path in data.glob("xdi/*/*.xdi"):
        group = read_ascii(str(path))
        group.mu = np.log(group.i0 / group.itrans) if hasattr(group, "itrans") else group.ifluor / group.i0
        pre_edge(group)
        differences[path.name] = near_edge_difference(read_library(path), group)
    assert len(differences) == 36
    assert not {name: value for name, value in differences.items() if value > 0.02}


@pytest.mark.parametrize("name", ["Mn.prj", "Ni_FeNiS20_RT.prj", "json_unzipped.prj"])
def test_athena_projects_read_as_in_larch(data, name):
    import larch.io
    from larch.xafs import pre_edge

    path = data / "athena" / name
    for ours, group in zip(read_athena(path, []), larch.io.read_athena(str(path)).groups.values(), strict=True):
        assert ours.name == group.label
        np.testing.assert_allclose(
            np.interp(group.energy + group.energy_shift, ours.energy_ev, ours.values),
            group.mu,
            atol=0.01 * np.ptp(group.mu),
        )
        # Athena stores the post-edge curve's number of terms, which Larch's importer takes for its degree.
        saved = group.athena_params.bkg
        ranges = {"pre1": saved.pre1, "pre2": saved.pre2, "norm1": saved.nor1, "norm2": saved.nor2}
        group.energy = group.energy + group.energy_shift
        pre_edge(group, e0=saved.e0, nnorm=int(saved.nnorm) - 1, **ranges)
        assert near_edge_difference(read_library(path, names=[ours.name]), group) < 0.02


# What a user of Larch, which leaves the choice to them, would make of the columns that it reads.
ABSORPTION = {
    "mu": lambda c: c["mu"],
    "it": lambda c: np.log(c["i0"] / c["it"]),
    "f1": lambda c: (c["f1"] + c["f2"]) / c["i0"],
    "f": lambda c: c["f"] / c["i0"],
    "-f": lambda c: c["-f"] / c["-i0"],
}


@pytest.mark.parametrize("style", STYLES)
def test_each_header_style_agrees_with_larch(tmp_path, style):
    from larch.io import read_ascii
    from larch.utils.physical_constants import PLANCK_HC
    from larch.xafs import pre_edge

    (path := tmp_path / "scan.dat").write_text(STYLES[style].text())
    group = read_ascii(str(path), sort=False)
    columns = dict(zip(STYLES[style].columns.split(), group.data, strict=True))
    if "deg" in columns:
        group.energy = PLANCK_HC / (2 * D_SPACING * np.sin(np.radians(columns["deg"])))
    else:
        group.energy = columns["e"] if "e" in columns else 1000 * columns["kev"]
    group.mu = next(make(columns) for name, make in ABSORPTION.items() if name in columns)
    pre_edge(group)
    assert near_edge_difference(read_library(path), group) < 0.02


def test_spec_files_split_into_the_scans_that_silx_finds(tmp_path):
    from silx.io.specfile import SpecFile

    text = STYLES["SPEC"].text()
    (path := tmp_path / "day.spec").write_text(text + "\n" + STYLES["SPEC"].text(slice(150)).replace("#S 1", "#S 2"))
    scans = SpecFile(str(path))
    for ours, scan in zip(read_spectra(path, Request()), scans, strict=True):
        column = scan.data_column_by_name
        assert ours.name == f"day #{scan.number}"
        np.testing.assert_allclose(ours.energy_ev, 1000 * column("ZapEnergy"))
        np.testing.assert_allclose(ours.values, np.log(column("Mon") / column("Ion1")))
    scans.close()


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_a_project_that_larch_saves_is_normalised_as_it_was(tmp_path, degree):
    from larch import Group
    from larch.io import AthenaProject
    from larch.xafs import pre_edge

    curved = MU + 4e-6 * np.maximum(ENERGY_EV - 7118, 0) ** 2
    group = Group(energy=ENERGY_EV.copy(), mu=curved, filename="foil")
    pre_edge(group, nnorm=degree, norm1=40, norm2=130)
    project = AthenaProject()
    project.add_group(group)
    project.save(str(path := tmp_path / "larch.prj"))
    assert near_edge_difference(read_library(path), group) < 0.02


def test_larch_opens_our_xdi(tmp_path):
    from larch.io import read_xdi

    snapshot = full_snapshot()
    group = read_xdi(str(export(snapshot, tmp_path, ["xdi"])[0]))
    np.testing.assert_allclose([group.energy, group.mutrans], [snapshot.energy_ev, snapshot.mean_spectrum])

import numpy as np
import pytest

from beamline_analysis.formats import export, read_library
from beamline_analysis.formats.spectra._athena import read_athena
from support.files import full_snapshot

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


def test_larch_opens_our_xdi(tmp_path):
    from larch.io import read_xdi

    snapshot = full_snapshot()
    group = read_xdi(str(export(snapshot, tmp_path, ["xdi"])[0]))
    np.testing.assert_allclose([group.energy, group.mutrans], [snapshot.energy_ev, snapshot.mean_spectrum])

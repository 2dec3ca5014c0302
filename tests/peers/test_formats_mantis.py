import numpy as np
import pytest

from beamline_analysis.formats import export, read_stack
from support import mantis
from support.files import COUNTS, full_snapshot, write_sdf

pytestmark = pytest.mark.filterwarnings("ignore")  # MANTiS leaves files open.


@pytest.mark.parametrize(
    ("plugin", "name"), [("sdf", "fe-l-stxm/71214078.hdr"), ("nexus_hdf5", "nxstxm/Sample_Stack_2021-03-16_128.hdf5")]
)
def test_public_stacks_read_as_in_mantis(data, plugin, name):
    ours, theirs = read_stack(data / name), mantis.read(plugin, data / name)
    np.testing.assert_array_equal(ours.energy_ev, theirs.ev)
    difference = ours.data - theirs.absdata.T  # MANTiS drops the fractions of an aligned stack's counts.
    assert 0 <= difference.min() <= difference.max() <= (plugin == "sdf")


def test_a_non_square_stack_survives_mantis_formats(tmp_path):
    header = write_sdf(tmp_path)
    header.write_text(header.read_text().replace("Image  Stack", "Image Stack"))
    theirs = mantis.read("sdf", header)
    np.testing.assert_array_equal(read_stack(header).data, theirs.absdata.T)
    for plugin, name in [("ncb", "theirs.ncb"), ("dataexch_hdf5", "theirs.hdf5")]:
        mantis.plugin(plugin).write(str(tmp_path / name), theirs, "stack")
        ours = read_stack(tmp_path / name)
        np.testing.assert_array_equal(ours.data, COUNTS)
        np.testing.assert_array_equal(ours.energy_ev, theirs.ev)
        assert ours.pixel_um == (0.2, 0.1)


@pytest.mark.parametrize(("kind", "plugin"), [("nxstxm", "nexus_hdf5"), ("exchange", "dataexch_hdf5")])
def test_mantis_opens_our_exports(tmp_path, kind, plugin):
    snapshot = full_snapshot()
    path, _ = export(snapshot, tmp_path, [kind])
    assert mantis.plugin(plugin).identify(str(path))
    theirs = mantis.read(plugin, path)
    np.testing.assert_array_equal(theirs.absdata.T, snapshot.images)
    np.testing.assert_array_equal(theirs.ev, snapshot.energy_ev)
    if kind == "nxstxm":  # MANTiS reads no positions from Data Exchange files, its own included.
        np.testing.assert_allclose([np.diff(theirs.y_dist).mean(), np.diff(theirs.x_dist).mean()], snapshot.pixel_um)

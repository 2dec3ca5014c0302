import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from beamline_analysis import AnalysisOptions, Stack, analyze
from beamline_analysis.formats import export, read_stack
from support import mantis
from support.files import COUNTS, edge, full_snapshot, write_sdf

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
    measured = np.isfinite(snapshot.images)
    np.testing.assert_array_equal(theirs.absdata.T[measured], np.array(snapshot.images)[measured])
    np.testing.assert_array_equal(theirs.ev, snapshot.energy_ev)
    if kind == "nxstxm":  # MANTiS reads no positions from Data Exchange files, its own included.
        np.testing.assert_allclose([np.diff(theirs.y_dist).mean(), np.diff(theirs.x_dist).mean()], snapshot.pixel_um)


@pytest.mark.parametrize(("kind", "plugin"), [("nxstxm", "nexus_hdf5"), ("exchange", "dataexch_hdf5")])
def test_mantis_runs_its_pca_on_a_drifting_stack(tmp_path, kind, plugin):
    rng, energy_ev = np.random.default_rng(0), np.linspace(7100, 7150, 12)
    maps = 8 * gaussian_filter(rng.normal(size=(2, 60, 70)), (0, 2, 2)).clip(0)
    density = np.tensordot(0.3 + np.array([edge(energy_ev), edge(energy_ev, 7128)]).T, maps, 1) / 4
    counts = rng.poisson([1e5 * np.exp(-image[n // 3 :, n // 2 :][:48, :56]) for n, image in enumerate(density)])
    counts[5, 20, 20] = 0
    snapshot = analyze(Stack(energy_ev, counts, "transmission"), options=AnalysisOptions(components=0))
    assert np.ptp(snapshot.shift_px, axis=0) == pytest.approx([3, 5], abs=0.3)
    assert np.isnan(snapshot.images).any()

    theirs = mantis.read(plugin, export(snapshot, tmp_path, [kind])[0])
    from mantis_xray.analysis.analyze import analyze as Analysis

    theirs.UsePreNormalizedData()
    (pca := Analysis(theirs)).calculate_pca()
    assert (theirs.n_rows, theirs.n_cols) == pytest.approx((48 - 3, 56 - 5), abs=2)
    assert np.isfinite(pca.pcaimages).all()
    assert pca.variance[:2].sum() > 0.995  # There are two phases.

"""What a stack's files hold besides its images reaches the analysis."""

import numpy as np
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

from beamline_analysis import AnalysisOptions, InputError, analyze
from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis
from beamline_plugin.cli._options import Fitting, StackFiles
from beamline_plugin.cli._sources import BeamlineChoice
from support import toy
from support.beamline_files import BEAM, IRON_EV, write_fxi
from support.files import COUNTS


@pytest.mark.parametrize("image", ["scanner", "fly"])
def test_a_replay_hands_over_flats_and_darks(RE, tmp_path, image):
    beamline, _, _ = BeamlineChoice(replay=write_fxi(tmp_path, COUNTS), image=image).connect(None, 0)
    with LiveAnalysis(None, AnalysisOptions(align=False, components=0)) as live:
        RE(energy_stack(beamline.detectors, beamline.mono, IRON_EV[:2], setup=beamline.setup), live)
        images = live.wait().snapshot.images
    np.testing.assert_allclose(images, -np.log((COUNTS - 50) / (BEAM - 50))[:2], rtol=1e-5)


def test_drift_is_measured_on_a_channel_that_is_a_stack(tmp_path):
    field = 1e4 * gaussian_filter(np.random.default_rng(0).random((24, 40)), 1.5)
    total = np.float32([field[:, at : at + 32] for at in (0, 0, 2, 2)])
    tifffile.imwrite(tmp_path / "total.tiff", total, photometric="minisblack")
    tifffile.imwrite(tmp_path / "fe.tiff", np.ones_like(total), photometric="minisblack")
    np.savetxt(tmp_path / "fe_energies.txt", IRON_EV)
    stack = StackFiles(channel=[f"total={tmp_path / 'total.tiff'}"]).read(tmp_path / "fe.tiff", "fluorescence")
    shift_px = analyze(stack, options=AnalysisOptions(align_channel="total", components=0)).shift_px
    np.testing.assert_allclose(np.ptp(shift_px, axis=0), [0, 2], atol=0.1)


@pytest.mark.parametrize("image", ["scanner", "fly", "raster"])
def test_a_replay_makes_up_no_pixel_size(data, image):
    beamline, _, _ = BeamlineChoice(replay=data / "fe-k-thick" / "DS4.hdf5", image=image).connect("fluorescence", 0)
    assert beamline.setup.describe(beamline.detectors).pixel_um is None


def test_the_input_and_the_materials_are_read_as_typed(tmp_path):
    typed = Fitting(
        crop="10:30, 40:", drop=["7112.5", "7150:7160"], dark=3, i0_region=":5,:6", material=["metal = Fe:7.87"]
    )
    stored = AnalysisOptions(crop=np.s_[10:30, 40:], drop_ev=[7112.5, (7150, 7160)], dark=3, i0_region=np.s_[:5, :6])
    assert typed.options() == stored
    assert typed.library(toy.library()).materials == {"metal": ("Fe", 7.87)}
    np.savetxt(tmp_path / "i0.txt", [[7000, 100], [8000, 100]])
    assert Fitting(i0=tmp_path / "i0.txt").options(stored).i0_region is None
    with pytest.raises(InputError, match="--drop is '7112,7113'"):
        Fitting(drop=["7112,7113"]).options()
    with pytest.raises(InputError, match="its formula and g/cm3"):
        Fitting(material=["metal=Fe"]).library(toy.library())

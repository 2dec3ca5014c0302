"""Files that their owners' code writes, reads or validates."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from beamline_analysis.formats import export, read_stack
from support.beamline_files import BEAM, IRON_EV, X_UM, Y_UM, write_zeiss
from support.files import COUNTS, full_snapshot

pytestmark = pytest.mark.filterwarnings("ignore")


def test_our_nxstxm_is_valid_nexus(tmp_path):
    def validate(*options):
        command = [Path(sys.executable).with_name("nxcheck"), *options, path]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        return done.stdout + done.stderr

    path, _ = export(full_snapshot(), tmp_path, ["nxstxm"])
    assert "Total number of errors: 0" in validate("--error")
    assert "Total number of errors: 0" in validate("--application", "--error")
    with h5py.File(path, "r+") as file:
        del file["entry1/instrument"]
    assert "Total number of errors: 1" in validate("--application", "--error")


def test_maps_that_pyxrf_saved(tmp_path):
    from pyxrf.model.fileio import save_fitdata_to_hdf
    from pyxrf.model.load_data_from_db import save_data_to_hdf5

    for index, energy_ev in enumerate(IRON_EV):
        scan = {
            "det_sum": np.zeros((5, 7, 8), np.float32),
            "pos_names": ["x_pos", "y_pos"],
            "pos_data": np.array([X_UM, Y_UM]),
            "scaler_names": ["i0", "time"],
            "scaler_data": np.dstack([BEAM[index], np.ones((5, 7))]),
        }
        metadata = {"instrument_mono_incident_energy": energy_ev / 1000, "param_fast_axis_units": "um"}
        path = save_data_to_hdf5(str(tmp_path / f"scan2D_{index}.h5"), scan, metadata=metadata)
        save_fitdata_to_hdf(path, {"Ca_K": COUNTS[0], "Fe_K": COUNTS[index], "elastic": BEAM[0]})
    stack = read_stack(tmp_path)
    np.testing.assert_array_equal(stack.data, COUNTS)
    np.testing.assert_array_equal(stack.i0, BEAM)
    assert (stack.energy_ev.tolist(), stack.pixel_um) == (IRON_EV.tolist(), (0.2, 0.1))


def test_zeiss_transmission_is_that_of_txrm2tiff(tmp_path):
    from txrm2tiff import open_txrm

    ours = read_stack(path := write_zeiss(tmp_path, reference=BEAM[0]))
    with open_txrm(path) as theirs:
        np.testing.assert_allclose(ours.data / ours.flat * 100, theirs.apply_internal_reference(), rtol=1e-6)
        np.testing.assert_array_equal(ours.energy_ev, theirs.energies)

"""Damaged stacks are read rightly or refused in one line, quickly and in little memory."""

import struct
import time
import tracemalloc

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from beamline_analysis.data import InputError
from beamline_analysis.formats import read_stack, write_result
from support import beamline_files as beamlines
from support import files

pytestmark = pytest.mark.filterwarnings("ignore:.*invalid escape sequence")  # In a package that txrm2tiff imports.

# Far above the 0.05 s and 1 MB that a sound file takes. The time is the processor's, so a busy machine does not count.
CAP_S, CAP_BYTES = 5, 50e6


def write_zarr(folder):
    group = zarr.open_group(folder, mode="w")
    group.create_array("images", data=files.COUNTS)
    group.create_array("energy", data=files.ENERGY_EV)
    return folder


def write_own(folder):
    write_result(folder / "result.h5", files.full_snapshot())
    return folder / "result.h5"


WRITERS = {
    "hdr": files.write_sdf,
    "ncb": files.write_ncb,
    "exchange": files.write_exchange,
    "nxstxm": files.write_nxstxm,
    "pystxmcontrol": beamlines.write_pystxm,
    "nxdata": beamlines.write_nxdata,
    "fxi": beamlines.write_fxi,
    "pyxrf": beamlines.write_pyxrf,
    "xrf-maps": beamlines.write_xrf_maps,
    "tiff": beamlines.write_ome,
    "zeiss": lambda folder: beamlines.write_zeiss(folder, reference=beamlines.BEAM[0]),
    "zarr": write_zarr,
    "result": write_own,
}


@pytest.fixture(scope="module", params=WRITERS)
def sound(request, tmp_path_factory):
    """A stack's path, the file of it to damage, and what it holds."""
    path = WRITERS[request.param](tmp_path_factory.mktemp("stack"))
    victim = (
        path if path.is_file() else min(file for file in path.rglob("*") if file.is_file() and file.suffix != ".json")
    )
    return path, victim, read_stack(path)


@settings(max_examples=12)
@given(seed=st.integers(0, 2**32))
def test_a_damaged_stack_is_read_rightly_or_refused(sound, seed):
    path, victim, whole = sound
    rng, content = np.random.default_rng(seed), victim.read_bytes()
    where, cut = int(len(content) * rng.random() ** 2), rng.random() < 0.3  # Headers come first.
    junk = rng.bytes(rng.choice([1, 4]))
    victim.write_bytes(content[:where] + (b"" if cut else junk + content[where + len(junk) :]))
    tracemalloc.start()
    began_s = time.process_time()
    try:
        stack, refusal = read_stack(path), None
    except InputError as error:
        stack, refusal = None, str(error)
    finally:
        took_s, peak_bytes = time.process_time() - began_s, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        victim.write_bytes(content)
    assert took_s < CAP_S
    assert peak_bytes < CAP_BYTES
    if refusal:
        assert refusal.startswith(str(victim.parent if path.is_file() else path))
        assert "\n" not in refusal
    elif cut:  # Of a file for each energy, the others are still read.
        kept = np.isin(whole.energy_ev, stack.energy_ev)
        assert kept.all() or f"Left out {victim}" in " ".join(stack.notes)
        np.testing.assert_array_equal(stack.data, whole.data[kept])
    else:  # These formats have no checksums, so a changed number is read as it stands.
        assert np.isfinite(stack.energy_ev).all()
        if stack.data.shape == whole.data.shape and whole.data.tobytes()[:16] in content:
            start = content.index(whole.data.tobytes()[:16])
            if content[start:].startswith(whole.data.tobytes()) and start <= where < start + whole.data.nbytes:
                assert (stack.data != whole.data).sum() <= 3 + np.isnan(whole.data).sum()


def test_a_damaged_detector_is_not_replaced_by_another(tmp_path):
    with h5py.File(path := beamlines.write_pystxm(tmp_path)) as file:
        at = h5py.h5o.get_info(file["entry0/default"].id).addr
    content = path.read_bytes()
    path.write_bytes(content[:at] + bytes(4) + content[at + 4 :])
    with pytest.raises(InputError, match="is damaged"):
        read_stack(path)


def test_a_string_that_claims_a_gigabyte_is_refused_before_hdf5_allocates_it(tmp_path):
    content = bytearray((path := beamlines.write_nxdata(tmp_path)).read_bytes())
    content[content.index(struct.pack("<IQ", len("NXdata"), content.index(b"GCOL"))) + 3] = 0x40
    path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged where it keeps its text"):
        read_stack(path)


@pytest.mark.timeout(60, method="thread")  # No signal interrupts the HDF5 library.
def test_a_heap_that_hdf5_would_read_for_ever_is_refused(tmp_path):
    content = (path := beamlines.write_nxdata(tmp_path)).read_bytes()
    at = content.index(b"GCOL") + 16
    path.write_bytes(content[:at] + bytes(16) + content[at + 16 :])
    with pytest.raises(InputError, match="is damaged where it keeps its text"):
        read_stack(path)

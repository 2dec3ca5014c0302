import pickle
import tracemalloc

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis.data.errors import InputError
from beamline_analysis.formats import open_stack, read_image, read_stack
from beamline_analysis.formats.stacks._xim import read_xim
from support.files import COUNTS, ENERGY_EV, write_exchange, write_ncb, write_nxstxm, write_sdf


def write_tiff(folder):
    described = {"unit": "nm", "axes": "ZYX"}
    tifffile.imwrite(folder / "a.TIF", COUNTS.astype("u2"), imagej=True, resolution=(0.01, 0.005), metadata=described)
    np.savetxt(folder / "a_energies.txt", ENERGY_EV)
    return folder / "a.TIF"


def write_plain(folder):
    with h5py.File(folder / "plain.h5", "w") as file:
        file.update({"scan/images": COUNTS.astype(">u2"), "scan/energy": ENERGY_EV / 1000})
    return folder / "plain.h5"


def write_zarr(folder):
    group = zarr.open_group(folder / "scan.zarr", mode="w")
    group.create_array("images", data=COUNTS, chunks=(1, 2, 7))
    group.create_array("energy", data=ENERGY_EV)
    return folder / "scan.zarr"


WRITERS = [write_sdf, write_ncb, write_exchange, write_nxstxm, write_tiff]


@pytest.mark.parametrize("write", [*WRITERS, lambda folder: write_ncb(folder, -1)])
def test_every_format_gives_the_same_stack(tmp_path, write):
    stack = read_stack(write(tmp_path))
    assert isinstance(stack.data, np.ndarray)
    np.testing.assert_array_equal(stack.data, COUNTS)
    np.testing.assert_array_equal(stack.energy_ev, ENERGY_EV)
    assert (stack.pixel_um, stack.signal, stack.i0) == ((0.2, 0.1), None, None)
    assert stack.dwell_s == (None if write in (write_exchange, write_tiff) else 0.002)


@pytest.mark.parametrize("write", [write_exchange, write_nxstxm, write_plain, write_zarr])
def test_open_stack_leaves_images_on_disk(tmp_path, write):
    stack = open_stack(write(tmp_path))
    assert (stack.data.shape, stack.data.ndim, stack.energy_ev.tolist()) == (COUNTS.shape, 3, ENERGY_EV.tolist())
    sent = pickle.dumps(list(stack.frames())[2].data)
    image = pickle.loads(sent)
    assert len(sent) < 1000
    assert (image.shape, image.ndim, image.dtype) == ((5, 7), 2, image[:].dtype)
    for key in (np.s_[1:3], np.s_[3:99], np.s_[4:2], np.s_[::2, 1:4], np.s_[::-1], np.s_[-1]):
        np.testing.assert_array_equal(image[key], COUNTS[2][key])
    np.testing.assert_array_equal(np.asarray(stack.data[-1]), COUNTS[-1])
    np.testing.assert_array_equal(np.asarray(stack.data), COUNTS)


def test_a_bare_zarr_array_takes_given_energies(tmp_path):
    zarr.create_array(tmp_path / "bare", data=COUNTS)
    np.testing.assert_array_equal(read_stack(tmp_path / "bare", ENERGY_EV).data, COUNTS)


def test_a_huge_stack_opens_but_is_not_loaded(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", (4, 40_000, 40_000), "f4", chunks=(1, 16, 4000), fillvalue=3)
    tracemalloc.start()
    try:
        rows = open_stack(tmp_path / "huge.h5", ENERGY_EV).data[1][100:104]
        with pytest.raises(InputError, match=r"huge\.h5: claims .* past the limit of 16 GB"):
            read_stack(tmp_path / "huge.h5", ENERGY_EV)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(rows, np.full((4, 40_000), 3))


def test_headers_that_claim_too_much_are_refused(tmp_path):
    path = write_ncb(tmp_path)
    path.with_suffix(".dat").write_text("900000 900000 1\n0 1\n0 1\n4\n")
    with pytest.raises(InputError, match="past the limit"):
        read_stack(path)
    with tifffile.TiffFile(path := write_tiff(tmp_path), mode="r+") as file:
        for page in file.pages:
            page.tags["ImageWidth"].overwrite(2**31)
    with pytest.raises(InputError, match=r"a\.TIF"):
        read_stack(path)


def test_channels_regions_and_monitors_of_a_header(tmp_path):
    beam = np.broadcast_to(1000.0 + np.arange(4)[:, None, None], COUNTS.shape)
    path = write_sdf(tmp_path, {"RingCurrent": beam - 700, "PMT": COUNTS, "TEY": 2 * COUNTS}, regions=2)
    stack = read_stack(path, region=1)
    np.testing.assert_array_equal(stack.data, COUNTS + 1)
    assert (stack.ring_current_ma.tolist(), stack.i0, list(stack.channels)) == ([301, 302, 303, 304], None, ["TEY"])
    np.testing.assert_array_equal(read_stack(path, channel="tey").data, 2 * COUNTS)
    with pytest.raises(InputError, match="no channel 'XRF'; choose from RingCurrent, PMT, TEY"):
        read_stack(path, channel="XRF")
    np.testing.assert_array_equal(read_stack(write_sdf(tmp_path, {"PMT": COUNTS, "I0": beam})).i0, beam)
    assert read_stack(write_sdf(tmp_path, {"PMT": COUNTS, "I0": 0 * beam})).i0 is None


def test_an_aborted_stack_keeps_what_was_measured(tmp_path):
    path = write_sdf(tmp_path, taken=3)
    last = tmp_path / "scan_a002.xim"
    last.write_bytes(last.read_bytes()[:70])
    stack = read_stack(tmp_path)
    assert stack.energy_ev.tolist() == ENERGY_EV[:3].tolist()
    np.testing.assert_array_equal(stack.data[2], np.where(np.arange(5)[:, None] < 2, COUNTS[2], np.nan))
    assert "Only 3 of the header's 4 frames" in stack.notes[0]
    (tmp_path / "scan_a001.xim").write_bytes(last.read_bytes())
    with pytest.raises(InputError, match=r"scan_a001\.xim: has 2 full rows"):
        read_stack(path)


def test_falling_axes_and_a_varying_dwell_are_converted(tmp_path):
    gain = np.array([1, 1, 0.5, 0.5])[:, None, None]
    stack = read_stack(write_sdf(tmp_path, y_step=-0.2, dwells=(2, 4)))
    np.testing.assert_array_equal(stack.data, COUNTS[:, ::-1] * gain)
    assert (stack.pixel_um, stack.dwell_s, len(stack.notes)) == ((0.2, 0.1), 0.002, 2)
    path = write_nxstxm(tmp_path, x_step=-0.1, count_time=[1, 1, 2, 2])
    with h5py.File(path, "r+") as file:
        file["entry1/counter0/sample_y"][:] *= -1
    np.testing.assert_array_equal(open_stack(path).data[3][1:3], COUNTS[3, ::-1, ::-1][1:3] / 2)


@given(
    st.lists(st.floats(-10, 2e9) | st.floats(0, 1e4), min_size=6, max_size=6),
    st.sampled_from(["%d", "%.1f", "%.6f", "%.8f", "%.9f", "%g", "%.3e", "%12.3f"]),
)
def test_images_parse_as_numpy_parses_them(tmp_path_factory, values, number):
    path = tmp_path_factory.getbasetemp() / "image.xim"
    np.savetxt(path, np.reshape(values, (2, 3)), number, "\t")
    np.testing.assert_allclose(read_xim(path, 3), np.loadtxt(path), rtol=1e-7, atol=1e-30)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda text: text[:-4], "truncated"), (lambda text: text[:1] + b"\0\0" + text[3:], "damaged")],
)
def test_a_number_that_lost_digits_is_not_read(tmp_path, damage, cause):
    path, image = write_sdf(tmp_path), tmp_path / "scan_a001.xim"
    image.write_bytes(damage(image.read_bytes()))
    with pytest.raises(InputError, match=rf"scan_a001\.xim: .*{cause}"):
        read_stack(path)


@pytest.mark.parametrize("unit", [b"\xb5m", b"micrometre", b"microns", b""])
def test_spellings_of_the_micrometre(tmp_path, unit):
    path = write_sdf(tmp_path)
    path.write_bytes(path.read_bytes().replace(b'"um"', b'"%s"' % unit))
    assert read_stack(path).pixel_um == (0.2, 0.1)


def test_imagejs_signed_images_lose_their_offset(tmp_path):
    calibration = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    tifffile.imwrite(tmp_path / "a.tif", COUNTS.astype("u2") + 32768, imagej=True, metadata=calibration)
    np.testing.assert_array_equal(read_stack(tmp_path / "a.tif", ENERGY_EV).data, COUNTS)


@pytest.mark.parametrize("names", [("700", "707p5", "707p75", "720"), ("0,7", "0,7075", "0,70775", "0,72")])
def test_images_that_are_named_by_energy_are_paired_by_name(tmp_path, names):
    for name, image in zip(names, COUNTS, strict=True):
        tifffile.imwrite(tmp_path / f"Fe2O3_{name}.tif", image)
    stack = read_stack(tmp_path, [720, 707.76, 707.51, 700])
    np.testing.assert_array_equal(stack.data, COUNTS)
    assert stack.energy_ev.tolist() == [700, 707.51, 707.76, 720]
    assert "paired them by name" in stack.notes[-1]


def test_the_ring_current_is_never_taken_for_i0(tmp_path):
    stack = read_stack(write_nxstxm(tmp_path))
    assert (stack.i0, stack.ring_current_ma.tolist()) == (None, [400, 399, 398, 397])
    np.testing.assert_array_equal(stack.channels["counter1"], 2 * COUNTS)
    assert read_stack(write_nxstxm(tmp_path, " ")).i0 is None
    assert read_stack(write_nxstxm(tmp_path, "counts")).i0[:, 0, 0].tolist() == [400, 399, 398, 397]


@pytest.mark.parametrize(
    ("white", "real"), [([1000, 990, 980, 970], True), ([1] * 4, False), ([1000] * 4, False), ([1, 2, 3, 4], False)]
)
def test_only_a_real_white_spectrum_is_i0(tmp_path, white, real):
    stack = read_stack(write_exchange(tmp_path, white))
    assert stack.i0.tolist() == white if real else stack.i0 is None and "Ignored" in stack.notes[0]


def test_tiff_folders_and_appended_pages(tmp_path):
    (tmp_path / "images").mkdir()
    for name, image in zip(["e2", "e9.25", "e9.5", "e10"], COUNTS, strict=True):
        tifffile.imwrite(tmp_path / "images" / f"{name}.tif", image)
        tifffile.imwrite(tmp_path / "pages.tif", image, append=True)
    for name in ("images", "pages.tif"):
        np.testing.assert_array_equal(read_stack(tmp_path / name, ENERGY_EV).data, COUNTS)
    np.testing.assert_array_equal(read_image(tmp_path / "images/e2.tif"), COUNTS[0])
    with pytest.raises(InputError, match="holds 4 images"):
        read_image(tmp_path / "pages.tif")
    with pytest.raises(InputError, match="--stack-energies"):
        read_stack(tmp_path / "pages.tif")
    with pytest.raises(InputError, match="4 frames but the energy list has 3 values"):
        read_stack(tmp_path / "pages.tif", ENERGY_EV[:3])


def test_the_wrong_kind_of_file_is_named(tmp_path):
    tifffile.imwrite(tmp_path / "photo.tif", np.zeros((5, 7, 3), "u1"))
    (tmp_path / "notes.txt").write_text("1 2\n")
    (tmp_path / "text.h5").write_text("1 2\n")
    line_scan = write_sdf(tmp_path)
    line_scan.write_text(line_scan.read_text().replace("Image Scan", "Line Scan"))
    causes = {"photo.tif": "grey", "notes.txt": "kind of stack", "text.h5": "not an HDF5", "scan.hdr": "Line Scan"}
    for name, cause in {**causes, "absent.tif": "no such file"}.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}"):
            read_stack(tmp_path / name, ENERGY_EV)


def test_public_stacks(data):
    stack = read_stack(data / "fe-l-stxm/71214078.hdr")
    assert (stack.data.shape, stack.pixel_um, stack.i0) == ((123, 125, 125), (0.08, 0.08), None)
    assert stack.dwell_s == pytest.approx(0.433e-3)
    assert stack.ring_current_ma[[0, 1, -1]].tolist() == [333.4, 333.08, 306.38]
    np.testing.assert_allclose(stack.data[60], np.loadtxt(data / "fe-l-stxm/71214078_a060.xim"), rtol=1e-7)
    stack = read_stack(data / "nxstxm/Sample_Stack_2021-03-16_128.hdf5")
    assert (stack.data.shape, stack.pixel_um, stack.dwell_s, stack.i0) == ((4, 50, 50), (0.5, 0.5), 0.01, None)
    with pytest.raises(InputError, match=r"Sample_Line.*sample line spectrum"):
        read_stack(data / "nxstxm/Sample_Line_2021-03-16_096.hdf5")
    assert {read_image(path).shape for path in data.glob("fe-k-phases/SUM*")} == {(160, 160)}

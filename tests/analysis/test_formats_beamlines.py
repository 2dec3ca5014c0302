"""Stacks as the beamlines' own programs write them."""

import h5py
import numpy as np
import pytest
import tifffile
import zarr

from beamline_analysis import AnalysisOptions, analyze
from beamline_analysis.data import InputError
from beamline_analysis.formats import open_stack, read_channel, read_i0, read_stack
from support.beamline_files import (
    BEAM,
    IRON_EV,
    X_UM,
    Y_UM,
    write_fxi,
    write_nxdata,
    write_ome,
    write_pystxm,
    write_pyxrf,
    write_xrf_maps,
    write_zeiss,
)
from support.files import COUNTS, ENERGY_EV, write_exchange, write_ncb, write_nxstxm, write_sdf

pytestmark = pytest.mark.filterwarnings("ignore:.*invalid escape sequence")  # In a package that txrm2tiff imports.


def assert_stack(stack, data=COUNTS, energy_ev=ENERGY_EV, pixel_um=(0.2, 0.1)):
    np.testing.assert_allclose(stack.data, data, rtol=1e-6)
    np.testing.assert_allclose(stack.energy_ev, energy_ev, rtol=1e-12)
    assert stack.pixel_um == (pixel_um and pytest.approx(pixel_um))


def absorbance(stack):
    return np.array(analyze(stack, options=AnalysisOptions(align=False, components=0)).images)


def rewrite(path, **datasets):
    with h5py.File(path, "r+") as file:
        group = file[next(name for name in ("exchange", "entry1/counter0") if name in file)]
        for name, values in datasets.items():
            group.pop(name, None)
            group[name] = values
    return path


def said(stack):
    return " ".join(stack.notes)


@pytest.mark.parametrize(
    ("y", "x", "pixel_um", "note"),
    [
        (0.05, 0.05, (0.05, 0.05), "took it as um"),
        (5e-5, 5e-5, None, "gives 5e-05 with no unit"),  # mm, or m
        (200, 200, None, "gives 200 with no unit"),  # nm
        (1, 1, None, "only count the pixels"),
    ],
)
def test_a_length_without_a_unit_is_plausible_or_left_out(tmp_path, y, x, pixel_um, note):
    stack = read_stack(rewrite(write_nxstxm(tmp_path), sample_y=y * np.arange(5), sample_x=x * np.arange(7)))
    assert_stack(stack, pixel_um=pixel_um)
    assert note in said(stack)


@pytest.mark.parametrize(
    ("time", "unit", "dwell_s"),
    [
        (0.01, "", 0.01),
        (2, "", 0.002),
        (0.5, "", None),
        (2, "s", 2),
        (0.5, "msec", 5e-4),
        (50, "µs", 5e-5),
        (2, "V", None),
    ],
)
def test_a_dwell_is_in_its_unit_or_the_only_plausible_one(tmp_path, time, unit, dwell_s):
    with h5py.File(path := write_nxstxm(tmp_path, count_time=[time]), "r+") as file:
        file["entry1/counter0/count_time"].attrs["units"] = unit
    stack = read_stack(path)
    assert (stack.dwell_s, "Left out the dwell" in said(stack)) == (dwell_s, dwell_s is None)


@pytest.mark.parametrize(
    "kind",
    [{}, {"name": "renamed.h5"}, {"scan_type": "Spiral Image"}, {"scan_type": "sample image stack"}, {"version": 2.1}],
)
def test_pystxmcontrol(tmp_path, kind):
    stack = read_stack(write_pystxm(tmp_path, **kind))
    assert_stack(stack)
    assert stack.dwell_s == 0.0005


def test_pystxmcontrols_other_detectors_aborted_scans_and_other_scans(tmp_path):
    assert_stack(read_stack(write_pystxm(tmp_path), channel="adc"), 2 * COUNTS)
    stack = read_stack(write_pystxm(tmp_path, counts=COUNTS * (ENERGY_EV < 708)[:, None, None]))
    assert_stack(stack, COUNTS[:2], ENERGY_EV[:2])
    np.testing.assert_array_equal(stack.channels["adc"], 2 * COUNTS[:2])
    for scan_type in ("Focus", "Line Spectrum", "OSA Image"):
        with pytest.raises(InputError, match=f"is a '{scan_type}'"):
            read_stack(write_pystxm(tmp_path, scan_type=scan_type))


@pytest.mark.parametrize(
    ("numbers", "logged"), [([2, 9, 10, 1200], True), ([1, 2, 3, 4], True), ([1, 2, 3, 4], False), ([1, 2], True)]
)
def test_a_header_with_its_own_frame_numbers(tmp_path, numbers, logged):
    path = write_sdf(tmp_path, taken=len(numbers))
    for frame, number in reversed(list(enumerate(numbers))):
        (tmp_path / f"scan_a{frame:03d}.xim").rename(tmp_path / f"scan_a{number:03d}.xim")
        log = f"Image{number:03d}_0 = {{StorageRingCurrent = {500 - frame}; Energy = {ENERGY_EV[frame] + 0.02};}};\n"
        path.write_text(path.read_text() + log * logged)
    stack = read_stack(path)
    assert_stack(stack, COUNTS[: len(numbers)], ENERGY_EV[: len(numbers)])
    assert not logged or stack.ring_current_ma.tolist() == [500, 499, 498, 497][: len(numbers)]


@pytest.mark.parametrize("order", [(1, 2, 0), (2, 1, 0), (0, 1, 2)])
@pytest.mark.parametrize("width", [7, 5])
def test_a_position_for_each_pixel_tells_the_axes(tmp_path, order, width):
    jitter = np.random.default_rng(0).normal(0, 0.002, (2, 5, 7))
    y, x = (at[:, :width].T if order[0] == 2 else at[:, :width] for at in (Y_UM + jitter[0], 40 - X_UM + jitter[1]))
    stack = read_stack(rewrite(write_exchange(tmp_path), data=COUNTS[..., :width].transpose(order), y=y, x=x))
    np.testing.assert_array_equal(stack.data, COUNTS[..., :width][..., ::-1])
    assert stack.pixel_um == pytest.approx((0.2, 0.1), rel=0.02)


def test_an_energy_axis_as_long_as_another_is_told_by_the_flats_or_noted(tmp_path):
    cube = COUNTS[:, :, :4]
    with h5py.File(path := tmp_path / "cube.h5", "w") as file:
        file.create_group("exchange").update(data=cube, energy=ENERGY_EV)
    assert read_stack(path).notes == ("Several axes of (4, 5, 4) fit the energies; took axis 2, counted from 0.",)
    with h5py.File(path, "r+") as file:
        file["exchange/data_white"] = 2 * cube[:2]
    np.testing.assert_array_equal((stack := read_stack(path)).data, cube)
    assert not stack.notes


def test_images_past_a_headers_energies_are_noted(tmp_path):
    path = write_sdf(tmp_path)
    (tmp_path / "scan_a004.xim").write_bytes((tmp_path / "scan_a000.xim").read_bytes())
    assert read_stack(path).notes == ("Left out the images for which the header lists no energy: 1.",)


def test_the_rows_of_a_serpentine_scan_are_put_in_order(tmp_path):
    data, x = COUNTS.copy(), X_UM.copy()
    data[:, 1::2], x[1::2] = COUNTS[:, 1::2, ::-1], X_UM[1::2, ::-1]
    assert_stack(read_stack(rewrite(write_exchange(tmp_path), data=data.transpose(1, 2, 0), y=Y_UM, x=x)))


def test_flats_and_darks_are_applied_once(tmp_path):
    expected = -np.log((COUNTS - 50) / (BEAM - 50))
    stack = read_stack(write_fxi(tmp_path))
    assert_stack(stack, np.exp(-expected), IRON_EV, (0.02, 0.02))
    np.testing.assert_allclose(absorbance(stack), expected, rtol=1e-5)
    np.testing.assert_allclose(absorbance(open_stack(write_fxi(tmp_path, COUNTS))), expected, rtol=1e-5)
    darks = np.full((3, 5, 7), [[[40]], [[50]], [[60]]])
    path = rewrite(write_exchange(tmp_path), data=COUNTS, data_white=BEAM, data_dark=darks)
    np.testing.assert_allclose(absorbance(read_stack(path)), expected, rtol=1e-5)


def test_fxi_scans_without_flats_or_stopped_early(tmp_path):
    stack = read_stack(write_fxi(tmp_path, COUNTS[:3], np.ones((1, 5, 7))), channel="img_xanes")
    assert_stack(stack, COUNTS[:3], IRON_EV[:3], (0.02, 0.02))
    assert (stack.flat, stack.dark, stack.signal) == (None, None, "transmission")


@pytest.mark.parametrize(
    ("write", "order", "other"),
    [(write_pyxrf, -1, "Cr_K"), (write_xrf_maps, 1, "K"), (lambda folder: write_xrf_maps(folder, 9), 1, "K")],
)
def test_element_maps_give_the_line_whose_edge_is_scanned(tmp_path, write, order, other):
    stack = read_stack(write(tmp_path))
    assert_stack(stack, COUNTS[::order], IRON_EV[::order])
    np.testing.assert_array_equal(stack.i0, BEAM[::order])
    assert (stack.signal, list(stack.channels)) == ("fluorescence", [other])
    np.testing.assert_array_equal(read_stack(tmp_path, channel=other).data, [COUNTS[0]] * 4)
    with pytest.raises(InputError, match="at one energy; give the folder"):
        read_stack(next(tmp_path.iterdir()))


def test_element_maps_without_energies_take_a_list(tmp_path):
    write_xrf_maps(tmp_path, pv="2xfm:m58.VAL")
    assert_stack(read_stack(tmp_path, IRON_EV), energy_ev=IRON_EV)
    with pytest.raises(InputError, match="no energy that varies"):
        read_stack(tmp_path)
    with pytest.raises(InputError, match="does not tell which channel to read; choose from K, Fe"):
        read_stack(tmp_path, IRON_EV + 1200)
    (tmp_path / "2xfm_0001.mda.h5").write_bytes(b"")
    with pytest.raises(InputError, match=r"2xfm_0001\.mda\.h5: is empty"):
        read_stack(tmp_path, IRON_EV)


def test_a_file_that_was_not_fitted_is_named_and_left_out(tmp_path):
    with h5py.File(write_pyxrf(tmp_path, scan_instrument_id="XFM") / "scan2D_98.h5", "r+") as file:
        del file["xrfmap/detsum/xrf_fit"]
    stack = read_stack(tmp_path)
    assert_stack(stack, COUNTS[2::-1], IRON_EV[2::-1], (200, 100))
    assert "scan2D_98.h5: holds spectra but no element maps" in said(stack)


def test_nexus_axes(tmp_path):
    assert_stack(read_stack(path := write_nxdata(tmp_path)))
    with h5py.File(path, "r+") as file:  # Before 2014, the signal bore the attributes.
        group = file["entry/xanes"]
        del group.attrs["signal"], group.attrs["axes"]
        group["Fe"].attrs.update(signal=1, axes="t1_b:t1_a:dcm")
    assert_stack(read_stack(path))
    with h5py.File(path, "r+") as file, h5py.File(tmp_path / "detector.h5", "w") as other:
        file.copy("entry/instrument/xrf/data", other, "images")
        del file["entry/xanes/Fe"]
        file["entry/xanes/Fe"] = h5py.ExternalLink("detector.h5", "images")
        file["entry/xanes"].attrs["signal"] = "Fe"
    assert_stack(read_stack(path))
    (tmp_path / "detector.h5").unlink()
    with pytest.raises(InputError, match="links to a file that is missing"):
        read_stack(path)


def test_ome_tiff_and_ome_zarr(tmp_path):
    assert_stack(read_stack(write_ome(tmp_path)))
    described = {"axes": "ZCYX", "Channel": {"Name": ["Cr", "Fe"]}}
    tifffile.imwrite(path := tmp_path / "two.ome.tif", np.stack([BEAM, COUNTS], 1), metadata=described)
    stack = read_stack(path, ENERGY_EV, channel="Fe")
    assert_stack(stack, pixel_um=None)
    np.testing.assert_array_equal(stack.channels["Cr"], BEAM)
    with pytest.raises(InputError, match="choose from Cr, Fe"):
        read_stack(path, ENERGY_EV)

    axes = [{"name": name} for name in "tcz"] + [{"name": name, "unit": "nanometer"} for name in "yx"]
    scaled = [[{"type": "scale", "scale": [1, 1, 1, 200 * step, 100 * step]}] for step in (1, 2)]
    levels = [{"path": str(level), "coordinateTransformations": steps} for level, steps in enumerate(scaled)]
    group = zarr.open_group(
        tmp_path / "a.zarr", attributes={"ome": {"multiscales": [{"axes": axes, "datasets": levels}]}}
    )
    for level in (0, 1):
        group.create_array(str(level), data=COUNTS[None, None, :, :: level + 1, :: level + 1])
    assert_stack(read_stack(tmp_path / "a.zarr", ENERGY_EV))


def test_a_channel_that_is_a_stack_follows_the_stacks_energies(tmp_path):
    path = write_exchange(tmp_path)
    np.testing.assert_array_equal(read_channel(path, ENERGY_EV[[2, 0, 1, 3]]), COUNTS[[2, 0, 1, 3]])
    for energy_ev, cause in [(None, "give one"), (ENERGY_EV[:3], "the stack has 3"), (IRON_EV, "of the same scan")]:
        with pytest.raises(InputError, match=cause):
            read_channel(path, energy_ev)


def test_i0_as_a_point_scan(tmp_path):
    def scan(*channels):
        listed = ", ".join(f'{{ Name = "{name}"; Unit = "counts";}}' for name in channels)
        definition = f'Type = "NEXAFS Point Scan"; Flags = "Spectra"; Channels = ({len(channels)}, {listed});'
        (tmp_path / "i0.hdr").write_text(f"ScanDefinition = {{ {definition} }};\n")
        return tmp_path / "i0.hdr"

    with pytest.raises(InputError, match=r"has no i0_0\.xsp beside it"):
        read_i0(scan("counter0"))
    np.savetxt(tmp_path / "i0_0.xsp", np.c_[ENERGY_EV, BEAM[:, 0, 0]], delimiter="\t")
    expected = read_i0(tmp_path / "i0_0.xsp")
    assert read_i0(scan("counter0")) == expected
    np.savetxt(tmp_path / "i0_0.xsp", np.c_[ENERGY_EV, [500] * 4, BEAM[:, 0, 0]], delimiter="\t")
    assert read_i0(scan("RingCurrent", "PMT")) == expected
    (tmp_path / "i0_1.xsp").touch()
    with pytest.raises(InputError, match=r"has 2 regions; give the empty one, of i0_0\.xsp, i0_1\.xsp"):
        read_i0(tmp_path / "i0.hdr")
    with pytest.raises(InputError, match="is a NEXAFS Image Scan, not a point scan"):
        read_i0(write_sdf(tmp_path))


def test_a_zeiss_series(tmp_path):
    stack = read_stack(write_zeiss(tmp_path, reference=BEAM[0], Energy=[*ENERGY_EV, 0, 0]))
    assert_stack(stack, pixel_um=(0.03, 0.03))
    assert stack.dwell_s == 0.5
    np.testing.assert_allclose(absorbance(stack), -np.log(2 * COUNTS / BEAM[0]), atol=1e-6)
    images = np.arange(101 * 6).reshape(101, 2, 3)
    np.testing.assert_array_equal(
        read_stack(write_zeiss(tmp_path, images=images, Energy=700 + np.arange(101))).data, images
    )
    with pytest.raises(InputError, match="tomography"):
        read_stack(write_zeiss(tmp_path, Angles=[-60, -20, 20, 60]))


def test_a_folder_of_zeiss_images_and_references(tmp_path):
    for index, energy_ev in enumerate(IRON_EV):  # As SSRL names them.
        ending = f"particle_{energy_ev:07.1f}_eV_001of001.xrm"
        write_zeiss(tmp_path, f"rep01_00_{ending}", COUNTS[index, None], Energy=0)
        name = f"rep01_00000{index}_ref_00_{ending}"
        write_zeiss(tmp_path, name, BEAM[index, None], Energy=0, ExpTimes=0.25, XPosition=300)
    stack = read_stack(tmp_path)
    assert_stack(stack, energy_ev=IRON_EV, pixel_um=(0.03, 0.03))
    np.testing.assert_array_equal(stack.flat, 2 * BEAM)
    (tmp_path / name).rename(tmp_path / "other_7160eV.xrm")
    with pytest.raises(InputError, match="several fields"):
        read_stack(tmp_path)
    (tmp_path / "other_7160eV.xrm").unlink()
    with pytest.raises(InputError, match="no reference image at 7160 eV"):
        read_stack(tmp_path)


def test_a_whole_file_is_not_called_truncated(tmp_path):
    (ncb := write_ncb(tmp_path)).write_bytes(ncb.read_bytes() * 2)
    (tmp_path / "envi.hdr").write_text("ENVI\ndescription = {a cube (raw}\n")
    for name in ("text.tif", "text.txrm"):
        (tmp_path / name).write_text("1 2\n" * 500)
    with h5py.File(write_nxstxm(tmp_path), "r+") as file:
        del file["entry1/counter0/energy"]
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(COUNTS.shape, float)
        layout[:] = h5py.VirtualSource("detector.h5", "data", COUNTS.shape)
        file.create_virtual_dataset("data", layout)
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        data = file.create_dataset(
            "data", (4, 5, 7), "u1", chunks=(4, 5, 7), compression=300, allow_unknown_filter=True
        )
        data.id.write_direct_chunk((0, 0, 0), b"packed")
    causes = {
        "scan.ncb": "different stacks",
        "envi.hdr": "not an STXM header",
        "text.tif": "not a TIFF",
        "text.txrm": "does not begin as a Zeiss",
        "scan.nxs": "has no 'energy'",
        "virtual.h5": "detector.h5, which is missing",
        "packed.h5": "compressed with a filter",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=f"{name}: .*{cause}") as refusal:
            read_stack(tmp_path / name, ENERGY_EV)
        assert "truncated" not in str(refusal.value).removeprefix(str(tmp_path))

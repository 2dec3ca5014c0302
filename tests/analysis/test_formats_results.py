import csv
import hashlib
import json
from dataclasses import asdict, replace

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from beamline_analysis.data.errors import InputError
from beamline_analysis.data.maps import Map
from beamline_analysis.formats import (
    EXPORT_KINDS,
    export,
    read_image,
    read_library,
    read_result,
    read_stack,
    write_result,
)
from beamline_analysis.formats.results import _result as result
from beamline_analysis.formats.results._provenance import Provenance
from support.files import full_snapshot, write_sdf

NAMES = st.lists(st.text(st.sampled_from('aé鉄 =/"\n')), min_size=2, max_size=2, unique=True)


def assert_reads_back(path, snapshot):
    found = asdict(read_result(path))
    assert found.pop("provenance")["options"] == asdict(snapshot.options)
    np.testing.assert_equal(found, asdict(snapshot))


@settings(max_examples=15)
@given(st.integers(0, 99), st.tuples(*[st.integers(1, 6)] * 3), NAMES)
def test_a_result_reads_back_as_it_was_written(tmp_path_factory, seed, shape, names):
    path, snapshot = tmp_path_factory.getbasetemp() / "result.h5", full_snapshot(seed, shape, tuple(names))
    write_result(path, snapshot)
    assert_reads_back(path, snapshot)


def test_a_map_that_no_writer_knows_is_stored_exported_and_read_back(tmp_path):
    edge = Map(np.arange(35, dtype="f4").reshape(5, 7), "Edge position", "eV")
    pair = Map(np.ones((2, 5, 7), "f4"), "Pair", axis="side", layers=("left", "right"))
    snapshot = replace(full_snapshot(), more_maps={"maps/edge_ev": edge, "lcf/pair": pair})
    write_result(tmp_path / "result.h5", snapshot)
    assert_reads_back(tmp_path / "result.h5", snapshot)
    written = {path.name: path for path in export(read_result(tmp_path / "result.h5"), tmp_path, ["maps"])}
    np.testing.assert_array_equal(read_image(written["edge_ev.tiff"]), edge.values)
    assert "pair_01_right.tiff" in written


def test_a_result_without_frames_or_fits_reads_back(tmp_path):
    empty = {"energy_ev": np.empty(0), "images": [], "shift_px": np.empty((0, 2)), "mean_spectrum": np.empty(0)}
    absent = dict.fromkeys(["library", "lcf", "nnma", "completed", "change", "pixel_um"])
    snapshot = replace(full_snapshot(), **empty, **absent, notes=(), caveats=())
    write_result(tmp_path / "result.h5", snapshot)
    assert_reads_back(tmp_path / "result.h5", snapshot)


def test_a_large_results_images_are_read_on_demand(tmp_path, monkeypatch):
    monkeypatch.setattr(result, "_LOADED_BYTES", 0)
    write_result(tmp_path / "result.h5", snapshot := full_snapshot())
    np.testing.assert_array_equal(list(read_result(tmp_path / "result.h5").images), snapshot.images)


def test_the_layout_and_the_provenance(tmp_path):
    snapshot, header = full_snapshot(), write_sdf(tmp_path)
    write_result(tmp_path / "out/result.h5", snapshot, uid="1234", inputs=[header])
    with h5py.File(tmp_path / "out/result.h5") as file:
        entry, process = file["entry"], file["entry/process"]
        assert tuple(entry["lcf/phase"].asstr()[:]) == snapshot.lcf.phases
        shapes = {"stack/data": (4, 5, 7), "stack/shift": (4, 2), "lcf/weights": (2, 5, 7), "nnma/spectra": (2, 4)}
        assert {name: entry[name].shape for name in shapes} == shapes
        assert entry["entry_identifier"].asstr()[()] == "1234"
        assert process["version"].asstr()[()][0].isdigit()
        recorded = dict(zip(process["input_path"].asstr(), process["input_sha256"].asstr(), strict=True))
    assert recorded == {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.glob("scan*")}


@pytest.mark.parametrize("read", [read_result, read_stack])
def test_a_newer_format_is_refused(tmp_path, read):
    write_result(tmp_path / "result.h5", full_snapshot())
    with h5py.File(tmp_path / "result.h5", "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match=r"format version 3, newer than 2; upgrade"):
        read(tmp_path / "result.h5")


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    snapshot = full_snapshot()
    write_result(tmp_path / "result.h5", snapshot)
    with pytest.raises(TypeError):
        write_result(tmp_path / "result.h5", replace(snapshot, images=[snapshot.images[0], np.ones((9, 9))]))
    assert [path.name for path in tmp_path.iterdir()] == ["result.h5"]
    np.testing.assert_array_equal(read_result(tmp_path / "result.h5").images, snapshot.images)


@pytest.mark.parametrize("pixel_um", [(0.2, 0.1), None])
@pytest.mark.parametrize("kind", ["nxstxm", "exchange", "tiff", "result"])
def test_exported_stacks_read_back_as_absorbance(tmp_path, kind, pixel_um):
    snapshot = replace(full_snapshot(), pixel_um=pixel_um)
    write_result(tmp_path / "result.h5", snapshot)
    stack = read_stack(tmp_path / "result.h5" if kind == "result" else export(snapshot, tmp_path, [kind])[0])
    np.testing.assert_array_equal(stack.data, snapshot.images)
    np.testing.assert_array_equal(stack.energy_ev, snapshot.energy_ev)
    assert (stack.signal, stack.pixel_um) == ("absorbance", pixel_um)


def test_maps_and_spectra(tmp_path):
    snapshot = full_snapshot()
    written = export(snapshot, tmp_path, EXPORT_KINDS)
    assert sorted(written) == sorted(path for path in tmp_path.rglob("*") if path.is_file())
    (weights,) = tmp_path.glob("maps/weight_01_G*")
    np.testing.assert_array_equal(read_image(weights), snapshot.lcf.weights[1])
    with tifffile.TiffFile(weights) as file:
        assert (file.pages[0].resolution, file.imagej_metadata["unit"]) == ((10, 5), "um")
    with (tmp_path / "spectra.csv").open(encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    assert header == ["energy (eV)", "mean", "'=1+1", snapshot.nnma.names[1]]
    np.testing.assert_array_equal(np.array(rows, float).T[2:], snapshot.nnma.spectra)
    np.testing.assert_equal(read_library(tmp_path / "library.csv").to_json(), snapshot.library.to_json())
    np.testing.assert_allclose(np.loadtxt(tmp_path / "spectra/mean.xdi").T[1], snapshot.mean_spectrum)
    assert "# Element.symbol: Fe\n# Element.edge: K\n" in (tmp_path / "spectra/mean.xdi").read_text()


def test_exports_record_what_made_the_result(tmp_path):
    inputs = [tmp_path / name for name in ("stack.tiff", "stack_energies.txt", "refs/a.txt", "refs/unread/b.txt")]
    inputs[-1].parent.mkdir(parents=True)
    for path in inputs:
        path.write_text(path.name)
    write_result(tmp_path / "result.h5", snapshot := full_snapshot(), uid="1234", inputs=[inputs[0], tmp_path / "refs"])
    export(read_result(tmp_path / "result.h5"), out := tmp_path / "out", EXPORT_KINDS)
    record = json.loads((out / "provenance.json").read_text())
    assert (record["uid"], record["options"]) == ("1234", json.loads(json.dumps(snapshot.options.to_json())))
    assert record["input_sha256"] == {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs[:3]}
    for name, entry in [("stack_nxstxm.hdf5", "entry1"), ("stack_exchange.hdf5", "/")]:
        with h5py.File(out / name) as file:
            assert json.loads(Provenance.read(file[entry]).to_json()) == record
    headers = [(out / "spectra/mean.xdi").read_text()]
    for name in ("stack_absorbance.tiff", "maps/dominant.tiff"):
        with tifffile.TiffFile(out / name) as file:
            headers.append(file.imagej_metadata["Info"])
    for header in headers:
        assert all(part in header for part in (f"beamline-plugin {record['version']}", " 1234\n", '"components": 2'))


def test_an_export_changes_no_file_that_is_there(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    for seed in (0, 1):
        write_result(tmp_path / f"{seed}.h5", full_snapshot(seed), uid=str(seed))
    first, second, out = read_result(tmp_path / "0.h5"), read_result(tmp_path / "1.h5"), tmp_path / "out"
    for _ in range(2):
        export(first, out, ["nxstxm", "exchange", "maps", "xdi"])
    (out / "library.csv").write_text("A user's own")
    before = contents()
    for snapshot, kind, name in [
        (second, "maps", r"weight_00\S+"),
        (second, "tiff", "provenance"),
        (first, "csv", "library"),
    ]:
        with pytest.raises(InputError, match=rf"{name}\.\w+ exists and holds something else"):
            export(snapshot, out, [kind])
    assert contents() == before


def test_an_unknown_export_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="cannot export 'jpeg'; choose from nxstxm"):
        export(full_snapshot(), tmp_path, ["tiff", "jpeg"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("kind", "group"), [("nxstxm", "entry1/absorbance"), ("exchange", "exchange")])
def test_hdf5_exports_hold_the_common_field_and_no_nan(tmp_path, kind, group):
    snapshot = full_snapshot(shape=(5, 6, 9))
    images = np.array(snapshot.images)
    images[1, :1] = images[2, :, -2:] = images[3, 3, 4] = images[4, 1:] = np.nan  # Drift, a dead pixel and an abort.
    path, _ = export(replace(snapshot, images=list(images), shift_px=np.zeros((5, 2))), tmp_path, [kind])
    with h5py.File(path) as file:
        assert np.isfinite(file[group]["data"]).all()
        assert file[group].get("sample_y", file[group].get("y"))[0] == 0.2
        assert file[group].parent["process"].attrs["left_out_ev"] == snapshot.energy_ev[4]
    np.testing.assert_array_equal(read_stack(path).data, images[:4, 1:, :-2])

import json
import re
import subprocess
import sys
import threading

import h5py
import numpy as np
import pytest
import tifffile

from beamline_analysis import analyze, read_library, read_stack
from beamline_analysis.formats import read_result
from beamline_plugin.views.names import brief, share_text
from benchmarks.validation._maker import write_replay
from support import toy
from support.raw_scans import Style
from support.twins import iron_twin, sixteen_ev

COMMAND = [sys.executable, "-m", "beamline_plugin"]


@pytest.fixture
def files(cli, tmp_path):
    """A small simulated stack and its references, as a user would have them."""
    library, stack = toy.library(), toy.fluorescence()
    np.savetxt("refs.csv", np.c_[library.energy_ev, library.spectra.T], delimiter=",", comments="",
               header=",".join(["energy", *library.names]))  # fmt: skip
    np.savetxt("energies.txt", stack.energy_ev)
    tifffile.imwrite("stack.tiff", stack.data)
    tifffile.imwrite("cr.tiff", stack.data[-1])
    np.savetxt("i0.txt", [[200, 1e7], [8000, 1e7]])
    return ["stack.tiff", "--stack-energies", "energies.txt", "--references", "refs.csv"]


def summary(folder="results"):
    with open(f"{folder}/summary.json") as file:  # noqa: PTH123
        return json.load(file)


def test_help_imports_nothing_heavy():
    script = "import sys, beamline_plugin.cli; print({'numpy', 'bluesky', 'rich', 'tiled'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_demo_matches_the_truth_and_its_uid_gives_the_same_result(cli, tmp_path):
    printed = cli("scan", "--sim", "fe")
    assert float(printed.split("particle pixels (")[1].split("%")[0]) > 95
    live = summary()
    assert len(live["energy_ev"]) == 16
    assert live["measured_fraction"] == pytest.approx(16 / live["n_full"])
    assert (tmp_path / "results/report.png").stat().st_size > 50_000
    cli("analyze", live["uid"][:8], "--out", "again")
    with h5py.File("results/result.h5") as first, h5py.File("again/result.h5") as second:
        for name in ("stack/energy", "stack/data", "stack/shift", "lcf/weights", "lcf/dominant", "nnma/maps"):
            np.testing.assert_array_equal(first["entry"][name], second["entry"][name])
    label, largest = next(iter(live["composition"].items()))
    assert live["uid"] in (listed := cli("list"))
    assert f"{brief(label)} {share_text(**largest)}" in listed


def test_the_columns_of_a_raw_scan_can_be_named(cli, files, tmp_path):
    (tmp_path / "raw.dat").write_text(Style("# energy front back", "e i0 it", "").text())
    took = "Took ln(front/back) as the absorption: raw."
    assert took in cli("select", "raw.dat", "--columns", "ln(front/back)", "--method", "uniform")
    assert took in cli("scan", "--sim", "fe", "--dry-run", "--references", "raw.dat", "--columns", "raw=ln(front/back)")


def test_select_writes_the_energies_and_advises(cli, files, tmp_path):
    printed = cli("select", "refs.csv", "--n-energies", 7, "--force", 7101.5, "--out", "e.txt", "--plot", "e.png")
    energies = np.loadtxt("e.txt")
    assert len(energies) == 7
    assert 7101.5 in energies
    assert "degrees of freedom" in printed
    assert (tmp_path / "e.png").exists()
    assert "0 degrees of freedom" in cli("select", "refs.csv", "--pick", "metal", "--plot", "one.png")
    assert "list: 7 of 7" in cli("select", "refs.csv", "--energies", "e.txt")
    assert "optimal: " in cli("select", "refs.csv", "--target-error", 0.1, "--counts", 1e4, "--out", "e.txt")
    np.testing.assert_array_equal(np.loadtxt("e.txt.earlier"), energies)


@pytest.mark.parametrize("fit", ["pooled", "nnls", "lasso"])
def test_analyze_a_file_and_export_it(cli, files, tmp_path, fit):
    assert "looks like fluorescence" in cli("analyze", *files, "--fit", fit, "--components", 3, "--clusters", "angle")
    result = read_result("results/result.h5")
    assert toy.wrong(result.lcf, toy.weights()) < 0.05
    assert (result.lcf.method, len(result.nnma.maps)) == (fit, 3)
    assert tifffile.imread("results/clusters.tiff").shape == (4, 48, 70)
    cli("export", "results/result.h5", "maps")
    np.testing.assert_array_equal(tifffile.imread("exports/maps/weight_00_metal.tiff"), result.lcf.weights[0])


def test_a_replay_without_references_gives_nnma_and_takes_a_list_near_its_energies(cli, files):
    np.savetxt("wanted.txt", [7.1043, 7.118, 7.128, 7.135, 7.175])
    assert "moved by up to 0.30 eV" in cli("scan", "--replay", *files[:3], "--energies", "wanted.txt")
    result = read_result("results/result.h5")
    assert result.energy_ev.tolist() == [7104, 7118, 7128, 7135, 7175]
    assert result.lcf is None
    assert result.nnma.maps.shape[1:] == (48, 70)
    assert summary()["measured_fraction"] == pytest.approx(5 / 14)
    assert "looks like fluorescence" in summary()["notes"][0]
    uid = summary()["uid"]
    with pytest.raises(SystemExit, match="every reading is masked"):
        cli("analyze", uid, "--reset", "--channel", "Cr=cr.tiff", "--align-channel", "Cr", "--saturation", 0)


def test_a_dry_run_leaves_nothing_behind(cli, tmp_path):
    printed = cli("scan", "--sim", "carbon", "--n-energies", 9, "--dry-run")
    assert "Energies: 9 of" in printed
    assert "Relative dose" in printed
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_stopped_scan_is_resumed_from_its_uid_alone_and_watched(cli, files):
    arguments = ["scan", "--replay", *files, "--n-energies", "8", "--seed", "5"]
    with subprocess.Popen([*COMMAND, *arguments, "--speed", "40"], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "2 of 8" in line or "3 of 8" in line)
        process.terminate()
        error = process.stderr.read()
    assert process.returncode == 1
    assert "Traceback" not in error
    uid = error.split("--resume ")[1].strip()
    assert summary()["state"] == "interrupted"

    cli("scan", "--resume", uid)
    assert (summary()["state"], len(summary()["energy_ev"])) == ("finished", 8)
    with pytest.raises(SystemExit, match="has all its frames"):
        cli("scan", "--resume", uid)
    cli("watch", "--once", "--out", "watched", "--components", 0, "--channel", "Cr=cr.tiff")
    watched = read_result("watched/result.h5")
    assert (watched.options.seed, watched.nnma) == (5, None)
    np.testing.assert_array_equal(watched.lcf.weights, read_result("results/result.h5").lcf.weights)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("beamline-watch")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("scan", "give one of --sim"),
        ("scan --sim fe --replay stack.tiff", "give one of --sim"),
        ("scan --sim fe --fault drift=3", "give NAME=VALUE for drift_um_per_h"),
        ("scan --sim fe --fault dead_pixels=many", "no usable value"),
        ("scan --sim fe --stack-energies energies.txt", "--stack-energies describes a stack file"),
        ("scan --sim fe --channel Cr=cr.tiff", "'Cr' has shape .48, 70."),
        ("scan --sim fe --align-channel Zn", "no channel 'Zn' to align on; the scan has P, S"),
        ("scan --sim fe --method uniform --n-energies 2", "too few for a fit; take 3 or more"),
        ("scan --replay stack.tiff --image camera", "which a replay lacks"),
        ("scan --sim fe --period 60", "give --repeats"),
        ("scan --sim carbon --i0 i0.txt --dry-run", "times the I0 spectrum"),
        ("scan --replay stack.tiff --stack-energies energies.txt --signal transmission --i0 i0.txt", "times the I0"),
        ("watch --stack-energies energies.txt", "--stack-energies describes a stack file"),
        ("select refs.csv --out refs.csv", "would be overwritten"),
        ("scan --sim carbon --references refs.csv", "outside|range|cover"),
        ("scan --sim fe --out refs.csv/maps", "not a folder"),
        ("scan --sim fe --energies energies.txt --n-energies 3", "leave out --method"),
        ("scan --replay stack.tiff --stack-energies energies.txt --method rfe", "needs references"),
        ("scan --replay stack.tiff --stack-energies energies.txt --nnma-start references", "start from clusters"),
        ("scan --resume abc", "no catalog"),
        ("analyze stack.tiff", "--stack-energies"),
        ("analyze nothing.hdr", "nothing.hdr"),
        ("analyze stack.tiff --stack-energies energies.txt --channel cr.tiff", "NAME=FILE"),
        ("analyze stack.tiff --stack-energies energies.txt --components 99", "from 0 to 32"),
        ("select refs.csv --pick metl", "metal"),
        ("select refs.csv --n-energies 0", "0"),
    ],
)
def test_bad_input_is_one_line_and_no_scan(cli, files, tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=f"^Error: .*({message}).*$"):
        cli(*arguments.split())
    assert not (tmp_path / "catalog").exists()


def test_measured_stxm_at_16_of_123_energies(cli, data):
    folder = data / "fe-l-stxm"
    references = [folder / "reduced.t", folder / "oxidized.t"]
    cli("scan", "--replay", folder / "71214078.hdr", "--references", references[0], "--references", references[1])
    result, stack = read_result("results/result.h5"), read_stack(folder / "71214078.hdr")
    assert summary()["measured_fraction"] == pytest.approx(16 / 123)
    frames = np.abs(stack.energy_ev[:, None] - result.energy_ev).argmin(axis=0)
    density = -np.log(stack.data / (0.433 * np.loadtxt(folder / "i0.xsp")[:, 1, None, None]))
    np.testing.assert_allclose(np.nanmean(result.images, axis=(1, 2)), density[frames].mean(axis=(1, 2)), atol=0.03)
    for few, every in zip(result.lcf.weights, analyze(stack, read_library(*references)).lcf.weights, strict=True):
        assert np.corrcoef(few.ravel(), every.ravel())[0, 1] >= 0.95


def test_measured_nanoxanes_says_which_energies_it_leaves_out(cli, data):
    folder = data / "fe-k-nanoxanes"
    inputs = ["--stack-energies", folder / "test_energy.txt", "--references", folder / "test_ref_athena.nor"]
    assert "leaves out 19 of the energies: 7092.6, 7096.0, 7099.2, 7140.0" in cli(
        "analyze", folder / "test_stack.tiff", *inputs
    )


@pytest.mark.slow
def test_a_survey_completes_the_measured_nanoxanes(cli, data):
    path, energies = data / "fe-k-nanoxanes/test_stack.tiff", data / "fe-k-nanoxanes/test_energy.txt"
    cli("scan", "--replay", path, "--stack-energies", energies, "--method", "survey", "--n-energies", 8)
    result, full = read_result("results/result.h5"), read_stack(path, energies).data
    assert len(result.energy_ev) == 8
    assert 8 / 57 < summary()["measured_fraction"] <= 8 / 57 + 0.03
    estimate = np.tensordot(result.completed.spectra.T, result.completed.maps, 1)
    assert np.linalg.norm(estimate - full) / np.linalg.norm(full) <= 0.0183


@pytest.mark.slow
def test_the_simulated_twin_by_rfe_and_adaptively(cli, tmp_path):
    wrong = {"baseline": [], "rfe": [], "adaptive": []}
    for seed in range(3):
        folder, twin = tmp_path / str(seed), iron_twin(seed)
        scores = {"baseline": twin.score_labels(twin.baseline_labels(sixteen_ev(twin)))}
        replay = write_replay(folder, twin.stack, twin.library)
        for method, n_energies in (("rfe", 16), ("adaptive", 8)):
            cli("scan", *replay, "--method", method, "--n-energies", n_energies, "--out", folder / method)
            result = read_result(folder / method / "result.h5")
            assert len(result.energy_ev) <= n_energies
            scores[method] = twin.score(result)
        assert scores["adaptive"].grains_found >= 10
        assert scores["adaptive"].false_grain_pixels <= 100
        for method, score in scores.items():
            wrong[method].append(score.wrong_percent)
    assert np.mean(wrong["rfe"]) <= 1.1 * np.mean(wrong["baseline"])
    assert np.mean(wrong["adaptive"]) <= 3.0


def test_an_offset_a_shift_and_a_group_reach_the_selection_and_the_fit(cli, files):
    library = toy.library()
    early = library.spectra.copy()
    early[0] = np.interp(library.energy_ev + 2, library.energy_ev, early[0])
    np.savetxt("refs.csv", np.c_[library.energy_ev, early.T], delimiter=",", comments="",
               header=",".join(["energy", *library.names]))  # fmt: skip
    np.savetxt("energies.txt", toy.ENERGY_EV + 4)
    told = ["--offset", "4", "--shift", "metal=2", "--group", "oxidised=ferrous+ferric"]
    cli("analyze", *files, *told)
    truth = toy.weights().sum(axis=(1, 2))
    assert {name: entry["share"] for name, entry in summary()["composition"].items()} == pytest.approx(
        {"metal": truth[0] / truth.sum(), "oxidised": 1 - truth[0] / truth.sum()}, abs=0.02
    )
    plain, moved = (
        np.array(re.findall(r"7\d{3}\.\d+", cli("select", "refs.csv", *words)), float) for words in ([], told[:2])
    )
    np.testing.assert_allclose(moved, plain + 4, atol=0.01)

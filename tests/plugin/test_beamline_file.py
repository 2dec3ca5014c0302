import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis import InputError
from beamline_plugin.beamline_file._schema import parse_beamline
from beamline_sim import SimBeamline
from support.processes import ioc

pytestmark = pytest.mark.xdist_group("ioc")

EXAMPLE = Path(__file__).parents[2] / "examples" / "sim-ioc.toml"
TEXT = EXAMPLE.read_text()


def test_the_example_describes_the_simulators_full_scan():
    assert parse_beamline(EXAMPLE).energy.candidates_ev == tuple(SimBeamline("fe").candidates_ev)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("backlash_ev", "backlash", "'energy.backlash' is not a key; choose from backlash_ev"),
        ("[shutter]", "[shuter]", "'shuter' is not a key; choose from shutter"),
        ("minimum = 10", "minimun = 10", "'beam.minimun' is not a key; choose from minimum"),
        ('unit = "eV"', "", "energy.unit is missing"),
        ('unit = "eV"', 'unit = "kev"', "energy.unit is 'kev'; input should be 'eV' or 'keV'"),
        ("[132, 176]", "[132, 0]", r"image.shape\[1\] is 0"),
        ("minimum = 10", "minimum = nan", "beam.minimum is nan"),
        ("minimum = 10", "minimum = true", "beam.minimum is True"),
        ('"SIM:mono"', '"SIM: mono"', "energy.motor is 'SIM: mono'"),
        ('"camera"', '"fly"', r'in \[image\], mode "fly" needs y, x, unit, origin_um, n_points'),
        ("dwell_s = 0.04", "snake = true", "does not use snake"),
        ("[7090, 7110, 4]", "[7110, 7090, 4]", "regions_ev runs backwards"),
        ("[7090, 7110, 4]", "[7090, 7110, 1e-9]", "regions_ev holds over"),
        ("format_version = 1", "format_version = 2", "format_version is 2"),
        ('pv = "SIM:shutter"', 'open_pv = "A"', "give either pv, or open_pv, close_pv and status"),
        ('status = "SIM:shutter:status"', "status_open = 2", "status_open and status_closed go with pv and status"),
        ("[image]", 'unchecked = ["P"]\n[image]', "unchecked has 'P'; choose from image, i0, channels.P"),
        ("open = 1", "open = ", "not TOML.*line"),
    ],
)
def test_an_error_names_the_key(tmp_path, old, new, message):
    (path := tmp_path / "beamline.toml").write_text(TEXT.replace(old, new))
    with pytest.raises(InputError, match=message):
        parse_beamline(path)


@given(st.integers(0, len(TEXT)), st.integers(0, 12), st.text('[]=",.0-x\n', max_size=4))
def test_a_damaged_file_is_read_or_refused_in_one_line(tmp_path_factory, at, length, text):
    (path := tmp_path_factory.getbasetemp() / "damaged.toml").write_text(TEXT[:at] + text + TEXT[at + length :])
    try:
        outcome = parse_beamline(path).energy.unit
    except InputError as error:
        outcome = str(error)
    assert "\n" not in outcome


# libca reads its addresses once in a process, so the client has its own.
CLIENT = """
import os, pickle, signal, sys
sys.modules["epicscorelibs"] = None  # so that pyepics loads its own libca, as it does for users
from pathlib import Path
from bluesky import RunEngine
from beamline_analysis import InputError
from beamline_plans import ScanError, dry_run, energy_stack
from beamline_plugin.beamline_file import read_beamline

def scan(name, energies):
    events = []
    try:
        b = read_beamline(name + ".toml")
        estimate = dry_run(b, energies)
        RE(energy_stack(b.detectors, b.mono, energies, setup=b.setup), {"event": lambda _, e: events.append(e["data"])})
    except (InputError, ScanError) as error:
        estimate = " ".join([str(error), *getattr(error, "__notes__", [])])
    return [event for event in events if "image" in event], estimate

def kill_in_the_move(message):
    if message.command == "set" and message.args == (7199,):
        message.obj.velocity.put(1e-4, wait=True)  # so that the move takes minutes
        RE.loop.call_later(0.3, os.kill, int(sys.argv[1]), signal.SIGKILL)

RE = RunEngine()
results = {name: scan(name, [7180, 7127]) for name in ("camera", "fly", "raster", "misnamed", "misshapen")}
results["limits"] = scan("camera", [7100, 9000])
RE.msg_hook = kill_in_the_move
results["killed"] = scan("impatient", [7100, 7199, 7130])
Path("results.pickle").write_bytes(pickle.dumps(results))
"""


@pytest.fixture(scope="module")
def over_epics(tmp_path_factory):
    """The frames and the dry run, or the error, of each scan of the IOC."""
    folder = tmp_path_factory.mktemp("ioc")
    with ioc("--speed", 5000) as (process, port, env):
        camera = TEXT.replace(":5064", f":{port}")
        grid = 'shape = [2, 3]\ny = "SIM:y"\nx = "SIM:x"\nunit = "um"\norigin_um = [2, 2.2]\nsnake = true'
        raster = camera.replace("shape = [132, 176]", grid).replace("exposure_s = 936", "")
        files = {
            "camera": camera,
            "fly": raster.replace('"camera"', '"fly"\nn_points = "SIM:row:n_points"').replace(":scan:", ":row:"),
            "raster": raster.replace('"camera"', '"raster"').replace(":scan:", ":point:"),
            "misnamed": camera.replace('"SIM:shutter"', '"SIM:shut"').replace(
                "timeout_s = 60", "connect_timeout_s = 2"
            ),
            "misshapen": camera.replace("[132, 176]", "[100, 176]"),
            "impatient": camera.replace("timeout_s = 60", "timeout_s = 3"),
        }
        for name, text in files.items():
            (folder / f"{name}.toml").write_text(text)
        env.pop("PYEPICS_LIBCA", None)
        subprocess.run([sys.executable, "-c", CLIENT, str(process.pid)], cwd=folder, env=env, check=True, timeout=120)
    return pickle.loads((folder / "results.pickle").read_bytes())


@pytest.mark.parametrize(
    ("mode", "pixels"), [("camera", np.s_[:, :]), ("fly", np.s_[40:42, 44:47]), ("raster", np.s_[40:42, 44:47])]
)
def test_the_same_plan_drives_the_ioc(over_epics, mode, pixels):
    frames, estimate = over_epics[mode]
    assert [frame["readback_ev"] for frame in frames] == [7180, 7127], estimate
    specimen = SimBeamline("fe").specimen
    for frame in frames:
        truth = np.tensordot(specimen.library.sample(frame["readback_ev"])[:, 0], specimen.weights, 1)[pixels]
        expected = specimen.counts * (truth + 0.02) * frame["i0"] / 2e6
        assert np.sqrt(np.mean((frame["image"] - expected) ** 2 / expected)) < 2
    assert estimate.n_full == 74


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("misnamed", "shutter.pv is 'SIM:shut', which did not connect"),
        ("misshapen", "holds 23232 values, not 17600"),
        ("limits", "cannot move to 9000"),
    ],
)
def test_a_file_that_does_not_fit_the_beamline_is_refused(over_epics, name, message):
    frames, error = over_epics[name]
    assert frames == []
    assert message in error


def test_an_ioc_killed_in_mid_move_ends_in_a_clear_error_with_the_frames_kept(over_epics):
    frames, error = over_epics["killed"]
    assert [frame["requested_ev"] for frame in frames] == [7100]
    assert "the move of energy to 7199.0" in error
    assert "shutter could not be closed" in error

"""Beamline files on EPICS base's own IOC. Each fault ends in right frames, or a clear error with the shutter closed.

The cases mostly wait, so they all run at once, each on its own copy of the records.
"""

import asyncio
import os
import pty
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest
from bluesky import RunEngine
from bluesky.utils import RunEngineInterrupted

from beamline_analysis.data import BeamlineError
from beamline_plans import energy_stack
from beamline_plugin.beamline_file import read_beamline
from beamline_plugin.beamline_file._channels import Channel
from support.base_ioc import base_ioc
from support.beamlines import Documents
from support.processes import running, until

pytestmark = pytest.mark.xdist_group("base-ioc")

CAMERA = """
format_version = 1
name = "simulated"
addresses = ["ADDRESS"]
timeout_s = 30
connect_timeout_s = 30
[energy]
setpoint = "@energy"
readback = "@energy:RBV"
unit = "eV"
[detector]
trigger = "@cam:Acquire"
image = "@image1:ArrayData"
signal = "fluorescence"
[image]
mode = "camera"
shape = [2, 3]
exposure_s = 0.05
[shutter]
open_pv = "@shutter:Opn-Cmd"
close_pv = "@shutter:Cls-Cmd"
status = "@shutter:Pos-Sts"
open = "Open"
closed = "Not Open"
"""
GRID = 'y = "@y"\nx = "@x"\nunit = "um"\norigin_um = [1, 2]\npixel_um = [1, 1]\ndwell_s = 0.05\nsnake = true'
FLY = CAMERA.replace("exposure_s = 0.05", GRID).replace('"camera"', '"fly"\nn_points = "@n_points"')
FLY = FLY.replace("image1", "row")
BARE = CAMERA.replace("cam:Acquire", "bare:Trigger").replace("image1:ArrayData", "bare:Data").replace("2, 3", "1, 1")
ONE_PV = CAMERA.partition("open_pv")[0] + 'pv = "@shutter"\nopen = "Open"\nclosed = "Close"\n'
WITH_STATUS = ONE_PV + 'status = "@shutter:Pos-Sts"\nstatus_closed = "Not Open"'
ENERGIES = [7010, 7020]
POSITIONS = [[152, 153, 154], [252, 253, 254]]
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def impatient(text):
    return text.replace("\ntimeout_s = 30", "\ntimeout_s = 6")


@cache
def channel(name):
    return Channel(name, 30)


class Bench:
    """One copy of the records, and scans of it."""

    def __init__(self, prefix, address, folder):
        self.prefix, self.address, self.folder, self.documents = prefix, address, folder, Documents()

    def __getitem__(self, name):
        return channel(f"{self.prefix}:{name}").get()

    def __setitem__(self, name, value):
        channel(f"{self.prefix}:{name}").pv.put(value)
        self[name]  # A reading comes after the put.

    def leave_exposing(self):
        self["cam:AcquireTime"], self["cam:Acquire"] = 600, 1
        until(lambda: self["cam:TimeRemaining_RBV"])
        self["cam:AcquireTime"] = 0.05

    def write(self, text):
        if '"fly"' in text:
            self["flies"] = 1
        (path := self.folder / "beamline.toml").write_text(
            text.replace("@", f"{self.prefix}:").replace("ADDRESS", self.address)
        )
        return path

    def scan(self, text, energies=ENERGIES, meanwhile=None, paused=None, when="cam:Acquire"):
        """Return the good frames. `meanwhile(engine)` is called as soon as the PV `when` is set."""
        b, loop = read_beamline(self.write(text)), asyncio.new_event_loop()
        engine = RunEngine(loop=loop, context_managers=[])
        if meanwhile:
            threading.Thread(target=lambda: until(lambda: self[when]) and meanwhile(engine)).start()
        try:
            engine(energy_stack(b.detectors, b.mono, energies, setup=b.setup), self.documents)
        except RunEngineInterrupted:
            paused(engine)
        finally:
            loop.call_soon_threadsafe(loop.stop)
            engine._th.join()
            loop.close()
        assert self["shutter:Pos-Sts"] == 0
        return np.array([event["data"]["image"] for event in self.documents.events() if event["data"]["beam_ok"]])

    def fails(self, text, message):
        with pytest.raises(BeamlineError, match=message) as caught:
            self.scan(text)
        assert "\n" not in str(caught.value)
        assert not any(event["data"].get("beam_ok") for event in self.documents.named("event"))
        assert (self["shutter:Pos-Sts"], self["cam:Acquire"], self["x.VELO"]) == (0, 0, 100)

    @contextmanager
    def command(self, text, **options):
        (self.folder / "energies.txt").write_text("7010\n7020\n7030\n")
        arguments = "scan", "--beamline", self.write(text), "--energies", "energies.txt"
        with running(sys.executable, "-m", "beamline_plugin", *arguments, cwd=self.folder, **options) as process:
            yield process


def expect(frames, energies=ENERGIES, last=65535):
    assert frames.reshape(len(frames), -1).tolist() == [[energy] * 5 + [last] for energy in energies]


@case
def an_image_that_comes_after_the_put_completes_is_waited_for(bench):
    expect(bench.scan(CAMERA))


@case
def a_late_image_without_a_counter_is_known_by_its_time_stamp_and_keeps_its_sign(bench):
    assert bench.scan(BARE).ravel().tolist() == [-10, -20]


@case
def the_file_can_say_that_a_waveform_is_unsigned(bench):
    assert bench.scan(BARE.replace("[image]", "unsigned = true\n[image]"), [7001]).item() == 65535


@case
def a_signed_camera_reads_minus_one(bench):
    bench["image1:DataType_RBV"] = 2
    expect(bench.scan(CAMERA, [7010]), [7010], last=-1)


@case
def a_waveform_too_narrow_for_the_camera_is_refused(bench):
    bench["image1:DataType_RBV"] = 4
    bench.fails(CAMERA, "waveform of int16, too narrow for the detector's int32")


@case
def rows_and_columns_in_the_wrong_order_are_refused(bench):
    bench.fails(CAMERA.replace("2, 3", "3, 2"), "rows of 3 pixels, not 2")


@case
def a_live_view_is_stopped_and_its_mode_put_back(bench):
    bench["cam:ImageMode"], bench["cam:Acquire"] = 2, 1
    expect(bench.scan(CAMERA))
    until(lambda: bench["cam:ImageMode"] == 2)


@case
def an_exposure_that_was_already_running_is_not_taken_for_ours(bench):
    bench.leave_exposing()
    expect(bench.scan(CAMERA))


@case
def a_count_that_repeats_is_known_to_be_new_by_its_counter(bench):
    text = CAMERA.replace("exposure_s = 0.05", GRID).replace('"camera"', '"raster"').replace("2, 3", "1, 2")
    assert bench.scan(text.replace("image1:ArrayData", "Stats1:Total_RBV")).tolist() == [[[7010] * 2], [[7020] * 2]]


@case
def a_detector_may_name_its_own_counter_busy_and_stop(bench):
    own = 'mcs:Start.PROC"\nstop = "@mcs:Stop.PROC"\nbusy = "@cam:Acquire"\ncounter = "@Stats1:ArrayCounter_RBV'
    bench.leave_exposing()
    expect(bench.scan(CAMERA.replace("cam:Acquire", own), [7010]), [7010])


@case
def a_disabled_plugin_is_an_error(bench):
    bench["image1:EnableCallbacks"] = 0
    bench.fails(impatient(CAMERA), "image1:ArrayData had no new value")


@case
def a_monitor_that_does_not_change_is_an_error_unless_the_file_allows_it(bench):
    text = BARE.replace("[image]", 'i0 = "@bare:constant"\n[image]')
    bench.fails(impatient(text), "bare:constant had no new value")
    bench.documents.clear()
    bench.scan(text.replace("[image]", 'unchecked = ["i0"]\n[image]'), [7010])
    assert bench.documents.column("i0") == [5]


@case
def an_exposure_that_never_ends_is_stopped(bench):
    bench["cam:AcquireTime"] = 600
    bench.fails(impatient(CAMERA), "exposure of detector did not finish in 6.5 s")


@case
def an_abort_stops_the_detector(bench):
    bench["cam:AcquireTime"] = 600
    assert not bench.scan(CAMERA, meanwhile=RunEngine.request_pause, paused=RunEngine.abort).size
    assert bench["cam:Acquire"] == 0


@case
def a_pause_stops_the_detector_and_the_frame_is_taken_again(bench):
    def resume(engine):
        until(lambda: not (bench["cam:Acquire"] or bench["shutter:Pos-Sts"]))
        bench["cam:AcquireTime"] = 0.05
        engine.resume()

    bench["cam:AcquireTime"] = 600
    expect(bench.scan(CAMERA, meanwhile=RunEngine.request_pause, paused=resume))


@case
def a_trigger_that_refuses_puts_is_an_error(bench):
    bench["cam:Acquire.DISP"] = 1
    bench.fails(CAMERA, "cam:Acquire refuses puts")


@case
def a_shutter_that_refuses_puts_is_an_error(bench):
    bench["shutter.DISP"] = 1
    bench.fails(ONE_PV, "shutter refuses puts")


@case
def a_shutter_of_one_pv_is_open_when_its_status_says_so(bench):
    expect(bench.scan(WITH_STATUS))


@case
def a_shutter_without_a_permit_is_an_error(bench):
    bench["shutter:permit"] = 0
    bench.fails(impatient(CAMERA), "Pos-Sts still reads 'Not Open'")


@case
def a_shutter_that_is_still_opening_at_an_abort_is_closed(bench):
    until(lambda: not bench["shutter:blade.DLYA"])
    bench["shutter:blade.ODLY"], bench["cam:AcquireTime"] = 1, 600
    bench.scan(CAMERA, meanwhile=RunEngine.request_pause, paused=RunEngine.abort, when="shutter")
    assert bench["shutter"] == 0


@case
def an_interlock_during_the_image_spoils_it(bench):
    def trip(engine):
        bench["shutter:permit"] = 0
        until(lambda: not bench["shutter:Pos-Sts"])
        bench["shutter:permit"], bench["image1:EnableCallbacks"] = 1, 1
        bench["image1:ArrayData"] = [0] * 6
        bench["image1:ArrayCounter_RBV"] = 100

    bench["image1:EnableCallbacks"] = 0  # which holds the first image back until the interlock has acted
    expect(bench.scan(CAMERA, [7010], meanwhile=trip, when="cam:TimeRemaining_RBV"), [7010])
    assert bench.documents.column("beam_ok") == [0, 1]


@case
def a_state_that_the_shutter_lacks_is_refused(bench):
    bench.fails(CAMERA.replace("Not Open", "Closed"), "shutter.closed is 'Closed'.*choose from 'Not Open', 'Open'")


@case
def an_energy_unit_that_the_ioc_contradicts_is_refused(bench):
    bench.fails(CAMERA.replace('"eV"', '"keV"'), "energy.unit is 'keV', but the EGU of .*:energy is 'eV'")
    assert bench["energy"] == 7000


@case
def a_stage_unit_that_the_ioc_contradicts_is_refused(bench):
    bench.fails(FLY.replace('"um"', '"mm"'), "image.unit is 'mm', but the EGU of .*:y is 'um'")


@case
def a_slow_energy_is_waited_for(bench):
    bench["energy:step"] = 1
    expect(bench.scan(CAMERA))


@case
def an_energy_that_never_arrives_is_an_error(bench):
    bench["energy:step"] = 0
    bench.fails(impatient(CAMERA), "energy reads 7000.00 eV after a move to 7010.00 eV")


@case
def rows_binned_by_position_are_in_place_after_their_run_up(bench):
    np.testing.assert_allclose(bench.scan(FLY, [7010]), [POSITIONS], atol=0.01)
    assert bench["x.VELO"] == 100


@case
def rows_binned_by_time_are_in_place_only_with_their_run_up(bench):
    bench["bin_time"], text = 0.05, FLY.replace("snake", 'binning = "time"\nsnake')
    np.testing.assert_allclose(bench.scan(text, [7010]), [POSITIONS], atol=0.01)
    bench.documents.clear()
    assert np.abs(bench.scan(text.replace("snake", "run_up_s = 0\nsnake"), [7010]) - POSITIONS).max() > 1


@case
def a_speed_that_the_motor_clamps_is_an_error(bench):
    bench["x.VBAS"] = 50
    bench.fails(FLY, "x took a speed of 50, where the row needs 20")


@case
def a_number_of_bins_that_the_detector_clamps_is_an_error(bench):
    bench["n_points.DRVH"] = 4
    bench.fails(FLY, "n_points took 4")


@case
def a_long_row_is_an_error(bench):
    bench["extra_bins"] = 2
    bench.fails(FLY, "gave 9 values for a row of 7 bins")


@case
def a_motor_in_set_mode_is_an_error(bench):
    bench["y.SET"] = 1
    bench.fails(FLY, ":y is in Set mode")


@case
def a_stage_that_stops_short_is_an_error_and_the_finished_row_is_kept(bench):
    bench["y.JAM"] = 1.2
    bench.fails(FLY, ":y stopped at 1.2")
    np.testing.assert_allclose(bench.documents.column("image"), [[POSITIONS[0], [np.nan] * 3]], atol=0.01)


SLOW_FLY = FLY.replace("dwell_s = 0.05", "dwell_s = 100")


@case
def a_dropped_terminal_leaves_the_beamline_safe(bench):
    ours, theirs = pty.openpty()
    with bench.command(SLOW_FLY, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        until(lambda: bench["cam:Acquire"] and bench["x.MOVN"])
        os.close(ours)
        process.send_signal(signal.SIGHUP)
        assert process.wait(60) == 1
    assert [bench[name] for name in ("shutter:Pos-Sts", "cam:Acquire", "x.MOVN", "x.VELO")] == [0, 0, 0, 100]


@case
def a_burst_of_ctrl_c_at_a_stalled_ioc_ends_with_the_uid_and_a_warning(bench):
    text = impatient(CAMERA).replace("exposure_s = 0.05", "exposure_s = 600")
    bench["cam:AcquireTime"] = 600
    with bench.command(text, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
        until(lambda: bench["cam:Acquire"])
        bench.ioc.send_signal(signal.SIGSTOP)
        until(lambda: process.send_signal(signal.SIGINT) or process.poll())
        error = process.stderr.read()
    assert "Traceback" not in error, error
    assert "shutter could not be closed, and may still be open. What was measured is kept; go on with --res" in error


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """The future of each case that was selected."""
    names = [item.callspec.id for item in request.session.items if item.module is request.module]
    prefixes = {name: f"T{number}" for number, name in enumerate(names)}
    with (
        base_ioc(prefixes.values()) as (_, address),
        base_ioc(["STALLED"]) as (second, second_address),
        pytest.MonkeyPatch.context() as patch,
        ThreadPoolExecutor(len(names)) as pool,
    ):
        addresses = f"{address} {second_address}"
        patch.setenv("EPICS_CA_ADDR_LIST", addresses)

        def run(name, folder):
            stalls = "stalled" in name
            bench = Bench("STALLED" if stalls else prefixes[name], second_address if stalls else address, folder)
            bench.ioc = second
            CASES[name](bench)

        channel("T0:lag").get()  # which fixes this process's addresses
        yield {name: pool.submit(run, name, tmp_path_factory.mktemp("bench")) for name in names}


@pytest.fixture(autouse=True)
def no_leaked_threads():
    """The threads of other cases are still at work."""


@pytest.mark.parametrize("name", CASES)
def test_on_a_real_ioc(outcomes, name):
    outcomes[name].result()

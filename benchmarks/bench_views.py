"""How soon the live page follows a frame, what watching costs the scan, and the report. Needs chromium on PATH."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bluesky import RunEngine
from skimage.transform import resize

from beamline_analysis.selection import select_energies
from beamline_plans import energy_stack
from beamline_plugin.live import LiveAnalysis
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.status import Status
from beamline_plugin.views.page import serve
from beamline_plugin.views.report import write_report
from beamline_sim import SimBeamline
from beamline_sim.builtin import iron
from tests.support.browser import FrameGate, Tab, chromium

from .harness import Row, best_time

N_ENERGIES = 16
LOADING_MS = 2000  # Chromium works on for a while after a page has loaded, which is no part of a frame's delay.
# The mean spectrum has a dot for each frame, and is sent in the same update as the maps. Polling for it with
# animation frames would keep the browser busy, on the cores that the analysis needs.
PAINTED_AT = """async (n) => {
    const dots = Bokeh.documents[0].get_model_by_name("spectrum-dots")
    while (dots.data.x.length < n) await new Promise((changed) => dots.properties.data.change.connect(changed))
    for (const _ of [0, 1]) await new Promise(requestAnimationFrame)
    return Date.now() / 1000
}"""
RECEIPTS_ONLY = """() => {
    const board = Bokeh.documents[0].get_model_by_name("board")
    Bokeh.documents[0].apply_json_patch = ({events}) => {
        if (events.some((event) => event.model?.id === board.id)) board.tags = [board.tags[0] + 1]
    }
}"""


def run() -> Iterator[Row]:
    """Time the views on the simulated `fe` specimen."""
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        _paced_scan("warm-up", browser, 0)  # Compiles the solver.
        for size in (160, 2048):
            delays, solving, status = _delays(browser, size)
            worst = delays.index(max(delays))
            note = (
                f"median, of which the analysis took {statistics.median(solving):.2f} s; the longest, frame "
                f"{worst + 1} of {N_ENERGIES}, took {delays[worst]:.2f} s and its analysis {solving[worst]:.2f} s"
            )
            yield Row(f"Frame end to painted page, {size} x {size}", statistics.median(delays), note=note)
            yield Row(
                f"Report, {size} x {size}", best_time(partial(write_report, Path(folder, "report.png"), status), 2)
            )
        yield _paced_scan("no browser", browser, 0)
        yield _paced_scan("five browsers, one stalled, served but not painting", browser, 5, paint=False)
        yield _paced_scan("five browsers, one stalled, painting on the scan's cores", browser, 5)


def _plan(sim: SimBeamline) -> Any:
    beamline = simulated_beamline(sim)
    selection = select_energies(sim.library, N_ENERGIES, candidates=sim.candidates_ev)
    return energy_stack(beamline.detectors, beamline.mono, selection, setup=beamline.setup)


def _delays(browser: Any, size: int) -> tuple[list[float], list[float], Status]:
    """Return each frame's delay from its event to the browser's paint and to its snapshot, and the final status."""
    specimen = iron()
    maps = {name: resize(image, (size, size), order=1) for name, image in specimen.maps.items()}
    sim = SimBeamline(replace(specimen, maps=maps, channels={}))
    engine, gate, delays = RunEngine(context_managers=[]), FrameGate(0), []
    solved_at: dict[int, float] = {}
    with LiveAnalysis(sim.library) as live, serve(lambda: live.status, 0) as page, ThreadPoolExecutor(1) as prompt:
        tab = Tab(browser, page.url, (1920, 1080))
        tab.page.wait_for_timeout(LOADING_MS)
        live.subscribe(lambda new: new.snapshot and solved_at.setdefault(len(new.snapshot.images), time.time()))
        engine.subscribe(live)
        engine.subscribe(gate)
        scan = prompt.submit(engine, _plan(sim))
        for index in range(N_ENERGIES):
            delays.append(tab.page.evaluate(PAINTED_AT, index + 1) - gate.ended_at[index])
            gate.release()
        scan.result()
        tab.page.close()
        return delays, [solved_at[n] - ended for n, ended in enumerate(gate.ended_at, 1)], live.wait()


def _paced_scan(label: str, browser: Any, n_browsers: int, paint: bool = True) -> Row:
    """Time a scan that is paced to about two frames a second, and the server's thread during it.

    Browsers that do not `paint` give a receipt for each update and drop it, so the scan pays about what it would if
    they were in another room. Lowering their priority instead would starve them, and so spare the server its work.
    """
    sim, engine = SimBeamline("fe", speed=2000), RunEngine(context_managers=[])
    server_s: list[float] = []

    def get_status() -> Status:
        server_s.append(time.thread_time())  # The server calls this on its own thread, many times a second.
        return live.status

    with LiveAnalysis(sim.library) as live, serve(get_status, 0) as page:
        tabs = [Tab(browser, page.url) for _ in range(n_browsers)]
        for tab in tabs[-1:]:
            tab.page.wait_for_timeout(LOADING_MS)
        for tab in () if paint else tabs:
            tab.page.evaluate(RECEIPTS_ONLY)
        for tab in tabs[:1]:
            debugger = tab.page.context.new_cdp_session(tab.page)
            debugger.send("Debugger.enable")
            debugger.send("Debugger.pause")
        engine.subscribe(live)
        plan = _plan(sim)
        server_s.clear()
        seconds = best_time(partial(engine, plan), 1, warm_up=False)
        busy_s = server_s[-1] - server_s[0] if server_s else 0.0
        updates = [tab.model("board", "m.tags[0]") for tab in tabs[1:]]
        for tab in tabs[1:] if paint else ():
            tab.wait_for("#header", "finished")
        for tab in tabs:
            tab.page.close()
    note = f"the server worked for {busy_s:.2f} s, and sent {sum(updates)} updates to the other four" if tabs else ""
    return Row(f"Paced scan, {label}", seconds, note=note)

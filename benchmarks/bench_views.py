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
# The mean spectrum has a dot for each frame, and is sent in the same update as the maps.
PAINTED_AT = """async (n) => {
    const dots = Bokeh.documents[0].get_model_by_name("spectrum-dots")
    while (dots.data.x.length < n) await new Promise(requestAnimationFrame)
    for (const _ of [0, 1]) await new Promise(requestAnimationFrame)
    return Date.now() / 1000
}"""


def run() -> Iterator[Row]:
    """Time the views on the simulated `fe` specimen."""
    with chromium() as browser, tempfile.TemporaryDirectory() as folder:
        _scan_time(browser, 0)  # Compiles the solver.
        for size in (160, 2048):
            delays, solving, status = _delays(browser, size)
            note = f"median, of which the analysis took {statistics.median(solving):.2f} s; longest {max(delays):.2f} s"
            yield Row(f"Frame end to painted page, {size} x {size}", statistics.median(delays), note=note)
            yield Row(
                f"Report, {size} x {size}", best_time(partial(write_report, Path(folder, "report.png"), status), 2)
            )
        yield Row("Paced scan, no browser", _scan_time(browser, 0))
        yield Row("Paced scan, five browsers", _scan_time(browser, 5), note="one stalled; all on the scan's machine")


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


def _scan_time(browser: Any, n_browsers: int) -> float:
    """Return the wall time of a scan that is paced to about two frames a second."""
    sim, engine = SimBeamline("fe", speed=2000), RunEngine(context_managers=[])
    with LiveAnalysis(sim.library) as live, serve(lambda: live.status, 0) as page:
        tabs = [Tab(browser, page.url) for _ in range(n_browsers)]
        for tab in tabs[:1]:
            debugger = tab.page.context.new_cdp_session(tab.page)
            debugger.send("Debugger.enable")
            debugger.send("Debugger.pause")
        engine.subscribe(live)
        seconds = best_time(partial(engine, _plan(sim)), 1, warm_up=False)
        for tab in tabs[1:]:
            tab.wait_for("#header", "finished")
        for tab in tabs:
            tab.page.close()
    return seconds

"""How soon a change in the page is on screen, and what work in it costs a scan. Needs chromium on PATH."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from bluesky import RunEngine
from skimage.transform import resize

from beamline_analysis.selection import select_energies
from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis, Workbench, open_catalog
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.views.page import serve
from beamline_sim import SimBeamline
from beamline_sim.builtin import iron
from tests.support.browser import Tab, chromium

from .harness import Row

SIDE, N_ENERGIES, N_REFITS, N_SCANS = 1024, 16, 5, 3
# Waiting on animation frames would keep the browser busy, on the cores that the analysis needs.
REFIT = """async (value) => {
    const board = model("board"), busy = () => document.querySelector("#message .busy"), start = performance.now()
    const changed = () => new Promise((done) => board.properties.data.change.connect(() => setTimeout(done)))
    ask({do: "set", name: "offset_ev", value})
    while (!busy() && !document.querySelector("#message .fault")) await changed()
    while (busy()) await changed()
    if (document.querySelector("#message .fault")) throw new Error(message.textContent)
    for (const _ of [0, 1]) await new Promise(requestAnimationFrame)
    return (performance.now() - start) / 1000
}"""


def run() -> Iterator[Row]:
    """Work in the page of stored scans of the simulated `fe` specimen, with its 11 references."""
    specimen, engine = iron(), RunEngine(context_managers=[])
    maps = {name: resize(image, (SIDE, SIDE), order=1) for name, image in specimen.maps.items()}
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        catalog = cleanup.enter_context(open_catalog(folder / "catalog"))
        live = cleanup.enter_context(LiveAnalysis(specimen.library, catalog=catalog))
        workbench = cleanup.enter_context(Workbench(catalog.name, folder))
        page = cleanup.enter_context(serve(lambda: live.status, 0, workbench=workbench))
        browser = cleanup.enter_context(chromium())

        def scan(sim: SimBeamline, title: str = "paced") -> float:
            beamline, md = simulated_beamline(sim), {**live.md, "title": title}
            selection = select_energies(specimen.library, N_ENERGIES, candidates=sim.candidates_ev)
            start = time.perf_counter()
            plan = energy_stack(beamline.detectors, beamline.mono, selection, setup=beamline.setup, md=md)
            engine(plan, [catalog.writer, live])
            seconds = time.perf_counter() - start
            live.wait()
            catalog.sync()
            return seconds

        def paced() -> float:
            return scan(SimBeamline("fe", speed=2000))

        scan(SimBeamline(replace(specimen, maps=maps, channels={})), "large")
        tab = Tab(browser, page.url, (1920, 1080))
        tab.page.set_default_timeout(600_000)
        first = tab.page.evaluate(REFIT, "")
        # Clearing the offset has it fitted again, which is the slowest kind of change.
        refits = [tab.page.evaluate(REFIT, value) for value in ("0.1", "") * N_REFITS][1::2]
        note = f"median of {N_REFITS}, the longest {max(refits):.2f} s; the first, with its process, took {first:.1f} s"
        yield Row(f"Change to painted page, {N_ENERGIES} x {SIDE} x {SIDE}", statistics.median(refits), note=note)
        tab.page.close()

        yield Row("Paced and stored scan, no browser", statistics.median(paced() for _ in range(N_SCANS)))
        tab = Tab(browser, page.url)
        yield Row("The same, while someone looks", statistics.median(paced() for _ in range(N_SCANS)))
        yield _while_working("The same, while someone changes its analysis and draws regions", tab, paced, True)
        tab.open("runs")
        tab.page.get_by_role("button", name="large").click()
        tab.wait_for("h1", "large")
        yield _while_working(f"The same, while someone does so in the run of {SIDE} x {SIDE}", tab, paced, False)


def _while_working(work: str, tab: Any, scan: Callable[[], float], follows: bool) -> Row:
    """Time scans while a viewer makes one change after another, of the scan itself if the page `follows` it."""
    times, values, n_changes = [], itertools.cycle(("0.1", "0.2")), 0
    tab.open("regions")
    with ThreadPoolExecutor(1) as prompt:
        for _ in range(N_SCANS):
            if follows:
                tab.page.evaluate("ask({do: 'live'})")
            running = prompt.submit(scan)
            if follows:
                tab.wait_for("#header", f"3 of {N_ENERGIES}")
            while not running.done():
                tab.drag(np.s_[20:60, 30:80], (100, 100))
                tab.page.evaluate(REFIT, next(values))
                tab.page.evaluate("ask({do: 'remove-region', index: 0})")
                n_changes += 1
            times.append(running.result())
    return Row(work, statistics.median(times), note=f"median of {N_SCANS} scans, with {n_changes} changes in all")

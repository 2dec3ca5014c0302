"""Remake the README's pictures of the simulated `fe` specimen: the live page, and the report that `make demo` left.

Run ``python -m benchmarks.screenshots`` from the top of the checkout, with chromium on PATH.
"""

from pathlib import Path

import numpy as np
from bluesky import RunEngine
from PIL import Image

from beamline_analysis.data.library import Library
from beamline_analysis.selection import select_energies
from beamline_plans import energy_stack
from beamline_plugin import Workbench
from beamline_plugin.live import LiveAnalysis
from beamline_plugin.simulated import Mode, simulated_beamline
from beamline_plugin.status import Status
from beamline_plugin.views.page import serve
from beamline_sim import SimBeamline
from tests.support.browser import Tab, chromium

ROOT = Path(__file__).parents[1]
PICTURE = ROOT / "docs" / "images" / "page.png"
REGIONS = PICTURE.with_name("regions.png")
BOXES = np.s_[80:96, 18:36], np.s_[18:28, 48:72]


def record_scan(sim: SimBeamline, library: Library, image: Mode = "fly") -> list[Status]:
    """Scan 16 energies, letting the analysis keep up, and return the status before each document and at the end."""
    beamline = simulated_beamline(sim, image)
    selection = select_energies(library, 16, candidates=sim.candidates_ev)
    statuses = []
    with LiveAnalysis(library) as live:
        engine = RunEngine(context_managers=[])
        engine.subscribe(lambda name, doc: statuses.append(live.wait()))
        engine.subscribe(live)
        engine(energy_stack(beamline.detectors, beamline.mono, selection, setup=beamline.setup, md={"title": sim.name}))
        return [*statuses, live.wait()]


def during(statuses: list[Status], n_frames: int) -> Status:
    """Return a status from about two thirds through the frame that follows `n_frames`."""
    matching = [status for status in statuses if len(status.measured_ev) == n_frames]
    return matching[2 * len(matching) // 3]


def main() -> None:
    """Photograph the page late in the scan, with a pixel picked."""
    sim = SimBeamline("fe")
    assert sim.library is not None
    status = during(record_scan(sim, sim.library), 13)
    assert status.snapshot is not None
    assert status.snapshot.lcf is not None
    thickness = status.snapshot.lcf.thickness
    row, column = np.unravel_index(np.nanargmax(thickness), thickness.shape)
    with (
        Workbench("catalog") as workbench,
        serve(lambda: status, 0, workbench=workbench) as page,
        chromium() as browser,
    ):
        tab = Tab(browser, page.url, (1600, 900))
        tab.page.mouse.click(*tab.point((column + 0.5) / thickness.shape[1], (row + 0.5) / thickness.shape[0]))
        tab.page.click("h1")  # Takes the focus ring off the map.
        tab.wait_for("#spectrum-title", "fit")
        tab.page.screenshot(path=PICTURE)
        tab.open("regions")
        for number, box in enumerate(BOXES, 1):
            tab.drag(box, thickness.shape)
            tab.wait_for("#drawn", f"box {number}")
        tab.page.screenshot(path=REGIONS)
    for source, name in (
        (PICTURE, PICTURE.name),
        (REGIONS, REGIONS.name),
        (ROOT / "build" / "demo" / "report.png", "demo.png"),
    ):
        with Image.open(source) as picture:
            picture.convert("RGB").save(PICTURE.with_name(name), optimize=True)


if __name__ == "__main__":
    main()

"""Scan a simulated specimen in the current folder, with live maps, every view and storage."""

from pathlib import Path

import numpy as np
from bluesky import RunEngine
from databroker import Broker

from beamline_analysis import select_energies
from beamline_analysis.formats import read_result
from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis, open_catalog
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.views.page import serve
from beamline_plugin.views.terminal import print_summary
from beamline_sim import SimBeamline
from support import sites
from support.browser import Tab, chromium

sim = SimBeamline("carbon")
beamline, library = simulated_beamline(sim), sim.library
plan = energy_stack(beamline.detectors, beamline.mono, select_energies(library, 8), setup=beamline.setup)

with open_catalog("catalog") as catalog, LiveAnalysis(library, out="results", catalog=catalog) as live:
    (uid,) = RunEngine(context_managers=[])(plan, [catalog.writer, live])
    status = live.wait()
    print_summary(status)
    assert (status.state, status.problems) == ("finished", ()), status.problems
    weights = status.snapshot.lcf.weights
    np.testing.assert_array_equal(catalog.stack(uid).analyze().snapshot.lcf.weights, weights)
    np.testing.assert_array_equal(catalog.result(uid)["weights"].read(), weights)
    assert len(Broker(catalog.runs)[uid].table()) == 8
    with serve(lambda: status, 0) as page, chromium() as browser:
        tab = Tab(browser, page.url)
        tab.wait_for("#legend", "%")
        assert tab.map_checksum()
        assert not tab.errors, tab.errors

# FXI's own documents, whose dark, primary and flat share a file.
documents, layout = sites.fxi(Path.cwd())
with open_catalog("catalog") as catalog, LiveAnalysis(sites.LIBRARY, sites.OPTIONS, layout=layout) as live:
    for callback in (catalog.writer, live):
        sites.feed(callback, documents)
    np.testing.assert_allclose(live.wait().snapshot.lcf.weights, sites.TRUTH, atol=0.01)
    images = catalog.runs.v3[documents[0][1]["uid"]]["primary"].read()["Andor_image"]
    np.testing.assert_array_equal(images.values.mean(axis=1), sites.COUNTS + 100)

assert read_result("results/result.h5")
assert Path("results/report.png").stat().st_size
Path("uid").write_text(uid)

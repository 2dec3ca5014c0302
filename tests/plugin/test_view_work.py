"""Work in the page, from a browser to the worker's process and back, on stored scans of a simulated specimen."""

import csv
import http.client
import re
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from bluesky import RunEngine

from beamline_analysis import formats
from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis, Workbench
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.views._colours import own_colours, wearing
from beamline_plugin.views._scene import compose
from beamline_plugin.views.page import serve
from beamline_sim import SimBeamline, Specimen
from support import toy
from support.browser import CHROMIUM, FrameGate, Tab, chromium
from support.catalogs import until

pytestmark = [pytest.mark.xdist_group("work"), pytest.mark.slow]

SHAPE = (36, 50)
METAL, FERRIC = np.s_[9:15, 9:16], np.s_[10:17, 35:42]


@pytest.fixture(scope="module", autouse=True)
def no_leaked_threads():
    """The shared page starts threads as it needs them, so look for leaks once it has closed."""
    before = set(threading.enumerate())
    yield
    ours = "beamline-(page|workbench)"
    until(lambda: not [thread for thread in set(threading.enumerate()) - before if re.match(ours, thread.name)])


@pytest.fixture(scope="module")
def hutch(catalog, tmp_path_factory):
    """A served scan that has ended, a viewer with the token, and one with a wrong token."""
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    library, out = toy.library(), tmp_path_factory.mktemp("out")
    specimen = Specimen(
        library,
        dict(zip(library.names, 0.5 * toy.weights(SHAPE), strict=True)),
        energy_ev=toy.ENERGY_EV,
        signal="transmission",
        counts=5000,
    )
    beamline, engine = simulated_beamline(SimBeamline(specimen)), RunEngine(context_managers=[])
    with ExitStack() as cleanup:
        live = cleanup.enter_context(LiveAnalysis(library, catalog=catalog))

        def scan(title, energy_ev, *callbacks):
            md = {**live.md, "title": title}
            plan = energy_stack(beamline.detectors, beamline.mono, energy_ev, setup=beamline.setup, md=md)
            engine(plan, [catalog.writer, live, *callbacks])
            return live.wait()

        workbench = cleanup.enter_context(Workbench(catalog.name, out))
        workbench.runs(1)  # Its process starts meanwhile.
        first = scan("first <b>scan", toy.ENERGY_EV)
        catalog.sync()
        page = cleanup.enter_context(serve(lambda: live.status, 0, workbench=workbench))
        browser = cleanup.enter_context(chromium())
        tab, guest = Tab(browser, page.url, (1366, 768)), Tab(browser, page.look_url + "?token=guess")
        yield SimpleNamespace(**locals())
        assert tab.errors == guest.errors == []


def fetch(page, path):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(page.url).port)
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def download(tab, label, folder):
    with tab.page.expect_download() as event:
        tab.page.get_by_role("button", name=label, exact=True).click()
    event.value.save_as(path := folder / event.value.suggested_filename)
    return path


def test_from_a_drawn_region_to_a_refit_a_download_and_the_same_arrays_by_command(hutch, cli, tmp_path):
    tab, page, before = hutch.tab, hutch.tab.page, hutch.guest.map_checksum()
    tab.open("regions")
    tab.drag(METAL, SHAPE)
    tab.wait_for("#drawn", "metal")
    tab.drag(FERRIC, SHAPE)
    tab.wait_for("#drawn li:nth-child(2)", "ferric")
    for row, phase in zip(page.locator("#drawn table").all_inner_texts(), ("metal", "ferric"), strict=True):
        share, error = map(float, re.match(rf"{phase}\s+([\d.]+) ± ([\d.]+)%", row).groups())
        assert 100 - share < 3 * error < 30  # Each box lies in one pure disc.
    assert len(tab.model("compared-dots", "m.data.x")) == 2 * len(toy.ENERGY_EV)

    tab.type("#drawn form input >> nth=1", "my ferric")
    tab.wait_for("#message", "Saved as")
    assert [path.name for path in (hutch.out / "references").iterdir()] == ["my ferric.nor"]
    tab.open("analysis")
    tab.wait_for("#analysis", "my ferric")
    page.get_by_role("checkbox", name="ferric", exact=True).uncheck()
    tab.type("[aria-label='Group of metal']", "reduced")
    tab.type("[aria-label='Group of sulfide']", "reduced")
    tab.type("label:has-text('Offset') input", "0,1")
    tab.type("label:has-text('NNMA components') input", "2")
    page.get_by_label("Correct drift").uncheck()
    page.click(".frames button >> nth=6")
    tab.drag(np.s_[30:35, 1:10], SHAPE)
    page.click("#i0_region button")
    tab.wait_for("#i0_region", "30:35,1:10")
    tab.open("downloads")
    tab.wait_for("#commands", "--i0-region")

    result = formats.read_result(download(tab, "Result", tmp_path))
    assert result.library.names == ("metal", "sulfide", "ferrous", "silicate", "my ferric")
    assert result.library.groups == {"reduced": ("metal", "sulfide")}
    assert (result.lcf.offset_ev, len(result.nnma.names), result.options.align) == (0.1, 2, False)
    np.testing.assert_allclose(result.energy_ev, np.delete(toy.ENERGY_EV, 6), atol=0.1)
    truth = toy.weights(SHAPE)
    assert toy.wrong(result.lcf, truth) < 0.05
    share = result.lcf.composition["my ferric"].share  # The saved spectrum is on the library's scale.
    assert share == pytest.approx(truth[4].sum() / truth.sum(), abs=0.04)
    assert "my ferric" in page.inner_text("#legend")
    shown = np.array(tab.model("map", "Array.from(m.renderers[0].data_source.data.image[0])"), np.uint32)
    with wearing(own_colours(hutch.library.names)):  # In the page, a phase keeps its colour as others come and go.
        np.testing.assert_array_equal(shown.view(np.uint8), compose(result).picture.ravel())
    table, figure = download(tab, "Table", tmp_path), download(tab, "Figure", tmp_path)
    assert [row["area_px"] for row in csv.DictReader(table.read_text("utf-8-sig").splitlines())] == ["42", "49"]
    assert figure.read_bytes().startswith(b"%PDF")

    page.context.grant_permissions(["clipboard-read"])
    page.click("#copy")
    for command in page.evaluate("navigator.clipboard.readText()").splitlines():
        cli(*shlex.split(command)[1:])
    again = formats.read_result("again/result.h5")
    assert again.maps.keys() == result.maps.keys()
    for name, named in result.maps.items():
        np.testing.assert_array_equal(again.maps[name].values, named.values, name)
    np.testing.assert_array_equal(again.images, result.images)
    assert (tmp_path / "again/regions.csv").read_bytes() == table.read_bytes()

    assert hutch.live.status.snapshot is hutch.first.snapshot
    assert hutch.catalog.result(hutch.first.uid).metadata["phases"] == list(hutch.library.names)
    assert hutch.guest.map_checksum() == before != tab.map_checksum()
    page.get_by_role("button", name="Undo all changes").click()
    page.wait_for_function("!document.querySelector('#commands')?.textContent.match(/--drop/) && !message.textContent")
    assert tab.map_checksum() == before

    link = "/" + page.get_attribute("#ready a", "href").removeprefix(hutch.page.look_url).partition("?")[0]
    assert fetch(hutch.page, link) == fetch(hutch.page, f"{link}?token=guess") == 403
    assert fetch(hutch.page, f"/download/result?{urlsplit(hutch.page.url).query}") == 404


def test_without_the_token_each_change_is_refused_and_looking_is_not(hutch, monkeypatch):
    guest, saved = hutch.guest, list(hutch.out.rglob("*"))
    monkeypatch.setattr(hutch.workbench, "_call", lambda *job: pytest.fail(f"the bench was asked for {job}"))
    assert guest.page.locator("nav button").all_inner_texts() == ["Regions"]
    guest.open("regions")
    guest.drag(METAL, SHAPE)
    guest.wait_for("#drawn", "metal")
    before = guest.map_checksum()
    for request in (
        *({"do": "tab", "tab": name} for name in ("runs", "analysis", "downloads")),
        *({"do": name} for name in ("more-runs", "live", "undo")),
        {"do": "open", "uid": hutch.first.uid},
        {"do": "set", "name": "offset_ev", "value": "2"},
        {"do": "box", "name": "i0_region"},
        {"do": "drop", "energy_ev": 7120},
        {"do": "restore", "dropped": 7120},
        {"do": "reference", "name": "metal", "value": False},
        {"do": "only", "names": ["metal"]},
        {"do": "group", "name": "metal", "value": "mine"},
        {"do": "save", "index": 0, "value": "mine"},
        {"do": "save-phase", "phase": "metal"},
        {"do": "download", "name": "result.h5"},
    ):
        guest.page.evaluate("ask", request)
        guest.page.wait_for_function("message.textContent.includes('for looking only')")
        guest.page.evaluate("ask", {"do": "unpick"})
        guest.page.wait_for_function("!message.textContent")
    assert (guest.map_checksum(), list(hutch.out.rglob("*"))) == (before, saved)
    assert urlsplit(hutch.page.url).query not in guest.page.content()


def test_a_change_follows_a_running_scan_and_an_earlier_run_opens_beside_it(hutch, monkeypatch):
    monkeypatch.setattr("beamline_plugin.views.page._desk._REREAD_S", 0.1)
    tab, page, gate = hutch.tab, hutch.tab.page, FrameGate(4)
    with ThreadPoolExecutor(1) as prompt:
        scan = prompt.submit(hutch.scan, "second", toy.ENERGY_EV[::2], gate)
        try:
            tab.open("analysis")
            tab.wait_for("#header", "second")
            until(lambda: (snapshot := hutch.live.status.snapshot) and len(snapshot.images) == 5)
            tab.wait_for(".frames", f"{hutch.live.status.snapshot.energy_ev[4]:.2f}")
            page.get_by_label("Fit").select_option("nnls")
            tab.wait_for("footer", "fit: NNLS")
            assert "measuring" in page.inner_text("#header")
            gate.release(1)
            page.wait_for_function("document.querySelectorAll('.frames button').length === 6")
            assert hutch.live.status.snapshot.options.fit == "pooled"

            tab.open("runs")
            page.get_by_role("button", name="first <b>scan").click()
            tab.wait_for("h1", "first <b>scan")
            assert re.search(r"Meanwhile: second\s+measuring", page.inner_text("#viewing"))
            assert hutch.first.uid in page.inner_text("footer")
            assert "second" in hutch.guest.page.inner_text("h1")
        finally:
            gate.release(100)
        assert scan.result().snapshot.options.fit == "pooled"
    page.get_by_role("button", name="Back to it").click()
    tab.wait_for("h1", "second")

import http.client
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

from beamline_analysis.data.errors import InputError
from beamline_analysis.selection import select_energies
from beamline_plans import energy_stack
from beamline_plugin.live import LiveAnalysis
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.status import Status
from beamline_plugin.views.page import _content as content
from beamline_plugin.views.page import serve
from beamline_sim import SimBeamline
from support.browser import CHECKSUM, CHROMIUM, FrameGate, Tab, chromium
from support.statuses import make_snapshot, make_status


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    with chromium() as browser:
        yield browser


def fetch(page, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(page.url).port)
    try:
        connection.request("GET", path, headers=headers)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    finally:
        connection.close()


def test_a_port_in_use_is_refused_and_a_closed_page_frees_its_own():
    with serve(Status, 0) as page:
        assert urlsplit(page.url).hostname == "127.0.0.1"
        port = urlsplit(page.url).port
        with pytest.raises(InputError, match=f"port {port} .*in use.*free port"):
            serve(Status, port)
    serve(Status, port).close()
    with pytest.raises(InputError, match="65535"):
        serve(Status, 70000)


def test_the_page_answers_a_tunnel_but_not_another_site(monkeypatch):
    monkeypatch.setenv("BOKEH_RESOURCES", "cdn")
    with serve(Status, 0) as page:
        code, text = fetch(page, "/", Host="localhost:9000", Origin="http://localhost:9000")
        assert code == 200
        assert 'src="./static/js/bokeh.min.js' in text
        assert fetch(page, "/", Host="elsewhere.example")[0] == 403
        assert fetch(page, "/ws", Origin="http://elsewhere.example")[0] == 403


def test_a_page_for_other_rooms_answers_to_any_name(monkeypatch):
    """The socket stays on loopback; the server is told that its address is not one."""
    monkeypatch.setattr("beamline_plugin.views.page._server._is_loopback", lambda name: False)
    with serve(Status, 0) as page:
        assert fetch(page, "/metadata", Host="hutch:5006", Origin="http://hutch:5006")[0] == 200
        assert fetch(page, "/metadata", Host="hutch:5006", Origin="http://elsewhere.example")[0] == 403


def test_a_new_row_renders_only_the_newest_image(monkeypatch):
    monkeypatch.setattr(content, "time", SimpleNamespace(time=lambda: 1.9e9))  # or a new second makes new words
    status = make_status(make_snapshot(n_frames=5), preview=np.ones((30, 40)))
    studio = content.Studio(lambda: status)
    first = studio.content()
    assert studio.content() is first
    status = replace(status, preview=np.zeros((30, 40)))
    second = studio.content()
    assert second.scene is first.scene
    assert [a is b for a, b in zip(first.tiles, second.tiles, strict=True)] == [True] * 6 + [False]


def test_maps_that_cannot_be_drawn_become_a_warning(caplog):
    status = make_status(make_snapshot(pixel_um=(0, 0)))
    html = content.Studio(lambda: status).content().html
    assert "could not be drawn" in html["warnings"]
    assert "could not be drawn" in caplog.text
    assert status.uid in html["footer"]


@pytest.mark.slow
def test_a_browser_follows_a_paced_scan_picks_a_pixel_and_reloads(browser, RE):
    sim = SimBeamline("carbon", speed=300)
    beamline = simulated_beamline(sim)
    selection = select_energies(sim.library, 12, candidates=sim.candidates_ev)
    gate = FrameGate(6)
    with LiveAnalysis(sim.library) as live, serve(lambda: live.status, 0) as page, ThreadPoolExecutor(1) as prompt:
        tab = Tab(browser, page.url)
        assert "Waiting" in tab.page.inner_text("#map-title")
        RE.subscribe(live)
        RE.subscribe(gate)
        scan = prompt.submit(RE, energy_stack(beamline.detectors, beamline.mono, selection, setup=beamline.setup))
        try:
            tab.wait_for("#header", "7 of 12")
            tab.wait_for("#legend", "%")
            early = tab.map_checksum()
            gate.release(4)
            tab.wait_for("#header", "11 of 12")
            tab.page.wait_for_function(f"() => ({CHECKSUM})() !== {early}")
            assert not scan.done()
        finally:
            gate.release(100)
        tab.wait_for("#header", "finished")

        snapshot = live.wait().snapshot
        row, column = np.argwhere(snapshot.lcf.dominant >= 0)[500]
        tab.page.mouse.click(*tab.point((column + 0.5) / sim.shape[1], (row + 0.5) / sim.shape[0]))
        tab.wait_for("#spectrum-title", f"x {column}, y {row}")
        measured, fit = snapshot.spectrum(slice(row, row + 1), slice(column, column + 1))
        np.testing.assert_allclose(tab.model("spectrum-dots", "Array.from(m.data.y)"), measured)
        np.testing.assert_allclose(tab.model("spectrum-lines", "Array.from(m.data.ys[0])"), fit)

        def state():
            return tab.map_checksum(), tab.page.locator("header, #warnings, #map, #tiles, footer").all_inner_texts()

        before = state()
        tab.page.reload()
        tab.wait_for("#header", "finished")
        assert state() == before
        assert scan.result()[0] in tab.page.inner_text("footer")
        assert tab.errors == []
        assert {urlsplit(url).netloc for url in tab.requests} == {urlsplit(page.url).netloc}
        tab.page.close()


def test_the_page_picks_zooms_keeps_names_as_text_and_waits_for_a_stalled_browser(browser):
    names = ("<img src=x onerror=alert(1)>", "$$x^2$$")
    status = make_status(make_snapshot(names, n_frames=3), title="</title><i>a", problems=("<u>lost</u>",))
    with serve(lambda: status, 0) as page:
        tab = Tab(browser, page.url)
        mouse = tab.page.mouse
        assert tab.page.locator("#legend span").all_inner_texts() == [*names[::-1], "no signal", "masked"]
        assert (tab.page.inner_text("h1"), tab.page.inner_text("#warnings")) == (status.title, "<u>lost</u>")
        assert tab.page.is_visible("#veil")

        mouse.move(*tab.point(10.5 / 40, 10.5 / 30))
        mouse.down()
        tab.page.wait_for_timeout(400)  # as a careful hand does
        mouse.move(*tab.point(29.5 / 40, 20.5 / 30), steps=3)
        mouse.up()
        tab.wait_for("#spectrum-title", "x 10\N{EN DASH}29, y 10\N{EN DASH}20")
        expected = status.snapshot.images[:, 10:21, 10:30].mean(axis=(1, 2))
        np.testing.assert_allclose(tab.model("spectrum-dots", "Array.from(m.data.y)"), expected, rtol=1e-5)

        assert tab.page.inner_text("#scale") == "1 µm"
        mouse.wheel(0, -400)
        tab.wait_for("#scale", "nm")
        assert tab.model("tile0", "m.x_range.end - m.x_range.start") < 0.8
        mouse.dblclick(*tab.point(0.5, 0.5))
        tab.wait_for("#scale", "1 µm")
        tab.wait_for("#spectrum-title", "Mean spectrum")

        # A hidden tab's animation frames stop, as here. It gets one update, and the newest state when it wakes.
        tab.page.evaluate("() => { window.wake = paste; window.paste = () => {} }")
        sent = tab.model("board", "m.data.number[0]")
        for n_frames in (4, 5, 6):
            status = make_status(make_snapshot(names, n_frames=n_frames))
            tab.page.wait_for_timeout(150)
        assert tab.model("board", "m.data.number[0]") <= sent + 1
        tab.model("board", "(window.paste = wake)(m)")
        tab.wait_for("#header", "6 of 16")
        assert not tab.page.is_visible("#veil")
        assert tab.errors == []
    tab.page.wait_for_selector("#offline", state="visible")
    tab.page.close()

"""Every state of a scan, from the plans' own documents to the page, the figure, the terminal and the summary."""

import io
import re
import signal
import threading
import time
import urllib.request
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import SimpleNamespace

import bluesky.plan_stubs as bps
import numpy as np
import pytest
from bluesky.utils import RunEngineInterrupted
from matplotlib.figure import Figure
from rich.console import Console

from beamline_analysis.data import BeamlineError
from beamline_plans import dry_run, energy_stack, repeated_stacks, survey_stack
from beamline_plans.metadata import PACE_KEY
from beamline_plugin.cli import _analyze, _present
from beamline_plugin.cli._options import Showing
from beamline_plugin.cli._stopping import Stopping
from beamline_plugin.documents import StackReader
from beamline_plugin.outputs import summarise
from beamline_plugin.simulated import simulated_beamline
from beamline_plugin.status import Condition, Halt, Status
from beamline_plugin.views._scene import compose
from beamline_plugin.views.figure import LiveFigure
from beamline_plugin.views.page import serve
from beamline_plugin.views.terminal import print_summary, show_progress
from beamline_sim import Faults, SimBeamline, Specimen
from support import toy
from support.browser import CHROMIUM, Tab, chromium
from support.catalogs import until
from support.statuses import make_snapshot, make_status

ENERGY_EV = toy.ENERGY_EV[:8]
LONG_NAMES = (
    "Ferrihydrite, two-line, synthesised at pH 7 and freeze-dried",
    "Magnetite_Fe3O4_powder_on_tape_merged_003",
)
CUT_OFF = """() => [...document.querySelectorAll("h1, h2, h3, span, li, dd, dt, code, section, body")]
    .filter((e) => e.scrollWidth > e.clientWidth + 1 || e.getBoundingClientRect().right > innerWidth + 1)
    .map((e) => e.textContent.trim().slice(0, 60))"""


@pytest.fixture(scope="module")
def stage():
    """One browser on one page, which shows `stage.status` while `stage.link` is set."""
    if CHROMIUM is None:
        pytest.skip("no chromium on PATH")
    stage = SimpleNamespace(status=Status(), link=threading.Event())
    stage.link.set()
    with chromium() as browser, serve(lambda: stage.link.wait() and stage.status, 0) as page:
        stage.tab = Tab(browser, page.url)
        yield stage
        assert stage.tab.errors == []


@pytest.fixture(scope="module", autouse=True)
def no_leaked_threads():
    """The shared page starts threads as it needs them, so look for leaks once it has closed."""
    before = set(threading.enumerate())
    yield
    until(lambda: not [t for t in set(threading.enumerate()) - before if re.match("beamline-(?!compute)", t.name)])


def beamline(image="scanner", **faults):
    library = toy.library()
    weights = dict(zip(library.names, toy.weights((12, 14)), strict=True))
    specimen = Specimen(library, weights, energy_ev=toy.ENERGY_EV)
    return simulated_beamline(SimBeamline(specimen, faults=Faults(**faults)), image)


def record(RE, plan, end=None):
    documents = []
    with suppress(BeamlineError, RunEngineInterrupted):
        RE(plan, lambda *named: documents.append(named))
    if end:
        end()
    return documents


def status_after(documents, age_s=0.0):
    """Read documents that are `age_s` old, and add maps to the state of their scan."""
    reader = StackReader()
    stacks = [u.stack for name, doc in documents for u in reader.read(name, {**doc, "time": doc["time"] - age_s})]
    list(reader.poll())
    status = stacks[-1].to_status()
    n_frames = len(status.measured_ev)
    return replace(
        status, snapshot=make_snapshot(n_frames=n_frames, final=status.state != "running") if n_frames else None
    )


def up_to(documents, key, value):
    return documents[: 1 + next(i for i, (_, doc) in enumerate(documents) if doc.get("data", {}).get(key) == value)]


def told(stage, status, *words, never=()):
    """Check that the page, the figure and the terminal all say the words. Return the page's bar."""
    stage.status = status
    for word in words:
        stage.tab.wait_for("body", word)
    output = io.StringIO()
    console = Console(file=output, width=300)
    if status.expects_news:
        with show_progress(lambda: status, console):
            until(output.getvalue)
    else:
        print_summary(status, console)
    figure = LiveFigure.__new__(LiveFigure)  # without a window
    figure.figure, figure._map = Figure(), None
    figure._draw(replace(status, preview=None), time.time())
    drawn = " ".join(" ".join(text.get_text() for text in figure.figure.axes[0].texts).split())
    for text in (stage.tab.page.inner_text("body"), drawn, output.getvalue()):
        assert [word for word in words if word not in text] == []
        assert [word for word in never if word in text] == []
    return float(stage.tab.page.get_attribute("progress", "value"))


@pytest.mark.parametrize("end", ["abort", "stop"])
def test_a_stopped_scan_is_interrupted_from_the_first_moment(RE, stage, end):
    b = beamline()
    setup = replace(b.setup, after_image=[lambda shot: bps.pause() if shot.number == 3 else bps.null()])
    status = status_after(record(RE, energy_stack(b.detectors, b.mono, ENERGY_EV, setup=setup), getattr(RE, end)))
    status = replace(status, n_full=80)
    finishing = replace(status, state="finishing")
    assert told(stage, finishing, "interrupted after 4 of 8", never=("final analysis", "saved")) == 0.5
    summary = summarise(status)
    assert (summary["state"], summary["condition"], summary["saved_s"]) == ("interrupted", "interrupted", None)
    assert "interrupted after 4 of 8" in summary["warnings"][0]


def test_a_failed_scan_gives_the_devices_error(RE, stage):
    b = beamline(stuck_after=4)
    status = status_after(
        record(RE, energy_stack(b.detectors, b.mono, ENERGY_EV, setup=replace(b.setup, timeout_s=0.5)))
    )
    assert told(stage, status, "failed after 4 of 8", "the move of mono", never=("finished",)) == 0.5
    assert summarise(status)["condition"] == "failed"
    assert "the move of mono" in summarise(status)["reason"]


def test_a_beam_dump_is_told_while_it_lasts_and_afterwards(RE, stage):
    b = beamline()
    frame_s = dry_run(b, ENERGY_EV).time_s / 8
    b = beamline(beam_dumps=((3.7 * frame_s, 900),))
    documents = record(RE, energy_stack(b.detectors, b.mono, ENERGY_EV, setup=b.setup))
    (spoiled_ev,) = (doc["data"]["requested_ev"] for _, doc in documents if doc.get("data", {}).get("beam_ok") == 0)
    lost = up_to(documents, "beam_state", "lost")
    since = time.strftime("%H:%M:%S", time.localtime(lost[-1][1]["time"]))
    told(stage, status_after(lost), f"waiting for beam since {since}", never=("measuring", "time left"))
    back = status_after(up_to(documents, "beam_state", "recovering"))
    assert back.beam_wait == (lost[-1][1]["time"], True)
    assert status_after(lost, age_s=3600).condition(time.time()) is Condition.OVERDUE
    assert status_after(up_to(documents, "beam_state", "ready")).condition() is Condition.MEASURING

    status = status_after(documents)
    told(stage, status, "finished", f"Taken again: the frame at {spoiled_ev:.1f} eV.", "The scan waited 2")
    summary = summarise(status)
    assert (summary["retaken_ev"], summary["waited_s"]) == ([spoiled_ev], pytest.approx(900 + 600, abs=60))

    # Runs of the first version have neither the pace nor the waits.
    old = [(name, {k: v for k, v in doc.items() if k != PACE_KEY}) for name, doc in documents]
    old = [(name, doc) for name, doc in old if "beam_state" not in doc.get("data", doc.get("data_keys", {}))]
    assert (status_after(old).condition(), status_after(old).retaken_ev) == (Condition.FINISHED, (spoiled_ev,))


def test_a_survey_gives_its_energy_count_bar_and_time_left(RE, stage):
    b = beamline()
    pace = dry_run(b, ENERGY_EV[:3], candidates_ev=toy.ENERGY_EV, survey=True).pace
    silent = SimpleNamespace()  # an advisor that fails, so that the plan decides by itself
    plan = survey_stack(b.detectors, b.mono, toy.ENERGY_EV, 3, silent, setup=b.setup, md=pace.to_start())
    documents = record(RE, plan)
    status = status_after(up_to(documents, "frame_number", 6))
    bar = told(stage, status, f"surveying {toy.ENERGY_EV[7]:.1f} eV", "7 of 14", "time left", never=("measuring",))
    total_s = status_after(documents).elapsed_s
    assert bar == pytest.approx(status.elapsed_s / total_s, abs=0.15)
    assert status.remaining_s == pytest.approx(total_s - status.elapsed_s, rel=0.3)
    decided = [i for i, (_, doc) in enumerate(documents) if "decision_ev" in doc.get("data", {})][1]
    assert status_after(documents[: decided + 1]).current_ev == documents[decided][1]["data"]["decision_ev"]


def test_a_silent_scan_gives_its_age_and_then_a_notice(RE, stage):
    b = beamline()
    documents = up_to(record(RE, energy_stack(b.detectors, b.mono, ENERGY_EV, setup=b.setup)), "frame_number", 2)
    status = status_after(documents)
    assert status.condition(status.heard_at + 10) is Condition.MEASURING
    told(stage, status_after(documents, 7200), "no news since", "overdue", "2 h 00 min ago", never=("measuring",))


def test_a_series_counts_its_stacks_and_the_time_to_the_next(RE, stage):
    b = beamline()
    documents = record(RE, repeated_stacks(b.detectors, b.mono, ENERGY_EV[:4], 2, period_s=7230, setup=b.setup))
    first = documents[: 1 + [name for name, _ in documents].index("stop")]
    told(stage, status_after(first), "1 of 2", "next stack in 2 h 00 min", never=("finished",))
    assert status_after(first, 7000).condition(time.time()) is Condition.BETWEEN_STACKS
    assert status_after(first, 9000).condition(time.time()) is Condition.OVERDUE
    assert status_after(documents, 9000).condition(time.time()) is Condition.FINISHED
    assert summarise(status_after(first))["series"] == {"number": 1, "repeats": 2, "id": first[0][1]["series"]["id"]}


def test_the_first_frame_has_a_time_left_and_a_scale(RE, stage):
    b = beamline("fly")
    pace = dry_run(b, ENERGY_EV[:1]).pace
    documents = record(RE, energy_stack(b.detectors, b.mono, ENERGY_EV[:1], setup=b.setup, md=pace.to_start()))
    stage.status = status = status_after(up_to(documents, "row_number", 3))
    stage.tab.wait_for("#map-title", "Newest image")
    assert "time left" in stage.tab.page.inner_text("#header")
    assert stage.tab.page.inner_text("#scale").endswith((" nm", " µm"))
    assert status.remaining_s == pytest.approx(status_after(documents).elapsed_s, rel=0.3)


def test_an_end_without_final_maps_is_no_success():
    for snapshot in (None, make_snapshot(n_frames=5), make_snapshot(masked_fraction=1)):
        assert Status(state="finished", snapshot=snapshot).condition() is Condition.NO_RESULT


def test_a_scan_of_another_size_clears_the_pick(stage):
    tab, stage.status = stage.tab, make_status(make_snapshot())
    tab.wait_for("#map-title", "40 \N{MULTIPLICATION SIGN} 30")
    tab.page.mouse.click(*tab.point(30.5 / 40, 20.5 / 30))
    tab.wait_for("#spectrum-title", "x 30, y 20")
    stage.status = make_status(make_snapshot(shape=(50, 90)))
    tab.wait_for("#map-title", "90 \N{MULTIPLICATION SIGN} 50")
    assert "Mean spectrum" in tab.page.inner_text("#spectrum-title")
    assert tab.model("outlines", "m.data.left.length") == 0


def test_the_energies_are_stepped_through_and_a_spectrum_is_read_and_zoomed(stage):
    tab, page, stage.status = stage.tab, stage.tab.page, make_status(snapshot := make_snapshot(n_frames=9))
    tab.wait_for("#header", "9 of 16")
    phases = tab.map_checksum()
    page.fill("#stepper input", "6")
    tab.wait_for("#map-title", f"at {snapshot.energy_ev[6]:.1f} eV")
    assert tab.map_checksum() != phases
    page.press("#stepper input", "Home")
    tab.wait_for("#map-title", "Phase map")
    assert tab.map_checksum() == phases

    def on_screen(energy_ev, value):
        script = f"(v => [v.el.getBoundingClientRect().x + v.frame.x_scale.compute({energy_ev}), "
        script += f"v.el.getBoundingClientRect().y + v.frame.y_scale.compute({value})])(Bokeh.index.get_one(m))"
        return tab.model("spectrum", script)

    points = list(zip(snapshot.energy_ev, snapshot.mean_spectrum, strict=True))
    page.mouse.move(*on_screen(*points[4]))
    page.get_by_text(f"{points[4][0]:.2f} eV: {points[4][1]:.4g}").wait_for()
    page.mouse.down()
    page.mouse.move(*on_screen(*points[7]), steps=3)
    page.mouse.up()
    stage.status = make_status(make_snapshot(n_frames=10))
    tab.wait_for("#header", "10 of 16")
    assert tab.model("spectrum", "m.x_range.start") == pytest.approx(points[4][0], abs=0.5)
    page.mouse.dblclick(*on_screen(*points[5]))
    page.wait_for_function("Bokeh.documents[0].get_model_by_name('spectrum').x_range.start < 7100")


def test_zooming_a_large_map_shows_each_of_its_pixels(stage):
    snapshot = make_snapshot(shape=(30, 1500), n_frames=5)
    stripes = np.arange(1500) % 2  # which the reduced map blends
    weights = snapshot.lcf.thickness * np.array([1 - stripes, stripes], np.float32)[:, None]
    lcf = replace(snapshot.lcf, weights=weights, dominant=np.where(snapshot.lcf.dominant < 0, -1, stripes))
    tab, stage.status = stage.tab, make_status(snapshot := replace(snapshot, lcf=lcf))
    tab.wait_for("#map-title", "1500 \N{MULTIPLICATION SIGN} 30")
    tab.model("map", "m.x_range.setv({start: 600.5 / 1500, end: 699.5 / 1500})")
    tab.page.wait_for_function("model('map-close-up').data.x[0] === 0.4 && model('map-close-up').data.dw[0] < 0.07")
    shown = np.array(tab.model("map-close-up", "Array.from(m.data.image[0])"), np.uint32).view(np.uint8)
    np.testing.assert_allclose(shown.reshape(30, 100, 4), compose(snapshot, 1500).picture[:, 600:700], atol=1)
    assert tab.model("tile0-close-up", "Array.from(m.data.image[0].shape)") == [30, 100]
    tab.page.mouse.click(*tab.point(0.5, 0.5))
    tab.wait_for("#spectrum-title", "strongest: NNMA 1")
    tab.page.mouse.dblclick(*tab.point(0.5, 0.5))
    tab.page.wait_for_function("model('map-close-up').data.x.length === 0")


def test_text_is_whole_at_every_size_and_a_phone_scrolls_and_shows_its_tap(stage):
    snapshot = make_snapshot(LONG_NAMES, notes=("A note that runs to some length, as notes do.",) * 6)
    stage.status = make_status(snapshot, title=LONG_NAMES[1] * 2, halt=Halt(True, "a_device_" * 12))
    tab, page = stage.tab, stage.tab.page
    device = page.context.new_cdp_session(page)

    def touch(*path):
        for index, (x, y) in enumerate(path):
            kind = "touchMove" if index else "touchStart"
            device.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    device.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    page.set_viewport_size({"width": 390, "height": 664})
    tab.wait_for("#header", "failed")
    page.locator("#map .frame").scroll_into_view_if_needed()
    touch(tab.point(30.5 / 40, 5.5 / 30))
    tab.wait_for("#spectrum-title", f"100% {LONG_NAMES[1]}")
    answer = page.locator("#spectrum").bounding_box()
    assert 0 < tab.point(30.5 / 40, 5.5 / 30)[1] < answer["y"] < answer["y"] + answer["height"] <= 665
    (x, y), before = tab.point(0.5, 0.3), page.evaluate("scrollY")
    touch((x, y), (x, y - 30), (x, y - 90))
    page.wait_for_function(f"scrollY > {before + 30}")
    device.send("Emulation.setTouchEmulationEnabled", {"enabled": False})

    for width in (390, 1024, 1366):
        page.set_viewport_size({"width": width, "height": 768})
        page.wait_for_function(f"() => ({CUT_OFF})().length === 0")
    page.click("#pick button")
    tab.wait_for("#spectrum-title", "Mean spectrum")


def test_the_page_notices_a_link_that_is_cut_silently(stage):
    page, stage.status = stage.tab.page, make_status(make_snapshot(n_frames=5))
    stage.tab.wait_for("#header", "measuring")
    page.evaluate("silenceMs = 200")
    stage.status = make_status(make_snapshot(n_frames=6))
    stage.tab.wait_for("#header", "6 of 16")
    stage.link.clear()
    try:
        page.wait_for_selector("#offline", state="visible")
        assert "Not connected since" in page.inner_text("#offline")
        assert "measuring" not in page.inner_text("#header")
        page.evaluate("silenceMs = 10000")
    finally:
        stage.link.set()
    page.wait_for_selector("#offline", state="hidden")


@pytest.mark.parametrize(("number", "stays"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_the_page_outlives_a_stopped_scan_unless_the_process_must_end(monkeypatch, number, stays):
    served, seen = [], []
    page = SimpleNamespace(url="", look_url="")
    monkeypatch.setattr(
        "beamline_plugin.views.page.serve", lambda get, *_, **__: served.append(get) or nullcontext(page)
    )
    monkeypatch.setattr(_present, "_linger", lambda url: seen.append(served[0]().condition()))
    stopping = Stopping()
    with stopping.running(SimpleNamespace(), str):
        pass
    stopping._on_signal(number, None)
    ending = pytest.raises(SystemExit if stays else BeamlineError)
    with ending, _present.page(Status, Showing(serve=0), stopping.lingers):
        raise _present.StoppedError("the scan was stopped")
    assert seen == [Condition.INTERRUPTED] * stays


def test_a_watcher_serves_before_there_is_a_catalog(cli, monkeypatch):
    said = []

    def look(lines):
        with urllib.request.urlopen(said[1].rpartition(" ")[2] + "metadata") as reply:
            said.extend([*lines, reply.status])
        raise KeyboardInterrupt

    monkeypatch.setattr(_present, "say", said.extend)
    monkeypatch.setattr(_analyze, "say", look)
    cli("watch", "--serve", 0)
    assert "no catalog" in said[2]
    assert said[3] == 200

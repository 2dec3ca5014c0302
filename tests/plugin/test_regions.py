"""Images of several places give a result each, and are never averaged."""

import json
import threading
from dataclasses import replace

import bluesky.plans as bp
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from ophyd import SoftPositioner
from ophyd.sim import SynAxis, SynSignal

from beamline_analysis import InputError
from beamline_analysis.formats import read_result
from beamline_plans import Fields, Setup, region_stacks
from beamline_plugin import Layout, LiveAnalysis
from beamline_plugin.documents import StackReader
from support import scans
from support.sites import ENERGY_EV, LIBRARY, OPTIONS, Composer

SHAPE = (4, 6)
ONE_RUN = Layout(run="stack", image_key="det", energy="primary.mono", signal="absorbance")
ABSORBANCE = replace(OPTIONS, signal="absorbance")


def image(place, energy_ev):
    """Each place is one pure phase."""
    return np.full(SHAPE, LIBRARY.sample([energy_ev])[place, 0])


def stacks(documents, layout=None):
    """Return each stack's images, in the order that the stacks began, once they have all ended."""
    reader, found = StackReader(layout), {}
    for update in [*(update for named in documents for update in reader.read(*named)), *reader.end()]:
        if update.frame:
            found.setdefault(update.stack, []).append(update.frame.data)
    assert not reader.problems
    return found


def assert_apart(found, places=(0, 2)):
    assert [(stack.scan, stack.problems) for stack in found] == [("finished", [])] * len(places)
    assert_allclose(list(found.values()), [[image(place, ev) for ev in ENERGY_EV] for place in places])


IN_TURN = [(place, ev) for ev in ENERGY_EV for place in (0, 2)]
ORDERS = {
    "in turn": IN_TURN,
    "back and forth": [(place, ev) for n, ev in enumerate(ENERGY_EV) for place in (0, 2)[:: -1 if n % 2 else 1]],
    "one after the other": sorted(IN_TURN),
}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("opened", ["at first", "when needed"])
def test_interleaved_runs_give_a_stack_each(order, opened):
    documents, runs = [], {0: Composer(), 2: Composer()}
    for out in runs.values():
        out.documents = documents
        if opened == "at first":
            out.start()
    for place, energy_ev in ORDERS[order]:
        if not hasattr(runs[place], "run"):
            runs[place].start()
        runs[place].event("primary", det=image(place, energy_ev), mono=energy_ev)
    for out in runs.values():
        out.stop()
    assert_apart(stacks(documents, ONE_RUN))


def test_a_run_that_was_killed_ends_before_the_next_one_does():
    out = Composer()
    for _ in range(2):
        out.start()
        out.event("primary", det=image(0, 7100), mono=7100)
    out.stop()
    reader = StackReader(ONE_RUN)
    ended = [update.stack.scan for named in out.documents for update in reader.read(*named) if update.ended]
    assert ended == ["interrupted", "finished"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("told_by", ["name", "set-point", "read-back"])
def test_places_in_one_run_are_told_apart_while_the_focus_follows_the_energy(order, told_by):
    out, jitter = Composer(), np.random.default_rng(0)
    out.start(motors=["mono", "x", "focus"], ev=ENERGY_EV)
    for place, energy_ev in ORDERS[order]:
        where = {
            "name": {"place": f"grain {place}"},
            "set-point": {"x": place + jitter.normal(0, 0.01), "x_user_setpoint": place},
            "read-back": {"x": 0.01 * place},
        }[told_by]
        out.event(
            "primary", det=image(place, energy_ev), mono=energy_ev + jitter.normal(0, 0.01), focus=energy_ev, **where
        )
    out.stop()
    named = replace(ONE_RUN, region="primary.place", energy="start.ev")
    found = stacks(out.documents, named if told_by == "name" else ONE_RUN)
    assert_apart(found)
    assert [stack.region for stack in found] == (["grain 0", "grain 2"] if told_by == "name" else ["1", "2"])


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("told_by", ["extent", "coordinates", "stack_id"])
def test_a_run_for_each_image_goes_to_the_stack_of_its_place(order, told_by):
    out, uids = Composer(), {0: [], 2: []}
    for number, (place, energy_ev) in enumerate(ORDERS[order]):
        left = 2.25 * place + 0.05 * number  # tiles that overlap a little, on a specimen that drifts
        scan = {"energy": energy_ev / 1000, "shape": SHAPE[::-1]}
        out.start(scan=scan | {"extent": {"scan_input": [left, left + 5, 6, 0, 3, 4]}}.get(told_by, {"id": place}))
        uids[place].append(out.run.start_doc["uid"])
        for y, row in enumerate(image(place, energy_ev)):
            out.event("stream0", det=row, x=left + np.arange(6), y=float(y))
        out.stop()
    more = {"coordinates": {"x_key": "x", "y_key": "y"}, "stack_id": {"stack_id": "start.scan.id"}}.get(told_by, {})
    found = stacks(out.documents, Layout.preset("srx", image_key="det", **more))
    assert_apart(found)
    assert [stack.runs for stack in found] == list(uids.values())


def test_a_repeated_energy_after_a_small_correction_of_drift_stays_in_its_stack():
    out = Composer()
    for number, energy_ev in enumerate([*ENERGY_EV, ENERGY_EV[1]]):
        out.start(shape=SHAPE[::-1], scan={"scan_input": [0.2 * number, 0.2 * number + 5, 6, 0, 3, 4]})
        out.event("baseline", energy=energy_ev / 1000)
        out.event("primary", det=image(0, energy_ev).ravel())
        out.stop()
    assert list(map(len, stacks(out.documents, Layout.preset("hxn", image_key="det")).values())) == [6]


def test_the_monos_set_point_says_whether_an_energy_is_repeated():
    out = Composer()
    out.start()
    for step in range(3):  # finer than the read-back's noise, with a focus that follows
        for place in (0, 2):
            motors = {"mono_setpoint": 7120 + 0.1 * step, "focus_setpoint": step, "x_setpoint": place}
            out.event("primary", det=image(place, 7120), mono=7120 + 0.1 * step + 0.2 * place, **motors)
    assert_allclose(list(stacks(out.documents, ONE_RUN).values()), [[image(place, 7120)] * 3 for place in (0, 2)])


def test_places_that_nothing_tells_apart_are_caught_by_their_images():
    out = Composer()
    out.start()
    for place, energy_ev in IN_TURN:
        out.event("primary", det=image(0, energy_ev) * (1 + place), mono=energy_ev)
    ((stack, images),) = stacks(out.documents, ONE_RUN).items()
    assert "as those of different places do" in stack.problems[0]
    assert_array_equal(images[-3:], [image(0, ev) for ev in ENERGY_EV[-3:]])


@pytest.mark.parametrize(("corner", "is_elsewhere"), [((3, 5), False), ((0, 45), True)], ids=["drifted", "elsewhere"])
def test_a_measured_place_is_told_from_another_as_bright_and_not_from_itself(corner, is_elsewhere, data):
    out, measured = Composer(), tifffile.imread(data / "fe-k-nanoxanes/test_stack.tiff")
    out.start()
    for number, energy_ev in enumerate(ENERGY_EV):
        # The next energy's image stands for a repeat, with noise of its own.
        for frame, (y, x) in zip(measured[45 + number :], [(0, 0), corner], strict=False):
            field = frame[y : y + 45, x : x + 45]
            out.event("primary", det=field / field.mean(), mono=energy_ev)
    ((stack, images),) = stacks(out.documents, ONE_RUN).items()
    assert (len(images), len(stack.problems)) == ((6, 1) if is_elsewhere else (10, 0))


def test_repeats_of_a_few_counts_are_not_taken_for_another_place():
    out, noise = Composer(), np.random.default_rng(0)
    out.start()
    for energy_ev in np.repeat(ENERGY_EV, 3):
        out.event("primary", det=noise.poisson(0.3, (12, 20)), mono=energy_ev)
    ((stack, images),) = stacks(out.documents, ONE_RUN).items()
    assert (len(images), stack.problems) == (15, [])


def test_retakes_after_beam_dumps_are_not_taken_for_another_place():
    out = Composer()
    out.start()
    for energy_ev, beam in [(ev, n not in (1, 3)) for n, ev in enumerate(ENERGY_EV)] + [
        (ev, 1) for ev in ENERGY_EV[1::2]
    ]:
        out.event("primary", det=image(0, energy_ev) * beam, mono=energy_ev)
    ((stack, images),) = stacks(out.documents, ONE_RUN).items()
    assert (len(images), stack.problems) == (7, [])


def devices(kind):
    mono, x = SoftPositioner(name="mono", init_pos=7100.0), kind(name="x")
    x.set(0)
    return [SynSignal(lambda: image(round(x.position), mono.position), name="det")], mono, x


def test_a_stock_scan_of_two_places_gives_two_results_live_and_stored(RE, catalog):
    detectors, mono, x = devices(SynAxis)
    with LiveAnalysis(LIBRARY, ABSORBANCE, layout=ONE_RUN, catalog=catalog) as live:
        (uid,) = RE(bp.list_grid_scan(detectors, mono, ENERGY_EV, x, [0, 2]), [catalog.writer, live])
    for region, pure in [("1", [1, 0, 0]), ("2", [0, 0, 1])]:
        for weights in (live.regions[region].snapshot.lcf.weights, catalog.result(uid, region)["weights"].read()):
            assert_allclose(weights.mean(axis=(1, 2)), pure, atol=0.01)
    assert_allclose([f.data for f in catalog.stack(uid, region="2").frames()], [image(2, ev) for ev in ENERGY_EV])
    with pytest.raises(InputError, match="holds several regions"):
        list(catalog.stack(uid).frames())


@pytest.mark.slow
def test_our_plan_gives_each_region_its_folder_and_goes_on_after_a_failure(RE, catalog, tmp_path):
    detectors, mono, x = devices(SoftPositioner)

    def plan(resume=(), **hooks):
        setup = Setup(fields=Fields(signal="absorbance"), **hooks)
        return region_stacks(detectors, mono, ENERGY_EV, {"rim": {x: 0}, "../core": {x: 2}}, setup=setup, resume=resume)

    uids = []
    RE.subscribe(catalog.writer)
    with pytest.raises(RuntimeError, match="fell off"):
        RE(plan(**scans.failing_after(1)), {"start": lambda name, start: uids.append(start["uid"])})
    with LiveAnalysis(LIBRARY, ABSORBANCE, out=tmp_path, catalog=catalog) as live:
        RE(plan([catalog.stack(uid).progress() for uid in uids]), live)
    assert set(live.regions) == {"rim", "../core"}
    watched, stop = [], threading.Event()
    stop.set()
    catalog.watch(lambda *named: watched.append(named), stop)
    assert_apart(stacks(watched))
    for folder, phase in [("rim", 0), ("___core", 2)]:
        summary = json.loads((tmp_path / "regions" / folder / "summary.json").read_text())
        assert (summary["state"], summary["energy_ev"], len(summary["runs"])) == ("finished", ENERGY_EV, 2)
        assert read_result(tmp_path / "regions" / folder / "result.h5").lcf.weights[phase] == pytest.approx(1, abs=0.01)


def test_regions_share_a_detector_that_writes_files(RE, tmp_path):
    from ophyd_async.core import StaticPathProvider, UUIDFilenameProvider, init_devices
    from ophyd_async.sim import SimBlobDetector

    with init_devices():
        camera = SimBlobDetector(StaticPathProvider(UUIDFilenameProvider(), tmp_path), name="det")
    _, mono, x = devices(SoftPositioner)
    found = stacks(scans.record(RE, region_stacks([camera], mono, ENERGY_EV[:2], {"a": {x: 0}, "b": {x: 1}})))
    assert [(stack.region, len(images), stack.problems) for stack, images in found.items()] == [
        ("a", 2, []),
        ("b", 2, []),
    ]

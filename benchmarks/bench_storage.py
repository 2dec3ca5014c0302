"""A catalog that fills up, and a scan that repeats. Times are CPU time, with the catalog's server in the process."""

import gc
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import event_model
import psutil
from bluesky import RunEngine

from beamline_analysis import AnalysisOptions, select_energies
from beamline_plans import energy_stack
from beamline_plugin import Catalog, LiveAnalysis, open_catalog
from beamline_plugin.simulated import simulated_beamline
from beamline_sim import SimBeamline

from .harness import Row

N_RUNS = (25, 500)
N_REPEATS = 50
N_POLLS = 20


def run() -> Iterator[Row]:
    """Measure `list` and `watch` at two sizes of a catalog, and the memory that repeats leave behind."""
    with tempfile.TemporaryDirectory() as folder, open_catalog(folder) as catalog:
        yield from _listing_and_watching(catalog)
        yield _repeats(catalog)


def _listing_and_watching(catalog: Catalog) -> Iterator[Row]:
    requests: list[object] = []
    catalog.runs.context.http_client.event_hooks["request"].append(lambda request: requests.append(None))

    def cost(work: str, function: Callable[[], object]) -> Row:
        function()
        requests.clear()
        began = time.process_time()
        function()
        return Row(work, time.process_time() - began, note=f"{len(requests)} requests")

    def polls(uid: str | None) -> tuple[float, float]:
        """Return the CPU time and the requests of a poll, once the watcher has caught up."""
        marks = []

        class Stop(threading.Event):
            def wait(self, timeout: float | None = None) -> bool:
                marks.append((time.process_time(), len(requests)))
                if len(marks) > N_POLLS:
                    self.set()
                return False

        catalog.watch(lambda name, doc: None, Stop(), uid=uid)
        return (marks[-1][0] - marks[0][0]) / N_POLLS, (marks[-1][1] - marks[0][1]) / N_POLLS

    left_open = event_model.compose_run()
    catalog.writer("start", left_open.start_doc)
    for before, n_runs in pairwise((1, *N_RUNS)):
        for _ in range(n_runs - before):
            _store_run(catalog)
        catalog.sync()
        yield cost(f"`list`, {n_runs} runs with results", catalog.scans)
        for work, uid in {"": None, ", from a first run that never ended": left_open.start_doc["uid"]}.items():
            seconds, n_requests = polls(uid)
            yield Row(f"a poll of `watch`, {n_runs} runs{work}", seconds, note=f"{n_requests:.0f} requests")
    catalog.writer("stop", left_open.compose_stop())


def _store_run(catalog: Catalog) -> None:
    """Store a run without events and a result without maps. Listing and polling read neither."""
    bundle = event_model.compose_run(metadata={"plan_name": "count"})
    catalog.writer("start", bundle.start_doc)
    catalog.writer("stop", bundle.compose_stop())
    uid = bundle.start_doc["uid"]
    metadata = {"uid": uid, "runs": [uid], "phase_shares": {"metal": 1.0}, "time": time.time()}
    catalog.writer.save({"uid": uid, "metadata": metadata, "arrays": {}})
    catalog.writer.flush()


def _repeats(catalog: Catalog) -> Row:
    sim, engine = SimBeamline("carbon"), RunEngine(context_managers=[])
    beamline, energies = simulated_beamline(sim), select_energies(sim.library, 6)
    held_mb, seconds = [], []
    with LiveAnalysis(sim.library, AnalysisOptions(components=0), catalog=catalog) as live:
        for _ in range(N_REPEATS):
            began = time.process_time()
            engine(
                energy_stack(beamline.detectors, beamline.mono, energies, setup=beamline.setup), [catalog.writer, live]
            )
            live.wait()
            catalog.sync()
            seconds.append(time.process_time() - began)
            gc.collect()
            held_mb.append(psutil.Process().memory_info().rss / 1e6)
    early, late = min(seconds[5:10]), min(seconds[-5:])
    note = (
        f"{early:.2f} s at the 10th; the process holds {held_mb[9]:.0f} MB after 10 and {held_mb[-1]:.0f} MB at the end"
    )
    return Row(f"the {N_REPEATS}th repeat of a stored scan of 6 energies with live maps", late, note=note)

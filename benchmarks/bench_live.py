"""What the callback and storage cost a scan, and what 200 scans and a flood of frames leave behind."""

import gc
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np
import psutil
from bluesky import RunEngine
from bluesky_tiled_plugins import TiledWriter

from beamline_plans import energy_stack
from beamline_plugin import LiveAnalysis, open_catalog
from beamline_plugin.simulated import Mode, simulated_beamline
from beamline_sim import SimBeamline, Specimen

from .harness import Row, best_time

Documents = list[tuple[str, Any]]
MODES: tuple[Mode, ...] = ("scanner", "fly", "raster", "camera")
N_FRAMES = 16


def run() -> Iterator[Row]:
    """Yield the rows."""
    engine = RunEngine(context_managers=[])
    for size in (160, 1024, 2048):
        yield from _callback(engine, size)
    with tempfile.TemporaryDirectory() as folder, open_catalog(folder) as catalog:
        for mode in MODES:
            yield _storage(engine, catalog, mode)
        yield _many_scans(engine, catalog)


def _sim(size: int) -> SimBeamline:
    fe = SimBeamline("fe").specimen
    assert fe is not None
    index = np.ix_(*(np.arange(size) * n // size for n in fe.shape))
    return SimBeamline(Specimen(fe.library, {name: weights[index] for name, weights in fe.maps.items()}))


def _documents(engine: RunEngine, sim: SimBeamline, mode: Mode = "scanner", n_frames: int = N_FRAMES) -> Documents:
    beamline, documents = simulated_beamline(sim, mode), []
    energies = np.linspace(*sim.candidates_ev[[0, -1]], n_frames)
    plan = energy_stack(beamline.detectors, beamline.mono, energies, setup=beamline.setup)
    engine(plan, lambda *named: documents.append(named))
    return documents


def _feed(callback: Callable[[str, Any], object], documents: Documents, between: Callable[[], object]) -> list[float]:
    """Return the time that each event spent in the callback."""
    times = []
    for name, doc in documents:
        start = time.perf_counter()
        callback(name, doc)
        times += [time.perf_counter() - start] * (name == "event")
        between()
    return times


def _callback(engine: RunEngine, size: int) -> Iterator[Row]:
    sim = _sim(size)
    documents = _documents(engine, sim)
    with LiveAnalysis(sim.library) as live:
        times = _feed(live, documents[:-1], live.wait)
    yield Row(f"Callback, an event of {size} x {size}", median(times), note=f"longest {1e3 * max(times):.2f} ms")
    with LiveAnalysis(sim.library) as live:
        start = time.perf_counter()
        times = _feed(live, documents, lambda: None)
        used = len(live.wait().snapshot.energy_ev)
    note = f"{used} frames used; {1e3 * median(times):.2f} ms an event in the callback"
    yield Row(f"Flood of {N_FRAMES} frames of {size} x {size}, to the result", time.perf_counter() - start, note=note)


def _storage(engine: RunEngine, catalog: Any, mode: Mode) -> Row:
    """Time each frame until the catalog has it, so that no two share a batch."""
    n_frames = 3 if mode == "raster" else N_FRAMES  # a raster frame is 25,600 simulated moves
    documents = _documents(engine, _sim(160), mode, n_frames)
    previews = {doc["uid"] for name, doc in documents if name == "descriptor" and doc["name"] == "preview"}
    documents = [(name, doc) for name, doc in documents if not previews & {doc["uid"], doc.get("descriptor")}]
    flushes = []

    def flush() -> None:
        flushes.append(best_time(catalog.writer.flush, repeats=1, warm_up=False))

    scan_s = median(_feed(catalog.writer, documents, flush))
    stored_s = scan_s + median(flushes[-n_frames:-1])
    with tempfile.TemporaryDirectory() as folder, open_catalog(folder) as other:
        peer_s = median(_feed(TiledWriter(other.runs, batch_size=1), documents, lambda: None))
    work = f"Storage, a frame of 160 x 160 ({mode}): time that the scan waits"
    return Row(work, scan_s, peer="TiledWriter", peer_seconds=peer_s, note=f"in Tiled after {1e3 * stored_s:.0f} ms")


def _many_scans(engine: RunEngine, catalog: Any) -> Row:
    process, sim = psutil.Process(), _sim(48)
    with LiveAnalysis(sim.library, catalog=catalog) as live:

        def scan(count: int) -> np.ndarray:
            for _ in range(count):
                engine(energy_stack([sim.detector], sim.mono, sim.candidates_ev[::16]), [catalog.writer, live])
                live.wait()
                catalog.sync()
            threading.Event().wait(1)
            gc.collect()
            return np.array([process.memory_info().rss / 1e6, threading.active_count(), process.num_fds()])

        before, start = scan(30), time.perf_counter()
        megabytes, threads, files = scan(200) - before
    note = f"growth: {megabytes:+.0f} MB, {threads:+.0f} threads, {files:+.0f} open files"
    return Row("One of 200 stored and analysed scans", (time.perf_counter() - start) / 200, note=note)

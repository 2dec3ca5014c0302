"""From a frame to a snapshot, and the choice of the next energy."""

import time
from collections.abc import Iterator

import numpy as np

from beamline_analysis import Analysis, AnalysisOptions, Snapshot, analyze
from beamline_analysis.selection.adaptive import next_energy

from .harness import Row, best_time, peak_mb
from .specimens import simulated_frames

PLAIN = AnalysisOptions(fit="nnls", align=False, components=0)


def _frame_times(side: int, n_frames: int, options: AnalysisOptions) -> tuple[list[float], Snapshot]:
    """Time each frame's snapshot, but for those of a long scan's middle, which are only added."""
    library, frames = simulated_frames(side, n_frames)
    times = []
    with Analysis(library, options) as analysis:
        for number, frame in enumerate(frames, 1):
            start = time.perf_counter()
            analysis.add(frame)
            if number <= 16 or number > n_frames - 7:
                snapshot = analysis.snapshot()
            times.append(time.perf_counter() - start)
    return times, snapshot


def _late_frames(side: int, n_frames: int, options: AnalysisOptions) -> tuple[float, float]:
    """Return the median time of a scan's last five frames and its slowest frame's, for the best of a few scans."""
    scans = [_frame_times(side, n_frames, options)[0] for _ in range(5 if side < 1000 else 2)]
    return min((float(np.median(times[-5:])), max(times)) for times in scans)


def _batch(side: int) -> tuple[float, float]:
    library, lazy = simulated_frames(side, 16)
    frames = list(lazy)
    return best_time(lambda: analyze(frames, library), 2, warm_up=False), peak_mb(lambda: analyze(frames, library))


def run() -> Iterator[Row]:
    """Time the pipeline on the simulated `fe` specimen, drifting, with all 11 references."""
    _, snapshot = _frame_times(160, 16, AnalysisOptions())  # and compile
    for side in (160, 500, 1024, 2048):
        median, slowest = _late_frames(side, 16, AnalysisOptions())
        note = f"median of frames 12 to 16; the slowest of all took {slowest:.2g} s"
        yield Row(f"Frame to snapshot, everything on, {side} x {side}", median, note=note)
    for name, options in (("plain LCF", PLAIN), ("everything on", AnalysisOptions())):
        for side in (160, 1024):
            early, late = (_late_frames(side, n_frames, options)[0] for n_frames in (16, 100))
            yield Row(f"Frame 100, {name}, {side} x {side}", late, note=f"{late / early:.2f} times frame 16")
    candidates = np.arange(*snapshot.energy_ev[[0, -1]]).tolist()
    yield Row("Choosing the next energy, 160 x 160", best_time(lambda: next_energy(snapshot, candidates, 4)))
    small, large = _batch(640), _batch(2024)
    yield Row("`analyze()`, 16 x 640 x 640", *small)
    note = f"ten times the pixels: {large[0] / small[0]:.1f} times the time, {large[1] / small[1]:.1f} times the memory"
    yield Row("`analyze()`, 16 x 2024 x 2024", *large, note=note)

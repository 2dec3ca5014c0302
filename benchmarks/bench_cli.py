"""The command line, from the start of the process to its end."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from distributed import Client, LocalCluster

from .harness import Row
from .measurements import DATA
from .specimens import simulated_frames

COMMAND = Path(sys.executable).with_name("beamline-plugin")
_WORKER_LIMIT = "1 GB"
# A process is charged the memory of the one that started it, so a small one stands between.
_MEASURE = "import os, subprocess, sys; *_, code, use = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)\n"
_MEASURE += "print(use.ru_maxrss); sys.exit(code > 0)"


def _time(folder: Path, *arguments: object, repeats: int = 1, **environment: str) -> tuple[float, float]:
    """Return the shortest wall time of a command in seconds, and its peak resident memory in MB."""
    command = [sys.executable, "-S", "-c", _MEASURE, COMMAND, *map(str, arguments)]
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        runs.append((time.perf_counter() - start, int(done.stdout.split()[-1]) * 1.024e-3))
    return min(runs)


def _write_stack(folder: Path, side: int, n_frames: int) -> list[str]:
    """Write a simulated stack and its references, and return the command that analyses them."""
    library, frames = simulated_frames(side, n_frames)
    columns, names = np.c_[library.energy_ev, library.spectra.T], ",".join(["energy", *library.names])
    np.savetxt(folder / "references.csv", columns, delimiter=",", header=names, comments="")
    with h5py.File(folder / "stack.h5", "w") as file, (folder / "stack_energies.txt").open("w") as energies:
        data = file.create_dataset("data", (n_frames, side, side), np.float32)
        for number, frame in enumerate(frames):
            data[number] = frame.data
            print(frame.energy_ev, file=energies)
    return ["analyze", "stack.h5", "--references", "references.csv", "--signal", "fluorescence"]


def _peak_mb() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1.024e-3


def _larger_than_memory(folder: Path) -> Iterator[Row]:
    analyze, work = _write_stack(folder, 2048, 100), "`analyze`, 100 x 2048 x 2048"
    yield Row(f"{work} (1.7 GB)", *_time(folder, *analyze, "--out", "local"))
    options = {
        "threads_per_worker": 1,
        "memory_limit": _WORKER_LIMIT,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        workers = set(client.nthreads())
        measured = _time(folder, *analyze, "--out", "dask", "--scheduler", cluster.scheduler_address)
        peaks = client.run(_peak_mb)
    with h5py.File(folder / "local/result.h5") as local, h5py.File(folder / "dask/result.h5") as dask:
        ours, theirs = (file["entry/lcf/weights"][()] for file in (local, dask))
    note = (
        f"a worker held at most {max(peaks.values()):.0f} MB, {len(workers - set(peaks))} restarted; weights differ "
        f"from the local ones by {np.nanmax(np.abs(ours - theirs)) / np.nanmax(ours):.1g}"
    )
    yield Row(f"{work}, on two Dask workers of {_WORKER_LIMIT}", *measured, note=note)


def run() -> Iterator[Row]:
    """Time each command in a new process."""
    stxm = DATA / "fe-l-stxm"
    stxm_references = [word for name in ("reduced.t", "oxidized.t") for word in ("--references", stxm / name)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cold = _time(folder, "scan", "--sim", "fe", NUMBA_CACHE_DIR=str(folder / "compiled"))
        yield Row("`scan --sim fe`, the demo, with first compilation", *cold)
        for work, arguments in {
            "`--help`": ["--help"],
            "`select`, 65 references": ["select", DATA / "fe-k-library"],
            "`select --method optimal`, 65 references": ["select", DATA / "fe-k-library", "--method", "optimal"],
            "`scan --sim fe`": ["scan", "--sim", "fe"],
            "`scan --sim fe --dry-run`": ["scan", "--sim", "fe", "--dry-run"],
            "`scan --replay`, measured STXM": ["scan", "--replay", stxm / "71214078.hdr", *stxm_references],
            "`analyze`, measured STXM, 123 x 125 x 125": ["analyze", stxm / "71214078.hdr", *stxm_references],
            "`list`": ["list"],
        }.items():
            yield Row(work, *_time(folder, *arguments, repeats=3))
        for side in (640, 2048):
            yield Row(f"`analyze`, 16 x {side} x {side}", *_time(folder, *_write_stack(folder, side, 16), repeats=2))
        yield from _larger_than_memory(folder)

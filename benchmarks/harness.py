"""What every benchmark shares: a row of the table, a timer, and the public measurements."""

import importlib.util
import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

DATA = Path(os.environ.get("BEAMLINE_PLUGIN_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()


@dataclass(frozen=True)
class Row:
    """One measurement, beside a peer's if one does the same job."""

    work: str
    seconds: float
    peak_mb: float | None = None
    peer: str = ""
    peer_seconds: float | None = None
    note: str = ""


def best_time(function: Callable[[], object], repeats: int = 5, warm_up: bool = True) -> float:
    """Return the shortest wall time of `function`, in seconds."""
    if warm_up:
        function()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_mb(function: Callable[[], object]) -> float:
    """Return the most memory that one call of `function` holds at once, in MB."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def load_twin() -> ModuleType:
    """Import the module beside the measurements that makes and scores a simulated stack with a known answer."""
    spec = importlib.util.spec_from_file_location("twin", DATA.parent / "twin.py")
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

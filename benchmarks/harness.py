"""What every benchmark shares: a row of the table, a timer and a measure of memory."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass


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

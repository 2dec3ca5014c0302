"""Compile loops with numba, and share them among the cores.

numba's own thread pool aborts the process when two Python threads enter it at once, unless OpenMP or TBB is
installed. So kernels are serial and release the GIL, and ordinary threads run them side by side.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any, cast

import numba
from numba.core import entrypoints
from threadpoolctl import ThreadpoolController

THREAD_NAME = "beamline-compute"
_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]  # the usable cores, unless set

# numba imports its extensions at the first call of a kernel, outside its lock. A second thread would compile meanwhile,
# and could meet half-filled tables.
entrypoints.init_all()


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function`: cached on disk, free of the GIL, and free to reorder sums while NaN keeps its meaning."""
    fastmath = {"contract", "reassoc", "nsz", "arcp"}
    compiled = numba.njit(function, nogil=True, error_model="numpy", fastmath=fastmath)
    # In a read-only installation with no home there is nowhere for a cache, and each process compiles for itself.
    with suppress(RuntimeError):
        getattr(compiled, "enable_caching", lambda: None)()  # NUMBA_DISABLE_JIT leaves the plain function
    return cast(Function, compiled)


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(_THREADS, THREAD_NAME)


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)  # a child inherits the pool without its threads


def map_threads[Item, Value](function: Callable[[Item], Value], items: Iterable[Item]) -> list[Value]:
    """Apply `function` to each item on all cores. A call from inside such a function runs serially."""
    items = list(items)
    if len(items) < 2 or threading.current_thread().name.startswith(THREAD_NAME):
        return [function(item) for item in items]
    return list(_pool.map(function, items))


def map_ranges[Value](function: Callable[[int, int], Value], size: int, grain: int = 4096) -> list[Value]:
    """Call `function(start, stop)` on all cores, over pieces of `range(size)` no smaller than `grain`."""
    pieces = max(1, min(2 * _THREADS, size // grain))
    edges = [size * piece // pieces for piece in range(pieces + 1)]
    return map_threads(lambda bounds: function(*bounds), pairwise(edges))


@contextmanager
def alongside[Value](function: Callable[..., Value], *arguments: object) -> Iterator[Future[Value]]:
    """Call `function` on another core while the block runs, and wait for it however the block ends."""
    future = _pool.submit(function, *arguments)
    try:
        yield future
    finally:
        wait([future])


def serial_blas[Function: Callable[..., Any]](function: Function) -> Function:
    """Hold BLAS to one thread while `function` runs. Its idle threads spin, and would starve the kernels."""
    return cast(Function, ThreadpoolController().wrap(limits=1, user_api="blas")(function))

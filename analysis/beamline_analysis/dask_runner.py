"""Run the blocks of the final pass on Dask workers."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import islice
from typing import TYPE_CHECKING
from uuid import uuid4

from .data import BeamlineError, InputError
from .engine.blocks import Block, BlockJob, JobMaps, Runner

if TYPE_CHECKING:
    from distributed import Client, Future

logger = logging.getLogger(__name__)

_CONNECT_TIMEOUT_S = 10
_PACKAGE = "beamline_analysis"


@contextmanager
def dask_runner(address: str) -> Iterator[Runner]:
    """Yield a runner for `analyze` that uses the Dask scheduler at `address`.

    Workers need beamline-plugin installed. They read a stack from `open_stack` themselves, so they must see its path.
    """
    try:
        from distributed import Client
    except ImportError as error:
        raise InputError("Dask is not installed; install beamline-plugin with its `dask` extra") from error
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}; check the address and that it runs") from error
    with client:
        _check_workers(client, address)
        yield partial(_run, client)


def _check_workers(client: "Client", address: str) -> None:
    """Refuse a worker that lacks this package, since a block that it cannot unpickle would kill it."""
    found = client.run(find_spec, _PACKAGE, on_error="ignore")
    if lacking := [worker for worker, spec in found.items() if spec is None]:
        raise InputError(f"the Dask worker at {lacking[0]} lacks beamline-plugin; install it where the workers run")
    if not found:  # no fault, since a cluster may start its workers on demand
        logger.warning("The Dask scheduler at %s has no worker yet, so the analysis waits for one.", address)


def _run(
    client: "Client", blocks: Iterable[Block], jobs: Mapping[int, BlockJob], take: Callable[[int, JobMaps], None]
) -> None:
    """Keep a few blocks in flight, so that neither inputs nor results pile up. Dask reruns those of a lost worker."""
    from distributed import as_completed

    waiting, numbers, running = enumerate(blocks), {}, as_completed(loop=client.loop)

    def submit(count: int) -> None:
        for number, block in islice(waiting, count):
            future = client.submit(partial(Block.run, block.alone(), jobs), pure=False, key=f"block-{uuid4().hex}")
            numbers[future.key] = number
            running.add(future)

    submit(2 * max(sum(client.nthreads().values()), 1))
    for future in running:
        take(numbers[future.key], _result(future))
        future.release()
        submit(1)


def _result(future: "Future[JobMaps]") -> JobMaps:
    from distributed import KilledWorker

    try:
        return future.result()
    except InputError as error:
        raise InputError(f"on a Dask worker, {error}") from error
    except KilledWorker as error:
        raise BeamlineError(
            "every Dask worker that ran one block died; read their logs, or give more memory"
        ) from error
    except CancelledError as error:
        raise BeamlineError("the Dask scheduler went away or cancelled the work; check it, and run again") from error

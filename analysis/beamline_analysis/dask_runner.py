"""Run the blocks of the final pass on Dask workers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING
from uuid import uuid4

from .blocks import Block, Job, Results, Runner
from .errors import InputError

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_TIMEOUT_S = 10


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
        yield partial(_run, client)


def _run(
    client: "Client", blocks: Iterable[Block], jobs: Mapping[str, Job], take: Callable[[int, Results], None]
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
        take(numbers[future.key], future.result())
        future.release()
        submit(1)

"""Events that hold a plan's own values."""

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import bluesky.plan_stubs as bps
import numpy as np
from bluesky.protocols import Readable, Reading
from bluesky.utils import Msg, MsgGenerator, maybe_collect_asset_docs
from event_model import DataKey

from .interruptions import Interruptions

_JSON_TYPES = {"f": "number", "i": "integer", "u": "integer", "U": "string"}


class _Values:
    """A readable that gives whatever it was last handed."""

    parent = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.values: Mapping[str, Any] = {}
        self.assets: list[Any] = []

    def read(self) -> dict[str, Reading[Any]]:
        now = time.time()
        return {key: {"value": value, "timestamp": now} for key, value in self.values.items()}

    def describe(self) -> dict[str, DataKey]:
        return {key: _describe(np.asarray(value)) for key, value in self.values.items()}

    def collect_asset_docs(self) -> Iterator[Any]:
        return iter(self.assets)


def _collect_assets(devices: Sequence[Any]) -> MsgGenerator[list[Any]]:
    """Fetch the documents that point into detectors' files. Each is given once, so a pause must not cancel this."""
    writers = [device for device in devices if hasattr(device, "collect_asset_docs")]
    tasks: list[asyncio.Task[list[Any]]] = []

    async def collect() -> list[Any]:
        return [doc for writer in writers async for doc in maybe_collect_asset_docs(Msg("read", writer), writer)]

    async def wait() -> None:
        await asyncio.wait(tasks)

    def start() -> Any:
        tasks[:] = tasks or [asyncio.create_task(collect())]
        return wait()

    while writers:
        yield from bps.wait_for([start])
        if not tasks:  # A plan that is only being listed.
            break
        if tasks[0].done():
            return tasks[0].result()
    return []


def _describe(value: np.ndarray) -> Any:
    key = {"source": "plan", "shape": list(value.shape)}
    if value.ndim:
        return {**key, "dtype": "array", "dtype_numpy": value.dtype.str}
    return {**key, "dtype": _JSON_TYPES[value.dtype.kind]}


class Events:
    """Emits the events of one run. As a callback it sees which were saved, which a pause can leave in doubt."""

    def __init__(self, interruptions: Interruptions) -> None:
        self._interruptions = interruptions
        self.count = 0
        self.data_keys: dict[str, Mapping[str, DataKey]] = {}
        self._values: dict[str, _Values] = {}
        self._descriptors: set[str] = set()

    def __call__(self, name: str, document: Mapping[str, Any]) -> None:
        if name == "descriptor" and any(v.name in document["object_keys"] for v in self._values.values()):
            self._descriptors.add(document["uid"])
            self.data_keys[document["name"]] = document["data_keys"]
        elif name == "event" and document["descriptor"] in self._descriptors:
            self.count += 1

    def emit(self, stream: str, values: Mapping[str, Any], devices: Sequence[Readable[Any]] = ()) -> MsgGenerator[None]:
        """Save one event of `values` and the devices' readings, exactly once wherever a pause falls."""
        own = self._values.setdefault(stream, _Values(f"energy_stack_{stream}"))
        own.values, own.assets = values, (yield from _collect_assets(devices))
        before = self.count
        while True:
            pauses = self._interruptions.count
            yield from bps.create(stream)
            readings = []
            for device in (own, *devices):
                readings.append((yield from bps.read(device)))
            cancelled = None in readings and self._interruptions.count != pauses
            yield from (bps.drop() if cancelled else bps.save())
            if self.count != before or self._interruptions.count == pauses:
                return

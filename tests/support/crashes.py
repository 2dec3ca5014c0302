"""Scans in processes that come to a bad end. Run as a program; it imports once and forks for each."""

import gc
import importlib
import os
import random
import resource
import signal
import sys
import time
from pathlib import Path

import bluesky.plan_stubs as bps
from bluesky import RunEngine

from beamline_plugin.storage import StorageError, open_catalog
from support import scans
from support.sites import ENERGY_EV

# Tiled imports these on first use. In each child that is slow, and would draw the kills away from its writes.
LATE_IMPORTS = (
    *("adbc_driver_sqlite.dbapi", "aiosqlite", "anyio._backends._asyncio", "ophyd_async.core", "starlette.testclient"),
    *("tiled.adapters.sql", "tiled.adapters.zarr", "tiled.catalog", "tiled.client.array", "tiled.client.dataframe"),
    *("bluesky_tiled_plugins.exporters", "pydantic.v1", "tiled.server.app"),
)


def killed(folder, pipe):
    def report(name, doc):
        if name in ("start", "event"):
            os.write(pipe, f"{doc['uid'] if name == 'start' else doc['data']['frame_number']}\n".encode())

    RE = RunEngine(context_managers=[])
    RE.subscribe(open_catalog(folder).writer)
    RE.subscribe(report)
    RE(scans.scan(ENERGY_EV[:3], before_image=[lambda shot: bps.sleep(0.06)]))
    time.sleep(60)


def kill_twenty(folder):
    """Print, for each scan, its uid and the frames that were reported done before `kill -9`."""
    for name in LATE_IMPORTS:
        importlib.import_module(name)
    gc.freeze()  # or each child's collections would copy the parent's pages
    moments = random.Random(0)
    for _ in range(20):
        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                killed(folder, writing)
            finally:
                os._exit(1)
        os.close(writing)
        with os.fdopen(reading) as lines:
            uid = lines.readline().strip()
            time.sleep(moments.uniform(0, 0.35))
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            print(uid, *lines.read().split(), flush=True)


def fill_disk(folder):
    """Scan until no file can grow, then print the uid, the number of images exposed, and the error."""
    exposed, uids = [], []

    def expose(shot):
        exposed.append(shot.number)
        yield from ()

    RE = RunEngine(context_managers=[])
    with open_catalog(folder) as catalog:
        RE.subscribe(lambda name, doc: uids.append(doc["uid"]), "start")
        RE.subscribe(catalog.writer)
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))
        try:
            RE(scans.scan(ENERGY_EV * 100, before_image=[expose]))
        except StorageError as error:
            print(uids[0], len(exposed), error, flush=True)
        os._exit(0)


if __name__ == "__main__":
    {"kill": kill_twenty, "fill": fill_disk}[sys.argv[1]](Path(sys.argv[2]))

import os

# EPICS broadcasts unless it is told otherwise before anything imports ophyd, pyepics or caproto.
os.environ.update(
    EPICS_CA_AUTO_ADDR_LIST="NO",
    EPICS_CA_ADDR_LIST="127.0.0.1",
    EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
    EPICS_CAS_BEACON_ADDR_LIST="127.0.0.1",
    EPICS_CAS_INTF_ADDR_LIST="127.0.0.1",
    EPICS_PVA_AUTO_ADDR_LIST="NO",
    EPICS_PVA_ADDR_LIST="127.0.0.1",
    MPLBACKEND="agg",
    OPENBLAS_NUM_THREADS="1",  # Each core has its worker, and idle BLAS threads spin.
)

import asyncio
import threading

import pytest
from hypothesis import settings

from benchmarks.measurements import DATA, missing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything that a test needs, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("BEAMLINE_PLUGIN_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def data():
    """The folder of public measurements. Tests never download them."""
    if missing(DATA):
        pytest.skip("the public measurements are missing; run `make data`, or set BEAMLINE_PLUGIN_DATA to a whole copy")
    return DATA


@pytest.fixture
def RE():
    from bluesky import RunEngine

    loop = asyncio.new_event_loop()
    engine = RunEngine(loop=loop, context_managers=[])
    yield engine
    if engine.state not in ("idle", "panicked"):
        engine.halt()
    loop.call_soon_threadsafe(loop.stop)
    engine._th.join()
    loop.close()


@pytest.fixture(autouse=True)
def no_leaked_threads():
    """Our threads are named "beamline-...", and only the shared compute pool may outlive a test."""
    before = set(threading.enumerate())
    yield
    ours = [t for t in set(threading.enumerate()) - before if t.name.startswith("beamline-")]
    for thread in ours:
        if not thread.name.startswith("beamline-compute"):
            thread.join(5)
            assert not thread.is_alive(), f"leaked thread {thread.name}"

"""Servers that a test starts on loopback, and always stops."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, timeout_s=90):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


@contextmanager
def running(*command, **options):
    """Run a command in its own process group, and end that group afterwards."""
    with subprocess.Popen(list(map(str, command)), start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def ioc(*arguments):
    """Yield the simulated IOC's process, its port, and an environment for its clients."""
    port = free_port()
    with socket.socket(type=socket.SOCK_DGRAM) as beacons:  # in place of the machine's repeater
        beacons.bind(("127.0.0.1", 0))
        beacon_port = str(beacons.getsockname()[1])
        env = {**os.environ, "EPICS_CAS_BEACON_PORT": beacon_port, "EPICS_CA_REPEATER_PORT": beacon_port}
        command = (sys.executable, "-m", "beamline_plugin", "ioc", "--port", port, *arguments)
        with running(*command, stdout=subprocess.PIPE, env=env) as process:
            assert "Serving" in process.stdout.readline()
            yield process, port, env

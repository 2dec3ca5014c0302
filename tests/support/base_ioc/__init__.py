"""A simulated beamline on EPICS base's own IOC. `python -m support.base_ioc PREFIX...` serves a copy for each."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.processes import free_port, running


@contextmanager
def base_ioc(prefixes):
    """Yield the IOC's process and its address."""
    port = free_port()
    with socket.socket(type=socket.SOCK_DGRAM) as beacons:  # in place of the machine's repeater
        beacons.bind(("127.0.0.1", 0))
        ports = {"EPICS_CA_SERVER_PORT": str(port), "EPICS_CAS_BEACON_PORT": str(beacons.getsockname()[1])}
        options = {"cwd": Path(__file__).parents[2], "env": {**os.environ, **ports}}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with running(sys.executable, "-m", __name__, *prefixes, **pipes, **options) as process:
            assert "Serving\n" in iter(process.stdout.readline, "")
            yield process, f"127.0.0.1:{port}"

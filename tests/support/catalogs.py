"""Catalogs for tests."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.request import urlopen

from support.processes import free_port, until

API_KEY = "0123secret4567"
_SEARCH_PATH = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(_SEARCH_PATH)}  # for a child that imports `support`


class Server:
    """A real Tiled server on loopback, in its own process."""

    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.uri = f"http://127.0.0.1:{self.port}?api_key={API_KEY}"
        (folder / "data").mkdir(parents=True)

    def start(self):
        arguments = ["serve", "catalog", f"sqlite:///{self.folder}/catalog.db", "--init", "--api-key", API_KEY]
        arguments += ["-w", str(self.folder / "data"), "-w", f"sqlite:///{self.folder}/tables.db"]
        arguments += ["--host", "127.0.0.1", "--port", str(self.port)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([sys.executable, "-m", "tiled", *arguments], **quiet)
        until(self._answers, 180)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def _answers(self):
        assert self.process.poll() is None, "the server did not start"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        with urlopen(f"http://127.0.0.1:{self.port}/healthz", timeout=60):
            return True

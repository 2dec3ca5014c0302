import signal
import sys

import pytest

from beamline_plugin.cli import main


@pytest.fixture(scope="session")
def catalog(tmp_path_factory):
    from beamline_plugin import open_catalog

    with open_catalog(tmp_path_factory.mktemp("scans") / "my catalog") as catalog:
        yield catalog


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder, and return what it printed. An error is raised as SystemExit."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["beamline-plugin", *map(str, arguments)])
        try:
            main()
        except SystemExit as stop:
            if stop.code:
                raise
        return capsys.readouterr().out

    return run

"""Reading stacks and libraries, and writing a result."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from beamline_analysis import AnalysisOptions, Snapshot
from beamline_analysis.formats import read_library, read_stack, write_result
from tests.support import mantis

from .harness import Row, best_time, peak_mb
from .measurements import DATA

STXM = DATA / "fe-l-stxm" / "71214078.hdr"


def run() -> Iterator[Row]:
    """Yield the rows."""
    yield Row(
        "Read fe-l-stxm, 123 text images of 125 x 125",
        best_time(lambda: read_stack(STXM)),
        peak_mb(lambda: read_stack(STXM)),
        "MANTiS",
        best_time(lambda: mantis.read("sdf", STXM)),
    )
    for work, name in [
        ("Read 65 references onto one grid", "fe-k-library"),
        ("Read and normalise 21 XDI spectra", "xdi/S"),
    ]:
        yield Row(work, best_time(lambda name=name: read_library(DATA / name)))
    project = DATA / "athena" / "Mn.prj"
    yield Row(
        "Read and normalise an Athena project of 14 spectra",
        best_time(lambda: read_library(project)),
        peer="Larch",
        peer_seconds=best_time(lambda: _read_with_larch(project), repeats=3),
    )
    yield _write_result()


def _read_with_larch(path: Path) -> None:
    from larch.io import read_athena

    read_athena(str(path))


def _write_result() -> Row:
    images = [np.random.default_rng(0).random((1024, 1024), np.float32)] * 100
    energy_ev = np.linspace(7090, 7190, 100)
    snapshot = Snapshot(
        energy_ev, images, np.zeros((100, 2)), 99, "absorbance", None, np.ones(100), 0.0, None, AnalysisOptions()
    )
    with tempfile.TemporaryDirectory() as folder:

        def write() -> None:
            write_result(Path(folder) / "result.h5", snapshot)

        return Row("Write a result of 100 frames of 1024 x 1024", best_time(write, repeats=2), peak_mb(write))

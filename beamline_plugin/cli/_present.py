"""What every analysing command does around its work: the page, the closing words and the exit code."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

import beamline_plugin as plugin
from beamline_analysis import components, data, formats
from beamline_analysis.data import BeamlineError, InputError

from ._options import Showing
from ._request import Request


def say(lines: Iterable[str], prefix: str = "") -> None:
    """Print lines that may hold names from files, as plain text."""
    from ..views.captions import plain

    for line in lines:
        print(f"{prefix}{plain(line)}", flush=True)


def check_out(folder: Path) -> None:
    """Find out now, and not after a night of scanning, that the results cannot be written."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out is {folder}, but {nearest} is not a folder that can be written to; choose another")


class StoppedError(BeamlineError):
    """The user stopped the scan."""


@contextmanager
def page(
    get_status: Callable[[], "plugin.Status"],
    showing: Showing,
    lingers: Callable[[], bool] = lambda: True,
    served: Request | None = None,
    listed: Request | None = None,
) -> Iterator[None]:
    """Serve the page, if it was asked for, while the block runs and then, if it `lingers`, until Ctrl-C.

    It stays after a fault too, since whoever looks at it in the morning must learn of that. `served` and
    `listed` are as for `Workbench`.
    """
    if showing.serve is None:
        yield
        return
    from ..views.page import serve
    from .workbench import Workbench

    last: list[plugin.Status] = []
    with (
        Workbench(showing.catalog, showing.out, served=served, listed=listed) as workbench,
        serve(lambda: last[0] if last else get_status(), showing.serve, showing.host, workbench=workbench) as shown,
    ):
        say([f"Live page: {shown.url}", f"For those who should only look: {shown.look_url}"])
        try:
            yield
        except (BeamlineError, OSError) as error:
            if not lingers():
                raise
            last.append(ended_by(error, get_status()))
            print(f"Error: {error}", file=sys.stderr, flush=True)
            _linger(shown.url)
            raise SystemExit(1) from error
        if lingers():
            _linger(shown.url)


def _linger(url: str) -> None:
    with suppress(KeyboardInterrupt):
        say([f"The page stays at {url} until Ctrl-C."])
        threading.Event().wait()


def ended_by(error: Exception, status: "plugin.Status") -> "plugin.Status":
    """Add what the command knows and the documents do not, as of a fault before a run or between two."""
    from ..status import Halt

    if status.state == "finished" and not status.expects_news:
        return replace(status, problems=(*status.problems, str(error)))
    return replace(status, halt=Halt(not isinstance(error, StoppedError), str(error)))


def conclude(status: "plugin.Status", showing: Showing) -> None:
    """Print the summary, and add the cluster analysis if it was asked for."""
    from ..views.terminal import print_summary

    print_summary(status)
    if status.folder is None or status.snapshot is None:
        stored = f", but the frames are stored; put the fault right and run `analyze {status.uid}`"
        raise BeamlineError("there is no result" + (stored if status.uid and status.measured_ev else ""))
    if status.snapshot.masked_fraction == 1:
        raise BeamlineError("every reading is masked, so there is no map; check the detector, I0 and --saturation")
    if showing.clusters:
        _write_clusters(status.snapshot, status.folder, showing.clusters)
    if status.series:
        say([f"The time series is in {status.folder.parents[1]}"])
    say([f"Results are in {status.folder}", *([f"Run uid: {status.uid}"] if status.uid else [])])


def _write_clusters(snapshot: "data.Snapshot", folder: Path, by: Literal["distance", "angle"]) -> None:

    import numpy as np

    from ..views.plots import write_clusters

    images = np.array([snapshot.instrument.image(image, frame) for frame, image in enumerate(snapshot.images)])
    found = components.cluster(images, snapshot.options.components or None, by=by, seed=snapshot.options.seed)
    pages = [found.labels, *found.maps]
    formats.write_tiff(folder / "clusters.tiff", pages, (len(pages), *found.labels.shape), snapshot.pixel_um)
    spectra = {f"cluster {number}": values for number, values in enumerate(found.spectra, 1)}
    formats.write_csv(folder / "clusters.csv", snapshot.energy_ev, spectra)
    write_clusters(folder / "clusters.png", found, snapshot.energy_ev, snapshot.pixel_um)

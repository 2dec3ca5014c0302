"""The process that does a page's work, so that a scan shares neither its interpreter nor its memory with that."""

import sys
import traceback
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

import beamline_plugin as plugin
from beamline_analysis import formats
from beamline_analysis.data import BeamlineError, Library

from ..views.page.work import Changes, Download, ListedRun
from ._figure import figure
from ._measure import Dividing, measure
from ._options import Fitting
from ._request import FileStack, Request

if TYPE_CHECKING:
    from ._request import Source


class Jobs:
    """What a `Workbench` may ask for. The frames of the last whole stack are kept for the next change."""

    def __init__(self, catalog: str, cleanup: ExitStack) -> None:
        self._location, self._cleanup = catalog, cleanup
        self._kept: tuple[Request, Source] | None = None

    @cached_property
    def _catalog(self) -> "plugin.Catalog":
        return self._cleanup.enter_context(plugin.open_catalog(self._location, create=False))

    def runs(self, limit: int) -> list[ListedRun]:
        return [ListedRun(scan.uid, scan.started, scan.title, scan.state) for scan in self._catalog.scans(limit)]

    def prepare(self, request: Request) -> None:
        self._source(request)

    def analyze(
        self, request: Request, changes: Changes, result: Path
    ) -> "tuple[plugin.Status, Library | None, tuple[str, ...]]":
        """Write the result, and return its status without the snapshot, the references offered and the arguments."""
        signal = changes.options.get("signal", request.fitting.signal)
        source = self._source(replace(request, fitting=Fitting(signal=signal)))
        request, offered = request.changed(changes, source)
        status = request.analyze(source, request.fitting.library(source.library))
        assert status.snapshot is not None
        formats.write_result(
            result, status.snapshot, uid=status.uid, inputs=request.inputs, started_at=status.started_at
        )
        if not isinstance(source, FileStack) and source.is_running:  # Its documents only seem to break off.
            status = replace(status, state="running", halt=None)
        return replace(status, snapshot=None), offered, request.arguments("" if request.file else self._catalog.name)

    def export(self, result: Path, name: Download, boxes: list[str], folder: Path) -> None:
        if name == "figure.pdf":
            figure(result, out=folder / name)
        else:
            measure(result, dividing=Dividing(box=boxes), out=folder)

    def _source(self, request: Request) -> "Source":
        key = replace(request, fitting=Fitting(signal=request.fitting.signal if request.file else None), reset=False)
        if self._kept and self._kept[0] == key:
            return self._kept[1]
        self._kept = None
        source = key.open(lambda: self._catalog)
        if not isinstance(source, FileStack):
            source.hold()
        if isinstance(source, FileStack) or source.status.state == "finished":  # Another may yet grow, or be resumed.
            self._kept = key, source
        return source


def _serve(connection: Connection) -> None:
    """Answer each (job, arguments) with (error, value), until the page's process closes its end or dies."""
    with ExitStack() as cleanup, suppress(EOFError, ConnectionError):
        jobs = Jobs(connection.recv(), cleanup)
        while True:
            name, arguments = connection.recv()
            try:
                answer: tuple[str | None, object] = None, getattr(jobs, name)(*arguments)
            except (BeamlineError, OSError) as error:
                answer = str(error), None
            except Exception as error:  # noqa: BLE001  # the next change may well succeed
                traceback.print_exc()
                answer = repr(error), None
            connection.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))

"""The work behind the page: the command line's own functions, in a process that yields to the scan."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from beamline_analysis import data, formats
from beamline_analysis.data import BeamlineError, Floats, InputError

from ..outputs import RESULT
from ..views.page.work import Box, Changes, Download, ListedRun, Subject, Version
from ._request import Request

_AGAIN = "again"  # the folder that a copied command writes to
_NICER = 10  # It yields to the scan, and still gets a tenth of a core that others keep busy.


class Workbench(AbstractContextManager["Workbench"]):
    """Lets those who have a page's token open other runs, change the analysis and download the results.

    It reads frames from the catalog, so a scan must be stored there with ``md=live.md``. Its process starts at the
    first use, and has a low priority.

    Parameters
    ----------
    catalog : path or URI
        As for `open_catalog`.
    out : path
        Saved references go in its folder `references`.
    served, listed : Request, optional
        The command line's own options, for the stack being served and for those of the list.

    Examples
    --------
    ::

        with Workbench("catalog") as workbench, serve(lambda: live.status, 5006, workbench=workbench) as page:
            print(page.url)
    """

    def __init__(
        self,
        catalog: str | Path,
        out: str | Path = "results",
        *,
        served: Request | None = None,
        listed: Request | None = None,
    ) -> None:
        self._catalog = str(catalog if "://" in str(catalog) else Path(catalog).expanduser().resolve())
        self._references = Path(out).resolve() / "references"
        self._served, self._listed = served or Request(), listed or Request()
        self._scratch = Path(tempfile.mkdtemp(prefix="beamline-page-"))
        self._remove = weakref.finalize(self, shutil.rmtree, self._scratch, ignore_errors=True)
        self._turns = ThreadPoolExecutor(1, "beamline-workbench")
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._lock, self._is_closed = threading.Lock(), False

    def runs(self, limit: int) -> Future[list[ListedRun]]:
        """List the catalog's latest runs."""
        return self._turns.submit(self._call, "runs", limit)

    def prepare(self, subject: Subject) -> Future[None]:
        """Read a stack ahead of its first change."""
        return self._turns.submit(self._call, "prepare", self._request(subject))

    def analyze(self, subject: Subject, changes: Changes) -> Future[Version]:
        """Analyse a stack's frames so far."""
        return self._turns.submit(self._analyze, self._request(subject), changes)

    def export(self, version: Version, name: Download, boxes: Sequence[Box]) -> Future[Path]:
        """Write a file to download. The tables are of the `boxes`, or else of the whole field."""

        def write() -> Path:
            if name == RESULT:
                return version.folder / name
            folder = Path(tempfile.mkdtemp(dir=version.folder))
            self._call("export", version.folder / RESULT, name, _box_texts(boxes), folder)
            return folder / name

        return self._turns.submit(write)

    def commands(self, version: Version, boxes: Sequence[Box]) -> list[str]:
        """Return the shell commands that write those files."""
        result, boxed = f"{_AGAIN}/{RESULT}", [word for text in _box_texts(boxes) for word in ("--box", text)]
        commands = (
            ["analyze", *version.arguments, "--out", _AGAIN],
            ["measure", result, *boxed, "--out", _AGAIN],
            ["figure", result, "--out", f"{_AGAIN}/figure.pdf"],
        )
        return [shlex.join(["beamline-plugin", *words]) for words in commands]

    def save_reference(self, name: str, energy_ev: Floats, values: Floats) -> Path:
        """Keep a spectrum for good, in a file whose stem is its name in a library. No earlier one is replaced."""
        if not re.fullmatch(r"\w([\w ()+-]{0,58}[\w()+-])?", name):
            raise InputError(f"the name is {name[:70]!r}; give up to 60 letters, digits, spaces and ( ) + - _")
        self._references.mkdir(parents=True, exist_ok=True)
        path, number = self._references / f"{name}.nor", 1  # which says that its scale is final
        while path.exists():
            number += 1
            path = path.with_stem(f"{name} ({number})")
        formats.write_csv(path, energy_ev, {"mu": values})
        return path

    def close(self) -> None:
        """End the process, and delete every result but those that were downloaded."""
        with self._lock:
            self._is_closed = True
            if self._worker:
                self._worker[0].kill()  # It may be far from done, and has nothing to save.
        self._turns.shutdown(cancel_futures=True)
        self._reap()
        self._remove()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, subject: Subject) -> Request:
        request = self._listed if subject.is_listed else self._served
        if request.file or request.uids:
            return request
        return replace(request, uids=subject.uids or ("",), files=replace(request.files, region=subject.region))

    def _analyze(self, request: Request, changes: Changes) -> Version:
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        status, offered, arguments = self._call("analyze", request, changes, folder / RESULT)
        version = Version(replace(status, snapshot=formats.read_result(folder / RESULT)), offered, arguments, folder)
        weakref.finalize(version, shutil.rmtree, folder, ignore_errors=True)
        return version

    def _call(self, job: str, *arguments: object) -> Any:
        try:
            connection = self._connect()
            connection.send((job, arguments))
            error, value = connection.recv()
        except (EOFError, ConnectionError):
            self._reap()
            raise BeamlineError("the process that analyses ended, perhaps for lack of memory; try again") from None
        if error is not None:
            raise BeamlineError(error)
        return value

    def _connect(self) -> Connection:
        with self._lock:
            if self._is_closed:
                raise BeamlineError("the page is closing")
            if self._worker is None:
                ours, theirs = Pipe()
                # `multiprocessing` would run the user's script again, scan and all. Its own group spares it Ctrl-C.
                command = [sys.executable, "-P", "-m", f"{__package__}._worker", str(theirs.fileno())]
                quiet = subprocess.DEVNULL
                with theirs:
                    process = subprocess.Popen(
                        command, stdin=quiet, stdout=quiet, pass_fds=[theirs.fileno()], process_group=0
                    )
                os.setpriority(os.PRIO_PROCESS, process.pid, os.nice(0) + _NICER)
                self._worker = process, ours
                ours.send(self._catalog)
            return self._worker[1]

    def _reap(self) -> None:
        with self._lock:
            if self._worker:
                (process, connection), self._worker = self._worker, None
                connection.close()
                process.wait()


def _box_texts(boxes: Sequence[Box]) -> list[str]:
    return [str(data.Box.of(box)) for box in boxes] or [":,:"]

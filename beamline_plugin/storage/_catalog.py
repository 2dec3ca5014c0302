"""The catalog: where runs and results are kept, found and followed."""

import hashlib
import math
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import platformdirs
from tiled.queries import Key, KeyPresent

from beamline_analysis.data import InputError, Share
from beamline_plans.metadata import INNER_KEY, SERIES_KEY, START_KEY, Series

from .._threads import call_at_exit
from ..documents import Document, FileAccess, Layout, Settings
from ..documents.reader import title_of
from ..outputs import summarise
from ..status import Status
from ._connection import Connection
from ._errors import StorageError
from ._follow import follow
from ._replay import Named, Replay, in_order
from ._search import by_time, find_result, find_run, first_region, foreign_runs, own_runs, results_of_latest, uid_of
from ._stored import StoredStack
from ._writer import Writer


@dataclass(frozen=True)
class ScanEntry:
    """One line of the list of past scans. `state` is the run's exit status, or "running".

    `composition` has the shares of the material, the largest first, and `phase_shares` those of the area. A result of
    format version 1 has only the latter.
    """

    uid: str
    started: datetime
    title: str
    plan: str
    state: str
    n_planned: int | None
    phase_shares: dict[str, float] | None
    has_result: bool
    composition: dict[str, Share] | None = None


def open_catalog(location: str | Path, *, journal: str | Path | None = None, create: bool = True) -> "Catalog":
    """Open a Tiled catalog, and start to put in it whatever an earlier process left on the disk.

    Parameters
    ----------
    location : path or URI
        A folder, or a Tiled server's URI. The API key is in the URI (``?api_key=...``) or in ``TILED_API_KEY``.
        A server need not be up.
    journal : path, optional
        Where documents wait for the catalog: by default inside a catalog's folder, or in the user's state folder.
    create : bool
        Whether to make a folder's catalog if there is none.

    Examples
    --------
    ::

        with open_catalog("catalog") as catalog:
            RE.subscribe(catalog.writer)
            RE(energy_stack(..., md=live.md))
            status = catalog.stack(uid).analyze()  # the live result again
            RE(resume_stack(detectors, mono, catalog.to_resume(uid).progress()))
    """
    connection = Connection(location)
    if connection.folder is None:
        server = hashlib.sha256(connection.name.encode()).hexdigest()[:16]
        return Catalog(connection, Path(journal or platformdirs.user_state_path("beamline-plugin"), server).resolve())
    if not create and not (connection.folder / "catalog.db").exists():
        raise InputError(f"there is no catalog in {connection.folder}; give the folder that the scan was stored in")
    try:
        with connection.failing_clearly():
            connection.node("runs", create=True)
    except BaseException:
        connection.close()
        raise
    return Catalog(connection, Path(journal or connection.folder / "journal").resolve())


class Catalog(AbstractContextManager["Catalog"]):
    """What `open_catalog` returns.

    Attributes
    ----------
    name : str
        The folder or the URI, without any API key.
    writer : callback
        Subscribe it to a RunEngine.
    """

    def __init__(self, connection: Connection, journal: Path) -> None:
        self.name, self._connection = connection.name, connection
        self.writer = Writer(connection, journal)
        call_at_exit(self.close)
        self._adopted = self.writer.adopt()

    @property
    def runs(self) -> Any:
        """The Tiled client of the runs, which `databroker.Broker` also takes."""
        with self._up_to_date():
            return self._connection.bluesky_runs()

    def stack(
        self,
        uid: str,
        *more_uids: str,
        layout: Layout | None = None,
        region: str | None = None,
        handlers: Mapping[str, Callable[..., Any]] | None = None,
        root_map: Mapping[Any, Any] | None = None,
    ) -> StoredStack:
        """Return the stack that a run is a part of, given its uid or the beginning of it.

        Runs that resume each other come together, as do those of a saved result or with one `layout.stack_id`.
        Otherwise name every run. `region` chooses among the places of a scan that is not ours. `handlers` and
        `root_map` are as for `LiveAnalysis`.
        """
        with self._up_to_date():
            runs = self._connection.node("runs")
            self._refuse_if_behind(uid)
            run = find_run(runs, uid)
            run = find_run(runs, run.metadata["start"][INNER_KEY]["run"]) if INNER_KEY in run.metadata["start"] else run
            start, result = run.metadata["start"], find_result(self._connection.node("results"), uid_of(run))
            settings = Settings(layout=layout).or_else(Settings.from_md(result.metadata if result is not None else {}))
            settings = settings.or_else(Settings.from_md(start))
            if START_KEY in start:
                found = own_runs(runs, start[START_KEY]["stack_id"])
            elif more_uids or result is not None:
                uids = [uid, *more_uids] if more_uids else result.metadata["runs"]
                found = by_time(find_run(runs, other) for other in uids)
            else:
                found = foreign_runs(runs, run, settings.layout)
        for other in found:
            self._refuse_if_behind(uid_of(other))
            settings = settings.or_else(Settings.from_md(other.metadata["start"]))
        return StoredStack(found, settings, FileAccess(handlers or {}, root_map or {}), region)

    def to_resume(self, uid: str) -> StoredStack:
        """Return the stack that a resumed scan goes on from: that of this run, or the newest of its time series."""
        stack = self.stack(uid)
        if (series := Series.from_start(stack.start)) is None:
            return stack
        with self._connection.failing_clearly():
            same = self._connection.node("runs").search(Key(f"start.{SERIES_KEY}.id") == series.id)
            newest = uid_of(same.sort(("start.time", -1)).values().first())
        return self.stack(newest)

    def series(self, uid: str) -> list[str]:
        """Return a uid for each finished stack of the time series that a run is in, in order; or else its own."""
        if (series := Series.from_start((stack := self.stack(uid)).start)) is None:
            return [stack.uid]
        with self._connection.failing_clearly():
            same = by_time(self._connection.node("runs").search(Key(f"start.{SERIES_KEY}.id") == series.id).values())
        latest = {run.metadata["start"][SERIES_KEY]["index"]: run for run in same}.values()
        whole = [uid_of(run) for run in latest if (run.metadata.get("stop") or {}).get("exit_status") == "success"]
        return whole or [stack.uid]

    def earlier_documents(self, start: Document) -> Iterator[Named]:
        """Yield the documents of the runs that a resumed run goes on from."""
        with self._connection.failing_clearly():
            runs = own_runs(self._connection.node("runs"), start[START_KEY]["stack_id"])
            if start[START_KEY]["resumes"] not in map(uid_of, runs):
                raise InputError(f"it is not in the catalog {self.name}")
            yield from in_order(Replay().news(run) for run in runs if run.metadata["start"]["time"] < start["time"])

    def save_result(self, status: Status, layout: Layout | None = None) -> None:
        """Keep a stack's maps, summary, library and options under its latest run's uid, in place of earlier ones."""
        self.writer.save(result_document(status, layout))

    def result(self, uid: str, region: str | None = None) -> Any:
        """Return the Tiled client of the result that a run is a part of, or of one `region`'s, or None."""
        with self._up_to_date():
            uid = uid_of(find_run(self._connection.node("runs"), uid))
            return find_result(self._connection.node("results"), uid, region)

    def scans(self, limit: int = 20) -> list[ScanEntry]:
        """List the latest runs, newest first, without those that an image plan opened."""
        with self._up_to_date():
            runs = self._newest(limit)
            results = results_of_latest(self._connection.node("results"), [uid_of(run) for run in runs])
            return [_entry(run, results.get(uid_of(run))) for run in runs]

    def watch(
        self,
        callback: Callable[[str, Document], object],
        stop: threading.Event | None = None,
        *,
        uid: str | None = None,
        layout: Layout | None = None,
        poll_s: float = 0.5,
    ) -> None:
        """Feed a `LiveAnalysis` from the runs that another process stores, until `stop` is set.

        It first catches up from the beginning of the newest stack, or of the stack with run `uid`.
        """
        with self._up_to_date():
            uid = uid or next(map(uid_of, self._newest(1)), None)
            uid = uid and first_region(self._connection.node("runs"), uid)
        since = next(self.stack(uid, layout=layout).documents())[1]["time"] if uid else 0.0
        follow(self._connection, callback, since, stop or threading.Event(), poll_s)

    def sync(self) -> list[str]:
        """Put in the catalog all that waits on this machine's disk, and return the uids. It is safe to repeat."""
        uids = list(dict.fromkeys([*self._adopted, *self.writer.behind, *self.writer.adopt()]))
        self.writer.flush()
        if problems := (*self.writer.problems, *self.writer.unreadable.values()):
            raise StorageError(problems[0])
        self._adopted = []
        return uids

    def close(self) -> None:
        """Bring the catalog up to date, unless it fails or stalls, and disconnect."""
        self.writer.close()
        self._connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    def _up_to_date(self) -> AbstractContextManager[None]:
        self.writer.flush()
        return self._connection.failing_clearly()

    def _refuse_if_behind(self, uid: str) -> None:
        if (problems := self.writer.problems) and any(behind.startswith(uid) for behind in self.writer.behind):
            raise StorageError(problems[0])

    def _newest(self, limit: int) -> list[Any]:
        if (runs := self._connection.node("runs")) is None:
            return []
        outer = runs.search(KeyPresent(f"start.{INNER_KEY}", exists=False))
        return list(outer.sort(("start.time", -1)).values()[:limit])


def _entry(run: Any, result: Any) -> ScanEntry:
    start, stop = run.metadata["start"], run.metadata.get("stop") or {}
    return ScanEntry(
        uid=start["uid"],
        started=datetime.fromtimestamp(start["time"]).astimezone(),
        title=title_of(start),
        plan=str(start.get("plan_name", "")),
        state=stop.get("exit_status", "running"),
        n_planned=len(start[START_KEY]["energies_ev"]) if START_KEY in start else None,
        phase_shares=None if result is None else result.metadata["phase_shares"],
        has_result=result is not None,
        composition=None if result is None else _composition(result.metadata.get("composition")),
    )


def _composition(stored: dict[str, dict[str, Any]] | None) -> dict[str, Share] | None:
    if stored is None:
        return None
    ranked = sorted(stored.items(), key=lambda item: -item[1]["share"])
    return {label: Share(part["share"], math.nan if part["error"] is None else part["error"]) for label, part in ranked}


def result_document(status: Status, layout: Layout | None) -> dict[str, Any]:
    """Return a result's metadata, and its arrays with the names of their axes."""
    summary, snapshot = summarise(status), status.snapshot
    assert snapshot is not None
    # A phase map's key is its own name, and another map's is its whole path.
    keys = {place: place.removeprefix("lcf/").removeprefix("maps/").replace("/", "_") for place in snapshot.maps}
    arrays = {keys[place]: (named.values, named.axes) for place, named in snapshot.maps.items()}
    if nnma := snapshot.nnma:
        arrays["nnma_spectra"] = (nnma.spectra, ("component", "frame"))
    lcf = snapshot.lcf
    settings = Settings(snapshot.library, snapshot.options, layout).to_md()
    metadata = {**summary, **settings, "phases": lcf and lcf.phases, "pixel_um": snapshot.pixel_um, "time": time.time()}
    key = f"{status.uid}-{zlib.crc32(status.region.encode()):08x}" if status.region else status.uid  # they share runs
    return {"uid": status.uid, "key": key, "metadata": metadata, "arrays": arrays}

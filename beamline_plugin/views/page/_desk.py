"""One viewer's work: the run that they look at, their changes to its analysis, and their downloads."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np

from beamline_analysis import data
from beamline_analysis.data import AnalysisOptions, BeamlineError, InputError, Library, Snapshot
from beamline_analysis.measure.references import as_reference
from beamline_analysis.measure.regions import Regions, from_boxes, from_phases

from ...status import Condition, Status
from ._controls import CONTROLS
from .work import Bench, Box, Changes, Download, ListedRun, Subject, Version

_RUNS_AT_FIRST = 20
# The least time between two readings of a growing stack: the one being served, and one that others are taking.
_REREAD_S, _REREAD_OTHER_S = 1.0, 10.0


class Desk:
    """Turns a browser's requests into work for the bench. Only a browser that has the token gets one.

    Attributes
    ----------
    changes : Changes
        As the viewer last asked, which the `version` on screen may not have caught up with.
    version : Version or None
        None while the page shows the scan's own analysis.
    runs : list of ListedRun, or None
    fault, news : str
        What went wrong with the last request, or else what came of it.
    ready : Path or None
        The last download that was asked for.
    """

    def __init__(self, bench: Bench, get_live: Callable[[], Status], readers: Executor) -> None:
        self.changes, self.fault, self.news = Changes(), "", ""
        self.version: Version | None = None
        self.runs: list[ListedRun] | None = None
        self.n_listed = _RUNS_AT_FIRST
        self.ready: Path | None = None
        self._bench, self._get_live, self._readers = bench, get_live, readers
        self._subject: Subject | None = None  # None follows the scans as they come
        self._shown: tuple[Subject | None, Changes] = None, self.changes
        self._needs_version = self._is_analysing = False
        self._analysed: Subject | None = None
        self._read_at, self._behind, self._n_rereads = 0.0, (0, False), 0
        self._waiting: list[tuple[Future[Any], Callable[[Any], None], str]] = []
        self._joined: tuple[Status, Version, Status] | None = None

    @property
    def activity(self) -> str:
        """What the viewer is waiting for."""
        return next((words for *_, words in self._waiting if words), "") or "Analysing" * (not self._is_settled)

    @property
    def is_elsewhere(self) -> bool:
        """Whether the page shows another stack than the one being served."""
        return self.version is not None and self._analysed != _subject_of(self._get_live())

    @property
    def is_changed(self) -> bool:
        """Whether the maps on screen are the viewer's own."""
        return self._shown[1] != Changes()

    @property
    def options(self) -> AnalysisOptions | None:
        snapshot = self.status().snapshot
        return replace(snapshot.options, **self.changes.options) if snapshot else None

    @property
    def offered(self) -> Library | None:
        return self.version.offered if self.version else self._get_live().library

    @property
    def groups(self) -> dict[str, str]:
        """The group of each reference that is in one."""
        groups = self.offered.groups if self.offered else {}
        return {member: name for name, members in groups.items() for member in members} | dict(self.changes.groups)

    @property
    def _stack(self) -> Subject:
        return self._subject or _subject_of(self._get_live())

    @property
    def _is_settled(self) -> bool:
        lacks_version = self._needs_version and self.version is None and self._get_live().snapshot is not None
        return self._shown == (self._subject, self.changes) and not lacks_version

    def commands(self, boxes: Sequence[Box]) -> list[str]:
        return self._bench.commands(self.version, boxes) if self.version and self._is_settled else []

    def status(self) -> Status:
        """Return what to show: a served scan keeps its own state, but not its series, which is not fitted again."""
        live, version = self._get_live(), self.version
        if version is None or self._analysed != _subject_of(live):
            return version.status if version else live
        if self._joined is None or self._joined[:2] != (live, version):
            self._joined = (
                live,
                version,
                replace(live, snapshot=version.status.snapshot, library=version.status.library, series=None),
            )
        return self._joined[2]

    def ask(self, request: Mapping[str, Any], pick: Box | None, boxes: Sequence[Box]) -> None:
        """Act on a request, given the viewer's pick and regions."""
        changes = self.changes
        match request:
            case {"do": "tab", "tab": tab}:
                self._open_tab(tab)
            case {"do": "more-runs"}:
                self.n_listed *= 3
                self._open_tab("runs")
            case {"do": "open", "uid": str(uid)}:
                if uid not in (run.uid for run in self.runs or ()):
                    raise InputError("that run is not in the list; choose one that is")
                is_served = uid in (*(live := self._get_live()).runs, live.uid) and not live.region
                self._subject, self.changes = None if is_served else Subject(uid, (uid,), is_listed=True), Changes()
            case {"do": "live"}:
                self._subject, self.changes = None, Changes()
            case {"do": "undo"}:
                self._subject = self._subject if self.is_elsewhere else None
                self.changes = Changes()
            case {"do": "set", "name": str(name), "value": value} if name in CONTROLS:
                self._set(name, CONTROLS[name].read(value))
            case {"do": "box", "name": "i0_region" | "crop" as name}:
                self._set(name, None if request.get("clear") else self._in_whole_field(pick))
            case {"do": "drop", "energy_ev": float(energy_ev) | int(energy_ev)} if options := self.options:
                self._set("drop_ev", (*options.drop_ev, round(energy_ev, 3)))
            case {"do": "restore", "dropped": dropped} if options := self.options:
                self._set("drop_ev", [each for each in options.drop_ev if not np.array_equal(each, dropped)])
            case {"do": "reference", "name": str(name), "value": is_on}:
                self._change(off=changes.off - {name} if is_on else changes.off | {name})
            case {"do": "only", "names": list(names)} if self.offered:
                self._change(off=frozenset(self.offered.names).difference(names or self.offered.names))
            case {"do": "group", "name": str(name), "value": str(group)}:
                self._change(groups={**changes.groups, name: _group_name(group)})
            case {"do": "group", "groups": dict(groups)}:
                self._change(groups={**changes.groups, **{name: _group_name(to) for name, to in groups.items()}})
            case {"do": "save", "index": int(index), "value": str(name)}:
                self._save(name.strip(), from_boxes(self._snapshot(), boxes), index)
            case {"do": "save-phase", "phase": str(name)}:
                self._save_phase(name)
            case {"do": "download", "name": name} if name in get_args(Download.__value__):
                if not (self.version and self._is_settled):
                    raise InputError("the analysis is still running; download when it is on screen")
                self.ready = None
                self._wait(self._bench.export(self.version, name, boxes), self._offer, f"Writing {name}")
            case _:
                raise InputError("the page does not know that request; reload it")

    def poll(self) -> None:
        """Take what the bench has finished, and give it the newest changes."""
        for entry in [entry for entry in self._waiting if entry[0].done()]:
            self._waiting.remove(entry)
            try:
                entry[1](entry[0])
            except (BeamlineError, OSError) as error:
                self.fault = str(error)
        if self._subject == (served := _subject_of(self._get_live())):
            self._subject = served  # with its newest runs
        if self._is_analysing:
            return
        if self._subject is None and (not self._needs_version or self.is_elsewhere):
            self.version, self._shown = None, (None, self.changes)
        if not self._is_settled or self._has_grown():
            wanted, subject, self._is_analysing = (self._subject, self.changes), self._subject or served, True
            self._wait(self._bench.analyze(subject, self.changes), partial(self._take, subject, wanted))

    def _has_grown(self) -> bool:
        """Return whether the catalog should have more of the stack than the version has, and it is time to look."""
        if self.version is None or (status := self.version.status).uid is None:
            return False
        live, age_s = self._get_live(), time.monotonic() - self._read_at
        if self.is_elsewhere:
            is_running = status.state == "running" and status.condition(time.time()) is not Condition.OVERDUE
            return is_running and age_s > _REREAD_OTHER_S
        # The catalog lags a little. If it stays behind, as when its server is down, ask ever less often.
        if _progress(live) != self._behind:
            self._behind, self._n_rereads = _progress(live), 0
        is_due = _progress(live) > _progress(status) and age_s > _REREAD_S * 2**self._n_rereads
        self._n_rereads += is_due
        return is_due

    def _take(self, subject: Subject, wanted: tuple[Subject | None, Changes], future: Future[Version]) -> None:
        self._is_analysing, self._read_at = False, time.monotonic()
        if future.exception() is None:
            self.version, self._analysed, self._shown = future.result(), subject, wanted
            return
        if wanted == (self._subject, self.changes):  # The controls go back to what is on screen.
            self._subject, self.changes = self._shown
        self._needs_version &= self.version is not None
        future.result()

    def _open_tab(self, tab: object) -> None:
        # A command must give the arrays on screen, which the live maps of an unfinished scan are not.
        self._needs_version = tab == "downloads"
        if tab == "runs":
            self._wait(self._bench.runs(self.n_listed), self._list, "Reading the catalog")
        elif tab == "analysis" and self.version is None and (live := self._get_live()).state == "finished":
            self._bench.prepare(_subject_of(live))  # If that fails, so will the first change, which says why.

    def _set(self, name: str, value: Any) -> None:
        checked = replace(self._snapshot().options, **{name: value})
        self._change(options={**self.changes.options, name: getattr(checked, name)})

    def _in_whole_field(self, pick: Box | None) -> data.Box:
        if pick is None:
            raise InputError("nothing is picked; drag a box on the map first")
        crop, (rows, columns) = self._snapshot().options.crop or data.Box(), pick
        return data.Box(
            crop.top + rows.start, crop.top + rows.stop, crop.left + columns.start, crop.left + columns.stop
        )

    def _change(self, **parts: Any) -> None:
        if self._subject != self._shown[0] and self._subject is not None and self._subject.is_listed:
            raise InputError("another run is being opened; change it when it is on screen")
        self._snapshot()
        self._subject = self._stack  # It stays when the next scan begins.
        self.changes = replace(self.changes, **parts)

    def _snapshot(self) -> Snapshot:
        if (snapshot := self.status().snapshot) is None:
            raise InputError("there is no image yet; wait for the first")
        return snapshot

    def _save_phase(self, phase: str) -> None:
        snapshot = self._snapshot()
        regions = from_phases(snapshot)
        if snapshot.lcf is None or phase not in snapshot.lcf.phases:
            raise InputError(f"the fit no longer has {phase}")
        if not (found := np.flatnonzero(regions.label == snapshot.lcf.phases.index(phase) + 1)).size:
            raise InputError(f"{phase} leads in no pixel; draw a region where it is strongest, and save that")
        self._save(phase.replace("unknown", "found phase"), regions, int(found[0]))

    def _save(self, name: str, regions: Regions, index: int) -> None:
        snapshot, subject = self._snapshot(), self._stack
        if self.offered and name in self.offered.names:
            raise InputError(f"there is a reference named {name!r} already; give another name")

        def use(future: Future[Path]) -> None:
            self.news = f"Saved as {future.result()}"
            if self._stack == subject:
                self._change(saved=(*self.changes.saved, future.result()))

        saving = self._readers.submit(lambda: self._bench.save_reference(name, *as_reference(snapshot, regions, index)))
        self._wait(saving, use, "Saving the reference")

    def _list(self, future: Future[list[ListedRun]]) -> None:
        self.runs = future.result()

    def _offer(self, future: Future[Path]) -> None:
        self.ready = future.result()

    def _wait(self, future: Future[Any], then: Callable[[Any], None], words: str = "") -> None:
        self._waiting.append((future, then, words))


def _subject_of(status: Status) -> Subject:
    # Another beamline's scan may take a run for each frame, with nothing in the catalog to join them by.
    return Subject(status.stack_id or status.uid, status.runs or tuple(filter(None, [status.uid])), status.region)


def _progress(status: Status) -> tuple[int, bool]:
    return len(status.measured_ev) + len(status.retaken_ev), status.state != "running"


def _group_name(text: object) -> str:
    if "=" in (name := " ".join(str(text).split())) or len(name) > 100:
        raise InputError(f"the group is {name[:100]!r}; give a shorter name without =")
    return name

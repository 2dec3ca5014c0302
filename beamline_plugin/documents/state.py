"""What the documents so far say about one stack."""

import time
from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from beamline_analysis.data import Array, Frame, FrameKey
from beamline_plans import metadata as keys

from ..status import BeamWait, Halt, Repeat, Status, Survey
from .settings import Settings
from .wire import Document

# News is overdue after twice the longest of the last frames, and this much for its way here.
_SLACK_S = 20.0
_N_RECENT = 8
# Until a frame has been timed, allow for the first moves or, where nothing says how long one takes, for a slow frame.
_FIRST_FRAME_S, _UNKNOWN_FRAME_S = 60.0, 300.0


@dataclass(eq=False)
class StackState:
    """A stack's identity and the state of its scan. The reader changes it as documents arrive.

    Attributes
    ----------
    key : tuple
        What its runs have in common: a name, and for other scans than ours the shape of their images.
    stack_id : str
        Our plans' own, or the uid of the first run.
    within : str, optional
        The uid of the run that its runs are nested in.
    runs : list of str
        The uids of its runs, in order.
    settings : Settings
        What those runs carry.
    scan : {"running", "finished", "interrupted"}
    region : str, optional
        The name of its place, if the scan has several.
    group : str, optional
        What the stacks of one `region_stacks` plan share.
    halt : Halt, optional
        Why its scan ended early, if a stop document says.
    survey_ev : list of float
        The energies of the partial frames that open a survey scan.
    is_advised : bool
        Whether its plan departs from `planned_ev`, and keeps only their number.
    """

    key: tuple[str, tuple[int, int] | None]
    stack_id: str
    start_time: float
    title: str = ""
    within: str | None = None
    region: str | None = None
    group: str | None = None
    n_whole_runs: int = 0
    runs: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=Settings)
    scan: Literal["running", "finished", "interrupted"] = "running"
    method: str | None = None
    planned_ev: list[float] = field(default_factory=list)
    n_full: int | None = None
    shape: tuple[int, int] | None = None
    current_ev: float | None = None
    preview: Array | None = None
    elapsed_s: float = 0.0
    measured_ev: dict[FrameKey, float] = field(default_factory=dict)
    halt: Halt | None = None
    survey_ev: list[float] = field(default_factory=list)
    is_advised: bool = False
    pace: keys.Pace = field(default_factory=keys.Pace)
    series: keys.Series | None = None
    started_at: float | None = None
    pixel_um: tuple[float, float] | None = None
    heard_at: float | None = None
    _made_at: float = field(default_factory=time.time)
    _beam_wait: BeamWait | None = None
    _waited_s: float = 0.0
    _attempted: set[tuple[str, int]] = field(default_factory=set)
    _retaken_ev: dict[tuple[str, int], float] = field(default_factory=dict)
    _is_ours: bool = False
    _is_told_to_stop: bool = False
    _faults: dict[str, str] = field(default_factory=dict)  # by kind
    _hold_ups: dict[str, str] = field(default_factory=dict)  # by run
    _readings: dict[FrameKey, int] = field(default_factory=dict)
    _frame_s: list[float] = field(default_factory=list)
    _partial_s: dict[FrameKey, float] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        """The faults so far, and what the frames are waiting for."""
        return [*self._faults.values(), *self._hold_ups.values()]

    @property
    def is_short(self) -> bool:
        """Whether one of our plans left frames out for no known cause, as when `RE.stop()` ends it as a success."""
        n_taken, n_planned = len(self.measured_ev) + len(self._partial_s), len(self.planned_ev) + len(self.survey_ev)
        return self._is_ours and n_taken < n_planned and not (self._is_told_to_stop or self._faults)

    def begin(self, start: Document, metadata: keys.StackMetadata) -> None:
        """Note the start of a run of one of our plans, which may resume an earlier one."""
        selection = metadata.selection or {}
        self.method, self.is_advised = selection.get("method"), metadata.strategy != "fixed"
        self.n_full = sum(len(selection.get(name) or ()) for name in ("candidates_ev", "left_out_ev")) or None
        self.planned_ev, self.shape, self.pixel_um = list(metadata.energies_ev), metadata.shape, metadata.pixel_um
        self.survey_ev = list(selection["candidates_ev"]) if metadata.strategy == "survey" else []
        self.pace, self.series = keys.Pace.from_start(start), keys.Series.from_start(start)
        self.started_at = self.started_at or keys.started_at(start)
        self.halt = self._beam_wait = self.current_ev = None
        self._is_ours = True

    def hear(self, sent_at: float) -> None:
        """Note a document's time. Only one from the past is dated by it, since the sender's clock may be off."""
        self.heard_at = max(self.heard_at or 0.0, time.time() if sent_at > self._made_at else sent_at)

    def note(self, stream: str, data: Document, elapsed_s: float) -> None:
        """Note what an event of one of our plans says of the scan, whether or not it gives a frame."""
        if stream == keys.DECISION_STREAM:
            self.current_ev = float(data[keys.DECISION_EV]) or None
            self._is_told_to_stop = self.current_ev is None
        elif stream == keys.BEAM_STREAM:
            since = self._beam_wait.since if self._beam_wait else self.heard_at or time.time()
            self._waited_s += max(elapsed_s - self.elapsed_s, 0.0) if self._beam_wait else 0.0
            state = data[keys.BEAM_STATE]
            self._beam_wait = None if state == "ready" else BeamWait(since, state == "recovering")
            self.elapsed_s = max(self.elapsed_s, elapsed_s)
        elif stream != keys.PREVIEW_STREAM:
            frame = stream, int(data[keys.FRAME_NUMBER])
            if not data.get(keys.BEAM_OK, 1):
                self.elapsed_s = max(self.elapsed_s, elapsed_s)
            elif frame in self._attempted:
                self._retaken_ev[frame] = float(data[keys.REQUESTED_EV])
            self._attempted.add(frame)

    def report(self, problem: str, run: str | None = None, kind: str | None = None) -> None:
        """Note a fault, unless one of its `kind` is known: by default the same words, of any `run`."""
        self._faults.setdefault(kind or problem, f"Run {run[:8]}: {problem}" if run else problem)

    def hold_up(self, run: str, problem: str | None) -> None:
        """Note what a run's frames are waiting for, or that they no longer are."""
        if problem:
            self._hold_ups[run] = problem
        else:
            self._hold_ups.pop(run, None)

    def another(self, number: int, region: str) -> "StackState":
        """Return an empty stack for another place of the same scan, whose problems it shares."""
        other = StackState(self.key, f"{self.stack_id}-{number}", self.start_time, self.title, self.within, region)
        other.settings, other.planned_ev = self.settings, self.planned_ev
        other.heard_at, other._made_at = self.heard_at, self._made_at
        other._faults, other._hold_ups = self._faults, self._hold_ups
        return other

    def count(self, frame: Frame, elapsed_s: float) -> None:
        """Note a frame that ended `elapsed_s` into the stack."""
        took_s = max(elapsed_s - self.elapsed_s, 0.0)
        self.elapsed_s += took_s
        # A dead pixel was still exposed; a row of nothing but NaN was not.
        self._readings[frame.key] = int(np.isfinite(frame.data).any(axis=1).sum()) * frame.data.shape[1]
        self.current_ev = None
        if frame.region is not None:
            self._partial_s[frame.key] = took_s
            return
        if frame.key not in self.measured_ev:
            self._frame_s.append(took_s)
        self.measured_ev[frame.key] = frame.requested_ev
        self.shape = (frame.data.shape[0], frame.data.shape[1])
        self.preview, self.pixel_um = frame.data, frame.pixel_um

    def to_status(self) -> Status:
        """Return the status of the scan, without any result."""
        measured = tuple(self.measured_ev.values())
        coming = self._coming_ev() if self.scan == "running" else []
        to_survey = self.survey_ev[len(self._partial_s) :] if self.scan == "running" else []
        current = self.current_ev or next(iter(to_survey if self.is_advised else coming), None)
        n_planned = len(measured) if self.scan == "finished" else max(len(self.planned_ev), len(measured))
        full_readings = (self.n_full or n_planned) * (self.shape[0] * self.shape[1] if self.shape else 0)
        # The median, since one beam dump says nothing about the frames to come.
        frame_s = median(self._frame_s) if self._frame_s else None
        partial_s = median(self._partial_s.values()) if self._partial_s else self.pace.partial_s
        expected_s = (self.pace.frame_s or None) if frame_s is None else frame_s
        remaining_s = saved_s = None
        if expected_s is not None and self.planned_ev:
            remaining_s = expected_s * len(coming) + partial_s * len(to_survey)
        if frame_s is not None and self.n_full:
            saved_s = frame_s * (self.n_full - n_planned) - sum(self._partial_s.values())
        return Status(
            state=self.scan,
            problems=tuple(self.problems),
            uid=self.runs[-1],
            stack_id=self.stack_id,
            runs=tuple(self.runs),
            title=", ".join(filter(None, (self.title, self.region and f"region {self.region}"))),
            region=self.region,
            method=self.method,
            measured_ev=measured,
            coming_ev=tuple(coming),
            current_ev=current if self.scan == "running" else None,
            n_planned=n_planned if self.planned_ev or self.scan != "running" else None,
            n_full=self.n_full,
            measured_fraction=sum(self._readings.values()) / full_readings if full_readings else 0.0,
            elapsed_s=self.elapsed_s,
            remaining_s=remaining_s,
            saved_s=None if self.scan == "interrupted" else saved_s,
            preview=self.preview,
            pixel_um=self.pixel_um,
            halt=(self.halt or Halt()) if self.scan == "interrupted" else None,
            beam_wait=self._beam_wait if self.scan == "running" else None,
            waited_s=self._waited_s,
            retaken_ev=tuple(self._retaken_ev.values()),
            survey=self._survey(),
            repeat=self._repeat(),
            started_at=self.started_at or self.start_time,
            heard_at=self.heard_at,
            patience_s=self._patience_s(),
        )

    def _survey(self) -> Survey | None:
        if not self.survey_ev:
            return None
        cost = self.pace.partial_s / self.pace.frame_s if self.pace.frame_s else 1.0
        return Survey(min(len(self._partial_s), len(self.survey_ev)), len(self.survey_ev), cost)

    def _repeat(self) -> Repeat | None:
        if (series := self.series) is None or series.repeats < 2:
            return None
        goes_on = series.n_later and self.scan != "interrupted"
        next_at = self.start_time + series.period_s / self.pace.speed if goes_on else None
        return Repeat(series.index + 1, series.repeats, next_at, series.id)

    def _patience_s(self) -> float:
        first_s = max(self.pace.frame_s, _FIRST_FRAME_S) if self.pace.frame_s else _UNKNOWN_FRAME_S
        usual_s = max(self._frame_s[-_N_RECENT:], default=first_s)
        if self._beam_wait or (self.is_advised and self.current_ev is None):  # Advice, too, may take a minute.
            usual_s = max(usual_s, keys.BEAM_REPORT_S)
        return 2 * usual_s / self.pace.speed + _SLACK_S

    def _coming_ev(self) -> list[float]:
        coming = list(self.planned_ev)
        for energy_ev in self.measured_ev.values():
            if energy_ev in coming:
                coming.remove(energy_ev)
        # An adaptive plan departs from its list but keeps its length.
        return coming[: max(len(self.planned_ev) - len(self.measured_ev), 0)]


class Update(NamedTuple):
    """News of a stack: a frame, its end, or else only that its progress has changed."""

    stack: StackState
    frame: Frame | None = None
    ended: bool = False

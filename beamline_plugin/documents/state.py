"""What the documents so far say about one stack."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal, NamedTuple

import numpy as np

from beamline_analysis.data import Array, Frame, FrameKey

from ..status import Status
from .settings import Settings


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
    _faults: dict[str, str] = field(default_factory=dict)  # by kind
    _hold_ups: dict[str, str] = field(default_factory=dict)  # by run
    _readings: dict[FrameKey, int] = field(default_factory=dict)
    _frame_s: list[float] = field(default_factory=list)
    _partial_s: float = 0.0

    @property
    def problems(self) -> list[str]:
        """The faults so far, and what the frames are waiting for."""
        return [*self._faults.values(), *self._hold_ups.values()]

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
            self._partial_s += took_s
            return
        if frame.key not in self.measured_ev:
            self._frame_s.append(took_s)
        self.measured_ev[frame.key] = frame.requested_ev
        self.shape = (frame.data.shape[0], frame.data.shape[1])
        self.preview = frame.data

    def to_status(self) -> Status:
        """Return the status of the scan, without any result."""
        measured = tuple(self.measured_ev.values())
        coming = self._coming_ev() if self.scan == "running" else []
        current = self.current_ev if self.current_ev is not None else next(iter(coming), None)
        n_planned = len(measured) if self.scan == "finished" else max(len(self.planned_ev), len(measured))
        full_readings = (self.n_full or n_planned) * (self.shape[0] * self.shape[1] if self.shape else 0)
        # The median, since one beam dump says nothing about the frames to come.
        frame_s = median(self._frame_s) if self._frame_s else None
        remaining_s = frame_s * len(coming) if frame_s is not None and self.planned_ev else None
        saved_s = frame_s * (self.n_full - n_planned) - self._partial_s if frame_s is not None and self.n_full else None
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
        )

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

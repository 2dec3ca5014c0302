"""How a scan stands: the value that every view draws from."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from beamline_analysis.data import Array, Library, Snapshot

if TYPE_CHECKING:
    from beamline_analysis.measure.series import TimeSeries


class Condition(StrEnum):
    """The one state of a scan from which every view takes its words. Only `FINISHED` is a success."""

    WAITING = "waiting"
    SURVEYING = "surveying"
    MEASURING = "measuring"
    NO_BEAM = "no-beam"
    OVERDUE = "overdue"
    ANALYSING = "analysing"
    BETWEEN_STACKS = "between-stacks"
    FINISHED = "finished"
    NO_RESULT = "no-result"
    INTERRUPTED = "interrupted"
    FAILED = "failed"

    @property
    def is_alarming(self) -> bool:
        """Whether someone should look at the scan."""
        return self in (self.NO_BEAM, self.OVERDUE, self.NO_RESULT, self.INTERRUPTED, self.FAILED)


class Halt(NamedTuple):
    """Why a scan ended early: it was stopped, or it `has_failed`. The `reason` may be empty."""

    has_failed: bool = False
    reason: str = ""


class BeamWait(NamedTuple):
    """A wait for beam `since` a Unix time. Once the beam `is_back`, the scan still waits for the optics to warm."""

    since: float
    is_back: bool = False


class Survey(NamedTuple):
    """The partial frames that open a survey scan, each of which takes `cost` times as long as a whole one."""

    n_done: int
    n_planned: int
    cost: float


class Repeat(NamedTuple):
    """A stack's `number` in a time series, from 1, and the Unix time at which the next is due if there is one."""

    number: int
    n_planned: int
    next_at: float | None = None
    series_id: str = ""


@dataclass(frozen=True, eq=False)
class Status:
    """The newest snapshot of a stack, and the progress of its scan. Any change makes a new object.

    Attributes
    ----------
    uid : str, optional
        The stack's latest run; None for a file.
    stack_id : str, optional
    runs : tuple of str
        What identifies the stack, and the uids of all its runs.
    title : str
        What is being measured, such as "fe (simulated)" or a file's name.
    state : {"waiting", "running", "finishing", "finished", "interrupted"}
        How far the stack and its analysis have come. To tell a person, use `condition`.
    snapshot : Snapshot, optional
    method : str, optional
        How the energies were chosen.
    measured_ev, coming_ev : tuple of float
        Requested energies of the finished frames, and of those still to take, where known.
    current_ev : float, optional
        The energy being measured.
    n_planned, n_full : int, optional
        The number of energies in this scan, and in the full scan that it replaces.
    measured_fraction : float
        The share of the full stack's pixel readings taken so far, which is also the relative dose.
    elapsed_s, remaining_s, saved_s : float, optional
        Beamline time so far, to come, and saved over the full scan.
    preview : (y, x) array, optional
        The newest raw image, NaN in the rows still to come.
    problems : tuple of str
        Faults outside the science, such as a failed analysis or dropped documents.
    folder : Path, optional
        Where the result files were written.
    library : Library, optional
        The references, which are known before the first snapshot.
    region : str, optional
        The name of the stack's place, if its scan has several.
    halt : Halt, optional
        Set from the moment that the scan ends early, while its analysis may still be finishing.
    beam_wait : BeamWait, optional
    waited_s : float
        Beamline time spent waiting for beam.
    retaken_ev : tuple of float
        The requested energy of each frame that was spoiled or bad, and has been taken again.
    survey : Survey, optional
    repeat : Repeat, optional
    series : TimeSeries, optional
        The field and its particles in the finished stacks of its time series.
    started_at : float, optional
        The Unix time at which the stack began.
    heard_at : float, optional
        The Unix time of the last news from the scan.
    patience_s : float
        How long a silence may last before news is overdue.
    pixel_um : (float, float), optional
        The (y, x) pitch of `preview`.
    """

    uid: str | None = None
    title: str = ""
    state: Literal["waiting", "running", "finishing", "finished", "interrupted"] = "waiting"
    snapshot: Snapshot | None = None
    method: str | None = None
    measured_ev: tuple[float, ...] = ()
    coming_ev: tuple[float, ...] = ()
    current_ev: float | None = None
    n_planned: int | None = None
    n_full: int | None = None
    measured_fraction: float = 1.0
    elapsed_s: float | None = None
    remaining_s: float | None = None
    saved_s: float | None = None
    preview: Array | None = None
    problems: tuple[str, ...] = ()
    stack_id: str | None = None
    runs: tuple[str, ...] = ()
    folder: Path | None = None
    library: Library | None = None
    region: str | None = None
    halt: Halt | None = None
    beam_wait: BeamWait | None = None
    waited_s: float = 0.0
    retaken_ev: tuple[float, ...] = ()
    survey: Survey | None = None
    repeat: Repeat | None = None
    heard_at: float | None = None
    patience_s: float = 600.0
    pixel_um: tuple[float, float] | None = None
    series: "TimeSeries | None" = None
    started_at: float | None = None

    @property
    def expects_news(self) -> bool:
        """Whether the scan is under way, or the next stack of its series is still to come."""
        is_between = self.state == "finished" and self.repeat is not None and self.repeat.next_at is not None
        return self.halt is None and (self.state == "running" or is_between)

    def condition(self, now: float | None = None) -> Condition:
        """Return how the scan stands at the Unix time `now`. Without one, as for a record, nothing is overdue."""
        if self.halt:
            return Condition.FAILED if self.halt.has_failed else Condition.INTERRUPTED
        if self.expects_news and now is not None and self.heard_at is not None:
            next_at = self.repeat.next_at if self.repeat and self.state == "finished" else None
            if now > max(self.heard_at, next_at or 0.0) + self.patience_s:
                return Condition.OVERDUE
        match self.state:
            case "waiting":
                return Condition.WAITING
            case "running" if self.beam_wait:
                return Condition.NO_BEAM
            case "running" if self.survey and self.survey.n_done < self.survey.n_planned:
                return Condition.SURVEYING
            case "running":
                return Condition.MEASURING
            case "finishing":
                return Condition.ANALYSING
            case "finished" if self.snapshot is None or not self.snapshot.final or self.snapshot.masked_fraction == 1:
                return Condition.NO_RESULT
            case "finished":
                return Condition.BETWEEN_STACKS if self.expects_news and now is not None else Condition.FINISHED
            case "interrupted":
                return Condition.INTERRUPTED

    @property
    def warnings(self) -> tuple[str, ...]:
        """The faults, and the caveats of the maps."""
        caveats = self.snapshot.caveats if self.snapshot else ()
        return (*self.problems, *(caveat.message for caveat in caveats))

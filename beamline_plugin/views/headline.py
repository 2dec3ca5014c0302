"""What every view says about how a scan stands, all derived from its one `Condition`."""

import time
from dataclasses import dataclass
from typing import assert_never

import numpy as np

from ..status import Condition, Status
from . import captions
from .captions import duration

_LISTED_RETAKES = 12


@dataclass(frozen=True)
class Headline:
    """A scan's state in words.

    Attributes
    ----------
    condition : Condition
    activity : str
        A few words on what the scan is doing.
    progress : float or None
        The share of the scan that is done, if known.
    figures : dict of str to str
        The vital figures by name, without those that are unknown.
    notice : str
        A sentence on what is wrong, in an alarming condition.
    warnings : tuple of str
        The notice, the faults and the caveats of the maps.
    """

    condition: Condition
    activity: str
    progress: float | None
    figures: dict[str, str]
    notice: str
    warnings: tuple[str, ...]


def headline(status: Status, now: float | None = None) -> Headline:
    """Put a status in words as of the Unix time `now` or, without one, for the record."""
    condition = status.condition(now)
    activity, notice = _words(status, condition, now or 0.0)
    warnings = (*filter(None, [notice]), *status.warnings)
    return Headline(condition, activity, _progress(status), _figures(status, condition, now), notice, warnings)


def notes(status: Status) -> tuple[str, ...]:
    """Return what befell the scan on its way, and then the notes of its analysis."""
    found = []
    if status.waited_s:
        found.append(f"The scan waited {duration(status.waited_s)} for beam.")
    if retaken := status.retaken_ev:
        listed = ", ".join(f"{energy_ev:.1f}" for energy_ev in retaken[:_LISTED_RETAKES])
        more = f", and {len(retaken) - _LISTED_RETAKES} more" if len(retaken) > _LISTED_RETAKES else ""
        found.append(f"Taken again: the frame{'s' * (len(retaken) > 1)} at {listed} eV{more}.")
    return (*found, *(status.snapshot.notes if status.snapshot else ()))


def _words(status: Status, condition: Condition, now: float) -> tuple[str, str]:
    """Return the activity and the notice. There is no default, so that a new condition cannot pass for another."""
    energy = "" if status.current_ev is None else f" {status.current_ev:.1f} eV"
    match condition:
        case Condition.WAITING:
            return "waiting", ""
        case Condition.SURVEYING:
            return f"surveying{energy}", ""
        case Condition.MEASURING:
            return f"measuring{energy}", ""
        case Condition.NO_BEAM:
            assert status.beam_wait
            since = _time_of_day(status.beam_wait.since, now)
            if status.beam_wait.is_back:
                return f"beam is back; waiting since {since}", "The beam is back. The scan goes on once it is steady."
            return f"waiting for beam since {since}", "There is no beam. The scan goes on by itself when it is back."
        case Condition.OVERDUE:
            assert status.heard_at is not None
            late = "News of the scan" if status.state == "running" else "The next stack"
            causes = "The scan may be paused or stuck, its process may have died, or the link to it may be cut."
            return f"no news since {_time_of_day(status.heard_at, now)}", f"{late} is overdue. {causes}"
        case Condition.ANALYSING:
            return "final analysis", ""
        case Condition.BETWEEN_STACKS:
            assert status.repeat
            wait_s = (status.repeat.next_at or now) - now
            return f"next stack in {duration(wait_s)}" if wait_s > 0 else "next stack is due", ""
        case Condition.FINISHED:
            repeat = status.repeat if status.expects_news else None
            return f"stack {repeat.number} of {repeat.n_planned} finished" if repeat else "finished", ""
        case Condition.NO_RESULT:
            return "no result", "The scan has ended, but its analysis gave no final map."
        case Condition.INTERRUPTED:
            return "interrupted", f"The scan was interrupted{_how_it_ended(status)}"
        case Condition.FAILED:
            return "failed", f"The scan failed{_how_it_ended(status)}"
        case _:
            assert_never(condition)


def _how_it_ended(status: Status) -> str:
    where = f" after {len(status.measured_ev)} of {status.n_planned} energies" if status.n_planned else ""
    if status.state == "finished" and status.repeat:
        where = f" after stack {status.repeat.number} of {status.repeat.n_planned}"
    reason = captions.plain(status.halt.reason).strip().rstrip(".") if status.halt else ""
    return f"{where}: {reason}." if reason else f"{where}."


def _time_of_day(then: float, now: float) -> str:
    return time.strftime("%H:%M:%S" if now - then < 12 * 3600 else "%Y-%m-%d %H:%M", time.localtime(then))


def _progress(status: Status) -> float | None:
    if status.state in ("finishing", "finished") and not status.halt:
        return 1.0
    if not status.n_planned:
        return None
    done, planned = float(len(status.measured_ev)), float(status.n_planned)
    if status.preview is not None and status.state == "running":
        done += float(np.isfinite(status.preview).any(axis=1).mean()) % 1
    if survey := status.survey:
        done, planned = done + survey.cost * survey.n_done, planned + survey.cost * survey.n_planned
    return min(done / planned, 1.0)


def _figures(status: Status, condition: Condition, now: float | None) -> dict[str, str]:
    if status.state == "waiting":
        return {}
    snapshot, is_running, shown = status.snapshot, status.state == "running", {}
    if repeat := status.repeat:
        shown["stack"] = f"{repeat.number} of {repeat.n_planned}"
    if (survey := status.survey) and not status.measured_ev:
        shown["surveyed"] = f"{survey.n_done} of {survey.n_planned}"
    done = len(captions.measured_ev(status))
    total = status.n_full if status.state == "finished" else status.n_planned
    shown["energies"] = f"{done} of {total}" if total else str(done)
    if is_running and status.remaining_s is not None and not condition.is_alarming:
        shown["time left"] = duration(status.remaining_s)
    elif status.elapsed_s is not None:
        shown["beam time"] = duration(status.elapsed_s)
    if not condition.is_alarming:  # What a scan in trouble has left out is no saving.
        if status.saved_s and status.saved_s > 0:
            shown["time saved"] = duration(status.saved_s)
        if 0 < (dose := _final_dose(status)) < 1:
            shown["dose saved"] = f"{1 - dose:.0%}"
    if status.retaken_ev:
        shown["retaken"] = str(len(status.retaken_ev))
    if snapshot and snapshot.options.align and len(snapshot.shift_px) > 1:
        shown["drift"] = captions.drift(snapshot)
    if snapshot and snapshot.change is not None:
        shown["map changed"] = captions.percent(snapshot.change)
    if now is not None and status.heard_at is not None:
        if status.expects_news:
            shown["last news"] = f"{duration(now - status.heard_at)} ago"
        else:
            shown["ended"] = _time_of_day(status.heard_at, now)
    return shown


def _final_dose(status: Status) -> float:
    """Return the dose relative to the full scan's, with that of the frames still to come."""
    if not status.n_full:
        return 1.0
    to_come = 0 if status.state != "running" else max((status.n_planned or 0) - len(status.measured_ev), 0)
    return status.measured_fraction + to_come / status.n_full

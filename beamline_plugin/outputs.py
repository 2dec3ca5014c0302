"""The three files that an analysis leaves: result.h5, summary.json and report.png."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from beamline_analysis.errors import InputError
from beamline_analysis.formats.atomic import replacing
from beamline_analysis.snapshot import Snapshot

from .status import Status

FORMAT_VERSION = 1
RESULT, SUMMARY, REPORT = NAMES = ("result.h5", "summary.json", "report.png")


def write_outputs(
    status: Status, folder: str | Path, inputs: Iterable[str | Path] = (), *, overwrite: bool = False
) -> list[Path]:
    """Write result.h5, summary.json and report.png, and return their paths.

    Parameters
    ----------
    status : Status
        With a snapshot.
    folder : path
    inputs : paths
        Files whose checksums go in result.h5.
    overwrite : bool
        Whether to replace an earlier result instead of refusing.
    """
    from beamline_analysis.formats import write_result

    from .views.report import write_report

    folder = Path(folder)
    if holds_outputs(folder) and not overwrite:
        raise InputError(f"{folder} already holds a result; choose another folder")
    write_result(folder / RESULT, _snapshot(status), uid=status.uid, inputs=tuple(inputs))
    with replacing(folder / SUMMARY) as scratch:
        scratch.write_bytes(orjson.dumps(summarise(status), option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
    write_report(folder / REPORT, status)
    return [folder / name for name in NAMES]


def holds_outputs(folder: str | Path) -> bool:
    """Return whether writing the outputs to a folder would replace a file."""
    return any(Path(folder, name).exists() for name in NAMES)


def write_beside_others(status: Status, out: Path) -> Path:
    """Write to `out`, or to a new folder inside it if that is taken, and return which.

    The only result that is ever replaced is that of an interrupted scan, by the run that resumes it.
    """
    names = [uid[:8] for uid in status.runs]
    for folder in (out, *(out / name for name in names[:-1])):
        if _is_superseded(folder, status):
            break
    else:
        folder, number = out, 0
        while holds_outputs(folder):
            number += 1
            folder = out / (names[-1] if number == 1 else f"{names[-1]}-{number}")
    write_outputs(status, folder, overwrite=True)
    return folder


def summarise(status: Status) -> dict[str, Any]:
    """Return what summary.json holds: plain values, with None for NaN."""
    snapshot = _snapshot(status)
    lcf, nnma = snapshot.lcf, snapshot.nnma
    model = nnma.model if nnma else None
    summary = {
        "format_version": FORMAT_VERSION,
        "uid": status.uid,
        "runs": status.runs,
        "title": status.title,
        "state": status.state,
        "method": status.method,
        "signal": snapshot.signal,
        "energy_ev": snapshot.energy_ev,
        "n_full": status.n_full,
        "measured_fraction": status.measured_fraction,
        "masked_fraction": snapshot.masked_fraction,
        "elapsed_s": status.elapsed_s,
        "saved_s": status.saved_s,
        "shift_px": snapshot.shift_px,
        "fit": lcf and lcf.method,
        "provisional": lcf and lcf.provisional,
        "offset_ev": lcf and lcf.offset_ev,
        "phase_shares": lcf and lcf.shares(),
        "nnma": nnma
        and {"components": nnma.names}
        | {key: getattr(model, key, None) for key in ("converged", "iterations", "cost")},
        "warnings": status.warnings,
        "notes": snapshot.notes,
    }
    plain: dict[str, Any] = orjson.loads(orjson.dumps(summary, default=lambda value: value.tolist()))
    return plain


def _snapshot(status: Status) -> Snapshot:
    if status.snapshot is None:
        raise InputError("there is no result to write, since no frame was analysed")
    return status.snapshot


def _is_superseded(folder: Path, status: Status) -> bool:
    try:
        earlier = json.loads((folder / SUMMARY).read_bytes())
        return bool(earlier["state"] == "interrupted" and earlier["uid"] in status.runs[:-1])
    except (OSError, ValueError, LookupError, TypeError):
        return False

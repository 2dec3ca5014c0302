"""The files that an analysis leaves: result.h5, summary.json and report.png."""

import itertools
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from beamline_analysis import formats
from beamline_analysis.data import InputError, Snapshot

from .status import Status

FORMAT_VERSION = 2
RESULT, SUMMARY, REPORT, COMPONENTS = "result.h5", "summary.json", "report.png", "components.png"
EARLIER, STACKS = "earlier", "stacks"
OF_SERIES = ("series.csv", "series.png", "series.tiff")
# The command line adds the last three.
_NAMES = (RESULT, SUMMARY, REPORT, COMPONENTS, "clusters.png", "clusters.tiff", "clusters.csv")


def write_outputs(status: Status, folder: str | Path, inputs: Iterable[str | Path] = ()) -> list[Path]:
    """Write result.h5, summary.json and report.png, and return their paths.

    An earlier result in the folder is never lost: once the new files are whole, it moves to `earlier/<its uid>/`.
    If the number of NNMA components was chosen from the data, components.png shows why.

    Parameters
    ----------
    status : Status
        With a snapshot.
    folder : path
    inputs : paths
        Files whose checksums go in result.h5.
    """
    from .views.plots import write_component_count
    from .views.report import write_report

    folder, snapshot = Path(folder), _snapshot(status)
    with writing(folder, _NAMES) as scratch:
        formats.write_result(
            scratch / RESULT, snapshot, uid=status.uid, inputs=tuple(inputs), started_at=status.started_at
        )
        (scratch / SUMMARY).write_bytes(orjson.dumps(summarise(status), option=orjson.OPT_INDENT_2) + b"\n")
        write_report(scratch / REPORT, status)
        if snapshot.nnma and snapshot.nnma.model and snapshot.nnma.model.count:
            write_component_count(scratch / COMPONENTS, snapshot.nnma.model.count)
    return [folder / name for name in _NAMES if (folder / name).exists()]


def write_repeat(status: Status, out: Path, inputs: Iterable[str | Path] = ()) -> Path:
    """Write the outputs of a series' stack to `stacks/<its number>/`, copy them to `out`, and return the former.

    What another scan or series left in `out` moves to `earlier/`.
    """
    assert status.repeat is not None
    number, n_planned, _, series_id = status.repeat
    if not any(_place(path).get("id") == series_id for path in (out / STACKS).glob("*")):
        _set_aside(out, (STACKS, *OF_SERIES))
    written = write_outputs(status, folder := out / STACKS / str(number).zfill(max(3, len(str(n_planned)))), inputs)
    with writing(out, _NAMES, keep_earlier=_place(out).get("id") != series_id) as scratch:
        for path in written:
            shutil.copy(path, scratch)
    return folder


def finished_stacks(out: Path, series_id: str | None = None) -> dict[int, Path]:
    """Return the result files of the finished stacks that `write_repeat` left in `out`, by their rising numbers."""
    places = {folder / RESULT: _place(folder) for folder in sorted((out / STACKS).glob("*"))}
    return {
        place["number"]: path
        for path, place in places.items()
        if place.get("state") == "finished" and series_id in (None, place.get("id"))
    }


def _place(folder: Path) -> dict[str, Any]:
    """Return what a folder's summary says of its place in a time series, with its state; or nothing."""
    try:
        summary = orjson.loads((folder / SUMMARY).read_bytes())
        return {**summary["series"], "state": summary["state"]}
    except (OSError, ValueError, LookupError, TypeError):
        return {}


@contextmanager
def writing(folder: Path, names: Sequence[str], keep_earlier: bool = True) -> Iterator[Path]:
    """Give a scratch folder, whose files of these names move into `folder` once all are whole.

    The files of those names that were there move to a folder in `earlier/`, or without `keep_earlier` are dropped.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as place:
        yield (scratch := Path(place))
        if keep_earlier:
            _set_aside(folder, names)
        for name in names:
            if (scratch / name).exists():
                (scratch / name).replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)


def summarise(status: Status) -> dict[str, Any]:
    """Return what summary.json holds: plain values, with None for NaN."""
    from .views.headline import headline, notes

    snapshot, news = _snapshot(status), headline(status)
    lcf, nnma = snapshot.lcf, snapshot.nnma
    model = nnma.model if nnma else None
    summary = {
        "format_version": FORMAT_VERSION,
        "uid": status.uid,
        "runs": status.runs,
        "title": status.title,
        "region": status.region,
        "state": status.state,
        "condition": news.condition.value,
        "reason": (status.halt and status.halt.reason) or None,
        "series": status.repeat
        and {"number": status.repeat.number, "repeats": status.repeat.n_planned, "id": status.repeat.series_id},
        "method": status.method,
        "signal": snapshot.signal,
        "energy_ev": snapshot.energy_ev,
        "retaken_ev": status.retaken_ev,
        "n_planned": status.n_planned,
        "n_full": status.n_full,
        "measured_fraction": status.measured_fraction,
        "masked_fraction": snapshot.masked_fraction,
        "elapsed_s": status.elapsed_s,
        "waited_s": status.waited_s,
        "saved_s": status.saved_s,
        "shift_px": snapshot.shift_px,
        "fit": lcf and lcf.method,
        "provisional": lcf and lcf.provisional,
        "offset_ev": lcf and lcf.offset_ev,
        "composition": lcf and {name: share._asdict() for name, share in lcf.composition.items()},
        "upper_limits": lcf and lcf.upper_limits,
        "response": vars(snapshot.instrument.response),
        "phase_shares": lcf and lcf.shares(),
        "nnma": nnma
        and {"components": nnma.names}
        | {key: getattr(model, key, None) for key in ("converged", "iterations", "cost")},
        "warnings": news.warnings,
        "notes": notes(status),
    }
    plain: dict[str, Any] = orjson.loads(orjson.dumps(summary, default=lambda value: value.tolist()))
    return plain


def unused(path: Path) -> Path:
    """Return `path`, with a number after it if it is taken."""
    places = (path.with_name(f"{path.name}-{n}") if n > 1 else path for n in itertools.count(1))
    return next(place for place in places if not place.exists())


def _snapshot(status: Status) -> Snapshot:
    if status.snapshot is None:
        raise InputError("there is no result to write, since no frame was analysed")
    return status.snapshot


def _set_aside(folder: Path, names: Sequence[str]) -> None:
    if not (paths := [folder / name for name in names if (folder / name).exists()]):
        return
    label = time.strftime("%Y-%m-%dT%H-%M-%S", time.localtime(paths[0].stat().st_mtime))
    if SUMMARY in names:
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):  # a file's result has no uid
            label = str(uuid.UUID(orjson.loads((folder / SUMMARY).read_bytes())["uid"]))
    place = unused(folder / EARLIER / label)
    place.mkdir(parents=True)
    for path in paths:
        path.rename(place / path.name)

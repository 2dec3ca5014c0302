"""Finding runs, and the other runs of their stacks."""

from collections.abc import Iterable, Sequence
from typing import Any

from tiled.queries import Contains, In, Key, Like

from beamline_analysis.data import InputError
from beamline_plans.metadata import INNER_KEY, START_KEY

from ..documents.layout import Layout, look_up

_UIDS_A_REQUEST = 50  # they go in its URL


def find_run(runs: Any, uid: str) -> Any:
    """Return the run with this uid, or the only one whose uid begins so."""
    # "%" and "_" are wildcards to the server.
    matches = runs.search(Like("start.uid", f"{uid}%")).values() if runs is not None and uid else []
    found = [run for run in matches if uid_of(run).startswith(uid)]
    if len(found) == 1:
        return found[0]
    if found:
        raise InputError(f"{len(found)} runs have a uid that begins with {uid!r}; give more of it")
    raise InputError(f"the catalog has no run {uid!r}; check the uid and the catalog")


def runs_among(runs: Any, uids: Sequence[str]) -> list[Any]:
    """Return those of these runs that the catalog has."""
    return _among(runs, "start.uid", uids)


def find_result(results: Any, uid: str, region: str | None = None) -> Any:
    """Return the newest saved result that a run is a part of, or None."""
    found = list(results.search(Contains("runs", uid)).values()) if results is not None else []
    found = [result for result in found if region in (None, result.metadata.get("region"))]
    return max(found, key=lambda result: result.metadata["time"], default=None)


def results_of_latest(results: Any, uids: Sequence[str]) -> dict[str, Any]:
    """Return the newest result of each of the catalog's latest runs. A result's own run is its last, so among them."""
    found = sorted(_among(results, "uid", uids), key=lambda result: result.metadata["time"])
    return {uid: result for result in found for uid in result.metadata["runs"]}


def _among(container: Any, key: str, values: Sequence[str]) -> list[Any]:
    if container is None:
        return []
    batches = [values[first : first + _UIDS_A_REQUEST] for first in range(0, len(values), _UIDS_A_REQUEST)]
    return [node for batch in batches for node in container.search(In(key, batch)).values()]


def own_runs(runs: Any, stack_id: str) -> list[Any]:
    """Return the runs of one of our stacks, with those that its image plan opened."""
    if runs is None:
        return []
    outer = list(runs.search(Key(f"start.{START_KEY}.stack_id") == stack_id).values())
    inner = [runs.search(Key(f"start.{INNER_KEY}.run") == uid_of(run)).values() for run in outer]
    return by_time([*outer, *(run for group in inner for run in group)])


def first_region(runs: Any, uid: str) -> str:
    """Return the uid of the first run of the regions that a run is one of, or else its own."""
    run = find_run(runs, uid)
    if not (region := run.metadata["start"].get(START_KEY, {}).get("region")):
        return uid
    return uid_of(by_time(runs.search(Key(f"start.{START_KEY}.region.group") == region["group"]).values())[0])


def foreign_runs(runs: Any, run: Any, layout: Layout | None) -> list[Any]:
    """Return the runs that share a run's stack id and shape, or that are nested in it."""
    start, stop = run.metadata["start"], run.metadata.get("stop")
    if layout is None or layout.run == "stack":
        return [run]
    if not layout.accepts(start):
        later = runs.search(Key("start.time") >= start["time"])
        return by_time((later.search(Key("start.time") <= stop["time"]) if stop else later).values())
    if (stack_id := look_up(start, layout.stack_id)) is None:
        return [run]
    same = runs.search(Key(layout.stack_id) == stack_id).values()
    return by_time(other for other in same if layout.image_shape(other.metadata["start"]) == layout.image_shape(start))


def by_time(runs: Iterable[Any]) -> list[Any]:
    return sorted(runs, key=lambda run: run.metadata["start"]["time"])


def uid_of(run: Any) -> str:
    return str(run.metadata["start"]["uid"])

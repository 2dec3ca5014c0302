"""Following a catalog that another process writes."""

import logging
import math
import threading
from collections.abc import Callable
from typing import Any

from tiled.queries import Key

from ..documents import Document
from ._connection import Connection
from ._errors import describe
from ._replay import Replay, in_order
from ._search import by_time, runs_among, uid_of

logger = logging.getLogger(__name__)

# A run with no stop this long after a later run began has been killed.
_ABANDONED_S = 3 * 24 * 3600
# A poll may fail as a run is written again. Only several in a row are worth a warning.
_FAILURES_TO_WARN = 3


def follow(
    connection: Connection,
    callback: Callable[[str, Document], object],
    since: float,
    stop: threading.Event,
    poll_s: float,
) -> None:
    """Pass on the documents of the runs that start at or after `since`, until `stop` is set."""
    replays: dict[str, Replay] = {}
    n_failures = 0
    while True:
        is_last = stop.is_set()
        try:
            runs = connection.node("runs")
            found = _candidates(runs, replays, since) if runs is not None else []
            replays = {uid_of(run): replays.get(uid_of(run)) or Replay() for run in found} | replays
            unfinished = (run for run in found if not replays[uid_of(run)].has_stopped)
            for name, doc in in_order(replays[uid_of(run)].news(run) for run in unfinished):
                callback(name, doc)
            since = _next_since(replays, since)
            replays = {uid: replay for uid, replay in replays.items() if replay.start_time >= since}
            n_failures = 0
        except Exception as error:  # noqa: BLE001  # a server that restarts, or a run that is being written again
            n_failures += 1
            if n_failures == _FAILURES_TO_WARN or is_last:
                logger.warning(
                    "The catalog %s cannot be read, so it is tried again: %s", connection.name, describe(error)
                )
            connection.reset()
        if is_last:
            return
        stop.wait(poll_s)


def _candidates(runs: Any, replays: dict[str, Replay], since: float) -> list[Any]:
    """Return the runs that are new or may have grown, without listing all that ended while an older one stays open."""
    newest = _newest(replays, since)
    found = {uid_of(run): run for run in runs.search(Key("start.time") >= newest).values()}
    if newest > since:
        everything = runs.search(Key("start.time") >= since)
        if len(everything) > len(replays.keys() | found.keys()):  # a run has come in late
            return by_time(everything.values())
    growing = [uid for uid, replay in replays.items() if not replay.has_stopped and uid not in found]
    return by_time([*found.values(), *runs_among(runs, growing)])


def _newest(replays: dict[str, Replay], since: float) -> float:
    return max((replay.start_time for replay in replays.values() if replay.start_time < math.inf), default=since)


def _next_since(replays: dict[str, Replay], since: float) -> float:
    """Return the start of the oldest run that may still grow, or else of the newest."""
    newest = _newest(replays, since)
    growing = [replay.start_time for replay in replays.values() if not replay.has_stopped]
    return min([newest, *(time for time in growing if time > newest - _ABANDONED_S)])

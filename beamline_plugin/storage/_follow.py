"""Following a catalog that another process writes."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from tiled.queries import Key

from ..documents import Document
from ._connection import Connection
from ._errors import describe
from ._replay import Replay, in_order
from ._search import by_time, uid_of

logger = logging.getLogger(__name__)

# A run with no stop this long after a later run began has been killed.
_ABANDONED_S = 3 * 24 * 3600


def follow(
    connection: Connection,
    callback: Callable[[str, Document], object],
    since: float,
    stop: threading.Event,
    poll_s: float,
) -> None:
    """Pass on the documents of the runs that start at or after `since`, until `stop` is set."""
    replays: dict[str, Replay] = {}
    was_failing = False
    while True:
        is_last = stop.is_set()
        try:
            runs = connection.node("runs")
            found = by_time(runs.search(Key("start.time") >= since).values()) if runs is not None else []
            replays = {uid_of(run): replays.get(uid_of(run)) or Replay() for run in found} | replays
            unfinished = (run for run in found if not replays[uid_of(run)].has_stopped)
            for name, doc in in_order(replays[uid_of(run)].news(run) for run in unfinished):
                callback(name, doc)
            since = _next_since(found, replays, since)
            replays = {uid: replay for uid, replay in replays.items() if replay.start_time >= since}
            was_failing = False
        except Exception as error:  # noqa: BLE001  # a server that restarts, or a run that is being written again
            if not was_failing:
                logger.warning(
                    "The catalog %s cannot be read, so it is tried again: %s", connection.name, describe(error)
                )
            was_failing = True
            connection.reset()
        if is_last:
            return
        stop.wait(poll_s)


def _next_since(runs: list[Any], replays: dict[str, Replay], since: float) -> float:
    """Return the start of the oldest run that may still grow, or else of the newest."""
    newest = max((replays[uid_of(run)].start_time for run in runs), default=since)
    growing = [replay.start_time for replay in replays.values() if not replay.has_stopped]
    return min((time for time in growing if time > newest - _ABANDONED_S), default=newest)

"""A progress bar while a scan runs, and a table when it ends. Users' text is never read as markup."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from beamline_analysis.data import PhaseMaps

from ..status import Condition, Status
from . import captions
from ._legend import absent, every_key, together
from .headline import Headline, headline, notes

_REFRESH_S = 0.2
_LISTED_PHASES = 12


@contextmanager
def show_progress(get_status: Callable[[], Status], console: Console | None = None) -> Iterator[None]:
    """Show a progress bar while the block runs, and print each warning once, when it appears.

    Where the output is not a terminal, such as in a log file, a line is printed instead as frames finish and as
    the state changes.
    """
    live = Live(console=console or Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
    done = threading.Event()
    thread = threading.Thread(target=_follow, args=(get_status, live, done), name="beamline-progress", daemon=True)
    with live:
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def print_summary(status: Status, console: Console | None = None) -> None:
    """Print the vital figures, the composition, the notes, and every warning that still stands."""
    console = console or Console()
    snapshot, news = status.snapshot, headline(status)
    console.print(Text.assemble((captions.title(status), "bold"), ": ", _activity(news)))
    console.print(Text(_figures(news)), soft_wrap=True)
    if snapshot and snapshot.lcf:
        console.print("", _composition(snapshot.lcf), "", sep="")
    for note in filter(None, (captions.method(status), *notes(status))):
        console.print(Text(captions.plain(note), "dim"), soft_wrap=True)
    for warning in news.warnings:
        _warn(console, warning)


def _follow(get_status: Callable[[], Status], live: Live, done: threading.Event) -> None:
    said: set[str] = set()
    logged: object = (Condition.WAITING, 0, None)
    notice = ""
    while not done.wait(_REFRESH_S):
        status = get_status()
        news = headline(status, time.time())
        # The summary tells how a scan ended. Any other trouble is told each time that it comes.
        if notice != (notice := news.notice) and news.condition in (Condition.NO_BEAM, Condition.OVERDUE):
            _warn(live.console, f"{notice} Now: {news.activity}.")
        for warning in _news(status):
            # A warning whose figures are revised with each frame is still the same warning.
            if (gist := re.sub(r"\b\d[\d.,]*", "", warning)) not in said:
                said.add(gist)
                _warn(live.console, warning)
        if live.console.is_terminal:
            live.update(_bar(status, news), refresh=True)
        elif logged != (logged := (news.condition, len(status.measured_ev), status.survey)):
            live.console.print(Text(f"{news.activity}: {_figures(news)}"), soft_wrap=True)


def _news(status: Status) -> list[str]:
    """Return the faults, and the caveats of a scan under way; the summary has those of the final result.

    A printed line cannot be taken back, so a caveat says how early it is. That of too few energies is left out, since
    every scan starts so.
    """
    if (snapshot := status.snapshot) is None or snapshot.final:
        return list(status.problems)
    caveats = [caveat.message for caveat in snapshot.caveats if caveat.code != "too-few-energies"]
    return [*status.problems, *(f"{caveat} (So far, at frame {len(snapshot.energy_ev)}.)" for caveat in caveats)]


def _warn(console: Console, warning: str) -> None:
    console.print(Text.assemble(("Warning: ", "bold yellow"), captions.plain(warning)), soft_wrap=True)


def _figures(news: Headline) -> str:
    return ", ".join(f"{name} {value}" for name, value in news.figures.items())


def _activity(news: Headline) -> Text:
    return Text(news.activity, "bold yellow" if news.condition.is_alarming else "")


def _bar(status: Status, news: Headline) -> RenderableType:
    share, colour = news.progress, "yellow" if news.condition.is_alarming else "cyan"
    line = Table.grid(padding=(0, 2))
    line.add_row(
        Text(captions.shorten(captions.title(status), 24), "bold"),
        ProgressBar(None if share is None else 1, share or 0, 28, complete_style=colour, finished_style=colour),
        _activity(news),
    )
    both = Table.grid()
    both.add_row(line)
    both.add_row(Text(_figures(news), "dim"))
    return both


def _composition(lcf: PhaseMaps) -> Table:
    keys = [key for key in every_key(lcf).values() if key.share]
    if rest := keys[_LISTED_PHASES:]:
        keys[_LISTED_PHASES:] = [together(rest)]
    table = Table(box=None, caption=Text(absent(lcf), "dim") or None, caption_justify="left")
    table.add_column("phase (provisional)" if lcf.provisional else "phase", overflow="fold")
    for heading in ("of the material", "", "of the area"):
        table.add_column(heading, justify="right" if heading else "left", no_wrap=True)
    for key in keys:
        bar = Text("█" * round(16 * (key.share or 0)), key.colour or "")
        table.add_row(Text(key.label), Text(key.figure, "bold"), bar, Text(captions.percent(key.area or 0), "dim"))
    return table

"""A progress bar while a scan runs, and a table when it ends. Users' text is never read as markup."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from beamline_analysis.data import PhaseMaps

from ..status import Status
from . import captions
from ._colours import OTHER
from ._scene import phase_keys

_REFRESH_S = 0.2
_LISTED_PHASES = 12


@contextmanager
def show_progress(get_status: Callable[[], Status], console: Console | None = None) -> Iterator[None]:
    """Show a progress bar while the block runs, and print each warning once, when it appears.

    Where the output is not a terminal, such as in a log file, a line is printed as frames finish instead.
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
    """Print the vital figures, the table of phase shares, the notes, and every warning that still stands."""
    console = console or Console()
    snapshot = status.snapshot
    console.print(Text.assemble((captions.title(status), "bold"), f": {status.state}"))
    console.print(Text(_figures(status)), soft_wrap=True)
    if snapshot and snapshot.lcf:
        console.print("", _shares(snapshot.lcf), "", sep="")
    for note in filter(None, (captions.method(status), *(snapshot.notes if snapshot else ()))):
        console.print(Text(captions.plain(note), "dim"), soft_wrap=True)
    for warning in status.warnings:
        _warn(console, warning)


def _follow(get_status: Callable[[], Status], live: Live, done: threading.Event) -> None:
    said: set[str] = set()
    n_logged = 0
    while not done.wait(_REFRESH_S):
        status = get_status()
        for warning in _news(status):
            # A warning whose figures are revised with each frame is still the same warning.
            if (gist := re.sub(r"\b\d[\d.,]*", "", warning)) not in said:
                said.add(gist)
                _warn(live.console, warning)
        if live.console.is_terminal:
            live.update(_bar(status), refresh=True)
        elif n_logged != (n_logged := len(status.measured_ev)):
            live.console.print(Text(_figures(status)), soft_wrap=True)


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


def _figures(status: Status) -> str:
    return ", ".join(f"{name} {value}" for name, value in captions.figures(status).items())


def _bar(status: Status) -> RenderableType:
    share = captions.progress(status)
    line = Table.grid(padding=(0, 2))
    line.add_row(
        Text(captions.shorten(captions.title(status), 24), "bold"),
        ProgressBar(total=None if share is None else 1, completed=share or 0, width=28, complete_style="cyan"),
        Text(captions.activity(status)),
    )
    both = Table.grid()
    both.add_row(line)
    both.add_row(Text(_figures(status), "dim"))
    return both


def _shares(lcf: PhaseMaps) -> Table:
    keys = phase_keys(lcf)
    shares = {name: share for name, share in lcf.shares().items() if share or name in keys}
    ranked = sorted(shares, key=shares.__getitem__, reverse=True)
    table = Table("phase (provisional)" if lcf.provisional else "phase", "pixels", "", box=None)
    table.columns[1].justify = "right"
    for name in ranked[:_LISTED_PHASES]:
        bar = Text("█" * round(24 * shares[name]), (keys[name].colour if name in keys else None) or OTHER)
        table.add_row(Text(captions.plain(lcf.labels[lcf.phases.index(name)])), captions.percent(shares[name]), bar)
    if rest := ranked[_LISTED_PHASES:]:
        table.add_row(f"{len(rest)} more", captions.percent(sum(shares[name] for name in rest)))
    return table

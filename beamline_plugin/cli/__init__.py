"""The `beamline-plugin` command. Heavy modules load only when a command uses them, so that `--help` is instant."""

import logging
import signal
import sys
from typing import Annotated

import typer

from beamline_analysis.data import BeamlineError

from ._analyze import analyze, watch
from ._figure import figure
from ._housekeeping import export, ioc, list_scans, sync
from ._measure import measure
from ._options import with_groups
from ._scan import scan
from ._select import select
from ._series import series
from ._stopping import handle_signals

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (select, scan, analyze, watch, measure, series, list_scans, export, figure, sync, ioc):
    app.command(_command.__name__.removesuffix("_scans"))(with_groups(_command))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("beamline-plugin"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Measure only the X-ray energies that matter, and see the phase map while the scan runs."""


def main() -> None:
    """Run the command line. A fault that the user can put right is one line, without a traceback."""
    handle_signals(signal.default_int_handler)  # end as on Ctrl-C, with the files closed
    # Failures without a traceback are printed as warnings already.
    logging.getLogger("beamline_plugin.live.analysis").addFilter(lambda record: bool(record.exc_info))
    try:
        app()
    except (BeamlineError, OSError) as error:
        sys.exit(f"Error: {error}")

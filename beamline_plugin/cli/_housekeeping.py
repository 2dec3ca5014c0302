"""The small commands: `list`, `export`, `sync` and `ioc`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import beamline_plugin as plugin
from beamline_analysis import data, formats

from ._options import CatalogOption
from ._present import say

_PHASES_SHOWN = 3


def list_scans(
    catalog: CatalogOption = "catalog",
    limit: Annotated[int, Option(metavar="N", min=1, help="How many to list.")] = 20,
) -> None:
    """List past scans, the newest first, with their composition."""
    with plugin.open_catalog(catalog, create=False) as opened:
        scans = opened.scans(limit)
    for scan in scans:
        phases = _main_phases(scan.composition, scan.phase_shares)
        say([f"{scan.uid}  {scan.started:%Y-%m-%d %H:%M}  {scan.state:7}  {scan.title}  {phases}".rstrip()])
    say(() if scans else ["The catalog holds no scan."])


def _main_phases(composition: "dict[str, data.Share] | None", areas: dict[str, float] | None) -> str:
    from ..views.names import brief, share_text

    if not any((areas or {}).values()):
        return ""
    if composition is not None:
        main = list(composition.items())[:_PHASES_SHOWN]
        return ", ".join(f"{brief(label)} {share_text(*share)}" for label, share in main if share.share)
    largest = sorted((areas or {}).items(), key=lambda item: -item[1])[:_PHASES_SHOWN]
    return "of the area: " + ", ".join(f"{name} {share:.0%}" for name, share in largest if share)


def export(
    result: Annotated[Path, Argument(help="A result.h5.")],
    kinds: Annotated[list[str], Argument(metavar="KIND...", help="nxstxm, exchange, tiff, maps, csv or xdi.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the files go.")] = Path("exports"),
) -> None:
    """Write a result's stack, maps or spectra in the formats that other programs open."""
    say(map(str, formats.export(formats.read_result(result), out, kinds)))


def sync(catalog: CatalogOption = "catalog") -> None:
    """Put in the catalog the documents that went to disk while it was out of reach."""
    with plugin.open_catalog(catalog, create=False) as opened:
        say([*(f"Stored {uid}" for uid in opened.sync()), f"{opened.name} is up to date."])


def ioc(
    sim: Annotated[Literal["fe", "carbon"], Option(help="The simulated specimen.")] = "fe",
    port: Annotated[int, Option(envvar="EPICS_CA_SERVER_PORT", help="The Channel Access port.")] = 5064,
    speed: Annotated[float | None, Option(metavar="TIMES", help="Run at this times real time.")] = None,
) -> None:
    """Serve the simulated beamline over Channel Access, on loopback, until Ctrl-C."""
    from beamline_sim.ioc import serve

    with suppress(KeyboardInterrupt):
        serve(sim, port, speed)

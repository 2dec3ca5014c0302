"""`figure`: chosen panels of a result, for a paper."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from beamline_analysis import formats
from beamline_analysis.data import InputError

from ._present import say

_PANELS = "Such as phases, rgb:1,2,3, fraction:NAME, weight, image:EV, fit or composition; --list shows the result's."


def figure(
    result: Annotated[Path, Argument(help="A result.h5.")],
    panels: Annotated[list[str] | None, Argument(metavar="[PANEL]...", help=_PANELS)] = None,
    out: Annotated[Path, Option(metavar="FILE", help="A .pdf, .svg or .png file.")] = Path("figure.pdf"),
    width: Annotated[float, Option(metavar="MM", help="The printed width.")] = 180,
    columns: Annotated[int | None, Option(metavar="N", help="Panels in a row.")] = None,
    font_size: Annotated[float, Option(metavar="POINTS", help="The size of the text.")] = 7,
    rename: Annotated[list[str] | None, Option(metavar="PHASE=NAME", help="Call a phase this; repeatable.")] = None,
    list_: Annotated[bool, Option("--list", help="List the result's panels, and write nothing.")] = False,
) -> None:
    """Draw a figure for a paper, with scale bars, colour bars and editable text."""
    from ..views.paper import list_panels, write_figure

    names = {}
    for text in rename or ():
        old, _, new = (part.strip() for part in text.partition("="))
        if not (old and new):
            raise InputError(f"--rename is {text!r}; give PHASE=NAME, such as 1=hematite")
        names[old] = new
    snapshot = formats.read_result(result)
    if list_:
        return say(list_panels(snapshot))
    write_figure(out, snapshot, panels or (), width_mm=width, columns=columns, font_pt=font_size, names=names)
    say((caveat.message for caveat in snapshot.caveats), "Warning: ")  # The figure does not carry them.
    say([str(out)])

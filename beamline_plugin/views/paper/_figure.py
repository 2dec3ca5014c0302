"""Choosing the panels of a figure, and saving it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import matplotlib

from beamline_analysis.data import InputError, Snapshot
from beamline_analysis.formats.atomic import replacing

from .._images import Field
from .._legend import every_key
from ._layout import NARROWEST_EM, draw_panels
from ._panels import Panels, find

_SUFFIXES = (".pdf", ".svg", ".png")
_MOST_PANELS = 26  # one for each letter
# Glyphs as TrueType and as <text>, which editors can change. By default matplotlib draws their outlines.
_EDITABLE: Any = {"pdf.fonttype": 42, "svg.fonttype": "none", "svg.image_inline": True, "savefig.bbox": None}


def write_figure(
    path: str | Path,
    snapshot: Snapshot,
    panels: Sequence[str] = (),
    *,
    width_mm: float = 180,
    columns: int | None = None,
    font_pt: float = 7,
    names: Mapping[str, str] | None = None,
) -> None:
    """Write lettered panels as a PDF or SVG file with editable text, or as a PNG file at 600 dots to the inch.

    Parameters
    ----------
    path : path
        Its suffix chooses the format. A file that is there is replaced.
    snapshot : Snapshot
        Such as one from `read_result`.
    panels : sequence of str
        Kinds from `list_panels`, some with a choice after a colon: "fraction:hematite", "rgb:1,3,2", "image:7130".
        A phase goes by its name, a part of that, or its number in order of share. By default, the blended map, a map
        of each phase, and the data against the fit.
    width_mm : float
        As printed. The height follows.
    columns : int, optional
        By default, as many as leave each panel about 45 mm or more.
    font_pt : float
    names : mapping of str to str, optional
        What to call phases instead of their labels. `panels` then go by the new names.
    """
    path = Path(path)
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write a figure to {path.name!r}; end its name in {', '.join(_SUFFIXES)}")
    if not (30 <= width_mm <= 600 and 4 <= font_pt <= 36):
        raise InputError(f"the figure is {width_mm:g} mm wide with {font_pt:g} pt text; give 30 to 600 mm, 4 to 36 pt")
    offered = _offer(_renamed(snapshot, names or {}))
    words = [panels] if isinstance(panels, str) else panels or offered.usual()
    made = [panel for word in words for panel in offered.make(word)]
    if len(made) > _MOST_PANELS:
        raise InputError(f"that makes {len(made)} panels; choose up to {_MOST_PANELS}")
    most = int(width_mm / 25.4 * 72 / font_pt / NARROWEST_EM)
    if columns is None:
        columns = math.ceil(len(made) / math.ceil(len(made) / max(round(0.7 * most), 1)))
    if not 1 <= columns <= most:
        raise InputError(
            f"{width_mm:g} mm has room for {most} columns with {font_pt:g} pt text, not {columns}; "
            "give fewer columns, more width or smaller text"
        )
    field = Field(snapshot.images[0].shape, snapshot.pixel_um)
    sheet = draw_panels(made, field, width_mm / 25.4, columns, font_pt)
    with matplotlib.rc_context(_EDITABLE), replacing(path) as scratch:
        sheet.figure.savefig(scratch, dpi=600, facecolor="white", transparent=False)


def list_panels(snapshot: Snapshot) -> list[str]:
    """Return the kinds of panel that `write_figure` can make of this result."""
    return _offer(snapshot).kinds()


def _offer(snapshot: Snapshot) -> Panels:
    if not len(snapshot.images):
        raise InputError("the result has no frames to draw; measure at least one full image")
    return Panels(snapshot)


def _renamed(snapshot: Snapshot, names: Mapping[str, str]) -> Snapshot:
    if not names:
        return snapshot
    if (lcf := snapshot.lcf) is None or not (old := [lcf.labels[leader] for leader in every_key(lcf)]):
        raise InputError("the result has no phases to rename; leave the names out, or analyse it with references")
    new = {label: label for label in lcf.labels} | {old[find(old, choice)]: name for choice, name in names.items()}
    if len({new[label] for label in old} - {""}) < len(old):
        raise InputError(f"the phases would be {', '.join(repr(new[label]) for label in old)}; give each its own name")
    composition = {new[label]: lcf.composition[label] for label in old}
    return replace(snapshot, lcf=replace(lcf, labels=tuple(map(new.__getitem__, lcf.labels)), composition=composition))

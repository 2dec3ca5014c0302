"""The regions that one viewer has drawn, and what `measure` says of them."""

from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from beamline_analysis.data import InputError, Snapshot
from beamline_analysis.measure.regions import from_boxes
from beamline_analysis.measure.table import Measurement, measure

from .. import captions
from .._charts import Chart, Curve
from ..names import brief, share_text
from ._later import Later
from .work import Box

# Apart from the phases' colours, so that a region does not pass for one. Each also has its number.
_COLOURS = ("#FF6B6B", "#C4F25C", "#B9A0FF", "#6BF2E6", "#FFD9B3", "#FF7AF5", "#C9CED6")
MAX_REGIONS = 2 * len(_COLOURS)
_LEAST_SHARE = 0.005


class Row(NamedTuple):
    """A region in words."""

    box: Box
    colour: str
    figures: list[tuple[str, str]]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The regions' table, and their spectra on one chart."""

    rows: list[Row]
    chart: Chart


class DrawnRegions:
    """Boxes on the field, numbered from 1 as `measure --box` numbers them."""

    def __init__(self, readers: Executor) -> None:
        self.boxes: tuple[Box, ...] = ()
        self.is_scaled = False
        self._comparison = Later(readers, _compare)

    def add(self, box: Box) -> None:
        if len(self.boxes) == MAX_REGIONS:
            raise InputError(f"the page holds {MAX_REGIONS} regions; remove one, or use `measure` for more")
        self.boxes += (box,)

    def remove(self, index: int) -> None:
        self.boxes = tuple(box for number, box in enumerate(self.boxes) if number != index)

    def resize(self, index: int, request: Mapping[str, Any], shape: tuple[int, int]) -> None:
        """Move one side of a box to a pixel, which is then inside it."""
        axis = "yx".index(request["axis"])
        size = shape[axis]
        ends = [self.boxes[index][axis].start, self.boxes[index][axis].stop - 1]
        if not ((text := str(request["value"]).strip()).isdecimal() and int(text) < size):
            raise InputError(f"{request['axis']} is {text[:20]!r}; give a pixel from 0 to {size - 1}")
        ends[request["end"]] = int(text)
        span, (rows, columns) = slice(min(ends), max(ends) + 1), self.boxes[index]
        self.boxes = (*self.boxes[:index], (rows, span) if axis else (span, columns), *self.boxes[index + 1 :])

    def comparison(self, snapshot: Snapshot | None) -> Comparison | None:
        if snapshot is None or not len(snapshot.images) or not self.boxes:
            self._comparison.clear()
            return None
        return self._comparison.get(snapshot, self.boxes, self.is_scaled)


def colour_of(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _compare(snapshot: Snapshot, boxes: tuple[Box, ...], is_scaled: bool) -> Comparison:
    measured, curves = measure(snapshot, from_boxes(snapshot, boxes)), []
    for index, (spectrum, fit) in enumerate(zip(measured.spectra.T, measured.fits.T, strict=True)):
        low, high = (np.fmin.reduce(spectrum), np.fmax.reduce(spectrum)) if is_scaled else (0, 1)
        dots, line = ((values - low) / ((high - low) or 1) for values in (spectrum, fit))
        curves.append(Curve(measured.energy_ev, line if np.isfinite(line).any() else dots, colour_of(index)))
        curves.append(Curve(measured.energy_ev, dots, colour_of(index), "dots", name=measured.names[index]))
    label = "from least to greatest" if is_scaled else captions.signal_label(snapshot)
    hint = "dots: measured, line: fit" if np.isfinite(measured.fits).any() else ""
    rows = [Row(box, colour_of(index), _figures(measured, index, snapshot)) for index, box in enumerate(boxes)]
    return Comparison(rows, Chart("Regions", label, curves, hint=hint))


def _figures(measured: Measurement, index: int, snapshot: Snapshot) -> list[tuple[str, str]]:
    if not measured.area_px[index]:
        return [("masked", "")]
    shares = [(one.share[index], one.error[index], name) for name, one in measured.composition.items()]
    shown = sorted((share for share in shares if share[0] >= _LEAST_SHARE), reverse=True)
    figures = [(brief(name), share_text(share, error)) for share, error, name in shown]
    if snapshot.lcf and snapshot.lcf.provisional:  # Its errors hold only for weights that the energies determine.
        figures = [("provisional: too few energies for a composition", "")]
    elif snapshot.lcf and not figures:
        figures = [("too little material for a composition", "")]
    edge_ev, error_ev = measured.edges.edge_ev[index], measured.edges.edge_error_ev[index]
    if np.isfinite(edge_ev + error_ev):
        figures.append(("edge", f"{edge_ev:.2f} \N{PLUS-MINUS SIGN} {max(error_ev, 0.01):.2f} eV"))
    return figures

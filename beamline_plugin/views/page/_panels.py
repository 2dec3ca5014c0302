"""The page's Bokeh plots. They hold no text of the user's, which Bokeh would read as TeX between dollar signs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from bokeh import events, models
from bokeh.models.glyphs import Patches  # To mypy, `models.Patches` is an alias of another meaning.

from beamline_analysis.data import Array

from .._charts import Chart, Curve
from .._images import Detail, Field
from ._regions import colour_of
from .work import Box

_TEXT, _MUTED, _FAINT, _PANEL = "#E8EBF0", "#98A2B3", "#414A5A", "#171B23"
_HATCH = np.array([[0x3C, 0x44, 0x52, 255]] * 2 + [[0x69, 0x73, 0x86, 255]], np.uint8)
_SHORT_NUMBER = "const x = +tick.toPrecision(4); return x && Math.abs(x) < 0.001 ? x.toExponential() : `${x}`"
_BARE: dict[str, Any] = {
    "sizing_mode": "stretch_both",
    "toolbar_location": None,
    "context_menu": None,
    "background_fill_color": None,
    "border_fill_color": None,
    "outline_line_color": None,
}


class Outlines:
    """The pick and the numbered regions, as every map draws them."""

    def __init__(self) -> None:
        self.source = models.ColumnDataSource(name="outlines")
        self._shown: object = None
        self.show(None, None, ())

    def show(self, field: Field | None, pick: Box | None, regions: Sequence[Box]) -> None:
        if (field, pick, regions) == self._shown:
            return
        self._shown = field, pick, regions
        boxes = [(pick, "white", "")] if pick else []
        boxes += [(box, colour_of(index), str(index + 1)) for index, box in enumerate(regions)]
        rows = [(*_edges(box, field), *look) for box, *look in boxes] if field else []
        self.source.data = _table(("left", "right", "bottom", "top", "colour", "text"), rows)


@dataclass(frozen=True, eq=False)
class CloseUp:
    """A part of a map with more of its pixels, and its left, right, bottom and top in the unit square."""

    picture: Array
    edges: tuple[float, float, float, float]


def details(maps: Sequence[Detail | None], field: Field | None, view: Box | None) -> dict[Detail | None, CloseUp]:
    """Return the part in `view` of each map that has more to show there than its reduced picture does."""
    if field is None or view is None:
        return {}
    close_ups: dict[Detail | None, CloseUp] = {}
    for detail in filter(None, maps):
        if detail.shape == field.shape and detail.is_finer(view):
            picture = detail.paint(view)
            # The reduced map lies below, and must not show through what is masked.
            rows, columns = np.nonzero(picture[..., 3] == 0)
            picture[rows, columns] = _HATCH[(rows - columns) % len(_HATCH)]
            close_ups[detail] = CloseUp(picture, _edges(view, field))
    return close_ups


def _edges(box: Box, field: Field) -> tuple[float, float, float, float]:
    (rows, columns), (height, width) = box, field.shape
    return columns.start / width, columns.stop / width, rows.start / height, rows.stop / height


class MapPanel:
    """A picture over the unit square. Panels that share their ranges zoom together; a drag pans all but the `large`."""

    def __init__(self, name: str, ranges: Sequence[models.Range1d], outlines: Outlines, large: bool = False) -> None:
        self.plot = models.Plot(name=name, x_range=ranges[0], y_range=ranges[1], min_border=0, **_BARE)
        self._source = models.ColumnDataSource({"image": []})
        self._closer = models.ColumnDataSource(_close_up_columns(None), name=f"{name}-close-up")
        self._picture: Array | None = None
        self._close_up: CloseUp | None = None
        self.plot.add_glyph(self._source, models.ImageRGBA(image="image", x=0, y=0, dw=1, dh=1))
        self.plot.add_glyph(self._closer, models.ImageRGBA(image="image", x="x", y="y", dw="dw", dh="dh"))
        for colour, width in (("black", 4), ("colour", 2)):
            self.plot.add_glyph(outlines.source, models.Quad(fill_color=None, line_color=colour, line_width=width))
        if large:
            look: dict[str, Any] = {"text_font_size": "13px", "text_baseline": "top", "background_fill_color": "black"}
            number = models.Text(x="left", y="top", x_offset=3, y_offset=3, text_color="colour", **look)
            self.plot.add_glyph(outlines.source, number)
        # A box tool needs something to select; the server reads only the box.
        nothing = self.plot.add_glyph(models.ColumnDataSource({"x": [], "y": []}), models.Scatter())
        drag = models.BoxSelectTool(renderers=[nothing]) if large else models.PanTool()
        zoom = models.WheelZoomTool(maintain_focus=False)
        self.plot.toolbar = models.Toolbar(tools=[drag, zoom], active_drag=drag, active_scroll=zoom)

    def show(self, picture: Array | None, close_up: CloseUp | None) -> None:
        """Send a picture and a finer part of it, unless the browser has them already."""
        if picture is not self._picture:
            self._picture = picture
            self._source.data = {"image": [] if picture is None else [picture.view(np.uint32)[..., 0]]}
        if close_up is not self._close_up:
            self._close_up, self._closer.data = close_up, _close_up_columns(close_up)


def _close_up_columns(close_up: CloseUp | None) -> dict[str, Any]:
    rows = []
    if close_up:
        left, right, bottom, top = close_up.edges
        rows.append((close_up.picture.view(np.uint32)[..., 0], left, bottom, right - left, top - bottom))
    return _table(("image", "x", "y", "dw", "dh"), rows)


class ChartPanel:
    """Spectra. A dot gives its value to the pointer, a drag zooms, and a double click goes back."""

    def __init__(self, name: str) -> None:
        self._x_range, self._y_range = models.Range1d(), models.Range1d()
        self.plot = models.Plot(name=name, x_range=self._x_range, y_range=self._y_range, min_border=6, **_BARE)
        self.plot.min_border_right = 14
        self._chart: Chart | None = None
        self._y_axis = _axis("", 3)
        self._y_axis.update(formatter=models.CustomJSTickFormatter(code=_SHORT_NUMBER))
        self._x_axis = _axis("energy (eV)", 4)
        self.plot.add_layout(self._x_axis, "below")
        self.plot.add_layout(self._y_axis, "left")
        glyphs = {
            "areas": Patches(fill_color="colour", fill_alpha=0.16, line_color=None),
            "lines": models.MultiLine(line_color="colour", line_width="width", line_join="round"),
            "dots": models.Scatter(marker="marker", size="size", fill_color="fill", line_color="colour"),
            "labels": models.Text(text_color=_TEXT, text_font_size="12px", text_baseline="middle", x_offset=7),
        }
        empty = _columns(Chart("", "", []))
        self._sources = {kind: models.ColumnDataSource(empty[kind], name=f"{name}-{kind}") for kind in glyphs}
        drawn = {kind: self.plot.add_glyph(self._sources[kind], glyph) for kind, glyph in glyphs.items()}
        hover = models.HoverTool(renderers=[drawn["dots"]], tooltips="@tip", mode="vline", attachment="above")
        zoom = models.BoxZoomTool()
        self.plot.toolbar = models.Toolbar(tools=[hover, zoom], active_drag=zoom)
        self._is_zoomed = False
        self.plot.on_event(events.RangesUpdate, self._keep_zoom)
        self.plot.on_event(events.DoubleTap, self.reset)

    def reset(self) -> None:
        """Show the whole chart again."""
        self._is_zoomed = False
        if self._chart:
            for span, (start, end) in zip((self._x_range, self._y_range), self._chart.limits(), strict=True):
                span.update(start=start, end=end)

    def _keep_zoom(self) -> None:
        self._is_zoomed = True

    def show(self, chart: Chart | None) -> None:
        """Send a chart, unless the browser has it already."""
        if chart is None or chart is self._chart:
            return
        self._chart = chart
        self._x_axis.update(axis_label=chart.x_label)
        if not self._is_zoomed:
            self.reset()
        self._y_axis.update(axis_label=chart.y_label, visible=bool(chart.y_label))
        for kind, columns in _columns(chart).items():
            source = self._sources[kind]
            if any(map(len, (*columns.values(), *source.data.values()))):  # Even an empty table costs a message.
                source.data = columns


def _axis(label: str, n_ticks: int) -> models.LinearAxis:
    return models.LinearAxis(
        axis_label=label,
        ticker=models.BasicTicker(desired_num_ticks=n_ticks, num_minor_ticks=0),
        axis_line_color=_FAINT,
        major_tick_line_color=_FAINT,
        major_tick_in=0,
        major_label_text_color=_MUTED,
        axis_label_text_color=_MUTED,
        axis_label_text_font_size="11px",
        axis_label_text_font_style="normal",
        axis_label_standoff=3,
    )


def _table(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    return {name: [row[index] for row in rows] for index, name in enumerate(names)}


def _stroke(curve: Curve) -> tuple[str, float]:
    return (
        (curve.colour or _FAINT, 1) if curve.style == "faint" else (curve.colour, 2) if curve.colour else (_TEXT, 1.3)
    )


def _area(curve: Curve) -> tuple[Array, Array, str]:
    xs, ys = curve.energy_ev, np.nan_to_num(curve.values, nan=curve.floor or 0.0)
    return np.r_[xs[0], xs, xs[-1]], np.r_[curve.floor, ys, curve.floor], curve.colour or _TEXT


def _joined(lines: Sequence[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    """Join the lines that look alike, with NaN between them, since each array costs two websocket frames."""
    looks: dict[tuple[Any, ...], list[Array]] = {}
    for xs, ys, *look in lines:
        looks.setdefault(tuple(look), []).extend([np.array([xs, ys], dtype=float), np.full((2, 1), np.nan)])
    return [(*np.hstack(parts[:-1]), *look) for look, parts in looks.items()]


def _columns(chart: Chart) -> dict[str, dict[str, Any]]:
    _, (low, high) = chart.limits()
    foot = low + 0.045 * (high - low)
    lines: list[tuple[Any, ...]] = []
    dots: list[tuple[Any, ...]] = []
    for kind, energies in chart.marks.items():
        marker, size = ("triangle", 11.0) if kind == "current" else ("circle", 5.0 if len(energies) < 40 else 2.0)
        fill = _PANEL if kind == "coming" else _TEXT
        dots += [(energy, foot, marker, size, fill, _TEXT, f"{energy:.2f} eV: {kind}") for energy in energies]
        if kind == "current" or len(energies) < 40:
            lines += [([energy] * 2, [foot, high], _TEXT if kind == "current" else "#2A313D", 1) for energy in energies]
    dots.sort(key=lambda dot: dot[2] == "triangle")  # The current energy stays on top of its neighbours.
    unit = "".join(f" {found}" for found in re.findall(r"\((\w+)\)", chart.x_label))
    for curve in chart.curves:
        colour, size = curve.colour or _TEXT, 4.5 if len(curve.values) < 40 else 2
        if curve.style == "dots":
            points = zip(curve.energy_ev.tolist(), curve.values.tolist(), strict=True)
            of = f" ({curve.name})" if curve.name else ""
            dots += [
                (x, y, "circle", size, colour, colour, f"{x:.2f}{unit}: {y - curve.zero:.4g}{of}") for x, y in points
            ]
        else:
            lines.append((curve.energy_ev, curve.values, *_stroke(curve)))
    labels = [(*curve.label_at, curve.label) for curve in chart.curves if curve.label]
    areas = [_area(curve) for curve in chart.curves if curve.floor is not None]
    return {
        "areas": _table(("xs", "ys", "colour"), _joined(areas)),
        "lines": _table(("xs", "ys", "colour", "width"), _joined(lines)),
        "dots": _table(("x", "y", "marker", "size", "fill", "colour", "tip"), dots),
        "labels": _table(("x", "y", "text"), labels),
    }

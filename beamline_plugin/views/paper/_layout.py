"""Panels on a grid. Lengths are in inches, and margins in ems, so that the figure holds at any size of text."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from .. import captions
from .._charts import Chart, Curve
from .._drawing import draw_ramp, draw_swatch, in_decades, plot_curves, tick_text
from .._images import Field
from .._legend import Key
from .._sheet import LITERAL, Box, Sheet, fit_names, length_of
from ._panels import Bar, Panel, Picture, Shares

NARROWEST_EM = 13
_BLACK, _NO_VALUE = "#000000", "#E4E4E4"
_MARGIN, _GAP, _TITLE, _LINE, _SCALE, _BAR, _AXIS = 0.3, 1.5, 1.6, 1.35, 1.6, 3.5, 3.0
_TALLEST = 1.6  # A map's height, in widths of its panel


@dataclass(frozen=True)
class _Pen:
    """Draws panels whose maps are `frame` large, with text of `size` points."""

    sheet: Sheet
    field: Field
    frame: Box
    size: float

    @property
    def em(self) -> float:
        return self.size / 72

    def draw(self, box: Box, panel: Panel, letter: str, title: str) -> None:
        if letter:
            self.sheet.text(box.left, box.top + 1.1 * self.em, letter, 1.2 * self.size, _BLACK, weight="bold")
        self._text(box.left + 1.4 * self.em * bool(letter), box.top + 1.1 * self.em, title)
        box = Box(box.left, box.top + _TITLE * self.em, box.width, box.height - _TITLE * self.em)
        if isinstance(panel, Picture):
            self._picture(box, panel)
        elif isinstance(panel, Chart):
            self._chart(box, panel)
        else:
            self._shares(box, panel.keys)

    def _text(self, x: float, y: float, text: str, ha: str = "left") -> None:
        self.sheet.text(x, y, text, self.size, _BLACK, ha=ha)

    def _picture(self, box: Box, panel: Picture) -> None:
        frame = self.frame._replace(left=box.left, top=box.top)
        self.sheet.rectangle(frame, color=_NO_VALUE)
        self.sheet.image(frame, panel.picture, interpolation="none")  # which keeps the measured pixels
        self._scale_bar(frame)
        top = frame.top + frame.height + _SCALE * self.em
        room = box.width - 3.5 * self.em * any(in_decades("_", *bar[2:])[0] != 1 for bar in panel.bars)
        for bar, label in zip(panel.bars, fit_names([b.label for b in panel.bars], room, self.size), strict=True):
            self._colour_bar(Box(box.left, top, box.width, 0.6 * self.em), bar._replace(label=label))
            top += _BAR * self.em
        if any(key.figure for key in panel.legend):
            self._text(box.left + box.width, top + 0.85 * self.em, "share of the material", "right")
            top += _LINE * self.em
        keys = [Key("masked", _NO_VALUE) if key == Key("masked", None) else key for key in panel.legend]
        room = box.width - 1.9 * self.em - max((length_of(key.figure, self.size) for key in keys), default=0)
        for key, name in zip(keys, fit_names([key.name for key in keys], room, self.size), strict=True):
            draw_swatch(self.sheet, Box(box.left, top, self.em, self.em), key)
            self._text(box.left + 1.4 * self.em, top + 0.85 * self.em, name)
            self._text(box.left + box.width, top + 0.85 * self.em, key.figure, "right")
            top += _LINE * self.em

    def _scale_bar(self, frame: Box) -> None:
        """Draw it under the map, where it hides nothing."""
        share, label = self.field.scale_bar(self.field.shape[1])
        bar = Box(frame.left, frame.top + frame.height + 0.55 * self.em, share * frame.width, 0.3 * self.em)
        self.sheet.rectangle(bar, color=_BLACK, gid="scale-bar")
        self._text(bar.left + bar.width + 0.4 * self.em, bar.top + 0.5 * self.em, label)

    def _colour_bar(self, box: Box, bar: Bar) -> None:
        draw_ramp(self.sheet, box, bar.ramp)
        self.sheet.rectangle(box, fill=False, edgecolor=_BLACK, linewidth=0.4, zorder=1)
        bottom, span = box.top + box.height, bar.high - bar.low
        ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(bar.low, bar.high))
        free, (unit, label) = -np.inf, in_decades(bar.label, bar.low, bar.high)
        for tick in ticks[(ticks >= bar.low) & (ticks <= bar.high)] if span > 0 else [bar.low]:
            x, text = box.left + box.width * (tick - bar.low) / (span or 1), tick_text(tick / unit)
            length = length_of(text, self.size)
            if (left := min(max(x - length / 2, box.left), box.left + box.width - length)) > free:
                self.sheet.rectangle(Box(x - 0.003, bottom, 0.006, 0.25 * self.em), color=_BLACK)
                self._text(left, bottom + 1.2 * self.em, text)
                free = left + length + 0.4 * self.em
        self._text(box.left + box.width / 2, bottom + 2.35 * self.em, label, "center")

    def _axes(self, box: Box, x_label: str) -> Axes:
        axes = self.sheet.axes(box)
        axes.set_facecolor("none")
        axes.grid(False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set(color=_BLACK, linewidth=0.5)
        axes.tick_params(colors=_BLACK, labelsize=self.size, width=0.5, length=2, pad=1.5)
        axes.xaxis.set_major_locator(MaxNLocator(max(int(box.width / self.em / 3.5), 2), steps=[1, 2, 5, 10]))
        self._text(box.left + box.width / 2, box.top + box.height + 2.6 * self.em, x_label, "center")
        return axes

    def _chart(self, box: Box, chart: Chart) -> None:
        legend, (low, high) = _flow(chart, box.width, self.size), chart.limits()[1]
        unit, y_label = in_decades(chart.y_label, low, high)
        ticks = [tick for tick in MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high) if low <= tick <= high]
        texts = [tick_text(tick / unit) for tick in ticks]
        widest = max((length_of(text, self.size) for text in texts), default=0)
        left = widest + 2 * self.em if y_label else 1.3 * self.em
        below = (_AXIS + _LINE * len(legend)) * self.em
        height = min(box.height - below, max(self.frame.height, _plot_height(chart, box.width, self.size)))
        area = Box(box.left + left, box.top, box.width - left - 1.3 * self.em, height)
        axes = self._axes(area, "energy (eV)")
        axes.ticklabel_format(axis="x", useOffset=False, style="plain")
        axes.set_yticks(ticks, texts, **LITERAL)
        plot_curves(axes, chart, self.size / 11)
        self.sheet.text(box.left, area.top + height / 2, y_label, self.size, _BLACK, rotation=90, va="center")
        for index, line in enumerate(legend):
            top = area.top + height + (_AXIS + _LINE * index + 0.2) * self.em
            for start, curve, name in line:
                x, colour = box.left + start, curve.colour or _BLACK
                if curve.style == "dots":
                    self.sheet.text(x + 0.6 * self.em, top + 0.85 * self.em, "•", self.size, colour, ha="center")
                else:
                    self.sheet.rectangle(Box(x, top + 0.48 * self.em, 1.2 * self.em, 0.14 * self.em), color=colour)
                self._text(x + 1.5 * self.em, top + 0.85 * self.em, name)

    def _shares(self, box: Box, keys: Sequence[Key]) -> None:
        height = min(box.height - _AXIS * self.em, 4 * self.em * len(keys))
        axes = self._axes(Box(box.left + self.em, box.top, box.width - 2.7 * self.em, height), "share of the material")
        shares, errors = np.array([(key.share, key.error) for key in keys]).T
        places, lines = np.arange(len(keys)) + 0.72, {"linewidth": 0.6, "capthick": 0.6, "capsize": 1.5}
        axes.barh(places, shares, 0.36, xerr=errors, color=[key.colour for key in keys], error_kw=lines)
        axes.set(xlim=(0, min(1.1 * np.max(shares + np.nan_to_num(errors)), 1)), ylim=(len(keys) + 0.1, 0), yticks=[])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        room = box.width - 2 * self.em - max(length_of(key.figure, self.size) for key in keys)
        for index, (key, name) in enumerate(zip(keys, fit_names([k.name for k in keys], room, self.size), strict=True)):
            baseline = box.top + height * (index + 0.44) / (len(keys) + 0.1)
            self._text(box.left + 1.4 * self.em, baseline, name)
            self._text(box.left + box.width, baseline, key.figure, "right")


def draw_panels(panels: Sequence[Panel], field: Field, width: float, columns: int, size: float) -> Sheet:
    """Return a sheet `width` inches wide with the panels in rows, lettered if there are several."""
    em = size / 72
    cell = (width - (2 * _MARGIN - _GAP) * em) / columns - _GAP * em
    frame = Box(0, 0, cell, _TALLEST * cell).fit(field.true_aspect)
    if frame.height < 3 * em or frame.width < 3 * em:
        frame = Box(0, 0, cell, _TALLEST * cell).fit(field.aspect)
    boxes, top = [], _MARGIN * em
    for start in range(0, len(panels), columns):
        row = panels[start : start + columns]
        height = max(_height(panel, frame, cell, size) for panel in row)
        boxes += [Box(_MARGIN * em + n * (cell + _GAP * em), top, cell, height) for n in range(len(row))]
        top += height + 0.6 * em
    is_stretched = not np.isclose(frame.width / frame.height, field.true_aspect, rtol=0.05)
    pen = _Pen(Sheet.blank(width, top + _LINE * em * is_stretched), field, frame, size)
    titles = fit_names([captions.plain(panel.title) for panel in panels], cell - 1.4 * em, size)
    for box, panel, letter, title in zip(boxes, panels, ascii_lowercase, titles, strict=False):
        pen.draw(box, panel, letter * (len(panels) > 1), title)
    if is_stretched:
        pen.sheet.text(_MARGIN * em, top + 0.8 * em, field.caption, size, _BLACK)
    return pen.sheet


def _height(panel: Panel, frame: Box, cell: float, size: float) -> float:
    em = size / 72
    if isinstance(panel, Picture):
        lines = len(panel.legend) + any(key.figure for key in panel.legend)
        return frame.height + (_TITLE + _SCALE + _BAR * len(panel.bars) + _LINE * lines) * em
    if isinstance(panel, Shares):
        return (_TITLE + _AXIS + 2.8 * len(panel.keys)) * em
    return _plot_height(panel, cell, size) + (_TITLE + _AXIS + _LINE * len(_flow(panel, cell, size))) * em


def _plot_height(chart: Chart, width: float, size: float) -> float:
    return max(0.7 * width, length_of(in_decades(chart.y_label, *chart.limits()[1])[1], size))


def _flow(chart: Chart, width: float, size: float) -> list[list[tuple[float, Curve, str]]]:
    """Set the legend of a chart's named curves in lines, and return where each entry starts."""
    named, em = [curve for curve in chart.curves if curve.name], size / 72
    lines: list[list[tuple[float, Curve, str]]] = []
    start = np.inf
    for curve, name in zip(named, fit_names([curve.name for curve in named], width - 1.5 * em, size), strict=True):
        if start + (length := 1.5 * em + length_of(name, size)) > width:
            lines.append([])
            start = 0.0
        lines[-1].append((start, curve, name))
        start += length + 0.9 * em
    return lines

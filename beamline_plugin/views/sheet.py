"""Drawing with matplotlib, on a sheet measured in inches from its top left. Nothing here touches pyplot."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from beamline_analysis.arrays import Array
from beamline_analysis.formats.atomic import replacing
from beamline_plugin.status import Status

from . import captions
from .charts import Chart
from .images import tint
from .scene import Key, Scene, Tile

INK, MUTED, RULE, ALERT, ALERT_FILL = "#1B1F27", "#5D6675", "#D5D9E0", "#8A4B00", "#FFF3DC"
MARGIN, HEADER, LINE, KEY = 0.45, 1.15, 0.21, 0.36
# Users' text is never TeX, whatever it holds and whatever their matplotlibrc says.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_MASKED: dict[str, Any] = {"facecolor": "#596070", "edgecolor": "#AAB1BF", "hatch": "//////", "linewidth": 0}
# A dark rim keeps a yellow line legible on white.
_CASED: dict[str, Any] = {"lw": 1.6, "path_effects": [withStroke(linewidth=2.3, foreground="#00000055")]}
_MARKS = {"measured": ("o", INK), "current": ("^", INK), "coming": ("o", "white")}


class Box(NamedTuple):
    """A rectangle on the sheet, in inches."""

    left: float
    top: float
    width: float
    height: float

    def fit(self, aspect: float) -> "Box":
        """Return the largest box of this width over height, in the same corner."""
        width = min(self.width, self.height * aspect)
        return Box(self.left, self.top, width, width / aspect)


def characters(width: float, size: float) -> int:
    """Return about how many characters of `size` points fit in `width` inches."""
    return max(int(width * 72 / (0.58 * size)), 5)


def wrap(sentences: Sequence[str], width: float, size: float = 10) -> list[str]:
    """Break sentences into lines `width` inches long."""
    length = characters(width * 1.05, size)
    return [line for text in sentences for line in textwrap.wrap(captions.plain(text), length, subsequent_indent="  ")]


def warning_lines(warnings: Sequence[str], width: float, limit: int = 60) -> list[str]:
    """Return the warnings as at most `limit` lines for a sheet `width` inches wide."""
    lines = wrap([f"⚠ {warning}" for warning in warnings], width - 2 * MARGIN - 0.24)
    return lines if len(lines) <= limit else [*lines[: limit - 1], f"… and {len(lines) - limit + 1} more lines"]


def band_height(lines: Sequence[str]) -> float:
    """Return the room that `Sheet.warnings` takes, with the gap below it."""
    return LINE * len(lines) + 0.26 if lines else 0.0


class Sheet:
    """A figure, cleared to be drawn on as if it were `width` by `height` inches."""

    def __init__(self, figure: Figure, width: float, height: float) -> None:
        self.figure, self.width, self.height = figure, width, height
        figure.clear()
        figure.set(facecolor="white", layout_engine="none")
        # Text and small maps share one bare Axes, since each further one costs about 10 ms.
        self._paper = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), navigate=False)
        self._paper.set_axis_off()

    @classmethod
    def blank(cls, width: float, height: float) -> Self:
        """Return a sheet on a new figure, to be saved."""
        return cls(Figure((width, height), dpi=120), width, height)

    def save(self, path: str | Path) -> None:
        """Write a PNG file, then rename it into place."""
        with replacing(path) as scratch:
            FigureCanvasAgg(self.figure).print_png(scratch, pil_kwargs={"compress_level": 3})

    def text(self, x: float, y: float, text: str, size: float = 10, color: str = INK, **style: Any) -> None:
        """Write one line, with its baseline at `y`."""
        self._paper.text(x, y, text, size=size, color=color, **LITERAL, **style)

    def lines(self, x: float, y: float, lines: Sequence[str], color: str = MUTED) -> None:
        """Write lines below `y`."""
        for index, line in enumerate(lines):
            self.text(x, y + LINE * (index + 0.72), line, color=color)

    def rectangle(self, box: Box, **style: Any) -> None:
        """Fill a box."""
        self._paper.add_patch(Rectangle(box[:2], box.width, box.height, **{"linewidth": 0, "zorder": -1, **style}))

    def axes(self, box: Box) -> Axes:
        """Add axes that fill a box."""
        bottom = 1 - (box.top + box.height) / self.height
        return self.figure.add_axes((box.left / self.width, bottom, box.width / self.width, box.height / self.height))

    def header(self, status: Status) -> None:
        """Write the title, the state and the vital figures across the top."""
        right = self.width - MARGIN
        for name, value in reversed(captions.figures(status).items()):
            self.text(right, 0.6, value, 14, ha="right", weight="bold")
            self.text(right, 0.84, name, 9, MUTED, ha="right")
            right -= max(0.135 * len(value), 0.075 * len(name)) + 0.3
        state = captions.activity(status) + (f"  ·  run {captions.plain(status.uid)}" if status.uid else "")
        title = captions.shorten(captions.title(status), characters(right - MARGIN, 20))
        self.title(title, captions.shorten(state, characters(right - MARGIN, 9)), captions.progress(status) or 0)

    def title(self, title: str, detail: str, progress: float = 1.0) -> None:
        """Write two lines at the top left, over a rule that doubles as a progress bar."""
        self.text(MARGIN, 0.6, title, 17, weight="bold")
        self.text(MARGIN, 0.84, detail, 9, MUTED)
        rule = Box(MARGIN, 0.98, self.width - 2 * MARGIN, 0.03)
        self.rectangle(rule, color=RULE)
        self.rectangle(rule._replace(width=rule.width * progress), color=INK)

    def warnings(self, top: float, lines: Sequence[str]) -> None:
        """Write lines on a coloured band."""
        if lines:
            self.rectangle(Box(MARGIN, top, self.width - 2 * MARGIN, band_height(lines) - 0.1), color=ALERT_FILL)
            self.lines(MARGIN + 0.12, top + 0.08, lines, ALERT)

    def heading(self, box: Box, title: str, hint: str = "") -> Box:
        """Name a panel, and return the room that is left for it."""
        self.text(box.left, box.top + 0.2, title, 11, weight="bold")
        self.text(box.left + box.width, box.top + 0.2, hint, 9, MUTED, ha="right")
        return Box(box.left, box.top + 0.32, box.width, box.height - 0.32)

    def scene(self, box: Box, scene: Scene) -> Axes:
        """Draw the large map, with its legend beside it or, if it is wide, below."""
        box = self.heading(box, scene.title, scene.field.caption)
        if scene.field.aspect > 1.25:
            frame = box._replace(height=box.height - 0.45 - KEY * -(-len(scene.legend) // 2)).fit(scene.field.aspect)
            self._legend(box._replace(top=frame.top + frame.height + 0.45), scene.legend, columns=2)
        else:
            frame = Box(box.left, box.top, box.width - 2.75, box.height - 0.33).fit(scene.field.aspect)
            used = frame.width + 0.25
            self._legend(box._replace(left=box.left + used, width=box.width - used), scene.legend)
        return self._map(frame, scene)

    def _map(self, box: Box, scene: Scene) -> Axes:
        """Draw the large map with its scale bar, in axes whose coordinates are pixels."""
        axes = self.axes(box)
        rows, columns = scene.field.shape
        axes.add_patch(Rectangle((0, 0), 1, 1, transform=axes.transAxes, zorder=-1, **_MASKED))
        extent = (-0.5, columns - 0.5, -0.5, rows - 0.5)
        axes.imshow(scene.picture, origin="lower", extent=extent, interpolation="nearest")
        axes.set(aspect=columns / rows / scene.field.aspect, anchor="NW")
        axes.set_axis_off()
        if scene.provisional:
            axes.add_patch(Rectangle((0, 0), 1, 1, transform=axes.transAxes, color="white", alpha=0.35))
            badge = {"facecolor": ALERT_FILL, "linewidth": 0, "pad": 4}
            axes.annotate(
                "PROVISIONAL", (0, 1), (9, -9), "axes fraction", "offset points", va="top", color=ALERT, bbox=badge
            )
        (bar,) = axes.plot([], [], color=INK, linewidth=4, solid_capstyle="butt", clip_on=False)
        bar.set_transform(axes.transAxes + Affine2D().translate(0, -0.14 * self.figure.dpi))
        label = axes.annotate(
            "", (1, 0), (5, 0), bar, "offset points", va="center", size=10, color=INK, annotation_clip=False
        )

        def rescale(axes: Axes) -> None:
            share, text = scene.field.scale_bar(float(np.ptp(axes.get_xlim())))
            bar.set_data([0, share], [0, 0])
            label.set_text(text)

        axes.callbacks.connect("xlim_changed", rescale)
        rescale(axes)
        return axes

    def _legend(self, box: Box, keys: Sequence[Key], columns: int = 1) -> None:
        """List the colours, and each phase's share as a figure and a bar."""
        rows, width = -(-len(keys) // columns), (box.width + 0.3) / columns - 0.3
        for index, key in enumerate(keys):
            left, top = box.left + index // rows * (width + 0.3), box.top + index % rows * KEY
            fill = {"facecolor": key.colour, "edgecolor": RULE, "linewidth": 0.6} if key.colour else _MASKED
            self.rectangle(Box(left, top, 0.22, 0.22), **fill)
            name = captions.shorten(key.name, characters(width - (0.35 if key.share is None else 0.9), 10))
            self.text(left + 0.32, top + (0.16 if key.share is None else 0.13), name)
            if key.share is not None:
                self.text(left + width, top + 0.13, captions.percent(key.share), ha="right", weight="bold")
                self.rectangle(Box(left + 0.32, top + 0.19, width - 0.32, 0.03), color=RULE)
                self.rectangle(Box(left + 0.32, top + 0.19, (width - 0.32) * key.share, 0.03), color=key.colour)

    def tile(self, box: Box, tile: Tile, aspect: float) -> None:
        """Draw a small map under its title and over its colour scale, which take 0.55 inches of the height."""
        self.text(box.left, box.top + 0.15, captions.shorten(tile.title, characters(box.width, 9.5)), 9.5)
        frame = Box(box.left, box.top + 0.23, box.width, box.height - 0.55).fit(aspect)
        if not tile.picture[..., 3].all():
            self.rectangle(frame, **_MASKED)
        self._image(frame, tile.picture)
        scale = Box(box.left, frame.top + frame.height + 0.05, max(frame.width, min(box.width, 1.1)), 0.06)
        self._image(scale, tint(np.linspace(0, 1, 128)[None], tile.ramp, 0, 1))
        self.text(scale.left, scale.top + 0.21, captions.number(tile.low), 8, MUTED)
        self.text(scale.left + scale.width, scale.top + 0.21, captions.number(tile.high), 8, MUTED, ha="right")

    def _image(self, box: Box, picture: Array) -> None:
        extent = (box.left, box.left + box.width, box.top + box.height, box.top)
        self._paper.imshow(picture, origin="lower", extent=extent, aspect="auto", interpolation="nearest")

    def plot(self, box: Box, title: str, x_label: str, y_label: str, hint: str = "") -> Axes:
        """Add titled axes whose labels stay within the box."""
        box = self.heading(box, title, hint)
        axes = self.axes(Box(box.left + 0.6, box.top, box.width - 0.6, box.height - 0.5))
        axes.set_facecolor("none")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[:].set_color(RULE)
        axes.tick_params(color=RULE, labelcolor=MUTED, labelsize=8.5, grid_alpha=0)
        axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.ticklabel_format(useOffset=False, scilimits=(-3, 5))
        self.text(box.left + 0.3 + box.width / 2, box.top + box.height - 0.1, x_label, 9, MUTED, ha="center")
        self.text(box.left, box.top + box.height / 2 - 0.25, y_label, 9, MUTED, rotation=90, va="center")
        return axes

    def chart(self, box: Box, chart: Chart) -> Axes:
        """Draw spectra."""
        axes = self.plot(box, chart.title, "energy (eV)", chart.y_label, chart.caption)
        faint = [np.column_stack([c.energy_ev, c.values]) for c in chart.curves if c.style == "faint"]
        greys = [curve.colour or "#B9BFC9" for curve in chart.curves if curve.style == "faint"]
        axes.add_collection(LineCollection(faint, colors=greys, linewidths=0.7))
        for curve in chart.curves:
            colour = curve.colour or INK
            if curve.style == "dots":
                axes.plot(
                    curve.energy_ev, curve.values, "o", color=colour, markersize=3 if len(curve.values) < 40 else 1.5
                )
            elif curve.style == "line":
                axes.plot(curve.energy_ev, curve.values, color=colour, **(_CASED if curve.colour else {"lw": 1.1}))
            if curve.label:
                axes.text(curve.energy_ev[-1], curve.values[-1], f"  {curve.label}", va="center", color=INK, **LITERAL)
        across = axes.get_xaxis_transform()
        for kind, energies in chart.marks.items():
            marker, fill = _MARKS[kind]
            if len(energies) < 40:
                axes.vlines(
                    energies, 0.04, 1, transform=across, colors=INK if kind == "current" else RULE, lw=0.6, zorder=0
                )
            axes.plot(energies, [0.04] * len(energies), marker, transform=across, mfc=fill, mec=INK, mew=0.7, ms=4)
        x_limits, y_limits = chart.limits()
        axes.set(xlim=x_limits, ylim=y_limits)
        if not chart.y_label:
            axes.set_yticks([])
        return axes

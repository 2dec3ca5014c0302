"""Maps, legends and charts on a `Sheet`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D

from . import captions
from ._charts import Chart
from ._images import tint
from ._scene import Key, Scene, Tile
from ._sheet import ALERT, ALERT_FILL, HEADING, INK, LITERAL, MUTED, RULE, Box, Sheet

_KEY = 0.36
_MASKED: dict[str, Any] = {"facecolor": "#596070", "edgecolor": "#AAB1BF", "hatch": "//////", "linewidth": 0}
_PATTERNS = {"masked": _MASKED, "dotted": {**_MASKED, "facecolor": "#555555", "edgecolor": "white", "hatch": "...."}}
# A dark rim keeps a yellow line legible on white.
_CASED: dict[str, Any] = {"lw": 1.6, "path_effects": [withStroke(linewidth=2.3, foreground="#00000055")]}
_MARKS = {"measured": ("o", INK), "current": ("^", INK), "coming": ("o", "white")}


def arrange_map(box: Box, scene: Scene) -> tuple[Box, Box, int]:
    """Share a titled box between a map and its legend, and return their boxes and the legend's number of columns."""
    left, top, width, height = box.left, box.top + HEADING, box.width, box.height - HEADING
    longest = max((len(key.name) for key in scene.legend), default=0)
    columns = 3 if longest < 13 else 2
    legend_height = _KEY * -(-len(scene.legend) // columns)
    above = Box(left, top, width, height - 0.45 - legend_height).fit(scene.field.aspect)
    legend_width = min(max(1.25 + 0.085 * longest, 2.2), 0.4 * width)
    beside = Box(left, top, width - legend_width - 0.25, height - 0.33).fit(scene.field.aspect)
    if above.width > beside.width:
        return above, Box(left, top + above.height + 0.45, max(above.width, 0.7 * width), legend_height), columns
    return beside, Box(left + beside.width + 0.25, top, max(legend_width, 4.6 - beside.width), beside.height + 0.33), 1


def draw_scene(sheet: Sheet, box: Box, scene: Scene) -> Axes:
    """Draw the large map, with its legend beside it or, if it is wide, below."""
    frame, legend, columns = arrange_map(box, scene)
    sheet.heading(box._replace(width=legend.left + legend.width - box.left), scene.title, scene.field.caption)
    _draw_legend(sheet, legend, scene.legend, columns)
    return _draw_map(sheet, frame, scene)


def _draw_map(sheet: Sheet, box: Box, scene: Scene) -> Axes:
    """Draw the large map with its scale bar, in axes whose coordinates are pixels."""
    axes = sheet.axes(box)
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
    bar.set_transform(axes.transAxes + Affine2D().translate(0, -0.14 * sheet.figure.dpi))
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


def _draw_legend(sheet: Sheet, box: Box, keys: Sequence[Key], columns: int = 1) -> None:
    """List the colours, and each phase's share as a figure and a bar."""
    rows, width = -(-len(keys) // columns), (box.width + 0.3) / columns - 0.3
    for index, key in enumerate(keys):
        left, top = box.left + index // rows * (width + 0.3), box.top + index % rows * _KEY
        fill = {"facecolor": key.colour, "edgecolor": RULE, "linewidth": 0.6} if key.colour else _PATTERNS[key.pattern]
        sheet.rectangle(Box(left, top, 0.22, 0.22), **fill)
        baseline, room = (0.16, width - 0.32) if key.share is None else (0.13, width - 1.0)
        sheet.text(left + 0.32, top + baseline, key.name, room=room)
        if key.share is not None:
            sheet.text(left + width, top + 0.13, captions.percent(key.share), ha="right", weight="bold")
            sheet.rectangle(Box(left + 0.32, top + 0.19, width - 0.32, 0.03), color=RULE)
            sheet.rectangle(Box(left + 0.32, top + 0.19, (width - 0.32) * key.share, 0.03), color=key.colour)


def draw_tile(sheet: Sheet, box: Box, tile: Tile, aspect: float) -> None:
    """Draw a small map under its title and over its colour scale, which take 0.55 inches of the height."""
    sheet.text(box.left, box.top + 0.15, tile.title, 9.5, room=box.width)
    frame = Box(box.left, box.top + 0.23, box.width, box.height - 0.55).fit(aspect)
    if not tile.picture[..., 3].all():
        sheet.rectangle(frame, **_MASKED)
    sheet.image(frame, tile.picture)
    scale = Box(box.left, frame.top + frame.height + 0.05, max(frame.width, min(box.width, 1.1)), 0.06)
    sheet.image(scale, tint(np.linspace(0, 1, 128)[None], tile.ramp, 0, 1))
    sheet.text(scale.left, scale.top + 0.21, captions.number(tile.low), 8, MUTED)
    sheet.text(scale.left + scale.width, scale.top + 0.21, captions.number(tile.high), 8, MUTED, ha="right")


def draw_chart(sheet: Sheet, box: Box, chart: Chart) -> Axes:
    axes = sheet.plot(box, chart.title, "energy (eV)", chart.y_label, chart.caption)
    faint = [np.column_stack([c.energy_ev, c.values]) for c in chart.curves if c.style == "faint"]
    greys = [curve.colour or "#B9BFC9" for curve in chart.curves if curve.style == "faint"]
    axes.add_collection(LineCollection(faint, colors=greys, linewidths=0.7))
    for curve in chart.curves:
        colour = curve.colour or INK
        if curve.style == "dots":
            axes.plot(curve.energy_ev, curve.values, "o", color=colour, markersize=3 if len(curve.values) < 40 else 1.5)
        elif curve.style == "line":
            axes.plot(curve.energy_ev, curve.values, color=colour, **(_CASED if curve.colour else {"lw": 1.1}))
        if curve.floor is not None:
            axes.fill_between(curve.energy_ev, curve.floor, curve.values, color=curve.colour or MUTED, alpha=0.17, lw=0)
        if curve.label:
            axes.text(*curve.label_at, f"  {curve.label}", va="center", color=INK, **LITERAL)
    across = axes.get_xaxis_transform()
    for kind, energies in chart.marks.items():
        marker, fill = _MARKS[kind]
        if len(energies) < 40:
            axes.vlines(
                energies, 0.04, 1, transform=across, colors=INK if kind == "current" else RULE, lw=0.6, zorder=0
            )
        size = 4 if len(energies) < 40 else 1.5
        axes.plot(energies, [0.04] * len(energies), marker, transform=across, mfc=fill, mec=INK, mew=0.7, ms=size)
    x_limits, y_limits = chart.limits()
    axes.set(xlim=x_limits, ylim=y_limits)
    if not chart.y_label:
        axes.set_yticks([])
    return axes

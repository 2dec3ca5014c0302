"""Maps, legends and charts on a `Sheet`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Affine2D

from ._charts import Chart
from ._images import tint
from ._legend import Key
from ._scene import Scene, Tile
from ._sheet import ALERT, ALERT_FILL, HEADING, INK, LITERAL, MUTED, RULE, Box, Sheet, fit_names

KEY, _KEY_TITLE, _FIGURE = 0.36, 0.22, 1.15
_MASKED: dict[str, Any] = {"facecolor": "#596070", "edgecolor": "#AAB1BF", "hatch": "//////", "linewidth": 0}
_PATTERNS = {"masked": _MASKED, "dotted": {**_MASKED, "facecolor": "#555555", "edgecolor": "white", "hatch": "...."}}
# A dark rim keeps a yellow line legible on white.
_CASING = "#00000055"
_SUPERSCRIPT = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_MARKS = {"measured": ("o", INK), "current": ("^", INK), "coming": ("o", "white")}


def arrange_map(box: Box, scene: Scene) -> tuple[Box, Box, int]:
    """Share a titled box between a map and its legend, and return their boxes and the legend's number of columns."""
    left, top, width, height = box.left, box.top + HEADING, box.width, box.height - HEADING
    longest = max((len(key.name) for key in scene.legend), default=0)
    columns = 3 if longest < 11 else 2
    legend_height = KEY * -(-len(scene.legend) // columns) + _KEY_TITLE * bool(scene.legend_title)
    above = Box(left, top, width, height - 0.45 - legend_height).fit(scene.field.aspect)
    legend_width = min(max(0.4 + _FIGURE + 0.085 * longest, 2.2), 0.4 * width)
    beside = Box(left, top, width - legend_width - 0.25, height - 0.33).fit(scene.field.aspect)
    if above.width > beside.width:
        return above, Box(left, top + above.height + 0.45, width, legend_height), columns
    return beside, Box(left + beside.width + 0.25, top, max(legend_width, 4.6 - beside.width), beside.height + 0.33), 1


def draw_scene(sheet: Sheet, box: Box, scene: Scene) -> Axes:
    """Draw the large map, with its legend beside it or, if it is wide, below."""
    frame, legend, columns = arrange_map(box, scene)
    sheet.heading(box._replace(width=legend.left + legend.width - box.left), scene.title, scene.field.caption)
    if scene.legend_title:
        sheet.text(legend.left, legend.top + 0.1, scene.legend_title, 9, MUTED)
        legend = legend._replace(top=legend.top + _KEY_TITLE)
    draw_legend(sheet, legend, scene.legend, columns)
    return draw_map(sheet, frame, scene)


def draw_map(sheet: Sheet, box: Box, scene: Scene) -> Axes:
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


def draw_legend(sheet: Sheet, box: Box, keys: Sequence[Key], columns: int = 1) -> None:
    """List the colours, and each phase's share as a figure and a bar."""
    rows, width = -(-len(keys) // columns), (box.width + 0.3) / columns - 0.3
    room = width - 0.32 - _FIGURE * any(key.figure for key in keys)
    for index, (key, name) in enumerate(zip(keys, fit_names([key.name for key in keys], room), strict=True)):
        left, top = box.left + index // rows * (width + 0.3), box.top + index % rows * KEY
        draw_swatch(sheet, Box(left, top, 0.22, 0.22), key)
        sheet.text(left + 0.32, top + (0.13 if key.figure else 0.16), name)
        if key.figure:
            sheet.text(left + width, top + 0.13, key.figure, ha="right", weight="bold")
            draw_share(sheet, Box(left + 0.32, top + 0.19, width - 0.32, 0.03), key)


def draw_swatch(sheet: Sheet, box: Box, key: Key) -> None:
    if key.colour and key.blend:
        draw_ramp(sheet, box, (key.colour, key.blend))
    else:
        fill = {"facecolor": key.colour, "edgecolor": RULE, "linewidth": 0.6}
        sheet.rectangle(box, **(fill if key.colour else _PATTERNS[key.pattern]))


def draw_ramp(sheet: Sheet, box: Box, ramp: Sequence[str]) -> None:
    sheet.image(box, tint(np.linspace(0, 1, 128)[None], ramp, 0, 1))


def draw_share(sheet: Sheet, box: Box, key: Key) -> None:
    """Fill a box as far as a phase's share, with a line from one standard deviation below to one above."""
    share = key.share or 0.0
    sheet.rectangle(box, color=RULE)
    sheet.rectangle(box._replace(width=box.width * share), color=key.colour)
    if key.error > 0:
        low, high = box.width * np.clip([share - key.error, share + key.error], 0, 1)
        sheet.rectangle(Box(box.left + low, box.top + box.height / 2 - 0.008, high - low, 0.016), color=INK)


def draw_tile(sheet: Sheet, box: Box, tile: Tile, aspect: float) -> None:
    """Draw a small map under its title and over its colour scale, which take 0.55 inches of the height."""
    sheet.text(box.left, box.top + 0.15, tile.title, 9.5, room=box.width)
    frame = Box(box.left, box.top + 0.23, box.width, box.height - 0.55).fit(aspect)
    if not tile.picture[..., 3].all():
        sheet.rectangle(frame, **_MASKED)
    sheet.image(frame, tile.picture)
    scale = Box(box.left, frame.top + frame.height + 0.05, max(frame.width, min(box.width, 1.1)), 0.06)
    draw_ramp(sheet, scale, tile.ramp)
    sheet.text(scale.left, scale.top + 0.21, tile.ends[0], 8, MUTED)
    sheet.text(scale.left + scale.width, scale.top + 0.21, tile.ends[1], 8, MUTED, ha="right")


def in_decades(label: str, low: float, high: float) -> tuple[float, str]:
    """Return the power of ten that keeps the ticks of this range short, and the label that says so."""
    power = math.floor(math.log10(max(abs(low), abs(high)) or 1.0))
    if -3 < power < 4 or not label:
        return 1.0, label
    return 10.0**power, f"{label} (10{str(power).translate(_SUPERSCRIPT)})"


def tick_text(value: float) -> str:
    return f"{round(value, 9) + 0.0:.7g}".replace("-", "\N{MINUS SIGN}")


def draw_chart(sheet: Sheet, box: Box, chart: Chart) -> Axes:
    unit, y_label = in_decades(chart.y_label, *chart.limits()[1])
    axes = sheet.plot(box, chart.title, chart.x_label, y_label, chart.caption)
    axes.yaxis.set_major_formatter(lambda value, _: tick_text(value / unit))
    plot_curves(axes, chart)
    return axes


def plot_curves(axes: Axes, chart: Chart, scale: float = 1.0) -> None:
    """Draw a chart's curves and marks, with lines and dots `scale` times their usual size."""
    cased = {"lw": 1.6 * scale, "path_effects": [withStroke(linewidth=2.3 * scale, foreground=_CASING)]}
    faint = [np.column_stack([c.energy_ev, c.values]) for c in chart.curves if c.style == "faint"]
    greys = [curve.colour or "#B9BFC9" for curve in chart.curves if curve.style == "faint"]
    axes.add_collection(LineCollection(faint, colors=greys, linewidths=0.7 * scale))
    for curve in chart.curves:
        colour = curve.colour or INK
        if curve.style == "dots":
            size = scale * (3.5 if len(curve.values) < 40 else 2.2)
            axes.plot(curve.energy_ev, curve.values, "o", color=colour, markersize=size, mew=0)
        elif curve.style == "line":
            axes.plot(curve.energy_ev, curve.values, color=colour, **(cased if curve.colour else {"lw": 0.9 * scale}))
        if curve.floor is not None:
            axes.fill_between(curve.energy_ev, curve.floor, curve.values, color=curve.colour or MUTED, alpha=0.17, lw=0)
        if curve.label:
            axes.text(*curve.label_at, f"  {curve.label}", va="center", color=INK, size=10 * scale, **LITERAL)
    across = axes.get_xaxis_transform()
    for kind, energies in chart.marks.items():
        marker, fill = _MARKS[kind]
        if len(energies) < 40:
            axes.vlines(
                energies, 0.04, 1, transform=across, colors=INK if kind == "current" else RULE, lw=0.6, zorder=0
            )
        size = scale * (4 if len(energies) < 40 else 1.5)
        axes.plot(energies, [0.04] * len(energies), marker, transform=across, mfc=fill, mec=INK, mew=0.7, ms=size)
    x_limits, y_limits = chart.limits()
    axes.set(xlim=x_limits, ylim=y_limits)
    if not chart.y_label:
        axes.set_yticks([])

"""A matplotlib figure as a sheet measured in inches from its top left. Nothing here touches pyplot."""

import io
import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import Rectangle
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from beamline_analysis.data import Array
from beamline_analysis.formats.atomic import replacing

from ..status import Status
from . import captions
from .headline import Headline
from .names import fitted

INK, MUTED, RULE, ALERT, ALERT_FILL = "#1B1F27", "#5D6675", "#D5D9E0", "#8A4B00", "#FFF3DC"
MARGIN, HEADER, HEADING, LINE = 0.45, 1.15, 0.32, 0.21
# Users' text is never TeX, whatever it holds and whatever their matplotlibrc says.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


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


def length_of(text: str, size: float, weight: Any = "normal") -> float:
    """Return the length of a line, in inches."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(size=size, weight=weight), False)[0] / 72


def fit_names(names: Sequence[str], room: float, size: float = 10) -> list[str]:
    """Shorten names to `room` inches, keeping them distinct."""
    return fitted(names, lambda name: length_of(name, size), room)


def wrap(sentences: Sequence[str], width: float, size: float = 10) -> list[str]:
    """Break sentences into lines `width` inches long."""
    length = int(width * 72 / (0.56 * size))  # Prose averages 0.52 em a character.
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
        return cls(Figure((width, height), dpi=120), width, height)

    def png(self) -> bytes:
        canvas: Any = FigureCanvasAgg(self.figure)
        canvas.print_png(buffer := io.BytesIO(), pil_kwargs={"compress_level": 3})
        return buffer.getvalue()

    def save(self, path: str | Path) -> None:
        """Write a PNG file, then rename it into place."""
        with replacing(path) as scratch:
            scratch.write_bytes(self.png())

    def text(
        self, x: float, y: float, text: str, size: float = 10, color: str = INK, room: float = math.inf, **style: Any
    ) -> None:
        """Write one line with its baseline at `y`, shortened to `room` inches."""
        whole, keep = text, len(text)
        while room < math.inf and keep > 3 and (length := length_of(text, size, style.get("weight", "normal"))) > room:
            keep = max(min(keep - 1, int(keep * room / length)), 3)
            text = captions.shorten(whole, keep)
        self._paper.text(x, y, text, size=size, color=color, **LITERAL, **style)

    def lines(self, x: float, y: float, lines: Sequence[str], color: str = MUTED) -> None:
        for index, line in enumerate(lines):
            self.text(x, y + LINE * (index + 0.72), line, color=color)

    def rectangle(self, box: Box, **style: Any) -> None:
        self._paper.add_patch(Rectangle(box[:2], box.width, box.height, **{"linewidth": 0, "zorder": -1, **style}))

    def axes(self, box: Box) -> Axes:
        bottom = 1 - (box.top + box.height) / self.height
        return self.figure.add_axes((box.left / self.width, bottom, box.width / self.width, box.height / self.height))

    def header(self, status: Status, news: Headline) -> None:
        """Write the title and the state across the top, with the vital figures to their right."""
        right, size = self.width - MARGIN, 14 if len(news.figures) < 8 else 11.5
        for name, value in reversed(news.figures.items()):
            self.text(right, 0.6, value, size, ha="right", weight="bold")
            self.text(right, 0.84, name, 9, MUTED, ha="right")
            right -= max(length_of(value, size, "bold"), length_of(name, 9)) + 0.02 * size
        colour = ALERT if news.condition.is_alarming else INK
        self.title(captions.title(status), "", news.progress or 0, right - MARGIN, colour)
        self.text(MARGIN, 0.84, news.activity, 10, colour, weight="bold")
        if status.uid:
            self.text(MARGIN, 0.26, f"run {captions.plain(status.uid)}", 9, MUTED)

    def title(self, title: str, detail: str, progress: float = 1.0, room: float = math.inf, color: str = INK) -> None:
        """Write two lines at the top left, over a rule that doubles as a progress bar of this `color`."""
        self.text(MARGIN, 0.6, title, 17, room=room, weight="bold")
        self.text(MARGIN, 0.84, detail, 9, MUTED, room)
        rule = Box(MARGIN, 0.98, self.width - 2 * MARGIN, 0.03)
        self.rectangle(rule, color=RULE)
        self.rectangle(rule._replace(width=rule.width * progress), color=color)

    def warnings(self, top: float, lines: Sequence[str]) -> None:
        if lines:
            self.rectangle(Box(MARGIN, top, self.width - 2 * MARGIN, band_height(lines) - 0.1), color=ALERT_FILL)
            self.lines(MARGIN + 0.12, top + 0.08, lines, ALERT)

    def heading(self, box: Box, title: str, hint: str = "") -> Box:
        """Name a panel, and return the room that is left for it."""
        self.text(box.left, box.top + 0.2, title, 11, weight="bold")
        self.text(box.left + box.width, box.top + 0.2, hint, 9, MUTED, ha="right")
        return Box(box.left, box.top + HEADING, box.width, box.height - HEADING)

    def image(self, box: Box, picture: Array, interpolation: str = "nearest") -> None:
        """Fill a box with a picture, whose first row is the lowest."""
        extent = (box.left, box.left + box.width, box.top + box.height, box.top)
        self._paper.imshow(picture, origin="lower", extent=extent, aspect="auto", interpolation=interpolation)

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

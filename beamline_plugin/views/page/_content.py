"""What the page shows for a status, made once however many browsers are watching."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ...status import Status
from .. import captions
from .._charts import Chart, component_chart, mean_chart, reference_chart
from .._colours import PALETTE, Wardrobe, wearing
from .._scene import Scene, Tile, compose, newest_tile, preview_scene
from ..courses import series_chart
from ..headline import headline, notes

logger = logging.getLogger(__name__)

# The phases, the NNMA components, and some room for other maps and the newest image.
MAX_TILES = 2 * len(PALETTE) + 6

TEMPLATES = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined)
TEMPLATES.globals["captions"] = captions
FRAGMENTS: Any = TEMPLATES.get_template("fragments.html").module
WORK: Any = TEMPLATES.get_template("work.html").module


@dataclass(frozen=True, eq=False)
class Content:
    """The pictures, charts and text of the page. A part that has not changed is the same object as before."""

    status: Status
    scene: Scene | None
    tiles: tuple[Tile, ...]
    references: Chart
    components: Chart | None
    mean: Chart | None
    html: dict[str, str]
    faults: tuple[str, ...] = ()
    title: str = ""
    series: Chart | None = None
    warnings: tuple[str, ...] = ()


class Studio:
    """Renders the newest status when a browser asks for it, and so nothing while nobody watches."""

    def __init__(self, get_status: Callable[[], Status], colours: Wardrobe | None = None) -> None:
        self.get_status, self._colours = get_status, colours
        self._made: dict[str, tuple[tuple[object, ...], Any]] = {}
        self._second = 0
        self._lock = threading.Lock()  # Bokeh runs sessions side by side.

    def content(self) -> Content:
        """Return the page as of this second. It is new every second, which tells a browser that the link holds."""
        with self._lock, wearing(self._colours):
            status = self.get_status()
            if (second := int(time.time())) != self._second:
                self._second = second
            pictures = self._once("pictures", lambda: self._try(status), status)
            return self._once("content", lambda: _with_news(pictures, status), pictures, self._second)

    def _try(self, status: Status) -> Content:
        """Say so when the maps cannot be drawn: a page that stood still would pass for a scan that did."""
        try:
            return self._render(status)
        except Exception as error:
            logger.exception("The live page could not be drawn; the scan goes on.")
            bare = self._render(replace(status, snapshot=None, preview=None))
            return replace(bare, faults=(f"The maps could not be drawn: {error}",))

    def _once[T](self, name: str, make: Callable[[], T], *sources: object) -> T:
        """Make a part again only when one of its sources is another object."""
        if name not in self._made or any(a is not b for a, b in zip(sources, self._made[name][0], strict=True)):
            self._made[name] = sources, make()
        part: T = self._made[name][1]
        return part

    def _render(self, status: Status) -> Content:
        snapshot = status.snapshot
        scene = self._once("scene", lambda: compose(snapshot), snapshot)
        tiles: tuple[Tile, ...] = ()
        if scene:
            newest = self._once("newest", lambda: newest_tile(status), snapshot, status.preview)
            tiles = (*scene.phases, *scene.components, *scene.checks, *filter(None, [newest]))[:MAX_TILES]
        energies = status.measured_ev, status.current_ev, status.coming_ev, status.state, status.library
        references = self._once("references", lambda: reference_chart(status), snapshot, *energies)
        components = self._once("components", lambda: component_chart(snapshot), snapshot)
        series = self._once("series", lambda: series_chart(status.series), status.series)
        # Without references, the first chart is the mean spectrum.
        has_mean = snapshot and snapshot.library and len(snapshot.images)
        mean = self._once("mean", lambda: mean_chart(snapshot) if snapshot and has_mean else None, snapshot)
        shown = scene or preview_scene(status)
        html = {
            "layout": FRAGMENTS.layout(shown, len(tiles), _columns(len(tiles), scene.field.aspect) if scene else 1),
            "map-title": FRAGMENTS.map_title(shown, status),
            "legend": FRAGMENTS.legend(shown),
            "references-title": FRAGMENTS.chart_title(references),
            "components-title": FRAGMENTS.chart_title(components),
            "series-title": FRAGMENTS.chart_title(series),
        }
        for index in range(MAX_TILES):
            html[f"tile-{index}"] = FRAGMENTS.tile(tiles[index]) if index < len(tiles) else ""
        return Content(status, shown, tiles, references, components, mean, html, series=series)


def _with_news(content: Content, status: Status) -> Content:
    """Add the words that change with the time."""
    news = headline(status, time.time())
    warnings = (*news.warnings, *content.faults)
    html = {
        "header": FRAGMENTS.header(status, news),
        "warnings": WORK.warnings(warnings, {}),
        "footer": FRAGMENTS.footer(status, notes(status)),
    }
    title = f"{captions.title(status)}: {news.condition.replace('-', ' ')}"
    return replace(content, html={**content.html, **html}, title=title, warnings=warnings)


def _columns(n_tiles: int, aspect: float) -> int:
    """Return the number of columns that makes the small maps largest."""

    def width(columns: int) -> float:
        # In units of the panel's width, its height is about 1.55 and a map's two captions take 0.11.
        return min(1 / columns, (1.55 / math.ceil(n_tiles / columns) - 0.11) * aspect)

    return max(range(1, n_tiles + 1), key=width, default=1)

"""One browser's copy of the page."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor, Future
from typing import Any

from bokeh import events, models
from bokeh.document import Document

from beamline_analysis.data import Snapshot

from .._charts import Chart, mean_chart, place_chart
from .._images import Field
from .._scene import Scene, image_scene
from ._content import FRAGMENTS, MAX_TILES, TEMPLATES, Content, Studio
from ._panels import ChartPanel, MapPanel

_POLL_MS = 40


class Session:
    """Keeps a document up with the studio, at the pace at which its browser paints.

    Each update is numbered, and the next waits for the browser's receipt. So a slow browser skips states, and one that
    is stalled or hidden is sent nothing.
    """

    def __init__(self, document: Document, studio: Studio, readers: Executor) -> None:
        self._document, self._studio, self._readers = document, studio, readers
        self._sent = 0
        self._content: Content | None = None
        self._html: dict[str, str] = {}
        self._field: Field | None = None
        self._place: tuple[slice, slice] | None = None
        self._plotted: tuple[Snapshot | None, tuple[slice, slice] | None] = (None, None)
        self._reading: Future[Chart] | None = None
        self._spectrum: Chart | None = None

        self._ranges: list[Any] = [models.Range1d(start=0, end=1, bounds=(0, 1), min_interval=0.02) for _ in "xy"]
        self._outline = models.ColumnDataSource(_outline([]))
        self._map = MapPanel("map", self._ranges, self._outline, large=True)
        self._tiles = [MapPanel(f"tile{index}", self._ranges, self._outline) for index in range(MAX_TILES)]
        self._charts = {name: ChartPanel(name) for name in ("series", "references", "spectrum", "components")}
        self._board = models.ColumnDataSource(name="board")
        self._touch = models.ColumnDataSource(name="touch")  # Its tags are where a finger tapped, or none to reset.
        self._step = models.ColumnDataSource(name="step")  # Its tag is the energy of the image to show, if any.
        self._image: tuple[Snapshot, int, Scene] | None = None
        with document.models.freeze():  # Otherwise each new root has Bokeh walk every model again.
            self._assemble()
        self._update()
        document.add_periodic_callback(self._poll, _POLL_MS)

    def _assemble(self) -> None:
        document, ranges = self._document, {"ranges": self._ranges}
        reset = models.CustomJS(args=ranges, code="for (const range of ranges) range.setv({start: 0, end: 1})")
        self._map.plot.on_event(events.SelectionGeometry, self._on_box)
        for panel in (self._map, *self._tiles):
            panel.plot.on_event(events.Tap, lambda event: self._pick([event.x] * 2, [event.y] * 2))
            panel.plot.on_event(events.DoubleTap, self._unpick)
            panel.plot.js_on_event(events.DoubleTap, reset)
            document.add_root(panel.plot)
        for root in (*(chart.plot for chart in self._charts.values()), self._board, self._touch, self._step):
            document.add_root(root)
        self._touch.on_change("tags", self._on_touch)

        paste = models.CustomJS(args={"board": self._board}, code="window.paste(board)")
        self._board.js_on_change("data", paste)
        document.js_on_event(events.DocumentReady, paste)
        document.js_on_event(events.ConnectionLost, models.CustomJS(code="window.goOffline()"))
        document.config.update(reconnect_session=False, notify_connection_status=False, notifications=None)
        document.template = TEMPLATES.get_template("page.html")
        document.template_variables["n_tiles"] = MAX_TILES

    def _poll(self) -> None:
        if self._board.tags == [self._sent]:
            self._update()

    def _update(self) -> None:
        content = self._studio.content()
        if content.scene and content.scene.field != self._field:  # A pick and a zoom belong to one field of view.
            self._field = content.scene.field
            self._unpick()
            self._step.tags = []
            for chart in self._charts.values():
                chart.reset()
            for span in self._ranges:
                span.update(start=0, end=1)
        spectrum = self._read_spectrum(content.status.snapshot)
        html = {**content.html, "spectrum-title": FRAGMENTS.chart_title(spectrum), "scale": self._scale_bar(content)}
        html["pick"] = FRAGMENTS.pick(self._place is not None and spectrum is not None)
        index, image = self._stepped(snapshot := content.status.snapshot)
        html["steps"] = FRAGMENTS.steps(snapshot.energy_ev.tolist() if snapshot and len(snapshot.images) else [], index)
        if image:
            html["map-title"], html["legend"] = FRAGMENTS.map_title(image, content.status), FRAGMENTS.legend(image)
        if content is self._content and spectrum is self._spectrum and html == self._html:
            return
        changed = {name: str(text) for name, text in html.items() if name == "header" or text != self._html.get(name)}
        self._content, self._spectrum, self._html = content, spectrum, html
        self._map.show(shown.picture if (shown := image or content.scene) else None)
        for index, panel in enumerate(self._tiles):
            panel.show(content.tiles[index].picture if index < len(content.tiles) else None)
        self._charts["references"].show(content.references)
        self._charts["spectrum"].show(spectrum)
        self._charts["components"].show(content.components)
        self._charts["series"].show(content.series)
        self._document.title = content.title
        self._sent += 1
        self._board.data = {"id": list(changed), "html": list(changed.values()), "number": [self._sent] * len(changed)}

    def _stepped(self, snapshot: Snapshot | None) -> tuple[int, Scene | None]:
        """Return the image that the slider asks for, and its index. Frames come in any order, so go by energy."""
        if snapshot is None or not len(snapshot.images) or not self._step.tags:
            self._image = None
            return -1, None
        index = int(abs(snapshot.energy_ev - float(self._step.tags[0])).argmin())
        if self._image is None or self._image[:2] != (snapshot, index):
            self._image = snapshot, index, image_scene(snapshot, index)
        return self._image[1:]

    def _read_spectrum(self, snapshot: Snapshot | None) -> Chart | None:
        """Return the newest spectrum. That of a place is read from every image, so the maps don't wait for it."""
        if snapshot is None or not len(snapshot.images):
            self._plotted = (None, None)
            return None
        if self._reading is not None:
            if not self._reading.done():
                return self._spectrum
            reading, self._reading = self._reading, None
            return reading.result()
        if self._plotted == (snapshot, self._place):
            return self._spectrum
        self._plotted = (snapshot, self._place)
        if self._place is None:
            return mean_chart(snapshot) if snapshot.library else None  # Without references, the first chart is this.
        self._reading = self._readers.submit(place_chart, snapshot, *self._place)
        return self._spectrum

    def _scale_bar(self, content: Content) -> str:
        if content.scene is None:
            return ""
        field, zoom = content.scene.field, self._ranges[0].end - self._ranges[0].start
        return str(FRAGMENTS.scale_bar(*field.scale_bar(zoom * field.shape[1])))

    def _on_box(self, event: Any) -> None:
        if event.final and (box := event.geometry)["type"] == "rect":
            self._pick([box["x0"], box["x1"]], [box["y0"], box["y1"]])

    def _on_touch(self, attr: str, old: Any, new: Any) -> None:
        if new:
            self._pick([new[0]] * 2, [new[1]] * 2)
        else:
            self._unpick()

    def _pick(self, xs: Sequence[float], ys: Sequence[float]) -> None:
        if self._content and self._content.scene:
            height, width = self._content.scene.field.shape
            rows, columns = self._place = _pixels(ys, height), _pixels(xs, width)
            edges = columns.start / width, columns.stop / width, rows.start / height, rows.stop / height
            self._outline.data = _outline(edges)

    def _unpick(self) -> None:
        self._place, self._reading, self._outline.data = None, None, _outline([])
        self._plotted = (None, None)


def _pixels(ends: Sequence[float], size: int) -> slice:
    """Return the pixels that a stretch of the unit square touches."""
    first, last = (min(max(math.floor(end * size), 0), size - 1) for end in sorted(ends))
    return slice(first, last + 1)


def _outline(edges: Sequence[float]) -> dict[str, Any]:
    return {name: list(edges[index : index + 1]) for index, name in enumerate(("left", "right", "bottom", "top"))}

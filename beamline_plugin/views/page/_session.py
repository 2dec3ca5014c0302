"""One browser's copy of the page."""

import json
import math
from collections.abc import Sequence
from concurrent.futures import Executor
from itertools import zip_longest
from typing import Any

from bokeh import events, models
from bokeh.document import Document

from beamline_analysis.data import BeamlineError, InputError, Snapshot

from .._charts import place_chart
from .._images import Field
from .._scene import Scene, Tile, image_scene
from ._content import FRAGMENTS, MAX_TILES, TEMPLATES, WORK, Studio
from ._later import Later
from ._panels import ChartPanel, MapPanel, Outlines, details
from ._regions import DrawnRegions
from ._workspace import Workspace
from .work import Box

_POLL_MS = 40
_REFUSED = "this page is for looking only; to work in it, open the address with the token that the command printed"


class Session:
    """Keeps a document up with the studio, at the pace at which its browser paints.

    Each update is numbered, and the next waits for the browser's receipt. So a slow browser skips states, and one that
    is stalled or hidden is sent nothing. Without a `workspace`, the viewer can only look.
    """

    def __init__(self, document: Document, studio: Studio, readers: Executor, workspace: Workspace | None) -> None:
        self._document, self._studio, self._workspace = document, studio, workspace
        self._sent = 0
        self._parts: tuple[object, ...] = ()
        self._html: dict[str, str] = {}
        self._field: Field | None = None
        self._place: Box | None = None
        self._tab, self._fault = "", ""
        self._picked, self._details = Later(readers, lambda at, box: place_chart(at, *box)), Later(readers, details)
        self._image: tuple[Snapshot, int, Scene] | None = None
        self._regions = DrawnRegions(readers)

        self._ranges: list[Any] = [models.Range1d(start=0, end=1, bounds=(0, 1), min_interval=0.01) for _ in "xy"]
        self._outlines = Outlines()
        self._map = MapPanel("map", self._ranges, self._outlines, large=True)
        self._tiles = [MapPanel(f"tile{index}", self._ranges, self._outlines) for index in range(MAX_TILES)]
        self._charts = {
            name: ChartPanel(name) for name in ("series", "references", "spectrum", "components", "compared")
        }
        self._board = models.ColumnDataSource(name="board")
        self._requests = models.ColumnDataSource(name="requests")  # Its first tag is the newest, as JSON.
        self._step_ev: float | None = None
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
        for root in (*(chart.plot for chart in self._charts.values()), self._board, self._requests):
            document.add_root(root)
        self._requests.on_change("tags", lambda attr, old, new: self._on_request(json.loads(new[0])))

        paste = models.CustomJS(args={"board": self._board}, code="window.paste(board)")
        self._board.js_on_change("data", paste)
        document.js_on_event(events.DocumentReady, paste)
        document.js_on_event(events.ConnectionLost, models.CustomJS(code="window.goOffline()"))
        document.config.update(reconnect_session=False, notify_connection_status=False, notifications=None)
        document.template = TEMPLATES.get_template("page.html")
        document.template_variables.update(n_tiles=MAX_TILES, may_work=self._workspace is not None)

    def _poll(self) -> None:
        if self._board.tags == [self._sent]:
            self._update()

    def _update(self) -> None:
        content = self._workspace.content() if self._workspace else self._studio.content()
        if content.scene and content.scene.field != self._field:
            self._forget_field(content.scene.field)
        snapshot = content.status.snapshot if content.status.snapshot and len(content.status.snapshot.images) else None
        picked = self._picked.get(snapshot, self._place) if snapshot and self._place else None
        spectrum, comparison = picked or content.mean, self._regions.comparison(snapshot)
        index, image = self._stepped(snapshot)
        scene = image or content.scene
        maps: list[Scene | Tile] = [scene, *content.tiles] if scene else []
        closer = self._details.get(tuple(one.detail for one in maps), self._field, self._view()) or {}

        html = {
            **content.html,
            "spectrum-title": FRAGMENTS.chart_title(spectrum),
            "compared-title": FRAGMENTS.chart_title(comparison and comparison.chart),
            "scale": self._scale_bar(),
            "pick": FRAGMENTS.pick(picked is not None),
            "steps": FRAGMENTS.steps(snapshot.energy_ev.tolist() if snapshot else [], index),
            "drawn": WORK.regions(comparison, self._workspace is not None),
            "message": WORK.message(self._fault, "", ""),
        }
        if image:
            html["map-title"], html["legend"] = FRAGMENTS.map_title(image, content.status), FRAGMENTS.legend(image)
        if self._workspace:
            html |= self._workspace.html(content, self._tab, self._regions.boxes, self._fault)
        parts = content, spectrum, comparison, image, *closer.values()
        if parts == self._parts and html == self._html:
            return
        changed = {name: str(text) for name, text in html.items() if name == "header" or text != self._html.get(name)}
        self._parts, self._html = parts, html
        for panel, one in zip_longest((self._map, *self._tiles), maps):
            panel.show(*((one.picture, closer.get(one.detail)) if one else (None, None)))
        charts = (
            content.series,
            content.references,
            spectrum,
            content.components,
            comparison.chart if comparison else None,
        )
        for chart_panel, chart in zip(self._charts.values(), charts, strict=True):
            chart_panel.show(chart)
        self._document.title = content.title
        self._sent += 1
        self._board.data = {"id": list(changed), "html": list(changed.values()), "number": [self._sent] * len(changed)}

    def _forget_field(self, field: Field) -> None:
        """Clear the pick, the regions and the zoom, which belong to one field of view."""
        self._field, self._step_ev, self._regions.boxes = field, None, ()
        self._unpick()
        for chart in self._charts.values():
            chart.reset()
        for span in self._ranges:
            span.update(start=0, end=1)

    def _stepped(self, snapshot: Snapshot | None) -> tuple[int, Scene | None]:
        """Return the image that the slider asks for, and its index. Frames come in any order, so go by energy."""
        if snapshot is None or self._step_ev is None:
            self._image = None
            return -1, None
        index = int(abs(snapshot.energy_ev - self._step_ev).argmin())
        if self._image is None or self._image[:2] != (snapshot, index):
            self._image = snapshot, index, image_scene(snapshot, index)
        return self._image[1:]

    def _view(self) -> Box | None:
        """Return the pixels that are in sight."""
        xs, ys = ((span.start, span.end) for span in self._ranges)
        return self._box(xs, ys)

    def _scale_bar(self) -> str:
        if self._field is None:
            return ""
        zoom = self._ranges[0].end - self._ranges[0].start
        return str(FRAGMENTS.scale_bar(*self._field.scale_bar(zoom * self._field.shape[1])))

    def _on_box(self, event: Any) -> None:
        if event.final and (box := event.geometry)["type"] == "rect":
            self._pick([box["x0"], box["x1"]], [box["y0"], box["y1"]])
            if self._tab == "regions":
                self._on_request({"do": "add-region"})

    def _on_request(self, request: dict[str, Any]) -> None:
        self._fault = ""
        try:
            if not self._look(request):
                if self._workspace is None:
                    raise InputError(_REFUSED)
                self._workspace.ask(request, self._place, self._regions.boxes)
        except BeamlineError as error:
            self._fault = str(error)
        self._outlines.show(self._field, self._place, self._regions.boxes)

    def _look(self, request: dict[str, Any]) -> bool:
        """Act on a request if it is only to look, and return whether it is."""
        match request:
            case {"do": "pick", "x": x, "y": y}:
                self._pick([x] * 2, [y] * 2)
            case {"do": "unpick"}:
                self._unpick()
            case {"do": "step", "energy_ev": energy_ev}:
                self._step_ev = energy_ev
            case {"do": "tab", "tab": tab} if self._workspace or tab in ("", "regions"):
                self._tab = tab
                return self._workspace is None
            case {"do": "add-region"}:
                if self._place is None:
                    raise InputError("nothing is picked; click or drag on the map first")
                self._regions.add(self._place)
                self._unpick()
            case {"do": "remove-region", "index": index}:
                self._regions.remove(index)
            case {"do": "resize-region", "index": index} if self._field and index < len(self._regions.boxes):
                self._regions.resize(index, request, self._field.shape)
            case {"do": "scale-regions", "value": is_scaled}:
                self._regions.is_scaled = bool(is_scaled)
                self._charts["compared"].reset()
            case _:
                return False
        return True

    def _box(self, xs: Sequence[float], ys: Sequence[float]) -> Box | None:
        return (_pixels(ys, self._field.shape[0]), _pixels(xs, self._field.shape[1])) if self._field else None

    def _pick(self, xs: Sequence[float], ys: Sequence[float]) -> None:
        self._place = self._box(xs, ys)
        self._outlines.show(self._field, self._place, self._regions.boxes)

    def _unpick(self) -> None:
        self._place = None
        self._picked.clear()
        self._outlines.show(self._field, None, self._regions.boxes)


def _pixels(ends: Sequence[float], size: int) -> slice:
    """Return the pixels that a stretch of the unit square touches."""
    first, last = (min(max(math.floor(end * size), 0), size - 1) for end in sorted(ends))
    return slice(first, last + 1)

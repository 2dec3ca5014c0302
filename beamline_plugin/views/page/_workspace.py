"""The parts of the page that only a viewer with the token has."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from beamline_analysis.data import Snapshot

from .._colours import own_colours
from ..headline import headline
from ._content import WORK, Content, Studio
from ._controls import CONTROLS, frame_buttons
from ._desk import Desk
from ._downloads import Offer, Offers
from ._remedies import Remedy, remedies
from .work import Bench, Box


class Workspace:
    """Draws a `Desk`. The viewer's own maps are rendered apart from the `shared` ones, which others see."""

    def __init__(self, bench: Bench, shared: Studio, readers: Executor, offers: Offers) -> None:
        self._desk, self._shared, self._offers = Desk(bench, shared.get_status, readers), shared, offers
        self._own: Studio | None = None
        self._own_stack: str | None = None
        self._offer: Offer | None = None
        self._remedied: Snapshot | None = None
        self._remedies: dict[str, list[Remedy]] = {}

    def ask(self, request: Mapping[str, Any], pick: Box | None, boxes: Sequence[Box]) -> None:
        self._desk.fault = self._desk.news = ""
        self._desk.ask(request, pick, boxes)
        self._desk.poll()

    def content(self) -> Content:
        self._desk.poll()
        if (version := self._desk.version) is None:
            self._own = None
            return self._shared.content()
        if self._own is None or version.status.stack_id != self._own_stack:
            colours = own_colours(version.offered.names if version.offered else ())
            self._own, self._own_stack = Studio(self._desk.status, colours), version.status.stack_id
        return self._own.content()

    def html(self, content: Content, tab: str, boxes: Sequence[Box], fault: str) -> dict[str, str]:
        """Return the fragments that change with the desk. Of the panels, only the open one is kept up."""
        desk, snapshot, live = self._desk, content.status.snapshot, self._shared.get_status()
        if snapshot is not self._remedied:
            self._remedied = snapshot
            self._remedies = (
                {one.message: list(remedies(one, snapshot)) for one in snapshot.caveats} if snapshot else {}
            )
        if desk.ready is None:
            self._offer = None
        elif self._offer is None or self._offer.path is not desk.ready:
            self._offer = Offer(desk.ready)
            self._offers[self._offer.key] = self._offer
        return {
            "warnings": WORK.warnings(content.warnings, self._remedies),
            "message": WORK.message(fault or desk.fault, desk.activity, desk.news),
            "viewing": WORK.viewing(desk, live, headline(live, time.time()) if desk.is_elsewhere else None),
            "ready": WORK.ready(self._offer),
            "runs": WORK.runs(desk, content.status) if tab == "runs" else "",
            "analysis": self._analysis(snapshot) if tab == "analysis" else "",
            "downloads": WORK.downloads(desk.commands(boxes), snapshot, boxes) if tab == "downloads" else "",
        }

    def _analysis(self, snapshot: Snapshot | None) -> str:
        options = self._desk.options
        frames = frame_buttons(snapshot, options) if snapshot and options else []
        return str(WORK.analysis(self._desk, snapshot, CONTROLS, frames))

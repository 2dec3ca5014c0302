"""A live matplotlib figure, for IPython with Qt and for Jupyter."""

import logging
import sys
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from beamline_analysis.data import InputError

from ..status import Condition, Status
from . import captions
from ._charts import reference_chart
from ._drawing import draw_chart, draw_scene, draw_tile
from ._scene import Scene, compose, newest_tile, preview_scene
from ._sheet import HEADER, LINE, MARGIN, Box, Sheet, band_height, warning_lines, wrap
from .courses import series_chart
from .headline import headline, notes

logger = logging.getLogger(__name__)

_WIDTH, _HEIGHT, _DPI = 13.0, 7.2, 90
_POLL_S = 0.1
# Drawing holds Python's lock, which the scan needs too, so it rests this many times as long as it has worked.
_REST = 3
# For the same reason, it is drawn for the passing of time alone only this often.
_CLOCK_S = 10.0


class LiveFigure(AbstractContextManager["LiveFigure"]):
    """A figure that follows a scan, even while the RunEngine blocks the prompt.

    Make it on the main thread. With Qt (``%matplotlib qt``) it is a window, redrawn on the main thread by a timer that
    the RunEngine keeps running. In Jupyter it is a picture in the cell that made it, redrawn by a thread of its own.
    Neither draws on the RunEngine's thread, and a drawing error is logged and harms nothing.

    Parameters
    ----------
    get_status : callable
        Returns the newest `Status`.

    Attributes
    ----------
    figure : matplotlib.figure.Figure
    """

    def __init__(self, get_status: Callable[[], Status]) -> None:
        self._get_status = get_status
        self._drawn: tuple[Status, Condition, float] | None = None
        self._rested_at = 0.0
        self._failed = False
        self._map: tuple[tuple[int, int], Axes] | None = None
        self._closed = threading.Event()
        if "qt" in plt.get_backend().lower():
            self._open_window()
        elif _in_kernel():
            self._open_output()
        else:
            raise InputError(
                f"a live figure needs Qt or Jupyter, but matplotlib's backend is {plt.get_backend()!r}; "
                "run %matplotlib qt first, or serve the live page"
            )

    def close(self) -> None:
        """Draw the newest state and stop following the scan. The picture stays."""
        if not self._closed.is_set():
            self._closed.set()
            self._stop()
            self._rested_at = 0.0
            self._refresh()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_window(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            raise InputError("Qt draws on the main thread alone; make the live figure there, before the scan starts")
        self.figure: Figure = plt.figure(figsize=(_WIDTH, _HEIGHT), dpi=_DPI)
        canvas = self.figure.canvas
        timer = canvas.new_timer(round(1000 * _POLL_S))
        timer.add_callback(self._refresh)
        # The canvas holds this closure, and through it the timer, so the caller need not keep the figure.
        canvas.mpl_connect("close_event", lambda event: timer.stop())
        self._present: Callable[[Sheet], object] = lambda sheet: canvas.draw()
        self._stop: Callable[[], object] = timer.stop
        self.figure.show()
        timer.start()

    def _open_output(self) -> None:
        from IPython import display

        ipython: Any = display
        self.figure = Figure((_WIDTH, _HEIGHT), _DPI)
        output = ipython.display({"text/plain": "Live phase map"}, raw=True, display_id=True)

        def follow() -> None:
            while not self._closed.wait(_POLL_S):
                self._refresh()

        thread = threading.Thread(target=follow, name="beamline-figure", daemon=True)
        self._present, self._stop = lambda sheet: output.update(ipython.Image(sheet.png())), thread.join
        self._refresh()
        thread.start()

    def _refresh(self) -> None:
        start = time.monotonic()
        try:
            status, now = self._get_status(), time.time()
            due = status, status.condition(now), now // _CLOCK_S if status.expects_news and status.heard_at else 0.0
            if due == self._drawn or start < self._rested_at or self._dragging():
                return
            self._drawn = due
            self._present(self._draw(status, now))
        except Exception:
            # An exception that reaches Qt can abort the process, and the scan with it.
            if not self._failed:
                logger.exception("The live figure could not be drawn; the scan goes on.")
            self._failed = True
        self._rested_at = time.monotonic() + _REST * (time.monotonic() - start)

    def _dragging(self) -> bool:
        """Whether the user is zooming or panning, which new axes would cut short."""
        toolbar = self.figure.canvas.toolbar
        return any(getattr(toolbar, name, None) for name in ("_zoom_info", "_pan_info"))

    def _draw(self, status: Status, now: float) -> Sheet:
        view = self._map and (self._map[0], self._map[1].axis())
        scene = compose(status.snapshot)
        sheet = Sheet(self.figure, _WIDTH, _HEIGHT)
        sheet.header(status, news := headline(status, now))
        footer = wrap([" ".join(notes(status))], _WIDTH - 2 * MARGIN)[:3]
        sheet.lines(MARGIN, _HEIGHT - 0.1 - LINE * len(footer), footer)
        warnings = warning_lines(news.warnings, _WIDTH, limit=6)
        sheet.warnings(HEADER, warnings)
        top = HEADER + band_height(warnings)
        height, right = _HEIGHT - top - 0.2 - LINE * len(footer), MARGIN + 7.9
        chart = series_chart(status.series) or reference_chart(status)
        draw_chart(sheet, Box(right, top, _WIDTH - MARGIN - right, 0.55 * height), chart)
        if (shown := scene or preview_scene(status)) is None:
            sheet.heading(Box(MARGIN, top, 7.5, height), captions.no_image(status))
            return sheet
        axes = draw_scene(sheet, Box(MARGIN, top, 7.5, height), shown)
        self._map = shown.field.shape, axes
        if toolbar := self.figure.canvas.toolbar:
            toolbar.push_current()  # Its home button then goes to the whole field.
        if view and view[0] == shown.field.shape:
            axes.axis(view[1])
        if scene:
            _draw_tiles(sheet, Box(right, top + 0.56 * height, 1.95, 0.44 * height), status, scene)
        return sheet


def _draw_tiles(sheet: Sheet, box: Box, status: Status, scene: Scene) -> None:
    for index, tile in enumerate(filter(None, (newest_tile(status), *scene.checks[:1]))):
        draw_tile(sheet, box._replace(left=box.left + index * (box.width + 0.3)), tile, scene.field.aspect)


def _in_kernel() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")

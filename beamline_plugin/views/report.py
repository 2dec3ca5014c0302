"""The report: one picture of a result, fit for a logbook."""

from pathlib import Path

from ..status import Status
from . import captions
from ._charts import component_chart, mean_chart, reference_chart
from ._drawing import arrange_map, draw_chart, draw_scene, draw_tile
from ._scene import Scene, Tile, compose
from ._sheet import HEADER, LINE, MARGIN, MUTED, RULE, Box, Sheet, band_height, warning_lines, wrap
from .headline import headline, notes

_WIDTH, _MAIN, _SHORTEST, _LEFT, _GAP = 14.0, 6.3, 5.6, 8.6, 0.2
_INNER = _WIDTH - 2 * MARGIN
_FEWEST_IN_A_ROW, _MOST_IN_A_ROW = 4, 8


def write_report(path: str | Path, status: Status) -> None:
    """Write the maps, spectra, method, warnings and run uid of `status` as a PNG file. Safe on any thread."""
    scene = compose(status.snapshot)
    news = headline(status)
    warnings = warning_lines(news.warnings, _WIDTH)
    footer = wrap([captions.method(status), *notes(status)], _INNER)
    top = HEADER + band_height(warnings)
    main = Box(MARGIN, top, _LEFT, _MAIN)
    legend = arrange_map(main, scene)[1] if scene else main
    end = max(legend.top + legend.height, top + _SHORTEST)
    tiles = _arrange(scene, end + 0.15) if scene else []
    bottom = max((box.top + box.height for box, _, _ in tiles), default=end) + 0.15
    height = bottom + 0.12 + LINE * len(footer) + 0.3

    sheet = Sheet.blank(_WIDTH, height)
    sheet.header(status, news)
    sheet.warnings(HEADER, warnings)
    left = legend.left + legend.width + 0.45
    _draw_charts(sheet, Box(left, top, _WIDTH - MARGIN - left, end - top), status, scene)
    if scene is None:
        sheet.heading(main, captions.no_image(status))
    else:
        draw_scene(sheet, main, scene)
        for box, tile, subject in tiles:
            if subject:
                sheet.text(box.left, box.top - 0.1, subject, 11, weight="bold")
            draw_tile(sheet, box, tile, scene.field.aspect)
    sheet.rectangle(Box(MARGIN, bottom, _INNER, 0.01), color=RULE)
    sheet.lines(MARGIN, bottom + 0.12, footer, MUTED)
    sheet.save(path)


def _draw_charts(sheet: Sheet, box: Box, status: Status, scene: Scene | None) -> None:
    snapshot = status.snapshot
    charts = [reference_chart(status, scene)]
    if scene and snapshot and snapshot.library and (snapshot.completed or not snapshot.nnma):
        charts.append(mean_chart(snapshot))
    if components := component_chart(snapshot):
        charts.append(components)
    height = box.height / len(charts)
    lows, highs = zip(*(chart.limits()[0] for chart in charts), strict=True)
    for index, chart in enumerate(charts):
        axes = draw_chart(sheet, Box(box.left, box.top + index * height, box.width, height), chart)
        axes.set_xlim(min(lows), max(highs))  # So that an edge is in the same place in each.


def _arrange(scene: Scene, top: float) -> list[tuple[Box, Tile, str]]:
    """Place the small maps in rows that fill the width, each with the heading of the group that it starts."""
    groups = {"Phases": scene.phases, "Components": scene.components, "Checks": scene.checks}
    phases, components, checks = (
        [(tile, "" if index else subject) for index, tile in enumerate(tiles)] for subject, tiles in groups.items()
    )
    rows = [phases + components + checks]
    if len(rows[0]) > _MOST_IN_A_ROW:  # The checks join the shorter row.
        rows = [phases, components + checks] if len(phases) >= len(components) else [phases + checks, components]
    placed = []
    for row in filter(None, rows):
        width = (_INNER + _GAP) / max(len(row), _FEWEST_IN_A_ROW) - _GAP
        height = min(width / scene.field.aspect, _MAIN / 2) + 0.55
        for column, (tile, subject) in enumerate(row):
            placed.append((Box(MARGIN + column * (width + _GAP), top + 0.3, width, height), tile, subject))
        top += height + 0.4
    return placed

"""The report: one picture of a result, fit for a logbook."""

import math
from dataclasses import replace
from pathlib import Path

from ..status import Status
from . import captions
from ._charts import Chart, component_chart, mean_chart, reference_chart
from ._drawing import KEY, draw_chart, draw_legend, draw_map, draw_tile
from ._fits import fit_charts
from ._legend import absent
from ._scene import Scene, Tile, compose
from ._sheet import HEADER, HEADING, LINE, MARGIN, MUTED, RULE, Box, Sheet, band_height, fit_names, warning_lines, wrap
from ._table import draw_table, table_height
from .headline import headline, notes

_WIDTH, _MAIN, _LEFT, _NARROWEST, _CHART, _GAP = 14.0, 5.3, 6.3, 4.2, 2.8, 0.2
_INNER = _WIDTH - 2 * MARGIN
_FEWEST_IN_A_ROW, _MOST_IN_A_ROW = 4, 8


def write_report(path: str | Path, status: Status) -> None:
    """Write the composition, maps, fit, method, warnings and run uid of `status` as a PNG file. Safe on any thread."""
    scene = compose(status.snapshot)
    news = headline(status)
    warnings = warning_lines(news.warnings, _WIDTH)
    footer = wrap([_absent(status), captions.method(status), *notes(status)], _INNER)
    top = HEADER + band_height(warnings)
    shares = [key for key in scene.legend if key.share is not None] if scene else []
    marks = [key for key in scene.legend if key.share is None] if scene else []
    frame = Box(MARGIN, top + HEADING, _LEFT, _MAIN).fit(scene.field.aspect if scene else 1)
    columns = 4 if frame.width > 6 else 3
    height = HEADING + frame.height + 0.38 + KEY * math.ceil(len(marks) / columns)
    main = Box(MARGIN, top, max(frame.width, _NARROWEST), height)
    side = Box(main.left + main.width + 0.45, top, _INNER - main.width - 0.45, 0)
    table = table_height(shares, side.width)
    first, *others = _charts(status, scene)
    middle = top + max(main.height, table + _CHART)
    end = middle + (_CHART + 0.1) * bool(others)
    tiles = _arrange(scene, end + 0.05) if scene else []
    bottom = max((box.top + box.height for box, _, _ in tiles), default=end) + 0.15
    height = bottom + 0.12 + LINE * len(footer) + 0.3

    sheet = Sheet.blank(_WIDTH, height)
    sheet.header(status, news)
    sheet.warnings(HEADER, warnings)
    if shares and scene:
        draw_table(sheet, side, shares, scene.provisional)
    width = (_INNER + 0.4) / max(len(others), 2) - 0.4
    row = [Box(MARGIN + index * (width + 0.4), middle + 0.1, width, _CHART) for index in range(len(others))]
    draw_chart(sheet, side._replace(top=top + table, height=middle - top - table), first)
    for box, chart in zip(row, others, strict=True):
        draw_chart(sheet, box, chart)
    if scene is None:
        sheet.heading(main, captions.no_image(status))
    else:
        sheet.heading(main, scene.title, scene.field.caption)
        draw_map(sheet, frame, scene)
        draw_legend(sheet, Box(MARGIN, frame.top + frame.height + 0.38, main.width, 0), marks, columns)
        for box, tile, subject in tiles:
            if subject:
                sheet.text(box.left, box.top - 0.1, subject, 11, weight="bold")
            draw_tile(sheet, box, tile, scene.field.aspect)
    sheet.rectangle(Box(MARGIN, bottom, _INNER, 0.01), color=RULE)
    sheet.lines(MARGIN, bottom + 0.12, footer, MUTED)
    sheet.save(path)


def _absent(status: Status) -> str:
    return absent(status.snapshot.lcf) if status.snapshot and status.snapshot.lcf else ""


def _charts(status: Status, scene: Scene | None) -> list[Chart]:
    """Return the charts, the most telling first."""
    snapshot = status.snapshot
    charts = [*fit_charts(snapshot).values(), reference_chart(status)]
    if scene and snapshot and snapshot.library and (snapshot.completed or len(charts) == 1):
        charts.append(mean_chart(snapshot))
    return [*charts, *filter(None, [component_chart(snapshot)])]


def _arrange(scene: Scene, top: float) -> list[tuple[Box, Tile, str]]:
    """Place the small maps in rows that fill the width, each with the heading of the group that it starts."""
    groups = {"Phases": scene.phases, "Components": scene.components, "Other maps": scene.checks}
    phases, components, checks = (
        [(tile, "" if index else subject) for index, tile in enumerate(tiles)] for subject, tiles in groups.items()
    )
    rows = [phases + components + checks]
    if len(rows[0]) > _MOST_IN_A_ROW and len(checks) < _FEWEST_IN_A_ROW:  # Too few for a row, they join the shorter.
        rows = [phases, components + checks] if len(phases) >= len(components) else [phases + checks, components]
    elif len(rows[0]) > _MOST_IN_A_ROW:
        rows = [phases + components] if len(phases + components) <= _MOST_IN_A_ROW else [phases, components]
        length = math.ceil(len(checks) / math.ceil(len(checks) / _MOST_IN_A_ROW))
        rows += [checks[start : start + length] for start in range(0, len(checks), length)]
    placed = []
    for row in filter(None, rows):
        width = (_INNER + _GAP) / max(len(row), _FEWEST_IN_A_ROW) - _GAP
        height = min(width / scene.field.aspect, _MAIN / 2) + 0.55
        titles = fit_names([tile.title for tile, _ in row], width, 9.5)
        for column, (tile, subject) in enumerate(row):
            box = Box(MARGIN + column * (width + _GAP), top + 0.3, width, height)
            placed.append((box, replace(tile, title=titles[column]), subject))
        top += height + 0.4
    return placed

"""The report's table of the composition, which spells out every name."""

import textwrap
from collections.abc import Sequence

from . import captions
from ._drawing import draw_share, draw_swatch
from ._legend import Key
from ._sheet import HEADING, LINE, MUTED, RULE, Box, Sheet

_SWATCH, _BAR, _SHARE, _AREA, _PADDING = 0.32, 0.9, 1.35, 0.95, 0.12
_MOST_LINES = 6
_CHARACTER = 0.088  # Inches; names of minerals and files run wider than prose.


def table_height(keys: Sequence[Key], width: float) -> float:
    """Return the room that `draw_table` takes, with the gap below it."""
    return HEADING + sum(LINE * len(_lines(key, width)) + _PADDING for key in keys) + 0.15 if keys else 0.0


def draw_table(sheet: Sheet, box: Box, keys: Sequence[Key], provisional: bool) -> None:
    """List each phase's share of the material with its error, and the share of the area where it leads."""
    right, top = box.left + box.width, box.top + HEADING
    sheet.heading(box, "Composition (provisional)" if provisional else "Composition", "of the area")
    sheet.text(right - _AREA, box.top + 0.2, "of the material", 9, MUTED, ha="right")
    for key in keys:
        lines = _lines(key, box.width)
        sheet.rectangle(Box(box.left, top, box.width, 0.008), color=RULE)
        draw_swatch(sheet, Box(box.left, top + 0.055, 0.22, 0.22), key)
        for index, line in enumerate(lines):
            sheet.text(box.left + _SWATCH, top + 0.22 + LINE * index, line, room=_room(box.width))
        draw_share(sheet, Box(right - _AREA - _SHARE - _BAR, top + 0.115, _BAR, 0.1), key)
        sheet.text(right - _AREA, top + 0.22, key.figure, 11.5, ha="right", weight="bold")
        sheet.text(right, top + 0.22, captions.percent(key.area or 0), color=MUTED, ha="right")
        top += LINE * len(lines) + _PADDING


def _room(width: float) -> float:
    return width - _SWATCH - _BAR - _SHARE - _AREA - 0.1


def _lines(key: Key, width: float) -> list[str]:
    """Break a group's label between its members where possible."""
    length = int(_room(width) / _CHARACTER)
    first, *others = key.label.split(" or ")
    members = [key.label] if len(key.label) <= length else [first, *(f"or {name}" for name in others)]
    lines: list[str] = []
    for index, member in enumerate(members):
        wrapped = textwrap.wrap(member, length, subsequent_indent="   " * bool(index)) or [""]
        if index and len(lines) + len(wrapped) > _MOST_LINES and index < len(members) - 1:
            return [*lines, f"or {len(members) - index} others"]
        lines += wrapped
    return lines

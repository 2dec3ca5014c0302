"""Phases in a few words: long names made short without making two of them alike, and shares with their errors."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence

from .captions import percent, plain

_LONGEST_GROUP = 32
_SHORTEST = 8


def brief(label: str) -> str:
    """Return a group's label or, if it is long, its likeliest member and how many others it could be."""
    first, *others = plain(label).split(" or ")
    counted = f"{first} or {len(others)} other{'s' * (len(others) > 1)}"
    return counted if others and len(label) > max(_LONGEST_GROUP, len(counted)) else plain(label)


def share_text(share: float, error: float) -> str:
    """Return a share with its error, if it has one, and no more digits than that warrants."""
    if not math.isfinite(error):
        return percent(share)
    digits = int(error < 0.0295)
    return f"{100 * share:.{digits}f} \N{PLUS-MINUS SIGN} {max(100 * error, 0.1):.{digits}f}%"


def abridge(names: Sequence[str], length: int) -> list[str]:
    """Shorten names to `length` characters. Those that would then read alike keep the part where they differ."""
    cut = {name: _cut(name, length) for name in names}
    short = {}
    for name, text in cut.items():
        rivals = [other for other in cut if other != name and cut[other] == text]
        short[name] = _where_it_differs(name, rivals, length) if rivals and text != name else text
    counts = Counter(short.values())
    for number, name in enumerate(cut, 1):
        if counts[short[name]] > 1 and short[name] != name:
            short[name] = f"{_cut(name, length - len(mark := f' #{number}'))}{mark}"
    return [short[name] for name in names]


def _cut(name: str, length: int) -> str:
    """Keep the start, which names the mineral, and the count of a `brief` group."""
    if len(name) <= length:
        return name
    count = re.search(r" or (\d+) others?$", name)
    tail = "" if count is None or length < _SHORTEST else count[0] if length > 2 * len(count[0]) else f" +{count[1]}"
    return f"{name[: length - len(tail) - 1].rstrip(' _-')}…{tail}"


def _where_it_differs(name: str, rivals: Sequence[str], length: int) -> str:
    head = length // 3
    room = length - head - 2
    start = next((n for n in range(len(name)) if any(rival[n : n + 1] != name[n] for rival in rivals)), len(name))
    word = max(name.rfind(gap, 0, start) for gap in " _-") + 1
    start = max(word, start - room // 2, head)
    return f"{name[:head]}…{name[start : start + room]}" + "…" * (start + room < len(name))


def fitted(names: Sequence[str], measure: Callable[[str], float], room: float) -> list[str]:
    """Abridge names until the `measure` of each is within `room`."""
    short, length = list(names), max(map(len, names), default=0)
    while length > _SHORTEST and (widest := max(map(measure, short))) > room:
        length = max(min(length - 1, int(length * room / widest) + 1), _SHORTEST)
        short = abridge(names, length)
    return short

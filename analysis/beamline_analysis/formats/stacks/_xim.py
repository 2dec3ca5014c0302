"""``.xim`` images: a line of numbers for each row."""

from pathlib import Path

import numpy as np

from ...data import Array, InputError
from ...solver.compiled import kernel
from .._shared.guard import check_text_size

_TAB, _RETURN, _NEWLINE, _SPACE, _POINT, _ZERO = b"\t\r\n .0"
_POWERS = 10.0 ** np.arange(19)  # more digits would overflow an integer


def read_xim(path: Path, width: int) -> Array:
    """Return the complete rows, as (y, x). A last row that is cut short is left out."""
    check_text_size(path.stat().st_size)
    content = path.read_bytes()
    # Microscopes end each number with a tab, so a last one without it has lost digits.
    if content[-1:].isdigit() and content.partition(b"\n")[0].endswith((b"\t", b"\t\r")):
        content = content[: content.rfind(b"\n") + 1]
    values = np.empty(len(content) // 2 + 1, np.float32)
    if (count := _read_plain(np.frombuffer(content + b"\n", np.uint8), values, width)) >= 0:
        return values[:count].reshape(-1, width)
    rows = [cells for line in content.decode("utf-8-sig").splitlines() if (cells := line.split())]
    if rows and len(rows[-1]) < width:
        rows.pop()
    for number, cells in enumerate(rows, 1):
        if len(cells) != width:
            raise InputError(f"row {number} has {len(cells)} values but the header says {width}; copy it again")
    return np.array(rows, dtype=np.float32).reshape(-1, width)


@kernel
def _read_plain(text: Array, values: Array, width: int) -> int:
    """Parse what microscopes write, full rows of unsigned decimals, and return how many values, or else -1.

    Parsing is nearly all the time that reading a stack takes, and this is several times as fast as `np.loadtxt`.
    """
    count, row_start, number, digits, point = 0, 0, 0, 0, -1
    for byte in text:
        if _ZERO <= byte <= _ZERO + 9:
            number, digits = 10 * number + (byte - _ZERO), digits + 1
        elif byte == _POINT and point < 0 < digits:
            point = digits
        elif byte not in (_TAB, _SPACE, _RETURN, _NEWLINE) or digits >= len(_POWERS):
            return -1
        else:
            if digits:
                values[count] = number / _POWERS[digits - point if point >= 0 else 0]
                count, number, digits, point = count + 1, 0, 0, -1
            if byte == _NEWLINE:
                if count - row_start not in (0, width):
                    return -1
                row_start = count
    return count

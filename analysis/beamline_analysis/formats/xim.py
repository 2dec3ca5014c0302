"""``.xim`` images: a line of numbers for each row."""

from pathlib import Path

import numpy as np

from ..arrays import Array, Ints
from ..errors import InputError
from .guard import check_text_size

_PADDING = b" " * 8


def read_xim(path: Path, width: int) -> Array:
    """Return the complete rows, as (y, x). A last row that is cut short is left out."""
    check_text_size(path.stat().st_size)
    content = path.read_bytes()
    if (image := _fixed_point_rows(content, width)) is not None:
        return image
    rows = [cells for line in content.decode("utf-8-sig").splitlines() if (cells := line.split())]
    if rows and len(rows[-1]) < width:
        rows.pop()
    for number, cells in enumerate(rows, 1):
        if len(cells) != width:
            raise InputError(f"row {number} has {len(cells)} values but the header says {width}; copy it again")
    return np.array(rows, dtype=np.float32).reshape(-1, width)


def _fixed_point_rows(content: bytes, width: int) -> Array | None:
    """Parse what microscopes write, unsigned numbers that all have as many decimals, or return None.

    Parsing is nearly all the time that reading a stack takes, and this is several times as fast as `np.loadtxt`.
    """
    text = np.frombuffer(_PADDING + content + _PADDING, np.uint8)
    filled = text > ord(" ")
    starts, ends = (np.flatnonzero(filled[1:] != filled[:-1]) + 1).reshape(-1, 2).T
    per_line = np.diff(np.searchsorted(starts, np.flatnonzero(text == ord("\n"))), prepend=0, append=starts.size)
    if not starts.size or np.any(per_line[per_line > 0] != width):
        return None
    decimals = len(text[starts[0] : ends[0]].tobytes().partition(b".")[2])
    points = ends - decimals - 1 if decimals else ends
    not_digits = np.count_nonzero(filled) - np.count_nonzero(text - ord("0") < 10)
    if not_digits != (starts.size if decimals else 0) or (decimals and np.any(text[points] != ord("."))):
        return None
    lengths = points - starts
    if decimals > 8 or lengths.min() < 1 or lengths.max() > 8:
        return None
    values = _integers(text, points, lengths)
    if decimals:
        values = values + _integers(text, ends, np.array(decimals)) / 10**decimals
    return values.reshape(-1, width)


def _integers(text: Array, ends: Ints, lengths: Ints) -> Array:
    """Return the numbers of up to eight digits that stop at `ends`, each worked out inside one 64-bit word."""
    words = np.ndarray(text.size - 7, "<u8", text, strides=(1,))[ends - 8]
    unused_bits = (64 - 8 * lengths).astype(np.uint64)
    words >>= unused_bits
    words <<= unused_bits
    # Join neighbouring digits into pairs, pairs into fours, and fours into the number.
    for mask, bits, scale in ((0x0F0F0F0F0F0F0F0F, 8, 10), (0x00FF00FF00FF00FF, 16, 100), (0xFFFF0000FFFF, 32, 10_000)):
        words &= mask
        words *= 1 + (scale << bits)
        words >>= bits
    return words.view(np.int64)

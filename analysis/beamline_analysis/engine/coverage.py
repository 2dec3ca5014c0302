"""Which pixels were in view for enough of the stack to be mapped. It is decided here once, for every stage."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..data import Array, Mask
from .subset import Digest

_ENOUGH = 0.5  # of the frames and of the signal that the best-seen pixel has
_BLANK = {"f": np.nan, "i": -1}  # by kind of number; otherwise zero


def seldom_seen(digests: Sequence[Digest]) -> Mask | None:
    """Return the (y, x) pixels that drift or lost rows have left with too few frames, or None if there are none.

    Frames also count by their contrast, since any number of them from before the edge tell nothing of a pixel's phases.
    """
    rows, columns = (np.array([digest.lines[axis] for digest in digests], np.float32) for axis in (0, 1))
    if rows.all() and columns.all():
        return None
    # Lines that lack the same frames are alike, so the work does not grow with the image.
    (rows, row_kind), (columns, column_kind) = (
        np.unique(part, axis=1, return_inverse=True) for part in (rows, columns)
    )
    seldom = np.zeros((rows.shape[1], columns.shape[1]), bool)
    for weights in (np.ones(len(digests)), np.array([digest.contrast for digest in digests])):
        seen = rows.T * weights @ columns
        seldom |= seen < _ENOUGH * seen.max()
    return seldom[row_kind.ravel()][:, column_kind.ravel()] if seldom.any() else None


def blank(maps: Iterable[Array], pixels: Mask) -> None:
    """Take (y, x) `pixels` off some (..., y, x) maps."""
    for image in maps:
        np.copyto(image, np.array(_BLANK.get(image.dtype.kind, 0), image.dtype), where=pixels)

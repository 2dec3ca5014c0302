"""Which pixels a survey takes."""

import numpy as np

from beamline_analysis.data import InputError, Region

from .shot import Fields, ImageStub

MAX_SHARE = 0.03
_STEP = 6


def survey_grid(stub: ImageStub, fields: Fields) -> Region:
    """Return every 6th row and column from the 4th, or a coarser grid if that is over 3% of the pixels."""
    if not stub.takes_regions:
        raise InputError(
            f"{type(stub).__name__} takes every pixel at once, so it cannot survey a few of them; use a scanning "
            "image stub, or another method"
        )
    if fields.shape is None:
        raise InputError("a survey needs the image's shape; give Setup(fields=Fields(shape=...))")
    n_rows, n_columns = fields.shape
    for step in range(_STEP, 2 * min(fields.shape)):
        rows, columns = np.arange(step // 2, n_rows, step), np.arange(step // 2, n_columns, step)
        if 0 < rows.size * columns.size <= MAX_SHARE * n_rows * n_columns:
            return Region(rows, columns)
    raise InputError(f"an image of {n_rows} x {n_columns} pixels is too small to survey; use another method")

"""aXis2000 binary stacks: images in ``.ncb``, described by a ``.dat`` file of the same name."""

from pathlib import Path

import numpy as np

from ...data import InputError
from .._shared.guard import check_stack, read_text
from .._shared.units import to_ev
from ._choice import Quantity
from ._contents import Contents


def read_ncb(path: Path) -> Contents:
    """Read a stack. A negative scale marks 32-bit floats, and any other divides 16-bit integers."""
    lines = [line.split() for line in read_text(description_file(path)).splitlines() if line.strip()]
    width, height, scale, n_frames = int(lines[0][0]), int(lines[0][1]), float(lines[0][2]), int(lines[3][0])
    shape, dtype = (n_frames, height, width), np.dtype("<f4" if scale < 0 else "<i2")
    check_stack(shape, np.float32)
    if (size := path.stat().st_size) != (expected := n_frames * height * width * dtype.itemsize):
        cause = "it is truncated" if size < expected else "they belong to different stacks"
        raise InputError(f"has {size} bytes but its .dat file describes {expected}, so {cause}; copy both again")
    if scale == 0 or not np.isfinite(scale):
        raise InputError(f"its .dat file gives the scale {scale:g}; save the stack again")
    data = np.fromfile(path, dtype).reshape(shape).astype(np.float32, copy=False)
    if scale > 0:
        data /= scale
    frames = lines[4 + n_frames : 4 + 2 * n_frames]  # Each holds a name, the energy and the dwell in ms.
    has_dwell = len(frames) == n_frames and all(len(frame) >= 3 for frame in frames)
    return Contents(
        data,
        to_ev([float(line[0]) for line in lines[4 : 4 + n_frames]]),
        y=Quantity(np.linspace(float(lines[2][0]), float(lines[2][1]), height), "um"),
        x=Quantity(np.linspace(float(lines[1][0]), float(lines[1][1]), width), "um"),
        dwell=Quantity(np.array([float(frame[-1]) for frame in frames]), "ms") if has_dwell else None,
    )


def description_file(path: Path) -> Path:
    for suffix in (".dat", ".DAT"):
        if path.with_suffix(suffix).is_file():
            return path.with_suffix(suffix)
    raise InputError(f"has no {path.stem}.dat beside it; copy both files")

"""What every reader shares: the size limits, and errors that name the file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from ...data import InputError

MAX_TEXT_BYTES = 64_000_000
MAX_REFERENCES = 2_000
MAX_FRAMES = 20_000
MAX_SIDE = 50_000
MAX_MEMORY_BYTES = 16_000_000_000
MAX_DISK_BYTES = 4_000_000_000_000


class FileError(InputError):
    """Bad input whose message already names the file."""


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever goes wrong in the block into one line that names `path`, which should hold a `kind`."""
    if not path.exists():
        raise FileError(f"{path}: no such file or folder; check the path")
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        raise FileError(f"{path}: {error}") from None
    except (PermissionError, IsADirectoryError) as error:
        raise FileError(f"{path}: {error.strerror}; give a readable {kind} file") from None
    except Exception as error:  # On a damaged file, the parsing libraries raise nearly every built-in type.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:160]
        raise FileError(f"{path}: truncated, damaged or not a valid {kind} ({cause}); copy or save it again") from error


def read_text(path: Path) -> str:
    """Return a text file's content. Bytes that are not UTF-8, which old comments often hold, become U+FFFD."""
    check_text_size(path.stat().st_size)
    return path.read_text(encoding="utf-8-sig", errors="replace")


def check_text_size(n_bytes: int) -> None:
    if n_bytes > MAX_TEXT_BYTES:
        raise InputError(f"holds more than the limit of {MAX_TEXT_BYTES / 1e6:g} MB of text; give a smaller file")


def check_size(shape: Sequence[int], dtype: DTypeLike, limit: int = MAX_MEMORY_BYTES) -> None:
    """Refuse an array that a header claims, before it is allocated."""
    if np.dtype(dtype).kind not in "biuf":
        raise InputError(f"holds values of type {np.dtype(dtype)}; give real numbers")
    if (n_bytes := math.prod(shape) * np.dtype(dtype).itemsize) > limit:
        raise InputError(
            f"claims {' x '.join(map(str, shape))} values, {n_bytes / 1e9:.3g} GB, past the limit of "
            f"{limit / 1e9:g} GB; crop it, or keep a large stack in HDF5 or Zarr and open it with open_stack"
        )


def check_stack(shape: Sequence[int], dtype: DTypeLike, limit: int = MAX_MEMORY_BYTES) -> None:
    """Refuse an (energy, y, x) stack that a header claims, before it is allocated."""
    if len(shape) != 3 or min(shape) < 1:
        raise InputError(f"holds an array of shape {tuple(shape)}; give a stack with the axes (energy, y, x)")
    if shape[0] > MAX_FRAMES or max(shape[1:]) > MAX_SIDE:
        raise InputError(
            f"claims {shape[0]} frames of {shape[1]} x {shape[2]} pixels, past the limit of {MAX_FRAMES} frames "
            f"and {MAX_SIDE} pixels a side; check the header"
        )
    check_size(shape, dtype, limit)

"""What every reader shares: the size limits, and errors that name the file."""

import json
import math
import re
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

# What the libraries' errors mean. Only one that says so is called truncated.
_CAUSES = {
    r"truncated file|EOFError": "is truncated; copy it again",
    r"file signature not found": "is not an HDF5 file; give a {kind} file",
    r"not a TIFF file": "is not a TIFF file; give a {kind} file",
    r"unable to lock file|already open for write": "is held by a program that writes it, or never closed it; "
    "wait for that to end, or run h5clear -s on a copy",
    r"required filter|can't open directory": "is compressed with a filter that HDF5 lacks here; "
    "set HDF5_PLUGIN_PATH to the filters of the hdf5plugin package",
    r"open external file|\(can't open file\)": "links to a file that is missing; copy the files that were beside it",
    r"object '(.+)' doesn't exist|KeyError: '([\w./-]+)'$": "has no {name!r}, which its format needs; save it again",
}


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
        raise FileError(f"{path}: {' '.join(str(error).splitlines())}") from None
    except (PermissionError, IsADirectoryError) as error:
        raise FileError(f"{path}: {error.strerror}; give a readable {kind} file") from None
    except Exception as error:  # On a damaged file, the parsing libraries raise nearly every built-in type.
        raise FileError(f"{path}: {_cause(path, error, kind)}") from error


def _cause(path: Path, error: Exception, kind: str) -> str:
    if path.is_file() and not path.stat().st_size:
        return "is empty; copy it again"
    if isinstance(error, json.JSONDecodeError) and not error.doc.rstrip().endswith("}"):
        return "is truncated; copy it again"
    said = " ".join(f"{type(error).__name__}: {error}".split())
    for pattern, cause in _CAUSES.items():
        if found := re.search(pattern, said):
            return cause.format(kind=kind, name=found[found.lastindex or 0])
    return f"is damaged or not a valid {kind} ({said[:160]}); copy or save it again"


def read_text(path: Path) -> str:
    """Return a text file's content. Bytes that are not UTF-8, which old comments often hold, become U+FFFD."""
    check_text_size(path.stat().st_size)
    return path.read_text(encoding="utf-8-sig", errors="replace")


def check_text_size(n_bytes: int) -> None:
    if n_bytes > MAX_TEXT_BYTES:
        raise InputError(f"holds more than the limit of {MAX_TEXT_BYTES / 1e6:g} MB of text; give a smaller file")


def check_size(shape: Sequence[int], dtype: DTypeLike, limit: int = MAX_MEMORY_BYTES) -> None:
    """Refuse an array that a header claims, before it is allocated."""
    if np.dtype(dtype).kind not in "biuf" or np.dtype(dtype).itemsize > 8:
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

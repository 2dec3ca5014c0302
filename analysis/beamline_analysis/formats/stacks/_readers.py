"""The table of stack readers."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py

from ...data import InputError
from . import _arrays, _exchange, _ncb, _nxstxm, _result, _sdf, _tiff
from ._contents import Contents

Choice = str | int | None

_HDF5_SUFFIXES = (".h5", ".hdf", ".hdf5", ".nxs", ".stxm")


class Reader(NamedTuple):
    """A format: whether a path is its own, how to read it, and which of "channel" and "region" that takes."""

    owns: Callable[[Path], bool]
    read: Callable[..., Contents]
    choices: tuple[str, ...] = ()


def _hdf5(owns: Callable[[h5py.File], object], read: Callable[..., Contents], *choices: str) -> Reader:
    """Return the reader of a convention within HDF5, whose functions are given the open file."""

    def owns_path(path: Path) -> bool:
        if not (path.suffix.lower() in _HDF5_SUFFIXES or h5py.is_hdf5(path)):
            return False
        with h5py.File(path) as file:
            return bool(owns(file))

    def read_path(path: Path, **chosen: Choice) -> Contents:
        with h5py.File(path) as file:
            return read(path, file, **chosen)

    return Reader(owns_path, read_path, choices)


# The first that owns a path reads it.
READERS = (
    Reader(lambda path: bool(_sdf.headers(path)), _sdf.read_header, ("channel", "region")),
    _hdf5(_nxstxm.stxm_entries, _nxstxm.read_nxstxm, "channel", "region"),
    _hdf5(_result.is_result, _result.read_result_stack),
    _hdf5(lambda file: "exchange/data" in file, _exchange.read_exchange),
    _hdf5(lambda file: True, _arrays.read_plain, "channel"),
    Reader(_arrays.is_zarr, _arrays.read_zarr, ("channel",)),
    Reader(Path.is_dir, _tiff.read_tiff_folder),
    Reader(lambda path: path.suffix.lower() in _tiff.SUFFIXES, _tiff.read_tiff),
    Reader(lambda path: path.suffix.lower() == ".ncb", _ncb.read_ncb),
)


def read_contents(path: Path, **chosen: Choice) -> Contents:
    if (reader := next((reader for reader in READERS if reader.owns(path)), None)) is None:
        raise InputError("is not a kind of stack that can be read; give a .hdr, .ncb, TIFF or HDF5 file, or a folder")
    for kind, wanted in chosen.items():
        if kind not in reader.choices and wanted not in (None, 0, "0"):
            raise InputError(f"has a single {kind}, so there is no {kind} {wanted!r}; leave that choice out")
    return reader.read(path, **{kind: chosen[kind] for kind in reader.choices})

"""The table of stack readers."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from ...data import Floats, InputError
from .._shared import hdf5
from ..spectra._energies import energy_list_beside
from . import _arrays, _elements, _exchange, _fxi, _ncb, _nxstxm, _result, _sdf, _tiff, _zeiss
from ._choice import Choice
from ._contents import Contents
from ._names import files_of

_SERIES = (_tiff.SUFFIXES, _zeiss.SUFFIXES, hdf5.SUFFIXES)


class Reader(NamedTuple):
    """A format: whether a path is its own, how to read it, and which arguments of `read_contents` that takes."""

    owns: Callable[[Path], bool]
    read: Callable[..., Contents]
    takes: tuple[str, ...] = ()


def _hdf5(owns: Callable[[h5py.File], object], read: Callable[..., Contents], *takes: str) -> Reader:
    """Return the reader of a convention within HDF5, whose functions are given the open file."""

    def owns_path(path: Path) -> bool:
        if not (path.is_file() and (path.suffix.lower() in hdf5.SUFFIXES or h5py.is_hdf5(path))):
            return False
        with h5py.File(path) as file:
            return bool(owns(file))

    def read_path(path: Path, **given: Any) -> Contents:
        with h5py.File(path) as file:
            return read(path, file, **given)

    return Reader(owns_path, read_path, takes)


def _folder_of(suffixes: tuple[str, ...]) -> Callable[[Path], bool]:
    """Return the test for a folder that holds more files of this kind than of another."""

    def owns(path: Path) -> bool:
        commonest = max(_SERIES, key=lambda kind: len(files_of(path, kind)))
        return path.is_dir() and commonest == suffixes and bool(files_of(path, suffixes))

    return owns


# The first that owns a path reads it.
READERS = (
    Reader(lambda path: bool(files_of(path, [".hdr"])), _sdf.read_header, ("channel", "region")),
    _hdf5(_nxstxm.stxm_entries, _nxstxm.read_nxstxm, "channel", "region"),
    _hdf5(_result.is_result, _result.read_result_stack),
    _hdf5(_elements.is_element_maps, _elements.refuse_one_energy),
    _hdf5(lambda file: "exchange/data" in file, _exchange.read_exchange),
    _hdf5(lambda file: _fxi.IMAGES in file, _fxi.read_fxi, "channel"),
    _hdf5(lambda file: True, _arrays.read_plain, "channel"),
    Reader(_arrays.is_zarr, _arrays.read_zarr, ("channel",)),
    Reader(_folder_of(_tiff.SUFFIXES), _tiff.read_tiff_folder),
    Reader(_folder_of(_zeiss.SUFFIXES), _zeiss.read_zeiss),
    Reader(_folder_of(hdf5.SUFFIXES), _elements.read_element_maps, ("channel", "listed_ev")),
    Reader(lambda path: path.suffix.lower() in _tiff.SUFFIXES, _tiff.read_tiff, ("channel",)),
    Reader(lambda path: path.suffix.lower() in _zeiss.SUFFIXES, _zeiss.read_zeiss),
    Reader(lambda path: path.suffix.lower() == ".ncb", _ncb.read_ncb),
)


def read_contents(path: Path, channel: Choice, region: Choice, listed_ev: Callable[[], Floats | None]) -> Contents:
    """Read a file or a folder. `listed_ev` reads the user's list of energies, if there is one."""
    if h5py.is_hdf5(path):
        hdf5.check_strings(path)
    if (reader := next((reader for reader in READERS if reader.owns(path)), None)) is None:
        raise InputError(
            "is not a kind of stack that can be read; give a .hdr, .ncb, TIFF, HDF5 or Zeiss file, or a folder of them"
        )
    given = {"channel": channel, "region": region, "listed_ev": listed_ev}
    for kind in ("channel", "region"):
        if kind not in reader.takes and given[kind] not in (None, 0, "0"):
            raise InputError(f"has a single {kind}, so there is no {kind} {given[kind]!r}; leave that choice out")
    return reader.read(path, **{name: given[name] for name in reader.takes})


def files_read(path: Path) -> Iterator[Path]:
    """Yield the files that reading a path may draw on."""
    if path.is_dir():  # Only Zarr is read from subfolders. Others may hold anything, such as a catalog.
        yield from sorted(file for file in path.glob("**/*" if _arrays.is_zarr(path) else "*") if file.is_file())
    else:
        yield path
    if path.suffix.lower() == ".hdr":
        yield from _sdf.data_files(path)
    elif path.suffix.lower() == ".ncb":
        yield _ncb.description_file(path)
    elif energy_list_beside(path).is_file():
        yield energy_list_beside(path)

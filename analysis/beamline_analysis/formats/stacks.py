"""Stacks from any format that we read."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..stack import Stack
from . import exchange, hdf5, ncb, nxstxm, result, sdf, tiff
from .energies import energy_list_beside, read_energies
from .guard import check_size, reading
from .scan import Scan
from .units import to_ev

Choice = str | int | None

_HDF5_SUFFIXES = (".h5", ".hdf", ".hdf5", ".nxs", ".stxm")


def read_stack(
    path: str | Path, energies: str | Path | ArrayLike | None = None, *, channel: Choice = None, region: Choice = None
) -> Stack:
    """Read a stack into memory.

    Parameters
    ----------
    path : path
        A ``.hdr``, ``.ncb``, TIFF or HDF5 file, or a folder of TIFF images, of one ``.hdr`` stack or of Zarr.
    energies : path or (energy,) sequence, optional
        One energy per frame, in eV or keV. Needed where the file has none, and replaces any that it has.
    channel, region : str or int, optional
        The detector and the scanned area, by name or by number from 0. The default is the first.

    Returns
    -------
    Stack
        Its data is (energy, y, x), as measured and in the file's order.
    """
    stack = open_stack(path, energies, channel=channel, region=region)
    with reading(Path(path), "stack"):
        check_size((1 + len(stack.channels), *stack.data.shape), stack.data.dtype)
        channels = {name: np.asarray(images) for name, images in stack.channels.items()}
        return replace(stack, data=np.asarray(stack.data), channels=channels)


def open_stack(
    path: str | Path, energies: str | Path | ArrayLike | None = None, *, channel: Choice = None, region: Choice = None
) -> Stack:
    """Like `read_stack`, but leave the images of an HDF5 file or a Zarr folder on disk.

    The stack's ``data[i]`` is then a small value that can be pickled, and ``data[i][a:b]`` reads only those rows.
    """
    path = Path(path)
    with reading(path, "stack"):
        scan = _read_scan(path, channel, region)
        if energies is None:
            if scan.energy_ev is not None:
                return scan.to_stack(scan.energy_ev)
            if not (energies := energy_list_beside(path)).is_file():
                raise InputError("does not hold its energies; give a list with one per frame (--stack-energies)")
        listed = isinstance(energies, str | Path)
        energy_ev = read_energies(energies) if isinstance(energies, str | Path) else to_ev(energies)
        if energy_ev.size != len(scan.data):
            raise InputError(
                f"stack has {len(scan.data)} frames but {energies if listed else 'the energy list'} has "
                f"{energy_ev.size} values; give one energy per frame"
            )
        if (named_ev := tiff.energies_as_named(scan.image_names, energy_ev)) is not None:
            note = "The images' names hold the listed energies in another order; paired them by name."
            scan, energy_ev = replace(scan, notes=(*scan.notes, note)), named_ev
        return scan.to_stack(energy_ev)


def _read_scan(path: Path, channel: Choice, region: Choice) -> Scan:
    if path.is_dir() and (headers := [file for file in path.glob("[!.]*") if file.suffix.lower() == ".hdr"]):
        if len(headers) > 1:
            raise InputError(f"holds {len(headers)} .hdr files; give one of them")
        path = headers[0]
    suffix = path.suffix.lower()
    if suffix == ".hdr":
        with reading(path, "STXM header"):
            return sdf.read_sdf(path, channel, region)
    if suffix in _HDF5_SUFFIXES or h5py.is_hdf5(path):
        with h5py.File(path) as file:
            return _read_hdf5(path, file, channel, region)
    if hdf5.is_zarr(path):
        _refuse_choice(region=region)
        return hdf5.read_zarr(path, channel)
    _refuse_choice(channel=channel, region=region)
    if path.is_dir():
        return tiff.read_tiff_folder(path)
    if suffix in tiff.SUFFIXES:
        return tiff.read_tiff(path)
    if suffix == ".ncb":
        return ncb.read_ncb(path)
    raise InputError("is not a kind of stack that can be read; give a .hdr, .ncb, TIFF or HDF5 file, or a folder")


def _read_hdf5(path: Path, file: h5py.File, channel: Choice, region: Choice) -> Scan:
    if nxstxm.stxm_entries(file):
        return nxstxm.read_nxstxm(path, file, channel, region)
    _refuse_choice(region=region)
    if result.is_result(file):
        _refuse_choice(channel=channel)
        return result.read_result_stack(path, file)
    if "exchange/data" in file:
        _refuse_choice(channel=channel)
        return exchange.read_exchange(path, file)
    return hdf5.read_plain(path, file, channel)


def _refuse_choice(**choices: Choice) -> None:
    for kind, wanted in choices.items():
        if wanted not in (None, 0, "0"):
            raise InputError(f"has a single {kind}, so there is no {kind} {wanted!r}; leave that choice out")

"""Stacks from any format that we read."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...data import InputError, Stack
from .._shared.guard import check_size, reading
from .._shared.units import to_ev
from ..spectra._energies import energy_list_beside, read_energies
from . import _tiff as tiff
from ._readers import Choice, read_contents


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
        contents = read_contents(path, channel=channel, region=region)
        if energies is None:
            if contents.energy_ev is not None:
                return contents.to_stack(contents.energy_ev)
            if not (energies := energy_list_beside(path)).is_file():
                raise InputError("does not hold its energies; give a list with one per frame (--stack-energies)")
        listed = isinstance(energies, str | Path)
        energy_ev = read_energies(energies) if isinstance(energies, str | Path) else to_ev(energies)
        if energy_ev.size != len(contents.data):
            raise InputError(
                f"stack has {len(contents.data)} frames but {energies if listed else 'the energy list'} has "
                f"{energy_ev.size} values; give one energy per frame"
            )
        if (named_ev := tiff.energies_as_named(contents.image_names, energy_ev)) is not None:
            note = "The images' names hold the listed energies in another order; paired them by name."
            contents, energy_ev = replace(contents, notes=(*contents.notes, note)), named_ev
        return contents.to_stack(energy_ev)

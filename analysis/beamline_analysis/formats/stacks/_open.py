"""Stacks from any format that we read."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...data import Array, Floats, InputError, Stack
from .._shared.guard import check_size, reading
from .._shared.units import to_ev
from ..spectra._energies import energy_list_beside, read_energies
from ._choice import Choice
from ._contents import Contents
from ._names import energies_as_named
from ._readers import read_contents

_SAME_EV = 1.0


def read_stack(
    path: str | Path, energies: str | Path | ArrayLike | None = None, *, channel: Choice = None, region: Choice = None
) -> Stack:
    """Read a stack into memory.

    Parameters
    ----------
    path : path
        A ``.hdr``, ``.ncb``, TIFF, HDF5 or Zeiss file, or a folder: of one ``.hdr`` stack, of Zarr, or with a TIFF,
        a Zeiss image or a file of element maps for each energy.
    energies : path or (energy,) sequence, optional
        One energy per frame, in eV or keV. Needed where the file has none, and replaces any that it has.
    channel, region : str or int, optional
        The detector and the scanned area, by name or by number from 0. The default is the first, or of element
        maps the line whose edge is scanned.

    Returns
    -------
    Stack
        Its data is (energy, y, x), as measured and in the file's order.
    """
    stack = open_stack(path, energies, channel=channel, region=region)
    with reading(Path(path), "stack"):
        parts = {name: images for name in ("data", "flat", "dark") if (images := getattr(stack, name)) is not None}
        n_stacks = sum(images.ndim == 3 for images in (*parts.values(), *stack.channels.values()))
        check_size((n_stacks, *stack.data.shape), stack.data.dtype)
        loaded: dict[str, Any] = {name: np.asarray(images) for name, images in parts.items()}
        return replace(stack, **loaded, channels={name: np.asarray(images) for name, images in stack.channels.items()})


def open_stack(
    path: str | Path, energies: str | Path | ArrayLike | None = None, *, channel: Choice = None, region: Choice = None
) -> Stack:
    """Like `read_stack`, but leave the images of an HDF5 file or a Zarr folder on disk.

    The stack's ``data[i]`` is then a small value that can be pickled, and ``data[i][a:b]`` reads only those rows.
    """
    path = Path(path)
    with reading(path, "stack"):
        contents, energy_ev = _with_energies(path, energies, channel, region)
        if energy_ev is None:
            raise InputError("does not hold its energies; give a list with one per frame (--stack-energies)")
        return contents.to_stack(energy_ev)


def read_channel(path: str | Path, energy_ev: ArrayLike | None = None) -> Array:
    """Read other images of a stack's field, such as a second emission line.

    Returns
    -------
    (y, x) or (energy, y, x) array
        One image, or one for each of the stack's `energy_ev`. If the file has energies, it is put in their order.
    """
    path = Path(path)
    with reading(path, "channel"):
        contents, own_ev = _with_energies(path, None, None, None)
        images = np.asarray(contents.to_stack(np.zeros(len(contents.data))).data)
        if len(images) == 1:
            return np.asarray(images[0])
        if energy_ev is None:
            raise InputError(f"holds {len(images)} images; give one, or use it with a stack that is a file too")
        stack_ev = np.asarray(energy_ev, dtype=float)
        if len(images) != stack_ev.size:
            raise InputError(f"holds {len(images)} images but the stack has {stack_ev.size}; give one, or one for each")
        if own_ev is None:
            own_ev = energies_as_named(contents.image_names, stack_ev)
        if own_ev is None:
            return images
        if (apart_ev := np.abs(np.sort(own_ev) - np.sort(stack_ev)).max()) > _SAME_EV:
            raise InputError(f"has energies up to {apart_ev:g} eV from the stack's; give a channel of the same scan")
        return images[own_ev.argsort(kind="stable")[stack_ev.argsort(kind="stable").argsort()]]


def _with_energies(
    path: Path, energies: str | Path | ArrayLike | None, channel: Choice, region: Choice
) -> tuple[Contents, Floats | None]:
    """Read a file, with the energies that were given, or else its own, or else those in the list beside it."""
    source = energy_list_beside(path) if energies is None else energies

    def listed_ev() -> Floats | None:
        if energies is None and not energy_list_beside(path).is_file():
            return None
        return read_energies(source) if isinstance(source, str | Path) else to_ev(source)

    contents = read_contents(path, channel, region, listed_ev)
    own = energies is None and contents.energy_ev is not None
    if (energy_ev := contents.energy_ev if own else listed_ev()) is None:
        return contents, None
    if energy_ev.size != len(contents.data):
        holder = "the file" if own else source if isinstance(source, str | Path) else "the energy list"
        raise InputError(
            f"stack has {len(contents.data)} frames but {holder} has {energy_ev.size} values; give one energy per frame"
        )
    if not own and (named_ev := energies_as_named(contents.image_names, energy_ev)) is not None:
        note = "The images' names hold the listed energies in another order; paired them by name."
        return contents.noting(note), named_ev
    return contents, energy_ev

"""TIFF: multi-page stacks, folders of images, and single maps."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
import tifffile

from ...data import Array, Floats, InputError, Signal
from .._shared.guard import check_stack, reading
from .._shared.units import um_per
from ..atomic import replacing
from ._contents import Contents

SUFFIXES = (".tif", ".tiff")

_NUMBER = re.compile(r"(\d+(?:[.,p]\d+)?)")  # File names spell 7112.5 as 7112,5 and 7112p5 too.


def read_tiff(path: Path) -> Contents:
    """Read a file's pages, with the pixel size that ImageJ records."""
    with _opened(path) as file:
        # A writer that appends pages leaves each as a series of its own.
        shapes = {series.shape for series in file.series}
        if len(shapes) != 1:
            raise InputError(f"holds images of {len(shapes)} sizes; give pages of one size")
        first = file.series[0]
        *outer, height, width = first.shape
        if first.axes.endswith("S") or sum(size > 1 for size in (len(file.series), *outer)) > 1:
            raise InputError(f"has the axes {first.axes}, {first.shape}; give one grey image per energy")
        shape = (len(file.series) * max(outer, default=1), height, width)
        check_stack(shape, first.dtype)
        if (compression := first.keyframe.compression) not in tifffile.TIFF.DECOMPRESSORS:
            name = getattr(compression, "name", compression)
            raise InputError(f"has {name} compression; save it uncompressed, or install the imagecodecs package")
        data = first.asarray() if len(file.series) == 1 else np.array([series.asarray() for series in file.series])
        described = file.imagej_metadata or {}
        if "cf" in described:  # ImageJ's calibration, which is also how it stores signed 16-bit images.
            if described["cf"] != 0:
                raise InputError("has a curved ImageJ calibration; convert it to 32-bit in ImageJ and save it again")
            data = data.astype(np.float32) * described["c1"] + described["c0"]
        signal = described.get("signal") if described.get("signal") in get_args(Signal) else None
        return Contents(data.reshape(shape), signal=signal, pixel_um=_pixel_um(file.pages.first, described))


def read_tiff_folder(folder: Path) -> Contents:
    """Read a folder's images in the order of the numbers in their names, so that 2 comes before 10."""
    files = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    if not files:
        raise InputError("holds no .hdr file and no TIFF images; give the stack's own file")
    files.sort(key=lambda path: _words_and_numbers(path.stem))
    with reading(files[0], "TIFF image"):
        first = read_tiff(files[0])
    if len(files) == 1:
        return first
    check_stack((len(files), *first.data.shape[1:]), first.data.dtype)
    data = np.empty((len(files), *first.data.shape[1:]), first.data.dtype)
    for index, path in enumerate(files):
        image = read_image(path)
        if (image.shape, image.dtype) != (data.shape[1:], data.dtype):
            raise InputError(
                f"{path.name} is {image.shape} {image.dtype} but {files[0].name} is {data.shape[1:]} {data.dtype}; "
                "keep only the stack's images in the folder"
            )
        data[index] = image
    note = f"Read {len(files)} images in the order of their names, from {files[0].name} to {files[-1].name}."
    names = tuple(path.stem for path in files)
    return Contents(data, signal=first.signal, pixel_um=first.pixel_um, notes=(note,), image_names=names)


def energies_as_named(names: Sequence[str], energy_ev: Floats) -> Floats | None:
    """Return the energies in the order of the images, if their names hold the same ones in another order."""
    rising_ev = np.sort(energy_ev)
    for numbers in zip(*(_words_and_numbers(name)[1::2] for name in names), strict=False):
        for named_ev in np.outer([1, 1000], np.array(numbers, dtype=float)):
            # Names round the energy, so they settle the order only where they all differ.
            if np.unique(named_ev).size == named_ev.size and np.abs(np.sort(named_ev) - rising_ev).max() <= 1:
                paired_ev: Floats = rising_ev[named_ev.argsort().argsort()]
                return None if np.array_equal(paired_ev, energy_ev) else paired_ev
    return None


def read_image(path: str | Path) -> Array:
    """Read one (y, x) image, such as another element's fluorescence map, from a TIFF file."""
    path = Path(path)
    with reading(path, "TIFF image"):
        data = np.asarray(read_tiff(path).data)
        if len(data) != 1:
            raise InputError(f"holds {len(data)} images; give a file with one")
        return np.asarray(data[0])


def write_tiff(
    path: Path, images: Iterable[Array], shape: tuple[int, ...], pixel_um: tuple[float, float] | None, **described: str
) -> None:
    """Write (y, x) images one at a time as 32-bit floats, with a pixel size that ImageJ reads."""
    metadata = {"axes": "ZYX"[-len(shape) :], **described, **({"unit": "um"} if pixel_um else {})}
    with replacing(path) as scratch:
        tifffile.imwrite(
            scratch,
            (np.asarray(image, np.float32) for image in images),
            shape=shape,
            dtype=np.float32,
            imagej=True,
            resolution=(1 / pixel_um[1], 1 / pixel_um[0]) if pixel_um else None,
            metadata=metadata,
        )


@contextmanager
def _opened(path: Path) -> Iterator[tifffile.TiffFile]:
    """Open a file, and refuse the damage that tifffile only logs before it returns fewer pages or zeros."""
    faults = []

    def note_fault(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR or re.search("failed|missing", record.getMessage()):
            faults.append(record.getMessage())
        return False

    tifffile.logger().addFilter(note_fault)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        tifffile.logger().removeFilter(note_fault)
    if faults:
        raise tifffile.TiffFileError(faults[0])


def _pixel_um(page: tifffile.TiffPage, described: dict[str, Any]) -> tuple[float, float] | None:
    unit = um_per(str(described.get("unit", "")))
    per_x, per_y = page.resolution
    return (float(f"{unit / per_y:.7g}"), float(f"{unit / per_x:.7g}")) if unit and per_x and per_y else None


def _words_and_numbers(name: str) -> list[str | float]:
    parts = _NUMBER.split(name.lower())
    return [float(re.sub("[,p]", ".", part)) if index % 2 else part for index, part in enumerate(parts)]

"""TIFF: multi-page stacks, folders of images, and single maps."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, get_args

import numpy as np
import tifffile

from ..arrays import Array
from ..errors import InputError
from ..frames import Signal
from .atomic import replacing
from .guard import check_stack, reading
from .scan import Scan
from .units import um_per

SUFFIXES = (".tif", ".tiff")


def read_tiff(path: Path) -> Scan:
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
        data = first.asarray() if len(file.series) == 1 else np.array([series.asarray() for series in file.series])
        described = file.imagej_metadata or {}
        signal = described.get("signal") if described.get("signal") in get_args(Signal) else None
        return Scan(data.reshape(shape), signal=signal, pixel_um=_pixel_um(file.pages.first, described))


def read_tiff_folder(folder: Path) -> Scan:
    """Read a folder's images in the order of the numbers in their names, so that 2 comes before 10."""
    files = [path for path in folder.iterdir() if path.suffix.lower() in SUFFIXES and not path.name.startswith(".")]
    if not files:
        raise InputError("holds no .hdr file and no TIFF images; give the stack's own file")
    files.sort(key=_natural_order)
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
    return Scan(data, signal=first.signal, pixel_um=first.pixel_um, notes=(note,))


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


def _natural_order(path: Path) -> list[str | float]:
    parts = re.split(r"(\d+(?:\.\d+)?)", path.stem.lower())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]

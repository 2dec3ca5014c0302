"""TIFF: multi-page stacks, folders of images, and single maps."""

import logging
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import get_args
from xml.etree import ElementTree

import numpy as np
import tifffile

from ...data import Array, InputError, Signal
from .._shared.guard import check_stack, reading
from .._shared.units import um_per
from ..atomic import replacing
from ._choice import Choice, choose
from ._contents import Contents
from ._names import files_of

SUFFIXES = (".tif", ".tiff")


def read_tiff(path: Path, channel: Choice = None) -> Contents:
    """Read a file's pages, or one channel of a hyperstack, whose others become channels."""
    with _opened(path) as file:
        # A writer that appends pages leaves each as a series of its own.
        shapes = {series.shape for series in file.series}
        if len(shapes) != 1:
            raise InputError(f"holds images of {len(shapes)} sizes; give pages of one size")
        first = file.series[0]
        *outer, height, width = first.shape
        long = [axis for axis, size in zip("I" + first.axes, (len(file.series), *outer), strict=False) if size > 1]
        if first.axes.endswith("S") or len(long) > 1 + ("C" in long):
            raise InputError(f"has the axes {first.axes}, {first.shape}; give one grey image per energy")
        shape = (len(file.series) * math.prod(outer), height, width)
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
        layers = np.moveaxis(data, first.axes.index("C") - len(first.axes), 0) if len(long) == 2 else data[None]
        names = _channel_names(file, len(layers))
        channels = dict(zip(names, layers.reshape(len(names), -1, height, width), strict=True))
        name, notes = choose(names, channel, "channel", ())
        return Contents(channels.pop(name), signal=signal, pixel_um=_pixel_um(file), channels=channels, notes=notes)


def read_tiff_folder(folder: Path) -> Contents:
    """Read a folder's images in the order of the numbers in their names, so that 2 comes before 10."""
    files = files_of(folder, SUFFIXES)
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


def _pixel_um(file: tifffile.TiffFile) -> tuple[float, float] | None:
    """Return OME's pixel size or ImageJ's. Without either, the resolution is that of a printer."""
    stated: list[tuple[str | float, str]]
    if file.is_ome and (pixels := ElementTree.fromstring(file.ome_metadata or "").find(".//{*}Pixels")) is not None:
        stated = [(pixels.get(f"PhysicalSize{axis}", 0), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "YX"]
    else:
        described, (per_x, per_y) = file.imagej_metadata or {}, file.pages.first.resolution
        unit = str(described.get("unit", ""))
        stated = [(per_y and 1 / per_y, str(described.get("yunit", unit))), (per_x and 1 / per_x, unit)]
    y_um, x_um = (float(f"{float(size) * (um_per(unit) or 0):.7g}") for size, unit in stated)
    return (y_um, x_um) if 0 < y_um < np.inf and 0 < x_um < np.inf else None


def _channel_names(file: tifffile.TiffFile, count: int) -> list[str]:
    described = ElementTree.fromstring(file.ome_metadata or "").iterfind(".//{*}Channel") if file.is_ome else ()
    names = [channel.get("Name", "") for channel in described]
    return names if len(set(names) - {""}) == len(names) == count else [str(index) for index in range(count)]

"""The registered absorbance as NXstxm and Data Exchange, for programs such as MANTiS that cannot work with NaN."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from ...data import InputError, Snapshot
from .._shared import hdf5
from .._shared.disk import MASK_ATTRIBUTE
from ._provenance import Provenance

_AXES = ("energy", "sample_y", "sample_x")


class _Field(NamedTuple):
    """The frames that are written, and the rows and columns that all of them cover."""

    frames: list[int]
    first: tuple[int, int]
    shape: tuple[int, int]


def write_nxstxm(snapshot: Snapshot, folder: Path, provenance: Provenance) -> Iterator[Path]:
    """Write NXstxm. Strings are one-element byte arrays, as microscopes write them."""
    with h5py.File(path := folder / "stack_nxstxm.hdf5", "w") as file:
        file.attrs["default"] = "entry1"
        entry = hdf5.add_group(file, "entry1", "NXentry", default="absorbance")
        replace(provenance, started_at=None).write(entry)  # which would write the time as another kind of string
        began = datetime.fromtimestamp(provenance.started_at, UTC) if provenance.started_at else provenance.time
        start, end = (time.isoformat(timespec="seconds") for time in (began, provenance.time))
        _add_strings(entry, definition="NXstxm", title="Absorbance", start_time=start, end_time=end)
        hdf5.add(hdf5.add_group(entry, "sample", "NXsample"), "rotation_angle", [0.0], "deg")
        indices = {f"{axis}_indices": index for index, axis in enumerate(_AXES)}
        group = hdf5.add_group(entry, "absorbance", "NXdata", signal="data", axes=np.array(_AXES, "S"), **indices)
        _add_strings(group, stxm_scan_type="sample image stack")
        _add_stack(group, snapshot, _AXES[1:], transposed=False)
        hdf5.add(group, "count_time", np.full(len(group["data"]), np.nan), "s")  # Absorbance has no dwell.

        instrument = hdf5.add_group(entry, "instrument", "NXinstrument")
        source = hdf5.add_group(instrument, "source", "NXsource")
        _add_strings(source, type="Synchrotron X-ray Source", name="unknown", probe="x-ray")
        # Each energy is one scan point, at which the detector gives an image.
        for name, nx_class, linked in (
            ("monochromator", "NXmonochromator", "energy"),
            ("detector", "NXdetector", "data"),
        ):
            hdf5.add_group(instrument, name, nx_class)[linked] = group[linked]
            group[linked].attrs["target"] = group[linked].name
    yield path


def write_exchange(snapshot: Snapshot, folder: Path, provenance: Provenance) -> Iterator[Path]:
    with h5py.File(path := folder / "stack_exchange.hdf5", "w") as file:
        file["implements"], file["version"] = "exchange:process", "1.0"
        provenance.write(file)
        _add_stack(group := file.create_group("exchange"), snapshot, ("y", "x"), transposed=True)
        group["data"].attrs.update(signal=1, axes="x:y:energy")
    yield path


def _add_strings(group: h5py.Group, **strings: str) -> None:
    group.update({name: np.array([value], "S") for name, value in strings.items()})


def _add_stack(group: h5py.Group, snapshot: Snapshot, axes: tuple[str, ...], transposed: bool) -> None:
    """Write the common field one image at a time. A masked pixel in it takes its nearest neighbour's value."""
    from scipy.ndimage import distance_transform_edt

    field = _common_field(snapshot)
    window = tuple(slice(start, start + size) for start, size in zip(field.first, field.shape, strict=True))
    order = slice(None, None, -1 if transposed else 1)
    shape, chunks = (len(field.frames), *field.shape)[order], (1, *(min(size, 256) for size in field.shape))[order]
    data = group.create_dataset("data", shape, np.float32, chunks=chunks if transposed else None)
    filled = group.create_dataset("filled_in", shape, np.uint8, chunks=chunks, compression="gzip")
    data.attrs.update({hdf5.SIGNAL_ATTRIBUTE: "absorbance", MASK_ATTRIBUTE: filled.name})
    for index, frame in enumerate(field.frames):
        image, place = np.asarray(snapshot.images[frame])[window], (index, slice(None), slice(None))[order]
        if (masked := ~np.isfinite(image)).all():
            raise InputError(f"the frame at {snapshot.energy_ev[frame]:g} eV is masked where the others overlap")
        if masked.any():
            image = image[tuple(distance_transform_edt(masked, return_distances=False, return_indices=True))]
            filled[place] = masked.T if transposed else masked
        data[place] = image.T if transposed else image
    hdf5.add(group, "energy", snapshot.energy_ev[field.frames], "eV")
    hdf5.add_positions(group, axes, field.shape, snapshot.pixel_um, np.add(field.first, snapshot.origin_px).tolist())
    if left_out_ev := np.delete(snapshot.energy_ev, field.frames).tolist():
        group.parent["process"].attrs["left_out_ev"] = left_out_ev


def _common_field(snapshot: Snapshot) -> _Field:
    """Find what drift leaves of the field. A frame that was cut short before its middle does not shrink it further."""
    boxes = {}
    for frame, (image, shift_px) in enumerate(zip(snapshot.images, snapshot.shift_px, strict=True)):
        valid = np.isfinite(np.asarray(image))
        if valid.any():
            box = np.array([np.flatnonzero(valid.any(axis))[[0, -1]] + (0, 1) for axis in (1, 0)])
            if 2 * np.diff(box).prod() >= (valid.shape - np.abs(shift_px)).prod():
                boxes[frame] = box
    if boxes:
        (top, left), ends = np.max(list(boxes.values()), axis=0)[:, 0], np.min(list(boxes.values()), axis=0)[:, 1]
        if (shape := ends - (top, left)).min() > 0:
            return _Field(list(boxes), (int(top), int(left)), (int(shape[0]), int(shape[1])))
    raise InputError("no part of the field is in every frame; export 'tiff', which keeps the whole field")

"""The registered absorbance as NXstxm and as Data Exchange."""

from pathlib import Path

import h5py
import numpy as np

from ...data import Snapshot
from .._shared import hdf5
from ..atomic import replacing
from ..stacks._nxstxm import AXES
from ._provenance import Provenance


def write_nxstxm(path: Path, snapshot: Snapshot, provenance: Provenance) -> None:
    """Write the registered absorbance. Strings are one-element byte arrays, as microscopes write them."""
    shape = (len(snapshot.images), *snapshot.images[0].shape)
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        entry = hdf5.add_group(file, "entry1", "NXentry", default="absorbance")
        provenance.write(entry)
        now = provenance.time.isoformat(timespec="seconds")
        for name, value in {"definition": "NXstxm", "title": "Absorbance", "start_time": now, "end_time": now}.items():
            entry[name] = np.array([value], "S")
        hdf5.add(hdf5.add_group(entry, "sample", "NXsample"), "rotation_angle", [0.0], "deg")
        indices = {f"{axis}_indices": index for index, axis in enumerate(AXES)}
        group = hdf5.add_group(entry, "absorbance", "NXdata", signal="data", axes=np.array(AXES, "S"), **indices)
        group["stxm_scan_type"] = np.array(["sample image stack"], "S")
        hdf5.add_images(group, snapshot.images, shape)
        hdf5.add(group, "energy", snapshot.energy_ev, "eV")
        hdf5.add(group, "count_time", np.full(shape[0], np.nan), "s")  # Absorbance has no dwell.
        hdf5.add_positions(group, AXES[1:], shape[1:], snapshot.pixel_um)


def write_exchange(path: Path, snapshot: Snapshot, provenance: Provenance) -> None:
    """Write the registered absorbance, one image at a time."""
    height, width = snapshot.images[0].shape
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file["implements"], file["version"] = "exchange:process", "1.0"
        provenance.write(file)
        group = file.create_group("exchange")
        chunks = (min(width, 256), min(height, 256), 1)
        stored = group.create_dataset("data", (width, height, len(snapshot.images)), np.float32, chunks=chunks)
        stored.attrs.update({"signal": 1, "axes": "x:y:energy", hdf5.SIGNAL_ATTRIBUTE: "absorbance"})
        for index, image in enumerate(snapshot.images):
            stored[:, :, index] = np.asarray(image).T
        hdf5.add(group, "energy", snapshot.energy_ev, "eV")
        hdf5.add_positions(group, "yx", (height, width), snapshot.pixel_um)

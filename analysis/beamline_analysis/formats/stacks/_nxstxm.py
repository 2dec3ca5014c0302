"""NXstxm, the NeXus format of scanning X-ray microscopes: an entry for each region and a group for each channel."""

import re
from dataclasses import replace
from pathlib import Path
from typing import cast

import h5py
import numpy as np

from ...data import Array, InputError
from .._shared import hdf5
from .._shared.disk import DiskStack
from ._choice import Choice, Quantity, choose
from ._contents import I0_CHANNEL, RING_CHANNEL, Contents, first_detector
from ._cube import read_cube
from ._names import in_order
from ._nexus import groups_of, nxdata_parts, signal_of

# NXstxm says "sample image stack", and pystxmcontrol "Image", "Spiral Image" or "Ptychography Image".
_OF_THE_SAMPLE = re.compile(r"(?!.*(osa|detector|focus)).*(image|stack)", re.IGNORECASE)


def stxm_entries(file: h5py.File) -> list[str]:
    """Return the regions. Before version 3, pystxmcontrol put a number where the definition belongs."""
    entries = groups_of(file, "NXentry").items()
    names = [n for n, e in entries if hdf5.text(e.get("definition")) == "NXstxm" or "counter0/stxm_scan_type" in e]
    return sorted(names, key=in_order)


def read_nxstxm(path: Path, file: h5py.File, channel: Choice, region: Choice) -> Contents:
    """Read one region. Frames that an aborted scan never took are left out."""
    regions = stxm_entries(file)
    place, on_region = choose(regions, region, "region", regions[:1])
    entry = file[place]
    plotted, monitors = (groups_of(entry, nx_class) for nx_class in ("NXdata", "NXmonitor"))
    detectors = {
        name: group
        for name, group in hdf5.members(entry, h5py.Group).items()
        if (name in plotted or "stxm_scan_type" in group) and name not in (*monitors, "binned_values")
    }
    if not (names := list(detectors)):
        raise InputError(f"has no NXdata group in {place}, so it holds no images; give a finished scan")
    name, on_channel = choose(names, channel, "channel", ["default"] if "default" in names else first_detector(names))
    group = detectors.pop(name)
    contents = _images(path, entry, group).noting(*on_region, *on_channel)
    data, shape = cast(DiskStack, contents.data), group[signal_of(group)].shape
    # The arrays are made whole before the scan, full of zeros or NaN.
    taken = next((n + 1 for n in reversed(range(len(data))) if np.nan_to_num(data[n][:]).any()), len(data))
    if taken < len(data) and contents.signal is None:
        contents = contents.noting(f"Only {taken} of the file's {len(data)} frames were taken; left the others out.")
        data = replace(data, shape=(taken, *data.shape[1:]))

    alike = {name: other.get(signal_of(other)) for name, other in (detectors | monitors).items()}
    others = {
        name: replace(DiskStack.of(path, stored, data.axes), shape=data.shape)
        for name, stored in alike.items()
        if getattr(stored, "shape", None) == shape
    }
    ring = next((name for name in others if RING_CHANNEL.fullmatch(name) or hdf5.units(alike[name]) == "mA"), None)
    # "control" is the ring current at most beamlines, so it is I0 only if it says that it counts photons.
    counted = [name for name in others if name == "control" and hdf5.units(alike[name]) == "counts"]
    i0 = next((name for name in [*filter(I0_CHANNEL.fullmatch, others), *counted] if name != ring), None)
    # pystxmcontrol writes no units, and counts in ms.
    usual = ("ms",) if path.suffix.lower() == ".stxm" or "experimenters" in entry else ("s", "ms")
    time = group.get("count_time")
    return replace(
        contents,
        data=data,
        energy_ev=cast(Array, contents.energy_ev)[: len(data)],
        dwell=None if time is None else Quantity(hdf5.vector(time)[: len(data)], hdf5.units(time), usual),
        i0=None if i0 is None else np.asarray(others[i0]),
        ring_current_ma=None if ring is None else np.array([_mean(others[ring][n][:]) for n in range(len(data))]),
        channels={name: images for name, images in others.items() if name in detectors and name not in (i0, ring)},
    )


def _images(path: Path, entry: h5py.Group, group: h5py.Group) -> Contents:
    stored = group[signal_of(group)]
    scan_type = hdf5.text(group.get("stxm_scan_type", "image"))
    one_image = stored.ndim != 3 or (len(stored) == 1 and "stack" not in scan_type)
    if one_image or not _OF_THE_SAMPLE.match(scan_type):
        raise InputError(f"is a {scan_type!r} of shape {stored.shape}, not an image stack; give a stack")
    parts, axes = nxdata_parts(group)
    # pystxmcontrol 2.1 keeps the readings along the stage's path in the NXdata group, and the images in another.
    if "binned_values" in entry:
        stored, parts["y"], parts["x"] = (entry["binned_values"][name] for name in ("data", "sample_y", "sample_x"))
    elif "requested_values" in entry and entry["requested_values/sample_x"].size != stored.shape[2]:
        raise InputError("holds readings along the stage's path and no images; export them from pystxmcontrol")
    # A fluorescence detector's group lists its own energies.
    if "energy" not in parts or parts["energy"].size not in stored.shape:
        parts["energy"] = entry.get("instrument/monochromator/energy") or group["energy"]
    return read_cube(path, stored, parts, axes)


def _mean(image: Array) -> float:
    valid = image[np.isfinite(image)]
    return float(valid.mean()) if valid.size else np.nan

"""NXstxm, the NeXus format of scanning X-ray microscopes: an entry for each region and a group for each channel."""

from pathlib import Path

import h5py
import numpy as np

from ...data import Array, Floats, InputError
from .._shared import hdf5
from .._shared.disk import DiskStack
from ._contents import I0_CHANNEL, RING_CHANNEL, Contents, first_detector, index_of, say_choice

AXES = ("energy", "sample_y", "sample_x")


def stxm_entries(file: h5py.File) -> list[str]:
    return [name for name, entry in _groups(file, "NXentry").items() if hdf5.text(entry.get("definition")) == "NXstxm"]


def read_nxstxm(path: Path, file: h5py.File, channel: str | int | None, region: str | int | None) -> Contents:
    regions = stxm_entries(file)
    place = index_of(regions, region, "region")
    detectors, monitors = (_groups(file[regions[place]], nx_class) for nx_class in ("NXdata", "NXmonitor"))
    names = list(detectors)
    chosen = index_of(names, channel, "channel", first_detector(names))
    group = detectors.pop(names[chosen])
    stored = _signal(group)
    scan_type = hdf5.text(group.get("stxm_scan_type", "scan"))
    if stored.ndim != 3 or not (scan_type == "scan" or "stack" in scan_type):
        raise InputError(f"is a {scan_type!r} of shape {stored.shape}, not an image stack; give a stack")
    axes = _axes(group)
    data = DiskStack.of(path, stored, axes)
    alike = {name: _signal(other) for name, other in (detectors | monitors).items()}
    others = {name: DiskStack.of(path, d, axes) for name, d in alike.items() if getattr(d, "shape", 0) == stored.shape}
    ring = next((name for name in others if RING_CHANNEL.fullmatch(name) or hdf5.units(alike[name]) == "mA"), None)
    # "control" is the ring current at most beamlines, so it is I0 only if it says that it counts photons.
    counted = [name for name in others if name == "control" and hdf5.units(alike[name]) == "counts"]
    i0 = next((name for name in [*filter(I0_CHANNEL.fullmatch, others), *counted] if name != ring), None)
    return Contents(
        data,
        hdf5.energies(group[_energy_name(group)]),
        hdf5.stated_signal(stored),
        y_um=hdf5.positions(group.get("sample_y")),
        x_um=hdf5.positions(group.get("sample_x")),
        dwell_s=_dwell_s(group),
        i0=None if i0 is None else np.asarray(others[i0]),
        ring_current_ma=None if ring is None else np.array([_mean(others[ring][n][:]) for n in range(len(data))]),
        channels={name: images for name, images in others.items() if name in detectors and name not in (i0, ring)},
        notes=(*say_choice(regions, place, "region"), *say_choice(names, chosen, "channel")),
    )


def _groups(parent: h5py.Group, nx_class: str) -> dict[str, h5py.Group]:
    groups = {name: group for name, group in parent.items() if isinstance(group, h5py.Group)}
    return {name: group for name, group in groups.items() if hdf5.text(group.attrs.get("NX_class")) == nx_class}


def _signal(group: h5py.Group) -> h5py.Dataset:
    return group.get(hdf5.text(group.attrs.get("signal", "data")))


def _energy_name(group: h5py.Group) -> str:
    return "energy" if "energy" in group else "photon_energy"


def _axes(group: h5py.Group) -> tuple[int, ...]:
    """Return where energy, y and x are. Early files number each axis from 1 instead of listing them."""
    names = (_energy_name(group), *AXES[1:])
    if "axes" in group.attrs:
        return tuple(map(hdf5.texts(group.attrs["axes"]).index, names))
    return tuple(int(hdf5.text(group[name].attrs.get("axis", n + 1))) - 1 for n, name in enumerate(names))


def _dwell_s(group: h5py.Group) -> Floats | None:
    if "count_time" not in group:
        return None
    return hdf5.vector(group["count_time"]) * (1e-3 if hdf5.units(group["count_time"]) == "ms" else 1)


def _mean(image: Array) -> float:
    valid = image[np.isfinite(image)]
    return float(valid.mean()) if valid.size else np.nan

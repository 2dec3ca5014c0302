"""Fluorescence maps of the elements, as PyXRF and XRF-Maps fit them: a folder with an HDF5 file for each energy."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from ...data import Array, Floats, InputError
from .._shared import hdf5
from .._shared.guard import FileError, check_size, reading
from .._shared.units import to_ev
from ._choice import Choice, Quantity, choose
from ._contents import I0_CHANNEL, Contents
from ._names import files_of

# Each is where the maps are, where their names are, and the axis that the names label. The first in a file is read.
_ELEMENTS = (
    *((f"xrfmap/detsum/xrf_{kind}", f"xrfmap/detsum/xrf_{kind}_name", 0) for kind in ("fit", "roi")),
    *(
        (f"MAPS/XRF_Analyzed/{kind}/Counts_Per_Sec", f"MAPS/XRF_Analyzed/{kind}/Channel_Names", 0)
        for kind in ("Fitted", "NNLS", "SVD", "ROI")
    ),
    *((f"MAPS/XRF_{kind}", "MAPS/channel_names", 0) for kind in ("fits", "roi_plus", "roi")),
)
_SCALERS = (
    ("xrfmap/scalers/val", "xrfmap/scalers/name", 2),
    ("MAPS/Scalers/Values", "MAPS/Scalers/Names", 0),
    ("MAPS/scalers", "MAPS/scaler_names", 0),
)
_POSITIONS = (("xrfmap/positions/pos", "xrfmap/positions/name", 0),)
_STAGE_UNITS = {"HXN": "um", "XFM": "mm", "TES": "mm"}

_LINE = re.compile(r"([A-Z][a-z]?)(?:_([KLMklm])(?:[ab]\d?)?)?")  # Fe, Fe_K, Pt_L or Fe_ka1, and no pile-up.
_MONO_PV = re.compile(r"BraggE(Rdbk)?AO|mono.*energy", re.IGNORECASE)
_EDGE_MARGIN_EV = 30


class _Maps(NamedTuple):
    """One file. `energies` has every value that may be the monochromator's, by name."""

    lines: dict[str, Array]
    scalers: dict[str, Array]
    energies: dict[str, float]
    y: Quantity | None
    x: Quantity | None

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.lines.values())).shape


def is_element_maps(file: h5py.File) -> bool:
    return "xrfmap" in file or "MAPS" in file


def refuse_one_energy(path: Path, file: h5py.File) -> Contents:
    raise InputError("holds the fluorescence at one energy; give the folder that has such a file for each energy")


def read_element_maps(folder: Path, channel: Choice, listed_ev: Callable[[], Floats | None]) -> Contents:
    """Read the line whose edge the energies cross. The other elements become channels."""
    found, faults, others = _read_files(folder)
    scans = list(found.values())
    varying = [name for name in scans[0].energies if len({scan.energies.get(name, 0) for scan in scans}) > 1]
    source = next((name for name in varying if all(name in scan.energies for scan in scans)), None)
    if faults and not source:  # A list is paired with the files by their order, so none may be missing.
        raise FileError(faults[0])
    own_ev = to_ev([scan.energies[source] for scan in scans]) if source else None
    energy_ev = listed_ev() if own_ev is None else own_ev
    if energy_ev is None:
        raise InputError("its files hold no energy that varies; give a list with one per file (--stack-energies)")

    every = [scan.scalers | scan.lines for scan in scans]
    shared = [name for name in [*scans[0].lines, *scans[0].scalers] if all(name in maps for maps in every)]
    lines = [name for name in shared if name in scans[0].lines and _edges_ev(name)]
    low, high = energy_ev.min() - _EDGE_MARGIN_EV, energy_ev.max()
    crossed = [name for name in lines if any(low <= edge_ev <= high for edge_ev in _edges_ev(name))]
    name, notes = choose(list(dict.fromkeys(shared)), channel, "channel", crossed)
    monitor = next((other for other in filter(I0_CHANNEL.fullmatch, shared) if other != name), None)
    check_size((len(lines) + 2, len(scans), *scans[0].shape), np.float32)
    stacks = {key: np.array([maps[key] for maps in every]) for key in (name, *lines, monitor) if key}
    names = tuple(file.stem for file in found)
    return Contents(
        stacks.pop(name),
        own_ev,
        "fluorescence" if name in scans[0].lines else None,
        scans[0].y,
        scans[0].x,
        i0=stacks.pop(monitor) if monitor else None,
        channels=stacks,
        notes=(
            f"Read {len(names)} files, from {names[0]} to {names[-1]}"
            + f", at the energies in {source}" * bool(source)
            + ".",
            *(f"Left out {fault}." for fault in faults),
            *(f"Left out {other}, which holds no element maps." for other in others),
            *notes,
            f"I0 is the scaler {monitor}." if monitor else "No scaler is known as I0, so the beam is not divided out.",
        ),
        image_names=names,
    )


def _read_files(folder: Path) -> tuple[dict[Path, _Maps], list[str], list[str]]:
    """Return the maps that have the commonest size, what is wrong with the other maps, and the files of other kinds."""
    found, faults, others = {}, [], []
    for path in files_of(folder, hdf5.SUFFIXES):
        try:
            with reading(path, "file of element maps"):
                hdf5.check_strings(path)
                with h5py.File(path) as file:
                    if is_element_maps(file):
                        found[path] = _read_file(file)
                    else:
                        others.append(path.name)
        except FileError as error:
            faults.append(str(error))
    if not found:
        other = InputError("holds HDF5 files, but no PyXRF or XRF-Maps element maps; give the stack's own file")
        raise FileError(faults[0]) if faults else other
    [(shape, _)] = Counter(maps.shape for maps in found.values()).most_common(1)
    for path in [path for path, maps in found.items() if maps.shape != shape]:
        faults.append(f"{path}: has maps of shape {found.pop(path).shape}, and the other files {shape}")
    return found, faults, others


def _read_file(file: h5py.File) -> _Maps:
    if not (lines := _named_maps(file, _ELEMENTS)):
        raise InputError("holds spectra but no element maps; fit it in PyXRF or XRF-Maps first")
    if "xrfmap" in file:
        about = file["xrfmap/scan_metadata"].attrs if "xrfmap/scan_metadata" in file else {}
        energies = {name: about[name] for name in ["instrument_mono_incident_energy"] if name in about}
        unit = _STAGE_UNITS.get(hdf5.text(about.get("scan_instrument_id")).upper(), "")
        unit = hdf5.text(about.get("param_fast_axis_units", unit))
        positions = [_named_maps(file, _POSITIONS).get(f"{axis}_pos") for axis in "yx"]
        # Where y was the fast axis, the rows run along y, and the images are shown as they were scanned.
        if all(at is not None for at in positions) and np.ptp(np.array(positions)[:, 0], axis=1).argmax() == 0:
            positions.reverse()
    else:
        energies, unit = _process_variables(file), ""
        axes = [file.get(f"MAPS/Scan/{axis}_axis") or file.get(f"MAPS/{axis}_axis") for axis in "yx"]
        positions = [axis and hdf5.vector(axis) for axis in axes]
    y, x = (None if at is None else Quantity(at.astype(float), unit, ("um", "mm")) for at in positions)
    return _Maps(lines, _named_maps(file, _SCALERS), {name: float(value) for name, value in energies.items()}, y, x)


def _named_maps(file: h5py.File, places: tuple[tuple[str, str, int], ...]) -> dict[str, Array]:
    for values, names, axis in places:
        if values in file:
            maps = np.moveaxis(hdf5.load(file[values]), axis, 0)
            return dict(zip(map(str.strip, hdf5.texts(file[names])), maps, strict=False))
    return {}


def _process_variables(file: h5py.File) -> dict[str, str]:
    """Return the values of the monochromator's PVs, among those that XRF-Maps keeps."""
    if "MAPS/Scan/Extra_PVs" in file:
        names, values = (hdf5.texts(file["MAPS/Scan/Extra_PVs"][part]) for part in ("Names", "Values"))
    elif "MAPS/extra_pvs" in file:
        names, values, *_ = np.reshape(hdf5.texts(file["MAPS/extra_pvs"]), file["MAPS/extra_pvs"].shape).tolist()
    else:
        return {}
    pairs = zip(names, values, strict=True)
    return {name: value for name, value in pairs if _MONO_PV.search(name) and re.fullmatch(r"\s*\d+\.?\d*\s*", value)}


def _edges_ev(name: str) -> list[float]:
    """Return the edges that excite an emission line, or none if the name is not that of a line."""
    import xraydb

    if not (line := _LINE.fullmatch(name)):
        return []
    try:
        edges = xraydb.xray_edges(line[1])
    except ValueError:
        return []
    return [edge.energy for shell, edge in edges.items() if shell[0] == (line[2] or "K").upper()]

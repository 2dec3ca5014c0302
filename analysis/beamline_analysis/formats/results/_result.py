"""``result.h5``: a snapshot as a NeXus file, with what is needed to make it again."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...data import (
    Caveat,
    CompletedStack,
    ComponentMaps,
    Floats,
    InputError,
    Instrument,
    Library,
    Map,
    PhaseMaps,
    Response,
    Share,
    Snapshot,
)
from .._shared import hdf5
from .._shared.disk import DiskStack
from .._shared.guard import reading
from ..atomic import replacing
from ..stacks._result import FORMAT, FORMAT_VERSION, is_result, stored_pixel_um
from ._provenance import Provenance

_LOADED_BYTES = 500_000_000  # A larger stack stays on disk.
_LCF_ARRAYS = (
    *("present", "weights", "uncertainty", "dominant", "thickness"),
    *("residual", "chi_square", "unexplained", "background", "basis"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Snapshot):
    """A snapshot from a result file, with the record of what made it."""

    provenance: Provenance


def write_result(
    path: str | Path,
    snapshot: Snapshot,
    *,
    uid: str | None = None,
    inputs: Iterable[str | Path] = (),
    started_at: float | None = None,
) -> None:
    """Write a snapshot, holding one image in memory at a time.

    Parameters
    ----------
    path : path
    snapshot : Snapshot
    uid : str, optional
        The run that the frames came from.
    inputs : paths
        The files and folders that it was made from, whose SHA-256 checksums are recorded.
    started_at : float, optional
        The Unix time at which the scan began.
    """
    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs.update(NX_class="NXroot", default="entry", format=FORMAT, format_version=FORMAT_VERSION)
        entry = hdf5.add_group(file, "entry", "NXentry", default="stack")
        _write_stack(entry, snapshot)
        _write_process(entry, snapshot, replace(Provenance.now(snapshot.options, uid, inputs), started_at=started_at))
        group = hdf5.add_group(entry, "instrument", "NXcollection")
        group.update(vars(snapshot.instrument.response), additive=snapshot.instrument.additive)
        if snapshot.instrument.row_gain is not None:
            group["row_gain"] = snapshot.instrument.row_gain
        if library := snapshot.library:
            group = hdf5.add_group(entry, "library", "NXdata", signal="spectra", axes=[".", "energy"])
            hdf5.add_texts(group, "name", library.names)
            hdf5.add_texts(group, "notes", library.notes)
            hdf5.add(group, "energy", library.energy_ev, "eV")
            group["spectra"] = library.spectra
            group.update(groups=json.dumps(library.groups), materials=json.dumps(library.materials))
        if lcf := snapshot.lcf:
            group = hdf5.add_group(entry, "lcf", "NXdata", signal="weights")
            hdf5.add_texts(group, "phase", lcf.phases)
            hdf5.add(group, "offset", lcf.offset_ev, "eV")
            hdf5.add_texts(group, "label", lcf.labels)
            if lcf.nm_per_weight is not None:
                hdf5.add(group, "nm_per_weight", lcf.nm_per_weight, "nm")
            group.update(composition=json.dumps(lcf.composition), upper_limits=json.dumps(lcf.upper_limits))
            names = (*_LCF_ARRAYS, "group", "method", "provisional")
            group.update({name: getattr(lcf, name) for name in names if f"lcf/{name}" not in snapshot.maps})
        if nnma := snapshot.nnma:
            group = hdf5.add_group(entry, "nnma", "NXdata", signal="maps")
            hdf5.add_texts(group, "name", nnma.names)
            group["spectra"] = nnma.spectra
        if completed := snapshot.completed:
            group = hdf5.add_group(entry, "completed", "NXdata", signal="maps")
            hdf5.add(group, "energy", completed.energy_ev, "eV")
            group["spectra"] = completed.spectra
        for place, named in snapshot.maps.items():
            if (parent := place.partition("/")[0]) not in entry:
                hdf5.add_group(entry, parent, "NXcollection")
            hdf5.add(entry, place, named.values, named.unit)
            entry[place].attrs["long_name"] = named.label
        described = {place: {**vars(named), "values": None} for place, named in snapshot.more_maps.items()}
        entry["process/more_maps"] = json.dumps(described)


def _write_stack(entry: h5py.Group, snapshot: Snapshot) -> None:
    shape = (len(snapshot.images), *(snapshot.images[0].shape if len(snapshot.images) else (0, 0)))
    group = hdf5.add_group(entry, "stack", "NXdata", signal="data", axes=["energy", "y", "x"])
    hdf5.add_images(group, snapshot.images, shape)
    hdf5.add(group, "energy", snapshot.energy_ev, "eV")
    hdf5.add(group, "shift", snapshot.shift_px, "pixel")
    hdf5.add_positions(group, "yx", shape[1:], snapshot.pixel_um, snapshot.origin_px)
    if snapshot.pixel_um:
        hdf5.add(group, "pixel_size", snapshot.pixel_um, "um")
    group.update(
        mean_spectrum=snapshot.mean_spectrum,
        masked_fraction=snapshot.masked_fraction,
        measured_signal=snapshot.signal,
        newest=snapshot.newest,
    )


def _write_process(entry: h5py.Group, snapshot: Snapshot, provenance: Provenance) -> None:
    group = provenance.write(entry)
    group["final"] = snapshot.final
    if snapshot.change is not None:
        group["change"] = snapshot.change
    hdf5.add_texts(group, "notes", snapshot.notes)
    hdf5.add_texts(group, "caveat_code", (caveat.code for caveat in snapshot.caveats))
    hdf5.add_texts(group, "caveat_message", (caveat.message for caveat in snapshot.caveats))


def read_result(path: str | Path) -> Result:
    """Read a result file back. The fitted models, which only steer a running scan, are not stored."""
    path = Path(path)
    with reading(path, "result file"):
        hdf5.check_strings(path)
    with reading(path, "result file"), h5py.File(path) as file:
        if not is_result(file):
            raise InputError("is not a result file; give a result.h5 that beamline-plugin wrote")
        entry = file["entry"]
        stack, process = entry["stack"], entry["process"]
        small = stack["data"].nbytes <= _LOADED_BYTES
        signal: Any = hdf5.text(stack["measured_signal"])
        codes: list[Any] = hdf5.texts(process["caveat_code"])
        provenance = Provenance.read(entry)
        return Result(
            provenance=provenance,
            energy_ev=hdf5.vector(stack["energy"]),
            images=list(hdf5.load(stack["data"])) if small else _StoredImages(DiskStack.of(path, stack["data"])),
            shift_px=hdf5.load(stack["shift"]),
            newest=int(hdf5.load(stack["newest"])),
            signal=signal,
            pixel_um=stored_pixel_um(stack),
            mean_spectrum=hdf5.load(stack["mean_spectrum"]),
            masked_fraction=float(hdf5.load(stack["masked_fraction"])),
            library=read_stored_library(entry),
            options=provenance.options,
            lcf=_read_lcf(entry["lcf"]) if "lcf" in entry else None,
            nnma=_read_nnma(entry["nnma"]) if "nnma" in entry else None,
            completed=_read_completed(entry["completed"]) if "completed" in entry else None,
            more_maps={
                place: _read_map(entry[place], **fields) for place, fields in _json(process, "more_maps").items()
            },
            instrument=_read_instrument(entry["instrument"]) if "instrument" in entry else Instrument(),
            change=float(hdf5.load(process["change"])) if "change" in process else None,
            caveats=tuple(map(Caveat, codes, hdf5.texts(process["caveat_message"]))),
            notes=tuple(hdf5.texts(process["notes"])),
            final=bool(hdf5.load(process["final"])),
        )


def read_stored_library(entry: h5py.Group) -> Library | None:
    if (group := entry.get("library")) is None:
        return None
    names, notes = (tuple(hdf5.texts(group[name])) for name in ("name", "notes"))
    described = _json(group, "groups"), _json(group, "materials")
    return Library(names, hdf5.vector(group["energy"]), hdf5.load(group["spectra"]), notes, *described)


def _read_map(dataset: h5py.Dataset, values: None, layers: list[str], **fields: Any) -> Map:
    return Map(hdf5.load(dataset), layers=tuple(layers), **fields)


def _json(group: h5py.Group, name: str) -> Any:
    return json.loads(hdf5.text(group.get(name, "{}")))


def _read_instrument(group: h5py.Group) -> Instrument:
    response = Response(*(float(hdf5.load(group[name])) for name in ("stray", "bend")))
    row_gain = hdf5.load(group["row_gain"]) if "row_gain" in group else None
    return Instrument(response, row_gain, bool(hdf5.load(group["additive"])))


def _read_lcf(group: h5py.Group) -> PhaseMaps:
    arrays: dict[str, Any] = {name: hdf5.load(group[name]) for name in _LCF_ARRAYS}
    if "group" in group:  # Version 1 has no groups, and neither what `_json` reads nor an instrument.
        arrays |= {"group": hdf5.load(group["group"]), "labels": tuple(hdf5.texts(group["label"]))}
    return PhaseMaps(
        phases=tuple(hdf5.texts(group["phase"])),
        offset_ev=float(hdf5.load(group["offset"])),
        method=hdf5.text(group["method"]),
        provisional=bool(hdf5.load(group["provisional"])),
        composition={name: Share(*share) for name, share in _json(group, "composition").items()},
        upper_limits=_json(group, "upper_limits"),
        nm_per_weight=hdf5.load(group["nm_per_weight"]) if "nm_per_weight" in group else None,
        **arrays,
    )


def _read_nnma(group: h5py.Group) -> ComponentMaps:
    return ComponentMaps(tuple(hdf5.texts(group["name"])), hdf5.load(group["spectra"]), hdf5.load(group["maps"]))


def _read_completed(group: h5py.Group) -> CompletedStack:
    return CompletedStack(*(hdf5.load(group[name]) for name in ("energy", "spectra", "maps")))


class _StoredImages(Sequence[Floats]):
    def __init__(self, stack: DiskStack) -> None:
        self._stack = stack

    def __len__(self) -> int:
        return len(self._stack)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[n] for n in range(len(self))[index]]
        return np.asarray(self._stack[index])

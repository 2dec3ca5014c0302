"""A snapshot's stack, maps and spectra, in the formats that other programs open."""

import filecmp
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from ...data import Array, Floats, InputError, Map, PhaseMaps, Snapshot
from ..spectra._energies import energy_list_beside, write_energies
from ..spectra._writers import name_edge, write_csv, write_xdi
from ..stacks._tiff import write_tiff
from ._hdf5_stacks import write_exchange, write_nxstxm
from ._provenance import Provenance
from ._result import Result
from ._tables import write_table


def export(snapshot: Snapshot, folder: str | Path, kinds: Iterable[str]) -> list[Path]:
    """Write a snapshot into `folder`, with ``provenance.json``, and return the files.

    If that would change a file that is there already, nothing is written.

    Parameters
    ----------
    snapshot : Snapshot
        One from `read_result` also knows its run and its input files.
    folder : path
    kinds : iterable of str
        "nxstxm", "exchange" or "tiff" for the registered absorbance, "maps" for a float TIFF of each map, and
        "csv" or "xdi" for the mean and component spectra. "csv" also writes the library and the composition.
    """
    kinds = list(dict.fromkeys([kinds] if isinstance(kinds, str) else kinds))
    for kind in kinds:
        if kind not in _WRITERS:
            raise InputError(f"cannot export {kind!r}; choose from {', '.join(_WRITERS)}")
    if kinds and not len(snapshot.images):
        raise InputError("the result has no frames to export; measure at least one full image")
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    made = snapshot.provenance if isinstance(snapshot, Result) else Provenance.now(snapshot.options)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as name:
        scratch = Path(name)
        written = [path for kind in kinds for path in _WRITERS[kind](snapshot, scratch, made)]
        (record := scratch / "provenance.json").write_text(made.to_json(), encoding="utf-8")
        targets = {path: folder / path.relative_to(scratch) for path in (*written, record)}
        for path, target in targets.items():
            if target.exists() and not filecmp.cmp(path, target, shallow=False):
                raise InputError(f"{target} exists and holds something else; export to another folder, or remove it")
        for path, target in targets.items():
            target.parent.mkdir(exist_ok=True)
            path.replace(target)
    return list(targets.values())


def _tiff(snapshot: Snapshot, folder: Path, made: Provenance) -> Iterator[Path]:
    shape = (len(snapshot.images), *snapshot.images[0].shape)
    path = folder / "stack_absorbance.tiff"
    write_tiff(path, snapshot.images, shape, snapshot.pixel_um, signal="absorbance", Info=_info(made))
    write_energies(energy_list_beside(path), snapshot.energy_ev)
    yield from (path, energy_list_beside(path))


def _maps(snapshot: Snapshot, folder: Path, made: Provenance) -> Iterator[Path]:
    maps = snapshot.maps
    if lcf := snapshot.lcf:  # Fractions follow from the weights, so no result stores them.
        maps["lcf/fraction"] = Map(lcf.fractions, "Fraction", axis="phase", layers=lcf.phases)
    for place, named in maps.items():
        stem = named.stem or place.rpartition("/")[2]
        for index, (layer, image) in enumerate(named.images()):
            path = folder / "maps" / f"{_stem(stem, index, layer) if named.axis else stem}.tiff"
            write_tiff(path, [image], image.shape, snapshot.pixel_um, Info=_info(made))
            yield path


def _csv(snapshot: Snapshot, folder: Path, made: Provenance) -> Iterator[Path]:
    write_csv(path := folder / "spectra.csv", snapshot.energy_ev, _measured_spectra(snapshot))
    yield path
    if library := snapshot.library:
        references = dict(zip(library.names, library.spectra, strict=True))
        write_csv(path := folder / "library.csv", library.energy_ev, references)
        yield path
    if lcf := snapshot.lcf:
        write_table(path := folder / "composition.csv", _composition(lcf))
        yield path


def _composition(lcf: PhaseMaps) -> dict[str, Array]:
    by_phase = lcf.shares()
    areas = {lcf.labels[leader]: by_phase[lcf.phases[leader]] for leader in lcf.leaders}
    # A fit to noise names no phase.
    labels = list(lcf.composition) if any(areas.values()) else []
    share, error = np.reshape([lcf.composition[label] for label in labels], (-1, 2)).T
    area = np.array([areas[label] for label in labels])
    return {"phase": np.array(labels, str), "share_of_material": share, "error": error, "share_of_area": area}


def _xdi(snapshot: Snapshot, folder: Path, made: Provenance) -> Iterator[Path]:
    # XDI requires the element and the edge, which only the energies tell.
    element, edge = name_edge(snapshot.energy_ev, snapshot.mean_spectrum)
    fields = {
        "Element.symbol": element,
        "Element.edge": edge,
        **{f"Process.{key}": value for key, value in made.fields().items()},
    }
    column = "mufluor" if snapshot.signal == "fluorescence" else "mutrans"
    for index, (name, values) in enumerate(_measured_spectra(snapshot).items()):
        path = folder / "spectra" / f"{_stem('component', index - 1, name) if index else name}.xdi"
        write_xdi(path, snapshot.energy_ev, values, column, {**fields, "Sample.name": name})
        yield path


def _info(made: Provenance) -> str:
    """Return the text that ImageJ shows under Show Info."""
    return "".join(f"{key} = {value}\n" for key, value in made.fields().items())


def _measured_spectra(snapshot: Snapshot) -> dict[str, Floats]:
    spectra = {"mean": snapshot.mean_spectrum}
    if nnma := snapshot.nnma:
        for index, (name, values) in enumerate(zip(nnma.names, nnma.spectra, strict=True)):
            spectra[f"{name} ({index})" if name in spectra else name] = values
    return spectra


def _stem(prefix: str, index: int, name: str) -> str:
    """Return a file name that is safe on any system, and unique through its number."""
    return f"{prefix}_{index:02d}_" + re.sub(r"[^\w()+-]+", "_", name)[:50]


_WRITERS: dict[str, Callable[[Snapshot, Path, Provenance], Iterator[Path]]] = {
    "nxstxm": write_nxstxm,
    "exchange": write_exchange,
    "tiff": _tiff,
    "maps": _maps,
    "csv": _csv,
    "xdi": _xdi,
}
EXPORT_KINDS = tuple(_WRITERS)

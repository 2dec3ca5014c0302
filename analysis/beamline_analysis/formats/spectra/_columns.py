"""Reference spectra in columns of text: one spectrum, a raw scan, or a table of references."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...data import Floats, InputError
from .._shared.guard import read_text
from .._shared.table import NOT_THE_BEAM, NotATableError, Table, parse_table, read_table
from ._axis import ANGLE, scan_ev
from ._channels import ABSOLUTE, FEW_POINTS, Channel, choose_channel, doubt, edge_clarity, role, scale_of
from ._formulas import Formula, NoSuchColumnError, key, listing, spell
from ._measured import is_ours, measured_references
from ._references import SOFT_EV, Spectrum, Unread
from ._writers import from_text

_INDEX = ("", "index", "id", "no", "no.", "point", "row")
_UNCERTAINTY = re.compile(r"(.*?)[\W_]*(err(ors?)?|sd|std(dev|err)?|stdev|sigma|uncertainty)\W*", re.IGNORECASE)
_SWEEP_POINTS, _SWEEP_TOLERANCE = 10, 0.02  # The tolerance is a share of the spectrum's height.
_NOT_ABSORPTION = re.compile(r"(?im)^#.*(output_filetype:|saving .* as ).*(chi\(|deriv)")
_SAME_EV = 0.5
_STORED = ("normalised", "absorption")
# Keys of labels that no reference has, and of those that only a reference without an edge has not.
_COUNTER = re.compile(
    r"(ch(an(nel)?)?|det(ector)?|roi|mca|sca|adc|vfc|ic|ion|counter|diode)_?\d+|i_?[tf1]|[tp][ef]y"
    r"|trans(mission)?|fluo(r|rescence)?"
)
_BOOKKEEPING = re.compile(r"time|clock|epoch|dwell|gain|current|temp|theta|angle|energ|(^|_)(sec|ring|mono|gap)")


@dataclass(frozen=True)
class Request:
    """What the user asked of the files, and what there is to tell them."""

    names: Sequence[str] = ()
    formulas: Sequence[Formula] = ()
    notes: list[str] = field(default_factory=list)
    used: set[Formula] = field(default_factory=set)
    misfits: dict[Formula, str] = field(default_factory=dict)


def read_columns(path: Path, request: Request) -> Sequence[Spectrum | Unread]:
    """Read the one spectrum of a file, named after it, or a spectrum from each labelled column."""
    return _spectra(read_table(path), path, path.stem, request)


def is_spec(path: Path) -> bool:
    text = read_text(path)
    return "\n#L " in text and bool(re.search(r"(?m)^#S +\d", text))


def read_spec(path: Path, request: Request) -> Iterator[Spectrum | Unread]:
    """Read each scan of a SPEC file. silx is not used, since it reads 7O01 as 701, 11,5 as 115 and nan as 0."""
    first_line, parts = 1, re.split(r"(?m)^(?=#S +\d)", read_text(path))
    several = len(parts) > 2
    for scan in parts:
        if number := re.match(r"#S +(\d+)", scan):
            name = f"{path.stem} #{number[1]}" if several else path.stem
            # Remarks may follow the labels, and a detector's spectra, on continued lines, may follow each row.
            text = re.sub(r"(?m)^(#(?!L )|@)(.*\\\n)*.*", lambda match: "\n" * match[0].count("\n"), scan)
            try:
                table = parse_table(text, first_line=first_line)
                yield from _spectra(
                    replace(table, header=parts[0] + scan.partition("\n#L ")[0]), path, name, request, scan=several
                )
            except InputError as error:
                yield Unread(name, str(error))
        first_line += scan.count("\n")


def _spectra(table: Table, path: Path, name: str, request: Request, scan: bool = False) -> Sequence[Spectrum | Unread]:
    width = table.values.shape[1]
    if width < 2:
        raise NotATableError("has one column, like an energy list; a reference needs energy and absorption")
    table = _with_sure_labels(table)
    labels = table.labels or ("",) * width
    if _NOT_ABSORPTION.search(table.header) or labels[0].lower() in ("k", "r"):
        raise NotATableError("holds a derivative or EXAFS; export the normalised absorption instead")
    final = path.suffix.lower() == ".nor" or bool(re.search(r"(?i)output_filetype:.*normalized", table.header))
    if by_formula := _by_formula(table, path, request):
        energy, energy_ev, channel = by_formula
    else:
        energy, energy_ev = _energies(table, scan)
        columns = [(label, table.values[:, index]) for index, label in enumerate(labels) if index != energy]
        if is_ours(labels):
            return measured_references(energy_ev, [(from_text(label), values) for label, values in columns])
        if width == 2:
            channel = _lone_channel(*columns[0])._replace(formula="")
        elif scan or _is_one_spectrum(table, [label for label, _ in columns]):
            channel = choose_channel(table, energy_ev)
        else:
            return _references(table, energy_ev, columns, path, request, final)
    _check_sweeps(energy_ev, channel.values)
    if energy is not None and (rival := _rival_energy(table, energy, energy_ev)):
        request.notes.append(f"Took {spell(table, energy)} as the energy of {name}; {rival}.")
    if missing := np.count_nonzero(~np.isfinite(channel.values)):
        request.notes.append(f"Skipped the points of {name} that are empty, infinite or without beam: {missing}.")
    scale = channel.scale or ("final" if final else None)
    return [Spectrum(name, energy_ev, channel.values, scale, channel=channel.formula)]


def _with_sure_labels(table: Table) -> Table:
    """Of more labels than columns, trust those up to the absorption, if only the energy or the angle precedes it."""
    for index, label in enumerate(table.surplus[: len(table.places)]):
        if index and role(label)[0] in _STORED and sum(role(other) == role(label) for other in table.surplus) == 1:
            return replace(table, labels=(*table.surplus[: index + 1], *[""] * len(table.places))[: len(table.places)])
        if not re.match(r"(?i)e\b|energ|theta|angle", label):
            break
    return table


def _energies(table: Table, scan: bool = False) -> tuple[int, Floats]:
    """Return which column is the energy, or else the angle that was reached, or else the first; and its energies."""
    angles = [index for index, label in enumerate(table.labels) if ANGLE.match(label)]
    reached = [index for index in angles if not NOT_THE_BEAM.search(key(table.labels[index]))]
    index = next(index for index in (table.energy_column, *reached, *angles, 0) if index is not None)
    label = table.labels[index] if table.labels else ""
    if scan and table.energy_column is None and not angles:
        raise InputError(f"scans {label!r}, not the energy; if it is the energy, give it in --columns 'ENERGY,MU'")
    try:
        return index, scan_ev(table.values[:, index], label, table.header)
    except InputError as error:
        if table.energy_column is not None or angles or len(table.places) == 2:
            raise
        raise InputError(
            "has no column labelled as the energy, and the first holds none; "
            f"give the energy and the absorption in --columns, such as 'col2,ln(col3/col4)', from {listing(table)}"
        ) from error


def _rival_energy(table: Table, energy: int, energy_ev: Floats) -> str | None:
    """Describe another column that may as well be the beam's energy, such as an encoder's beside a motor's."""
    for index, label in enumerate(table.labels or ("",) * len(table.places)):
        apart_ev = min(np.abs(unit * table.values[:, index] - energy_ev).max() for unit in (1, 1000))
        if index != energy and _SAME_EV < apart_ev < np.ptp(energy_ev) / 20 and not NOT_THE_BEAM.search(key(label)):
            return f"{spell(table, index)} differs from it by up to {apart_ev:.1f} eV"
    return None


def _by_formula(table: Table, path: Path, request: Request) -> tuple[int | None, Floats, Channel] | None:
    """Apply the formula given for this file, or else the first for any file whose columns this one has."""
    own = [formula for formula in request.formulas if formula.files and formula.names(path)]
    for formula in own[:1] or [formula for formula in request.formulas if not formula.files]:
        try:
            values, label = formula.apply(table, formula.absorption)
        except NoSuchColumnError as error:
            request.misfits.setdefault(formula, f"{path}: {error}")
            if own:
                raise
            continue
        request.used.add(formula)
        if formula.energy is None:
            energy, energy_ev = _energies(table)
        else:
            given, energy_label = formula.apply(table, formula.energy)
            energy, energy_ev = None, scan_ev(given, energy_label or "", table.header)
        channel = Channel("", values, "raw") if label is None else _lone_channel(label, values)
        return energy, energy_ev, channel._replace(formula=formula.text)
    return None


def _lone_channel(label: str, values: Floats) -> Channel:
    if key(label) in ("i0", "io", "izero", "monitor"):
        raise NotATableError(f"holds {label!r}, the incident beam; a reference needs the absorption")
    return Channel(label, values, scale_of(label))


def _is_one_spectrum(table: Table, labels: list[str]) -> bool:
    """Return whether the labels say that the columns describe one spectrum, as opposed to one each."""
    roles = [role(label)[0] for label in labels]
    stored = [label for label, found in zip(labels, roles, strict=True) if found in _STORED]
    if repeated := [label for label in stored if stored.count(label) > 1]:
        raise doubt(table, f"has {stored.count(repeated[0])} columns labelled {repeated[0]!r}, which name no reference")
    if "incident" in roles or roles.count("chamber") > 1:
        return True
    if not stored or len({key(label.partition("(")[0]) for label in stored}) < len(stored):
        return False  # Such as "mu (hematite)" and "mu (pyrite)".
    for label, found in zip(labels[: labels.index(stored[0])], roles, strict=False):
        if not found and not _BOOKKEEPING.search(key(label)):
            raise doubt(table, f"has the columns {label!r} and {stored[0]!r}, so it could be one spectrum or several")
    return True


def _references(
    table: Table, energy_ev: Floats, columns: list[tuple[str, Floats]], path: Path, request: Request, final: bool
) -> list[Spectrum]:
    if not table.labels:
        named = f"{len(table.surplus)} labels in its last line" if table.surplus else "no line that names each"
        raise doubt(table, f"has {len(table.places)} columns but {named}, as 'energy,A,B' would for two references")
    columns = [(label, v) for label, v in columns if not (label.lower() in _INDEX and (np.diff(v) == 1).all())]
    errors = _uncertainties([label for label, _ in columns])
    columns = [(from_text(label), values) for label, values in columns if label not in errors]
    spectra = []
    for label, values in columns:
        if not label or "\ufffd" in label:
            raise InputError(f"a column's name, {label!r}, is empty or not UTF-8; name it and save the file as UTF-8")
        valid = values[np.isfinite(values)]
        in_order = valid.size > 2 and abs(np.sign(np.diff(valid)).sum()) == valid.size - 1
        near = in_order and any(abs(np.median(valid) * unit / np.median(energy_ev) - 1) < 0.1 for unit in (1, 1000))
        if re.match(r"(?i)energy\b", label) or near:
            raise doubt(table, f"has a second energy column, {label!r}, so it is no table of references")
        _check_sweeps(energy_ev, values)
        spectra.append(Spectrum(label, energy_ev, values, "final" if final or ABSOLUTE.search(label) else None))
    if not any(spectrum.name in request.names for spectrum in spectra) and (counter := _counter(spectra)):
        raise doubt(table, f"looks like a raw scan, since {counter.name!r} is no absorption spectrum")
    for what, found in {
        "Left out the columns of {} that hold no numbers": ", ".join(filter(None, table.left_out)),
        "Skipped the empty or infinite cells of {}": np.count_nonzero(~np.isfinite(table.values)),
        "Left out the columns of {} that hold uncertainties": ", ".join(errors),
    }.items():
        request.notes.extend([f"{what.format(path.name)}: {found}."] if found else [])
    return spectra


def _counter(spectra: list[Spectrum]) -> Spectrum | None:
    """Return a column that gives the table away as a raw scan. A soft X-ray reference may well lack an edge."""
    unsure = [one for one in spectra if one.scale != "final"]
    flat = [one for one in unsure if one.values.size >= FEW_POINTS and not edge_clarity(one.energy_ev, one.values)]
    half = 2 * len(flat) >= len(spectra)
    signs = (
        *(one for one in unsure if _COUNTER.fullmatch(key(one.name))),
        *(one for one in flat if _BOOKKEEPING.search(key(one.name)) or not 1e-4 < (abs(one.values).max() or 1) < 100),
        *(one for one in flat if half and (one.energy_ev[0] > SOFT_EV or edge_clarity(one.energy_ev, -one.values))),
    )
    return next(iter(signs), None)


def _uncertainties(labels: list[str]) -> list[str]:
    """Return labels such as "error", or "Pyrite std" beside "Pyrite". Alone, that one is a standard."""
    return [label for label in labels[1:] if (match := _UNCERTAINTY.fullmatch(label)) and match[1] in ("", *labels)]


def _check_sweeps(energy_ev: Floats, values: Floats) -> None:
    """Refuse different spectra that follow each other in the same columns, and would be averaged as repeats."""
    rows = np.column_stack([energy_ev, values])[np.isfinite(values)]
    if len(rows) < 2 * _SWEEP_POINTS:
        return
    rows = rows if np.median(np.diff(rows[:, 0])) >= 0 else rows[::-1]
    span_ev, height = np.ptp(rows, axis=0)
    runs = np.split(rows, np.flatnonzero(np.diff(rows[:, 0]) < 0) + 1)
    sweeps = [run.T for run in runs if len(run) >= _SWEEP_POINTS and np.ptp(run[:, 0]) > span_ev / 2]
    for sweep_ev, sweep in sweeps[1:]:
        first = np.interp(sweep_ev, sweeps[0][0], sweeps[0][1], np.nan, np.nan)
        if (np.abs(sweep - first) > _SWEEP_TOLERANCE * height).any():
            raise InputError(
                f"holds {len(sweeps)} different spectra, one below the other; "
                "give each a file or a column of its own, or merge them if they are repeats"
            )

"""The options that several commands share, and the values that they stand for."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import beamline_plugin as plugin
from beamline_analysis import data, formats, selection
from beamline_analysis.data import FITS, AnalysisOptions, Box, InputError

DEFAULT_ENERGIES = 16
NO_GROUPS = "none"
IN_MEMORY_BYTES = 1 << 30

CatalogOption = Annotated[
    str, Option(metavar="FOLDER|URI", envvar="BEAMLINE_PLUGIN_CATALOG", help="The Tiled catalog of scans.")
]
PickOption = Annotated[list[str] | None, Option(metavar="NAME", help="Use only this reference. Repeatable.")]
ColumnsOption = Annotated[
    list[str] | None,
    Option(
        metavar="[FILE=]FORMULA", help="The absorption in raw scans of references, such as 'ln(i0/it)'. Repeatable."
    ),
]
RootMapOption = Annotated[
    list[str] | None, Option(metavar="OLD=NEW", help="Where a folder of detectors' files is here. Repeatable.")
]
GroupOption = Annotated[
    list[str] | None, Option(metavar="NAME=A+B", help="Count these references as one phase, or `none`. Repeatable.")
]
ShiftOption = Annotated[
    list[str] | None, Option(metavar="NAME=EV", help="Move one reference up by this much. Repeatable.")
]
LayoutOption = Annotated[
    Path | None, Option(metavar="FILE.toml", help="A [layout] table, for scans that our plans did not take.")
]
SignalOption = Annotated[
    Literal["transmission", "fluorescence", "absorbance"] | None,
    Option(help="What the images are, where neither their source nor the data tells."),
]


@dataclass(frozen=True, kw_only=True)
class Choosing:
    """How to choose energies."""

    n_energies: Annotated[
        int | None, Option(metavar="N", help=f"Energies to take, anchors included.  [default: {DEFAULT_ENERGIES}]")
    ] = None
    candidates: Annotated[Path | None, Option(metavar="FILE", help="The energies of the full scan.")] = None
    force: Annotated[list[float] | None, Option(metavar="EV", help="Always take this energy. Repeatable.")] = None
    counts: Annotated[float, Option(metavar="N", help="Counts in a typical pixel, for `optimal`.")] = 1000.0

    def arguments(self, signal: str | None, seed: int | None, full_ev: Any = None) -> dict[str, Any]:
        """Return the keyword arguments that the functions of `beamline_analysis.selection` share."""
        counted: Any = None if signal == "absorbance" else signal
        return {
            "candidates": formats.read_energies(self.candidates) if self.candidates else full_ev,
            "forced": self.force or (),
            "seed": seed or 0,
            "noise": selection.Noise(self.counts, counted),
        }


def arranged(library: "data.Library", groups: list[str] | None, shifts: list[str] | None) -> "data.Library":
    """Return a library with what --group and --shift say."""
    named, each_ev = {}, {}
    if groups == [NO_GROUPS]:
        library, groups = replace(library, groups={}), None
    for text in groups or ():
        name, _, members = (part.strip() for part in text.partition("="))
        if not (name and members):
            raise InputError(
                f"--group is {text!r}; give a name and its references, such as 'Fe(III)=hematite+goethite'"
            )
        # A reference's own name may hold a plus sign, as "Fe2+ glass" does, so whole names are matched first.
        known = "|".join(map(re.escape, sorted(library.names, key=len, reverse=True)))
        named[name] = [member.strip() for member in re.findall(rf"\s*((?:{known})(?=\s*(?:\+|$))|[^+]+)", members)]
    for text in shifts or ():
        name, _, number = text.rpartition("=")
        try:
            each_ev[name.strip()] = float(number)
        except ValueError:
            raise InputError(f"--shift is {text!r}; give a reference and a number, such as hematite=0.5") from None
    return replace(library, groups=named or library.groups).shifted(each_ev=each_ev)


def _made_of(library: "data.Library", settings: list[str] | None) -> "data.Library":
    """Return a library with what --material says, having checked that each can give a thickness."""
    from beamline_analysis.measure.thickness import nm_per_weight

    materials = dict(library.materials)
    for text in settings or ():
        if not (match := re.fullmatch(r"(.+)=\s*([^=:]+?)\s*:\s*(\d+\.?\d*|\.\d+)\s*", text)):
            raise InputError(f"--material is {text!r}; give a reference, its formula and g/cm3, as hematite=Fe2O3:5.26")
        materials[match[1].strip()] = data.Material(match[2], float(match[3]))
    nm_per_weight(library := replace(library, materials=materials))
    return library


def _dropped(text: str) -> tuple[float, float] | float:
    low, colon, high = text.partition(":")
    try:
        return (float(low), float(high)) if colon else float(low)
    except ValueError:
        raise InputError(f"--drop is {text!r}; give one energy in eV, or a range such as 7100:7105") from None


@dataclass(frozen=True, kw_only=True)
class Fitting:
    """How to analyse. An option that is not given is as the run stored it, or else the default."""

    references: Annotated[
        list[Path] | None, Option(metavar="FILE|FOLDER", help="Reference spectra. Repeatable. Without any, NNMA alone.")
    ] = None
    add: Annotated[
        list[Path] | None, Option(metavar="FILE", help="More references, beside those or the run's. Repeatable.")
    ] = None
    pick: PickOption = None
    columns: ColumnsOption = None
    group: GroupOption = None
    shift: ShiftOption = None
    material: Annotated[
        list[str] | None,
        Option(metavar="NAME=FORMULA:G/CM3", help="For thickness in nm, such as hematite=Fe2O3:5.26. Repeatable."),
    ] = None
    signal: SignalOption = None
    i0: Annotated[Path | None, Option("--i0", metavar="FILE", help="I0 against energy, in counts or kHz.")] = None
    i0_region: Annotated[
        str | None,
        Option("--i0-region", metavar="ROWS,COLUMNS", help="Take I0 from this empty box, such as 0:10,0:20."),
    ] = None
    dark: Annotated[float | None, Option(metavar="COUNTS", help="What a pixel reads without the beam.")] = None
    crop: Annotated[str | None, Option(metavar="ROWS,COLUMNS", help="Map only this box, such as 10:90,40:120.")] = None
    drop: Annotated[
        list[str] | None, Option(metavar="EV|LOW:HIGH", help="Leave out the frames at these energies. Repeatable.")
    ] = None
    saturation: Annotated[float | None, Option(metavar="COUNTS", help="Mask readings at or above this.")] = None
    align: Annotated[bool | None, Option("--align/--no-align", help="Correct drift.  [default: align]")] = None
    align_channel: Annotated[str | None, Option(metavar="NAME", help="Measure drift on this channel.")] = None
    fit: Annotated[str | None, Option(metavar="|".join(FITS), help="[default: pooled]")] = None
    offset_ev: Annotated[
        float | None,
        Option("--offset", metavar="EV", help="The beamline reads this much above the library.  [default: fitted]"),
    ] = None
    blur_ev: Annotated[
        float | None,
        Option("--blur", metavar="EV", help="Its resolution is this much worse (rms); 0 for none.  [default: fitted]"),
    ] = None
    response: Annotated[
        float | None,
        Option(metavar="SHARE", help="Stray light, or the way to saturation; 0 for none.  [default: fitted]"),
    ] = None
    gains: Annotated[
        bool | None, Option("--gains/--no-gains", help="Allow for a flickering gain.  [default: gains]")
    ] = None
    edge_maps: Annotated[
        bool | None, Option("--edge-maps/--no-edge-maps", help="Map the edge, white line and jump.  [default: on]")
    ] = None
    compare_ev: Annotated[
        tuple[float, float] | None, Option("--compare", metavar="EV EV", help="Map their difference and ratio.")
    ] = None
    mpis_position: Annotated[float | None, Option(metavar="WEIGHT", help="Let MPIS use pixel position too.")] = None
    components: Annotated[
        int | None, Option(metavar="S", help="NNMA components; 0 for no NNMA.  [default: from the data]")
    ] = None
    sparseness: Annotated[float | None, Option(metavar="WEIGHT", help="NNMA's penalty on the maps' sum.")] = None
    similarity: Annotated[float | None, Option(metavar="WEIGHT", help="NNMA's pull towards cluster spectra.")] = None
    nnma_start: Annotated[Literal["clusters", "references", "random"] | None, Option(help="[default: clusters]")] = None
    seed: Annotated[int | None, Option(metavar="N", help="Of everything random.  [default: 0]")] = None

    def library(self, stored: "data.Library | None" = None) -> "data.Library | None":
        """Read the references, or else take the `stored` ones."""
        added = formats.read_library(*self.add) if self.add else None
        if self.references:
            names = [name for name in self.pick or () if not (added and name in added.names)]
            stored = formats.read_library(*self.references, names=names or None, columns=self.columns or ())
        elif self.columns:
            raise InputError("--columns describes files of references, but there are none; give --references")
        library = stored.joined(added) if stored and added else stored or added
        if library is None and (
            given := [name for name in ("pick", "group", "shift", "material") if getattr(self, name)]
        ):
            raise InputError(f"--{given[0]} names references, but there are none; give --references")
        picked = library.pick(self.pick) if library and self.pick else library
        return picked and _made_of(arranged(picked, self.group, self.shift), self.material)

    def options(self, stored: AnalysisOptions | None = None) -> AnalysisOptions:
        """Return the options that were given, over the `stored` ones."""
        return replace(stored or AnalysisOptions(), **self.changes())

    def changes(self) -> dict[str, Any]:
        if self.i0 and self.i0_region:
            raise InputError("--i0 and --i0-region each give I0; give one")
        given: dict[str, Any] = {
            **vars(self),
            "i0": self.i0 and formats.read_i0(self.i0),
            "i0_region": self.i0_region and Box.of(self.i0_region, "--i0-region"),
            "crop": self.crop and Box.of(self.crop, "--crop"),
            "drop_ev": self.drop and [_dropped(text) for text in self.drop],
        }
        changes = {name: given[name] for name in AnalysisOptions.__dataclass_fields__ if given.get(name) is not None}
        return changes | ({"i0_region": None} if self.i0 else {})  # or a stored region would override the file

    @property
    def files(self) -> list[Path]:
        return [*(self.references or ()), *(self.add or ()), *filter(None, [self.i0])]


@dataclass(frozen=True, kw_only=True)
class StackFiles:
    """How to read a stack from files."""

    stack_energies: Annotated[Path | None, Option(metavar="FILE", help="One energy for each frame of the file.")] = None
    channel: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="Another image or stack of the field. Repeatable.")
    ] = None
    detector: Annotated[str | None, Option(metavar="NAME|N", help="Which of the file's channels is the signal.")] = None
    region: Annotated[str | None, Option(metavar="NAME|N", help="Which of the file's scanned regions.")] = None

    def read(self, path: Path, signal: Any, on_disk: bool = False) -> "data.Stack":
        """Read a stack and settle its signal. One that is large stays on disk, if its format allows."""
        import numpy as np

        from beamline_analysis.prepare.signal_kind import infer_signal

        detector, region = (int(text) if text and text.isdecimal() else text for text in (self.detector, self.region))
        stack = formats.open_stack(path, self.stack_energies, channel=detector, region=region)
        size_bytes = np.prod(stack.data.shape) * stack.data.dtype.itemsize
        if not (isinstance(stack.data, np.ndarray) or on_disk or size_bytes > IN_MEMORY_BYTES):
            stack = formats.read_stack(path, self.stack_energies, channel=detector, region=region)
        stack = replace(
            stack, channels={**stack.channels, **self.channels(stack.energy_ev)}, signal=signal or stack.signal
        )
        if stack.signal:
            return stack
        signal = infer_signal(stack)
        return replace(stack, signal=signal, notes=(*stack.notes, f"The data looks like {signal}, and was taken so."))

    def refuse_without_file(self) -> None:
        """Refuse the options that only a stack file has a use for."""
        for name in ("stack_energies", "detector", "region"):
            if getattr(self, name):
                raise InputError(f"--{name.replace('_', '-')} describes a stack file, and none is read; leave it out")

    @property
    def files(self) -> list[Path]:
        return [*filter(None, [self.stack_energies]), *self.channel_files().values()]

    def channels(self, energy_ev: Any = None) -> "dict[str, data.Array]":
        """Read the channels. One may be a stack itself, if the `energy_ev` of a stack file are given."""
        return {name: formats.read_channel(file, energy_ev) for name, file in self.channel_files().items()}

    def channel_files(self) -> dict[str, Path]:
        pairs = [text.partition("=")[::2] for text in self.channel or ()]
        for name, file in pairs:
            if not name or not file:
                raise InputError(f"--channel is {name or file!r}; give NAME=FILE, such as Cr=cr.tiff")
        return {name: Path(file).expanduser() for name, file in pairs}


@dataclass(frozen=True, kw_only=True)
class Showing:
    """Where the results go."""

    catalog: CatalogOption = "catalog"
    out: Annotated[Path, Option(metavar="FOLDER", help="For result.h5, summary.json and report.png.")] = Path("results")
    clusters: Annotated[Literal["distance", "angle"] | None, Option(help="Also run cluster analysis.")] = None
    serve: Annotated[int | None, Option(metavar="PORT", help="Show a live web page, until Ctrl-C.")] = None
    host: Annotated[str, Option(metavar="ADDRESS", help="Where the page listens.")] = "127.0.0.1"


def read_root_map(settings: list[str] | None) -> dict[str, Path]:
    pairs = [setting.partition("=") for setting in settings or ()]
    for old, sign, new in pairs:
        if not (old and new):
            raise InputError(f"--root-map is {old + sign + new!r}; give OLD=NEW, two folders")
    return {old: Path(new).expanduser() for old, _, new in pairs}


def read_layout(path: Path | None) -> "plugin.Layout | None":
    from ..beamline_file import read_toml

    if path is None:
        return None
    if not isinstance(table := read_toml(path).get("layout"), dict):
        raise InputError(f"{path} has no [layout] table; add one")
    return plugin.Layout.from_table(table)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer each dataclass parameter of `command` as that dataclass's fields."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            flat += inspect.signature(groups[name]).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        made = {
            name: group(**{field: values.pop(field) for field in group.__dataclass_fields__})
            for name, group in groups.items()
        }
        command(**values, **made)

    run.__signature__ = inspect.Signature([one.replace(kind=one.KEYWORD_ONLY) for one in flat])  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run

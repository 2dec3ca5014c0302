"""What `analyze` is asked to do, as a value that can be carried out, changed, and written as a command again."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_type_hints

import beamline_analysis
import beamline_plugin as plugin
from beamline_analysis import data, formats
from beamline_analysis.data import AnalysisOptions, InputError

from ._options import NO_GROUPS, Fitting, StackFiles, read_layout, read_root_map

if TYPE_CHECKING:
    from ..storage import StoredStack
    from ..views.page.work import Changes


@dataclass(frozen=True)
class FileStack:
    """A stack from a file, with the parts of a `StoredStack` that an analysis needs."""

    stack: "data.Stack"
    title: str
    record: "formats.Record | None"

    @property
    def library(self) -> "data.Library | None":
        return self.record.library if self.record else None

    @property
    def options(self) -> AnalysisOptions | None:
        return self.record.options if self.record else None

    def analyze(self, library: "data.Library | None", options: AnalysisOptions, **how: Any) -> "plugin.Status":
        frames = self.record.frames(self.stack) if self.record and not options.signal else self.stack
        snapshot = beamline_analysis.analyze(frames, library, options, **how)
        started_at = self.record.provenance.started_at if self.record else None
        return plugin.Status(
            title=self.title, state="finished", snapshot=snapshot, library=library, started_at=started_at
        )


type Source = FileStack | StoredStack


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `analyze`: a stack's `file`, or else the `uids` of its runs."""

    file: Path | None = None
    uids: tuple[str, ...] = ()
    files: StackFiles = field(default_factory=StackFiles)
    layout: Path | None = None
    root_map: list[str] | None = None
    fitting: Fitting = field(default_factory=Fitting)
    reset: bool = False

    @property
    def inputs(self) -> list[Path]:
        return [*self.fitting.files, *self.files.files, *filter(None, [self.file])]

    def open(self, get_catalog: "Callable[[], plugin.Catalog]", on_disk: bool = False) -> Source:
        """Find the stack."""
        if self.file:
            if self.layout:
                raise InputError(f"--layout describes a stored run, and {self.file} is a file; leave it out")
            record = formats.read_record(self.file)
            return FileStack(self.files.read(self.file, self.fitting.signal, on_disk), self.file.name, record)
        replace(self.files, region=None).refuse_without_file()
        layout, root_map = read_layout(self.layout), read_root_map(self.root_map)
        return get_catalog().stack(*self.uids, layout=layout, region=self.files.region, root_map=root_map)

    def options(self, source: Source) -> AnalysisOptions:
        return self.fitting.options(None if self.reset else source.options)

    def analyze(self, source: Source, library: "data.Library | None", **how: Any) -> "plugin.Status":
        """Analyse the stack that `open` found, with the library that `fitting` gives for it."""
        channels = {} if self.file else {"channels": self.files.channels()}  # A file's are in its stack.
        return source.analyze(library, self.options(source), **channels, **how)

    def changed(self, changes: "Changes", source: Source) -> "tuple[Self, data.Library | None]":
        """Return the request that makes a viewer's changes, and the references that they chose from."""
        fitting, saved = self.fitting, list(changes.saved)
        if saved:
            picked = fitting.pick and [*fitting.pick, *(path.stem for path in saved)]
            fitting = replace(fitting, add=[*(fitting.add or ()), *saved], pick=picked)
        if (offered := fitting.library(source.library)) and (changes.off or changes.groups):
            fitting = _with_references(fitting, offered, changes, bool(fitting.references or source.library))
        request = replace(self, fitting=_with_options(fitting, changes.options))
        if request.options(source) != (wanted := replace(self.options(source), **changes.options)):
            # No option says "fit this again" of a value that the run fixed, so begin from the defaults.
            differing = {
                name: value for name, value in vars(wanted).items() if value != getattr(AnalysisOptions(), name)
            }
            request = replace(request, fitting=_with_options(request.fitting, differing), reset=True)
            if request.options(source) != wanted:
                raise InputError("the run fixed this value, and clearing it would lose its I0 or priors; give a value")
        return request, offered

    def arguments(self, catalog: str) -> tuple[str, ...]:
        """Return what follows `analyze` in the command, which may be run from any folder."""
        channels = [f"{name}={file.resolve()}" for name, file in self.files.channel_files().items()]
        words = [str(self.file.resolve())] if self.file else [*self.uids, "--catalog", catalog]
        words += ["--layout", str(self.layout.resolve())] if self.layout else []
        for old, new in read_root_map(self.root_map).items():
            words += ["--root-map", f"{old}={new.resolve()}"]
        words += ["--reset"] * self.reset
        return (*words, *_words(replace(self.files, channel=channels)), *_words(self.fitting))


def _with_options(fitting: Fitting, options: Mapping[str, Any]) -> Fitting:
    """Give fields of `AnalysisOptions` as the command line would, but for those that only a file or Python can."""
    import numpy as np

    given: dict[str, Any] = {
        name: str(value) if isinstance(value, data.Box) else value for name, value in options.items()
    }
    if "drop_ev" in given:
        given["drop"] = [":".join(map(str, np.ravel(each).tolist())) for each in given["drop_ev"]] or None
    given["i0"] = None if given.get("i0_region") else fitting.i0
    return replace(fitting, **{name: value for name, value in given.items() if hasattr(fitting, name)})


def _with_references(fitting: Fitting, offered: "data.Library", changes: "Changes", has_own: bool) -> Fitting:
    if not (kept := [name for name in offered.names if name not in changes.off]):
        if has_own:
            raise InputError("every reference is off; leave at least one on")
        return replace(fitting, add=None, pick=None, group=None, shift=None, material=None)
    group_of = {member: name for name, members in offered.groups.items() for member in members} | dict(changes.groups)
    groups: dict[str, list[str]] = {}
    for member in filter(group_of.get, kept):
        groups.setdefault(group_of[member], []).append(member)
    named = [f"{name}={'+'.join(members)}" for name, members in groups.items()]

    def of_kept(settings: list[str] | None) -> list[str]:
        return [text for text in settings or () if text.rpartition("=")[0].strip() in kept]

    return replace(
        fitting,
        pick=kept if changes.off else fitting.pick,
        group=named or [NO_GROUPS] * bool(offered.groups),
        shift=of_kept(fitting.shift),
        material=of_kept(fitting.material),
    )


def _words(group: Any) -> Iterator[str]:
    """Yield the options that would fill a dataclass of them."""
    for name, hint in get_type_hints(type(group), include_extras=True).items():
        declared = hint.__metadata__[0].default
        on, _, off = (declared if isinstance(declared, str) else f"--{name.replace('_', '-')}").partition("/")
        given = getattr(group, name)
        for value in given if isinstance(given, list) else [] if given is None else [given]:
            if isinstance(value, bool):
                yield on if value else off
            else:
                parts = value if isinstance(value, tuple) else [value]
                yield from (on, *(str(part.resolve() if isinstance(part, Path) else part) for part in parts))

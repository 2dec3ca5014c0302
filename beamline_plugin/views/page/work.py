"""What the page asks of whoever does its work. `beamline_plugin.Workbench` is that."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from beamline_analysis.data import Floats, Library

from ...status import Status

type Box = tuple[slice, slice]
type Download = Literal["regions.csv", "spectra.csv", "figure.pdf", "result.h5"]


@dataclass(frozen=True)
class Subject:
    """A stack, which stays the same as its `uids` grow. It `is_listed` if it is not the one being served."""

    stack_id: str | None
    uids: tuple[str, ...] = field(default=(), compare=False)
    region: str | None = None
    is_listed: bool = False


class ListedRun(NamedTuple):
    """A line of the list of runs."""

    uid: str
    started: datetime
    title: str
    state: str


@dataclass(frozen=True)
class Changes:
    """How one viewer's analysis differs from that of the command that serves the page.

    Attributes
    ----------
    options : mapping
        Fields of `AnalysisOptions`.
    off : set of str
        References to leave out.
    groups : mapping of str to str
        The group that a reference moves to, or "" for none.
    saved : tuple of Path
        The files of further references.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    off: frozenset[str] = frozenset()
    groups: Mapping[str, str] = field(default_factory=dict)
    saved: tuple[Path, ...] = ()


@dataclass(frozen=True, eq=False)
class Version:
    """One analysis of a stack.

    Attributes
    ----------
    status : Status
    offered : Library, optional
        Every reference that could be switched on.
    arguments : tuple of str
        Those of the `analyze` command that gives the same arrays.
    folder : Path
        Where its files are, for as long as this object lives.
    """

    status: Status
    offered: Library | None
    arguments: tuple[str, ...]
    folder: Path


class Bench(Protocol):
    """Work that is too slow for the page's thread. A fault that the viewer can put right is a `BeamlineError`."""

    def runs(self, limit: int) -> Future[list[ListedRun]]:
        """List the catalog's latest runs."""

    def prepare(self, subject: Subject) -> Future[None]:
        """Read a stack ahead of its first change."""

    def analyze(self, subject: Subject, changes: Changes) -> Future[Version]:
        """Analyse a stack's frames so far."""

    def export(self, version: Version, name: Download, boxes: Sequence[Box]) -> Future[Path]:
        """Write a file to download. The tables are of the `boxes`, or else of the whole field."""

    def commands(self, version: Version, boxes: Sequence[Box]) -> list[str]:
        """Return the shell commands that write those files."""

    def save_reference(self, name: str, energy_ev: Floats, values: Floats) -> Path:
        """Keep a spectrum for good, in a file whose stem is its name in a library."""

"""What a run or a saved result stores so that its uid is enough to repeat the analysis."""

from dataclasses import dataclass
from typing import Any, Self

from beamline_analysis.data import AnalysisOptions, InputError, Library

from .layout import Layout
from .wire import Document

FORMAT_VERSION = 2
KEY = "live_analysis"


@dataclass(frozen=True)
class Settings:
    """The library, options and layout of an analysis, each None where it is not known."""

    library: Library | None = None
    options: AnalysisOptions | None = None
    layout: Layout | None = None

    def or_else(self, other: "Settings") -> "Settings":
        """Fill what is not known from `other`."""
        return Settings(self.library or other.library, self.options or other.options, self.layout or other.layout)

    def to_md(self) -> dict[str, Any]:
        """Return the entry for a start document."""
        parts = {name: value.to_json() for name, value in vars(self).items() if value is not None}
        return {KEY: {"format_version": FORMAT_VERSION, **parts}}

    @classmethod
    def from_md(cls, metadata: Document) -> Self:
        """Read the entry of a start document or a saved result, if it has one."""
        entry = metadata.get(KEY, {})
        if (version := entry.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise InputError(f"{KEY} has format version {version}; upgrade beamline-plugin to read it")
        library, options, layout = (entry.get(name) for name in ("library", "options", "layout"))
        return cls(
            library and Library.from_json(library),
            options and AnalysisOptions.from_json(options),
            layout and Layout.from_table(layout),
        )

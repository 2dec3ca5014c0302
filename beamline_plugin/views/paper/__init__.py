"""A figure for a paper: chosen panels on white, at their printed size, with text that stays text."""

from ._figure import list_panels, write_figure

__all__ = ["list_panels", "write_figure"]

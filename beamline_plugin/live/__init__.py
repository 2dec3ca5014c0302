"""The callback that analyses a scan while it runs, and its threads."""

from ._callback import LiveAnalysis

__all__ = ["LiveAnalysis"]

"""The live web page."""

from .server import LivePage, serve

__all__ = ["LivePage", "serve"]

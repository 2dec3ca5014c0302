"""The live web page."""

from ._server import LivePage, serve

__all__ = ["LivePage", "serve"]

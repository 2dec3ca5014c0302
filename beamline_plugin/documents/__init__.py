"""Bluesky documents in, frames out. Live scans and stored runs both pass through here."""

from .external import FileAccess
from .layout import Layout
from .reader import StackReader
from .settings import Settings
from .state import StackState, Update
from .wire import Document, deserialize, serialize

__all__ = [
    "Document",
    "FileAccess",
    "Layout",
    "Settings",
    "StackReader",
    "StackState",
    "Update",
    "deserialize",
    "serialize",
]

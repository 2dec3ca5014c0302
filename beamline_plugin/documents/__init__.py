"""Bluesky documents in, frames out. Live scans and stored runs both pass through here."""

from .layout import Layout
from .reader import StackReader, Update
from .settings import Settings
from .state import StackState
from .wire import Document, deserialize, serialize

__all__ = ["Document", "Layout", "Settings", "StackReader", "StackState", "Update", "deserialize", "serialize"]

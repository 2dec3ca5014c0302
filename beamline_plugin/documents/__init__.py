"""Bluesky documents in, frames out. Live scans and stored runs both pass through here."""

from .layout import Layout
from .reader import StackReader, Update
from .wire import deserialize, serialize

__all__ = ["Layout", "StackReader", "Update", "deserialize", "serialize"]

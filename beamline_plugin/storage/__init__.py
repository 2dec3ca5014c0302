"""Keeping runs and their results in Tiled, and reading them back."""

from .catalog import Catalog, ScanEntry, open_catalog
from .errors import StorageError
from .stored import StoredStack

__all__ = ["Catalog", "ScanEntry", "StorageError", "StoredStack", "open_catalog"]

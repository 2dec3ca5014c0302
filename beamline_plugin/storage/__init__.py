"""Keeping runs and their results in Tiled, and reading them back."""

from ._catalog import Catalog, ScanEntry, open_catalog
from ._errors import StorageError
from ._stored import StoredStack

__all__ = ["Catalog", "ScanEntry", "StorageError", "StoredStack", "open_catalog"]

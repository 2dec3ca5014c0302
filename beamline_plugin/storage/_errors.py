"""The error of a catalog or a disk."""


class StorageError(OSError):
    """Storage failed. The message is one line that says what is safe and what to do."""

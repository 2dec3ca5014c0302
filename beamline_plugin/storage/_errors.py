"""How storage fails."""

import sys
from types import ModuleType


class StorageError(OSError):
    """Storage failed. The message is one line that says what is safe and what to do."""


def describe(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), type(error).__name__)[:200]


def http() -> ModuleType:
    """Return the library that Tiled's client makes its requests with: httpx, or httpx2 in later versions."""
    from tiled.client.utils import ClientError

    return sys.modules[ClientError.__mro__[1].__module__.partition(".")[0]]

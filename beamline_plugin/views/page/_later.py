"""Values that take too long to make for the maps to wait for them."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any


class Later[T]:
    """What `make` returns for the newest arguments. One call runs at a time; meanwhile the last value stands."""

    def __init__(self, readers: Executor, make: Callable[..., T]) -> None:
        self._readers, self._make = readers, make
        self.clear()

    def clear(self) -> None:
        self._arguments: tuple[Any, ...] = ()
        self._making: Future[T] | None = None
        self._value: T | None = None

    def get(self, *arguments: Any) -> T | None:
        if self._making and self._making.done():
            making, self._making, self._value = self._making, None, None  # No old value stands in for a failure.
            self._value = making.result()
        if self._making is None and arguments != self._arguments:
            self._arguments, self._making = arguments, self._readers.submit(self._make, *arguments)
        return self._value

"""A rectangle of pixels, as a value that a run can store. It needs no NumPy, for `--help`."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .errors import InputError


@dataclass(frozen=True)
class Box:
    """The rows from `top` up to `bottom`, and the columns from `left` up to `right`. None is the image's end."""

    top: int = 0
    bottom: int | None = None
    left: int = 0
    right: int | None = None

    @staticmethod
    def of(value: Any, name: str = "the box") -> "Box":
        """Return the box of ``np.s_[10:30, 40:55]``, the text "10:30,40:55", or a box or its fields as a mapping.

        >>> Box.of("10:30, 40:")
        Box(top=10, bottom=30, left=40, right=None)
        """
        error = InputError(f"{name} is {value!r}; give its rows and its columns, each rising, such as 10:30,40:55")
        try:
            top, bottom, left, right = (None if end is None else operator.index(end) for end in _ends(value))
        except (TypeError, ValueError):
            raise error from None
        top, left = top or 0, left or 0
        if any(start < 0 or (stop is not None and stop <= start) for start, stop in ((top, bottom), (left, right))):
            raise error
        return Box(top, bottom, left, right)

    @property
    def slices(self) -> tuple[slice, slice]:
        """The rows and the columns, as an index into an image."""
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def check(self, shape: tuple[int, ...], name: str) -> None:
        """Refuse a box that reaches beyond images of this (y, x) shape."""
        if any(part.start >= size or (part.stop or 0) > size for part, size in zip(self.slices, shape, strict=True)):
            raise InputError(f"{name} is {self}, but the images have {shape[0]} rows and {shape[1]} columns")

    def __str__(self) -> str:
        return f"{self.top}:{self.bottom or ''},{self.left}:{self.right or ''}"


def _ends(value: Any) -> list[Any]:
    if isinstance(value, Box | Mapping):
        return list(vars(value if isinstance(value, Box) else Box(**value)).values())
    if isinstance(value, str):
        match = re.fullmatch(r"(\d*):(\d*),(\d*):(\d*)", re.sub(r"\s*([:,])\s*", r"\1", value.strip()))
        return [int(end) if end else None for end in (match.groups() if match else ())]
    return [end for part in value if isinstance(part, slice) and not part.step for end in (part.start, part.stop)]

"""A camera's flats and darks, which come in streams of their own."""

from collections.abc import Iterator
from dataclasses import replace

from beamline_analysis.data import Array, Frame


class Flats:
    """Pairs the n-th image with the n-th flat and the newest dark. A retake of either gives the frame again."""

    def __init__(self, needs_flat: bool, needs_dark: bool) -> None:
        self._needs_flat, self._needs_dark = needs_flat, needs_dark
        self._frames: dict[int, Frame] = {}
        self._flats: dict[int, Array] = {}
        self._dark: Array | None = None
        self.unpaired: set[int] = set()

    def add_frame(self, frame: Frame) -> Iterator[Frame]:
        self._frames[frame.key.number] = frame
        self.unpaired.add(frame.key.number)
        yield from self._pair(frame.key.number)

    def add_flat(self, number: int, flat: Array) -> Iterator[Frame]:
        self._flats[number] = flat
        yield from self._pair(number)

    def add_dark(self, dark: Array) -> Iterator[Frame]:
        self._dark = dark
        for number in sorted(self.unpaired):
            yield from self._pair(number)

    def _pair(self, number: int) -> Iterator[Frame]:
        frame, flat = self._frames.get(number), self._flats.get(number)
        if frame is None or (self._needs_flat and flat is None) or (self._needs_dark and self._dark is None):
            return
        self.unpaired.discard(number)
        self._frames = {n: kept for n, kept in self._frames.items() if n >= number}
        self._flats = {n: kept for n, kept in self._flats.items() if n >= number}
        yield replace(frame, flat=flat, dark=self._dark)

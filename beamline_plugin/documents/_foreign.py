"""Frames out of a run that a `Layout` describes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from beamline_analysis.data import Array, Frame, FrameKey, InputError

from ._images import Canvas, as_image, orient, sum_bins
from ._records import Record
from .layout import Layout, is_path, look_up
from .wire import Document

_UM = {"um": 1.0, "mm": 1e3, "nm": 1e-3}


class ForeignRun:
    """Turns the records of one run into frames. An image that is taken again is yielded again, with the same key."""

    def __init__(self, layout: Layout, start: Document) -> None:
        self.layout, self.start = layout, start
        self.shape = layout.image_shape(start)
        self.has_images = False
        self.misfit = ""  # why not
        self._x_key, self._y_key = (self._resolve(key) for key in (layout.x_key, layout.y_key))
        self._sources = [source for source in (layout.energy, layout.readback) if source and not is_path(source)]
        self._pixel_keys = {layout.image_key, layout.i0_key, self._x_key, self._y_key, *layout.channel_keys.values()}
        self._readings: dict[str, float] = {}
        self._canvases: dict[int, Canvas] = {}
        self._images: dict[str, Array] = {}
        self._flats = Flats(layout.flat_stream is not None, layout.dark_stream is not None)
        self._number = 0  # of the image in hand
        self._unsent = False
        self._energy_readings: dict[str, float] = {}  # as they were at its newest piece

    def wanted(self, descriptor: Document) -> set[str]:
        layout, stream, keys = self.layout, descriptor["name"], set(descriptor["data_keys"])
        wanted = {key for key in keys if f"{stream}.{key}" in self._sources}
        if stream in (layout.dark_stream, layout.flat_stream):
            return wanted | {layout.image_key}
        if stream != layout.stream:
            return wanted
        named = [layout.image_key, layout.i0_key, layout.x_key, layout.y_key, *layout.channel_keys.values()]
        if missing := [key for key in named if key and not is_path(key) and key not in keys]:
            choices = ", ".join(sorted(keys))
            self.misfit = f"A run is ignored, since stream {stream!r} has no {missing[0]!r}; choose from {choices}"
            return wanted
        self.has_images = True
        return wanted | (keys & self._pixel_keys)

    def add(self, record: Record) -> Iterator[Frame]:
        layout = self.layout
        for key, value in record.data.items():
            if (source := f"{record.stream}.{key}") in self._sources:
                self._readings[source] = float(np.mean(value))
        if layout.image_key not in record.data:
            return
        if record.stream == layout.dark_stream:
            yield from self._flats.add_dark(as_image(record.data[layout.image_key]))
        elif record.stream == layout.flat_stream:
            yield from self._flats.add_flat(record.seq_num - 1, as_image(record.data[layout.image_key]))
        else:
            yield from self._add_piece(record)

    def finish(self) -> Iterator[Frame]:
        """Yield what was measured of the last image."""
        yield from self._unfinished()
        if self._flats.unpaired:
            raise InputError(f"image {min(self._flats.unpaired) + 1} has no flat or no dark, and is left out")

    def preview(self) -> tuple[float, Array] | None:
        """Return the energy and the rows so far of an unfinished image."""
        if not self._unsent or not self._knows_energy:
            return None
        return self._energy_ev(self.layout.energy), self._oriented()[0][self.layout.image_key]

    @property
    def _knows_energy(self) -> bool:
        return all(source in self._readings for source in self._sources)

    def _add_piece(self, record: Record) -> Iterator[Frame]:
        layout = self.layout
        data = {key: value for key, value in record.data.items() if key in self._pixel_keys}
        if layout.bins:
            data[layout.image_key] = sum_bins(data[layout.image_key], layout.bins, layout.event == "pixel")
        ny, nx = self.shape or (1, 1)
        n_pieces = {"image": 1, "row": ny, "pixel": ny * nx}[layout.event]
        number, piece = divmod(record.seq_num - 1, n_pieces)
        if number != self._number:
            yield from self._unfinished()
        if self.shape is None:
            self._images = {key: as_image(v) if np.ndim(v) > 1 else np.asarray(v) for key, v in data.items()}
        elif (canvas := self._canvas(number, piece, (ny, nx), n_pieces)) is not None:
            canvas.place(piece, data)
            self._images = canvas.images
        else:
            return
        self._number, self._unsent, self._energy_readings = number, True, dict(self._readings)
        if piece == n_pieces - 1 and self._knows_energy:
            yield from self._flats.add_frame(self._frame())

    def _unfinished(self) -> Iterator[Frame]:
        # One row does not tell which way the scan was going.
        y = self._images.get(self._y_key or "")
        if self._unsent and (y is None or np.isfinite(y).any(axis=1).sum() > 1):
            yield from self._flats.add_frame(self._frame())

    def _canvas(self, number: int, piece: int, shape: tuple[int, int], n_pieces: int) -> Canvas | None:
        """Keep the previous image too, since a rewind can reach back into it. Older rows stay as first taken."""
        if number not in self._canvases:
            if piece and number < max(self._canvases, default=0):
                return None
            self._canvases = {n: canvas for n, canvas in self._canvases.items() if n == number - 1}
            self._canvases[number] = Canvas(shape, shape[0] * shape[1] // n_pieces)
        return self._canvases[number]

    def _oriented(self) -> tuple[dict[str, Array], tuple[float, float] | None]:
        if self.shape is None:
            return self._images, None
        snake = self.layout.snake
        snake = bool(look_up(self.start, snake)) if isinstance(snake, str) else snake
        return orient(self._images, self._x_key, self._y_key, snake)

    def _frame(self) -> Frame:
        layout = self.layout
        self._unsent = False
        images, pitch = self._oriented()
        i0 = images.get(layout.i0_key or "")
        return Frame(
            FrameKey(self.start["uid"], layout.stream, self._number),
            self._energy_ev(layout.energy),
            self._energy_ev(layout.readback or layout.energy),
            as_image(images[layout.image_key]),
            signal=layout.signal,
            i0=float(i0.mean()) if i0 is not None and i0.ndim < 2 else i0,
            pixel_um=pitch and (pitch[0] * _UM[layout.length_unit], pitch[1] * _UM[layout.length_unit]),
            channels={name: images[key] for name, key in layout.channel_keys.items()},
        )

    def _energy_ev(self, source: str) -> float:
        readings = self._readings | self._energy_readings
        value: Any = look_up(self.start, source) if is_path(source) else readings.get(source)
        if isinstance(value, list):
            value = value[self._number] if self._number < len(value) else None
        if not isinstance(value, int | float):
            raise InputError(f"image {self._number + 1} has no energy at {source!r}; check the layout")
        return self.layout.to_ev(value)

    def _resolve(self, key: str | None) -> str | None:
        resolved: str | None = look_up(self.start, key) if key and is_path(key) else key
        return resolved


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

"""Frames out of a run that a `Layout` describes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from beamline_analysis.data import Array, Frame, FrameKey, InputError
from beamline_plans.sums import Named, sources, with_sums

from ._flats import Flats
from ._images import CLOCK, Canvas, as_image, at_pixels, clock_steps, orient
from ._places import Place, Span
from ._records import Record
from .layout import Layout, is_path, look_up
from .wire import Document

_UM = {"um": 1.0, "mm": 1e3, "nm": 1e-3}
_SETPOINTS = ("_user_setpoint", "_setpoint")


class ForeignRun:
    """Turns the records of one run into frames. An image that is taken again is yielded again, with the same key.

    Attributes
    ----------
    n_pieces : int
        How many events make an image.
    places : dict of int to Place
        Where each image was taken, by its number.
    notes : set of str
        What the user must know of how the images were read.
    """

    def __init__(self, layout: Layout, start: Document, named: Named | None = None) -> None:
        self.layout, self.start = layout, start
        self.shape = layout.image_shape(start)
        ny, nx = self.shape or (1, 1)
        self._piece_shape = {"image": self.shape, "row": (nx,), "pixel": ()}[layout.event]
        self.n_pieces = {"image": 1, "row": ny, "pixel": ny * nx}[layout.event]
        self.has_images = False
        self.places: dict[int, Place] = {}
        self.notes: set[str] = set()
        self._image_key, self._channel_keys, self._sums = named or layout.named
        self._x_key, self._y_key = (self._resolve(key) for key in (layout.x_key, layout.y_key))
        self._energy_sources = [source for source in (layout.energy, layout.readback) if source and not is_path(source)]
        self._pixel_keys = {self._image_key, layout.i0_key, self._x_key, self._y_key, *self._channel_keys.values()}
        self._wrong_key = ""
        self._motors: dict[str, float] = {}  # data keys that tell an image's place, and how well
        self._readings: dict[str, Any] = {}  # the newest, by source
        self._canvases: dict[int, Canvas] = {}
        self._images: dict[str, Array] = {}
        self._flats = Flats(layout.flat_stream is not None, layout.dark_stream is not None)
        self._number = 0  # of the image in hand
        self._unsent = False
        self._image_readings: dict[str, Any] = {}  # as they were at its newest piece

    def wanted(self, descriptor: Document) -> set[str]:
        layout, stream, keys = self.layout, descriptor["name"], descriptor["data_keys"]
        wanted = {key for key in keys if f"{stream}.{key}" in (*self._energy_sources, layout.region)}
        if stream in (layout.dark_stream, layout.flat_stream):
            return wanted | set(sources(self._image_key, self._sums, keys))
        if stream != layout.stream:
            return wanted
        given = [self._image_key, layout.i0_key, layout.x_key, layout.y_key, *self._channel_keys.values()]
        needed = [key for name in given if name is not None for key in sources(name, self._sums, keys)]
        if missing := [key for key in needed if not is_path(key) and key not in keys]:
            fault = f"stream {stream!r} has no {missing[0]!r}" if missing[0] else "the layout has no image_key"
            self._wrong_key = f"{fault}; choose from {', '.join(sorted(keys))}"
            return wanted
        self.has_images = True
        self._motors = self._still_motors(keys) if layout.event == "image" else {}
        return wanted | (set(keys) & {*needed, *self._pixel_keys, *self._motors})

    def misfit(self, n_events: Mapping[str, int], has_stopped: bool) -> str:
        """Say why the run gives no image, once its streams, with that many events each, make it clear."""
        if self.has_images or self._wrong_key:
            return "" if self.has_images else self._wrong_key
        aside = ("baseline", "dark", "flat", self.layout.dark_stream, self.layout.flat_stream)
        streams = {name: n for name, n in n_events.items() if name not in aside and not name.endswith("_monitor")}
        if max(streams.values(), default=0) < (1 if has_stopped else 2):
            return ""
        return f"it has no stream {self.layout.stream!r}; choose from {', '.join(sorted(streams))}"

    @property
    def hold_up(self) -> str | None:
        """What the finished images wait for, if more than one does."""
        if len(self._flats.unpaired) < 2:
            return None
        streams = " and ".join(repr(name) for name in (self.layout.flat_stream, self.layout.dark_stream) if name)
        return f"The maps wait for each image's flat and dark, from {streams}."

    def add(self, record: Record) -> Iterator[Frame]:
        layout, data = self.layout, record.data
        for key, value in data.items():
            if (source := f"{record.stream}.{key}") in self._energy_sources or (
                record.stream == layout.stream and key in self._motors
            ):
                self._readings[source] = float(np.mean(value))
            elif source == layout.region:
                self._readings[source] = value
        if not all(key in data for key in sources(self._image_key, self._sums, data)):
            return
        if record.stream == layout.stream:
            yield from self._add_piece(record.seq_num, with_sums(data, self._sums, self._piece_shape))
            return
        total = self._sums.get(self._image_key)
        image = as_image(total.add_up(data, None) if total else data[self._image_key])
        if record.stream == layout.dark_stream:
            yield from self._flats.add_dark(image)
        elif record.stream == layout.flat_stream:
            yield from self._flats.add_flat(record.seq_num - 1, image)

    def finish(self) -> Iterator[Frame]:
        """Yield what was measured of the last image."""
        yield from self._unfinished()
        if self._flats.unpaired:
            raise InputError(f"image {min(self._flats.unpaired) + 1} has no flat or no dark, and is left out")

    def preview(self) -> tuple[float, Array, tuple[float, float] | None] | None:
        """Return the energy, the rows so far and the pixel size of an unfinished image."""
        if not self._unsent or not self._knows_energy:
            return None
        images, pixel_um = self._oriented(self._images)
        return self._energy_ev(self.layout.energy), images[self._image_key], pixel_um

    @property
    def _knows_energy(self) -> bool:
        return all(source in self._readings for source in self._energy_sources)

    def _still_motors(self, keys: Document) -> dict[str, float]:
        """Return the keys of the motors that stand still for an image: set-points, or else read-backs and slack."""
        numbers = {key: about for key, about in keys.items() if about["dtype"] in ("number", "integer")}
        motors = {key: 0.0 for key in numbers if key.endswith(_SETPOINTS)}
        for key in numbers.keys() & {self._x_key, self._y_key, *map(str, look_up(self.start, "start.motors") or ())}:
            if not any(key + ending in motors for ending in _SETPOINTS):
                motors[key] = 3 * 10.0 ** -(numbers[key].get("precision") or 6)
        energy = {source.partition(".")[2] for source in self._energy_sources}
        return {key: slack for key, slack in motors.items() if key not in energy}

    def _add_piece(self, seq_num: int, readings: Document) -> Iterator[Frame]:
        data = {key: value for key, value in readings.items() if key in self._pixel_keys}
        number, piece = divmod(seq_num - 1, self.n_pieces)
        if number != self._number:
            yield from self._unfinished()
        if self.shape is None:
            self._images = {key: as_image(v) if np.ndim(v) > 1 else np.asarray(v) for key, v in data.items()}
        elif (canvas := self._canvas(number, piece, self.shape)) is not None:
            canvas.place(piece, self._by_pixel(data, canvas.piece_size, self.shape[1]))
            self._images = canvas.images
        else:
            return
        self._number, self._unsent, self._image_readings = number, True, dict(self._readings)
        if piece == self.n_pieces - 1 and self._knows_energy:
            yield from self._flats.add_frame(self._frame())

    def _by_pixel(self, data: dict[str, Any], n_pixels: int, nx: int) -> dict[str, Any]:
        """Give an event's readings one value for each pixel, and refuse an image of another size than an event's."""
        image = data[self._image_key]
        if n_pixels > 1 and (np.ndim(image) == 0 or np.size(image) == nx < n_pixels):
            raise InputError(
                f"an event holds {np.size(image)} of an image's {n_pixels * self.n_pieces} values of "
                f"{self._image_key!r}, which is no {self.layout.event}; check the layout's `event`"
            )
        for key in data.keys() & {self._x_key, self._y_key}:
            data[key] = at_pixels(data[key], n_pixels, nx)
        key = self.layout.i0_key or ""
        if np.size(data.get(key, ())) == nx + 1 == n_pixels + 1 and ((steps := np.diff(np.ravel(data[key]))) > 0).all():
            data[key] = steps  # of a clock that was read at the pixels' edges
        return data

    def _unfinished(self) -> Iterator[Frame]:
        # One row does not tell which way the scan was going.
        y = self._images.get(self._y_key or "")
        if self._unsent and (y is None or y.ndim < 2 or np.isfinite(y).any(axis=1).sum() > 1):
            yield from self._flats.add_frame(self._frame())

    def _canvas(self, number: int, piece: int, shape: tuple[int, int]) -> Canvas | None:
        """Keep the previous image too, since a rewind can reach back into it. Older rows stay as first taken."""
        if number not in self._canvases:
            if piece and number < max(self._canvases, default=0):
                return None
            self._canvases = {n: canvas for n, canvas in self._canvases.items() if n == number - 1}
            self._canvases[number] = Canvas(shape, shape[0] * shape[1] // self.n_pieces)
        return self._canvases[number]

    def _oriented(self, images: dict[str, Array]) -> tuple[dict[str, Array], tuple[float, float] | None]:
        if self.shape is None:
            return images, None
        snake = self.layout.snake
        snake = bool(look_up(self.start, snake)) if isinstance(snake, str) else snake
        images, pitch = orient(images, self._x_key, self._y_key, snake)
        um = _UM[self.layout.length_unit]
        return images, pitch and (pitch[0] * um, pitch[1] * um)

    def _frame(self) -> Frame:
        layout, images = self.layout, dict(self._images)
        self._unsent = False
        self.places[self._number] = self._place()
        if layout.i0_key and (steps := clock_steps(images[layout.i0_key])) is not None:
            images[layout.i0_key] = steps
            self.notes.add(CLOCK.format(layout.i0_key))
        images, pixel_um = self._oriented(images)
        i0 = images.get(layout.i0_key or "")
        return Frame(
            FrameKey(self.start["uid"], layout.stream, self._number),
            self._energy_ev(layout.energy),
            self._energy_ev(layout.readback or layout.energy),
            as_image(images[self._image_key]),
            signal=layout.signal,
            i0=float(i0.mean()) if i0 is not None and i0.ndim < 2 else i0,
            pixel_um=pixel_um,
            channels={name: images[key] for name, key in self._channel_keys.items()},
        )

    def _place(self) -> Place:
        layout = self.layout
        if layout.region:
            if (name := self._value(layout.region)) is None:
                raise InputError(f"an image has no region at {layout.region!r}; check the layout")
            return Place(str(name))
        spans, is_whole = {}, True
        setting = self._energy_ev(layout.energy) if isinstance(self._value(layout.energy), list) else None
        for key, slack in self._motors.items():
            position = self._value(source := f"{layout.stream}.{key}")
            if source in (layout.energy + ending for ending in _SETPOINTS):
                setting = position
            else:
                spans[key] = Span(position, position, slack)
        if isinstance(extent := look_up(self.start, layout.extent), list) and len(extent) >= 5:
            spans |= {"fast": Span(*sorted(extent[:2])), "slow": Span(*sorted(extent[3:5]))}
        for key in self._images.keys() & {self._x_key, self._y_key}:
            if np.ndim(positions := self._images[key]) == 2 and (known := positions[np.isfinite(positions)]).size:
                is_whole &= known.size == positions.size
                if np.ptp(known):
                    spans[key] = Span(float(known.min()), float(known.max()))
        return Place(None, spans, is_whole, setting)

    def _value(self, source: str) -> Any:
        return look_up(self.start, source) if is_path(source) else (self._readings | self._image_readings).get(source)

    def _energy_ev(self, source: str) -> float:
        if isinstance(value := self._value(source), list):
            # Each named region goes through the list on its own.
            name = self._place().name if self.layout.region else None
            index = self._number - sum(n < self._number and place.name != name for n, place in self.places.items())
            if index >= len(value):
                raise InputError(f"there are more images than the {len(value)} energies at {source!r}")
            value = value[index]
        if not isinstance(value, int | float):
            raise InputError(f"an image has no energy at {source!r}; check the layout")
        return self.layout.to_ev(value)

    def _resolve(self, key: str | None) -> str | None:
        resolved: str | None = look_up(self.start, key) if key and is_path(key) else key
        return resolved

"""Frames out of a run of one of our plans."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from beamline_analysis.data import Array, Frame, FrameKey, InputError, Region
from beamline_plans import metadata as keys
from beamline_plans.metadata import StackMetadata
from beamline_plans.sums import Named, sources, with_sums

from ._foreign import ForeignRun
from ._images import CLOCK, as_image, clock_steps
from ._records import Record
from .layout import Layout
from .wire import Document

_FRAME_KEYS = {
    keys.FRAME_NUMBER,
    keys.REQUESTED_EV,
    keys.READBACK_EV,
    keys.BEAM_OK,
    keys.ELAPSED_S,
    keys.IMAGE_RUN,
    keys.REGION_ROWS,
    keys.REGION_COLUMNS,
}
_PREVIEW_KEYS = {keys.FRAME_NUMBER, keys.REQUESTED_EV, keys.ROW_NUMBER, keys.ROW_VALUES}
_NEWS_KEYS = {keys.DECISION_STREAM: {keys.DECISION_EV}, keys.BEAM_STREAM: {keys.BEAM_STATE, keys.ELAPSED_S}}


class OwnRun:
    """Turns the records of one run into frames. Their keys name the stack, so a resumed run can retake a frame."""

    n_pieces = 1
    hold_up = None

    def __init__(self, metadata: StackMetadata) -> None:
        self.metadata = metadata
        self.has_images = True
        self.notes: set[str] = set()
        self._rows: tuple[float, Array] | None = None
        # An inner run's image, or why it has none, and the frame event that names it, whichever came first.
        self._inner_images: dict[str, Frame | str] = {}
        self._inner_events: dict[str, Record] = {}

    def inner(self, start: Document, layout: Layout | None) -> ForeignRun:
        """Return the reader of a run that the image plan opened: by default as a grid scan, or as one whole image."""
        fields, named = self.metadata, None
        layout = layout or (Layout.preset("grid_scan", signal=None) if "shape" in start else Layout())
        if layout.image_key is None:  # The plan has named the keys.
            named = Named(fields.image_key, fields.channel_keys, fields.sums)
            layout = replace(layout, i0_key=layout.i0_key or fields.i0_key)
        energy = f"start.{keys.INNER_KEY}.{keys.REQUESTED_EV}"
        layout = replace(layout, run="energy", energy=energy, energy_unit="eV", readback=None, region=None)
        return ForeignRun(layout, start, named)

    def add_inner(self, uid: str, image: Frame | str) -> Iterator[Frame]:
        """Take the image of an inner run that has ended, or why it has none, and yield its frame if that is named."""
        self._inner_images = {uid: image}
        if record := self._inner_events.pop(uid, None):
            yield self._joined(record, image)

    def wanted(self, descriptor: Document) -> set[str]:
        """Return the data keys of a stream that frames and previews are made of."""
        if descriptor["name"] == keys.PREVIEW_STREAM:
            return _PREVIEW_KEYS
        if descriptor["name"] in _NEWS_KEYS:
            return _NEWS_KEYS[descriptor["name"]]
        if descriptor["name"] not in (keys.FRAME_STREAM, keys.PARTIAL_STREAM):
            return set()
        named = self.metadata
        images = {named.image_key, named.i0_key, named.flat_key, named.dark_key, *named.channel_keys.values()}
        present = descriptor["data_keys"]
        return _FRAME_KEYS | {source for key in images if key for source in sources(key, named.sums, present)}

    def add(self, record: Record) -> Iterator[Frame]:
        if record.stream == keys.PREVIEW_STREAM:
            self._add_row(record.data)
            return
        self._rows = None
        if record.stream in _NEWS_KEYS or not record.data.get(keys.BEAM_OK, 1):
            return
        if (uid := record.data.get(keys.IMAGE_RUN)) is None:
            yield self._frame(record)
        elif uid in self._inner_images:
            yield self._joined(record, self._inner_images[uid])
        else:
            self._inner_events[uid] = record

    def finish(self) -> Iterator[Frame]:
        """Yield nothing, since an event is a whole frame, but complain of any inner run that never came."""
        for uid in self._inner_events:
            raise InputError(f"run {uid[:8]}, which holds one of its images, is missing")
        yield from ()

    def preview(self) -> tuple[float, Array, tuple[float, float] | None] | None:
        """Return the energy, the rows so far and the pixel size of an unfinished image."""
        return self._rows and (*self._rows, self.metadata.pixel_um)

    def _add_row(self, data: Document) -> None:
        values, row, shape = np.asarray(data[keys.ROW_VALUES]), int(data[keys.ROW_NUMBER]), self.metadata.shape
        if shape is None:
            return
        energy_ev = float(data[keys.REQUESTED_EV])
        if self._rows is None or self._rows[0] != energy_ev:
            self._rows = energy_ev, np.full(shape, np.nan, np.float32)
        self._rows[1][row, : values.size] = values

    def _joined(self, record: Record, image: Frame | str) -> Frame:
        if isinstance(image, str):
            raise InputError(f"the image plan's run cannot be read, since {image}")
        frame = self._frame(replace(record, data={**record.data, self.metadata.image_key: image.data}))
        return replace(
            frame,
            signal=frame.signal or image.signal,
            i0=frame.i0 if image.i0 is None else image.i0,
            flat=frame.flat if image.flat is None else image.flat,
            dark=frame.dark if image.dark is None else image.dark,
            pixel_um=frame.pixel_um or image.pixel_um,
            channels={**frame.channels, **image.channels},
        )

    def _frame(self, record: Record) -> Frame:
        named = self.metadata
        data = record.data
        lines = [np.asarray(data[key], int) for key in (keys.REGION_ROWS, keys.REGION_COLUMNS) if key in data]
        if keys.IMAGE_RUN not in data:
            sums = {key: total for key, total in named.sums.items() if key == named.image_key or total.keys[0] in data}
            data = with_sums(data, sums, tuple(map(len, lines)) or named.shape)
        data = {key: _unflattened(value, named.shape) for key, value in data.items()}
        i0, flat, dark = (data.get(key or "") for key in (named.i0_key, named.flat_key, named.dark_key))
        if (steps := clock_steps(i0 if i0 is None else np.asarray(i0))) is not None:
            i0 = steps
            self.notes.add(CLOCK.format(named.i0_key))
        return Frame(
            FrameKey(named.stack_id, record.stream, int(data[keys.FRAME_NUMBER])),
            float(data[keys.REQUESTED_EV]),
            float(data[keys.READBACK_EV]),
            as_image(data[named.image_key]),
            signal=named.signal,
            i0=None if i0 is None else as_image(i0) if np.ndim(i0) > 1 else float(np.mean(i0)),
            flat=None if flat is None else as_image(flat),
            dark=None if dark is None else as_image(dark),
            dwell_s=named.dwell_s,
            pixel_um=named.pixel_um,
            channels={name: as_image(data[key]) for name, key in named.channel_keys.items() if key in data},
            region=Region(*lines) if lines else None,
        )


def _unflattened(value: Any, shape: tuple[int, int] | None) -> Any:
    """Give an image that came flat, as an EPICS waveform does, its rows."""
    return np.reshape(value, shape) if shape and np.shape(value) == (prod(shape),) else value

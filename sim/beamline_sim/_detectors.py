"""Simulated detectors: for a whole scanned image, a flown row, a point, and a full-field camera."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
from ophyd import Component, Device

from beamline_analysis.data import Array, InputError

from ._motors import Done, Setting
from .sources import SIGNAL, Simulated

if TYPE_CHECKING:
    from ._beamline import SimBeamline


class _Detector(Device):  # type: ignore[misc]
    """Holds the values of its last trigger. `image_hints` tells the plans what they mean."""

    def __init__(self, name: str, sim: "SimBeamline") -> None:
        super().__init__(name=name)
        self._sim = sim
        self._values: dict[str, Any] = {}
        self.image_hints = dict(sim.source.hints)

    def read(self) -> dict[str, Any]:
        now = time.time()
        return {key: {"value": value, "timestamp": now} for key, value in self._values.items()}

    def describe(self) -> dict[str, Any]:
        return {key: _describe(np.asarray(value)) for key, value in self._values.items()}

    def _pixel(self) -> Array:
        """Return the stage's position, in pixels."""
        return np.asarray(np.divide([self._sim.y.position, self._sim.x.position], self._sim.pixel_um))


def _describe(value: Array) -> dict[str, Any]:
    dtype = "array" if value.ndim else "number"
    return {"source": "simulated", "dtype": dtype, "shape": list(value.shape), "dtype_numpy": value.dtype.str}


class ImageDetector(_Detector):
    """A scan controller: one trigger rasters the field, or the (rows, columns) that `window` is set to."""

    window = Component(Setting, value=None, kind="omitted")

    def trigger(self) -> Done:
        sim = self._sim
        window = self.window.get()
        rows, columns = window if isinstance(window, tuple) else map(np.arange, sim.shape)
        row_s = len(columns) * sim.dwell_s + sim.readout_s
        self._values = sim.source.measure(sim.view(rows, columns, row_s))
        return sim.clock.set(len(rows) * row_s)

    def unstage(self) -> Any:
        """Go back to the whole field."""
        self.window.put(None)
        return super().unstage()


class PointDetector(_Detector):
    def trigger(self) -> Done:
        sim, pixel = self._sim, self._pixel()
        images = sim.source.measure(sim.view(pixel[:1], pixel[1:], sim.dwell_s))
        self._values = {key: float(image[0, 0]) for key, image in images.items()}
        return sim.clock.set(sim.dwell_s + sim.readout_s)


class RowDetector(_Detector):
    """Once triggered, splits the next move of the x motor into `n_points` bins."""

    n_points = Component(Setting, value=1, kind="config")

    def __init__(self, name: str, sim: "SimBeamline") -> None:
        super().__init__(name, sim)
        self._armed: Done | None = None
        sim.x.on_move = self._sweep

    def trigger(self) -> Done:
        self._armed = Done()
        return self._armed

    def pause(self) -> None:
        self._armed = None

    def _sweep(self, start_um: float, stop_um: float, moving: Done) -> None:
        armed, self._armed, sim = self._armed, None, self._sim
        if armed is None:
            return
        n_points = self.n_points.get()
        columns = (start_um + (np.arange(n_points) + 0.5) / n_points * (stop_um - start_um)) / sim.pixel_um[1]
        if sim.random.random() < sim.faults.short_rows:
            columns = columns[: -sim.random.integers(1, 4)]
        images = sim.source.measure(sim.view(self._pixel()[:1], columns, 0.0))
        self._values = {key: image[0] for key, image in images.items()}
        moving.add_callback(lambda _: sim.clock.set(sim.readout_s).add_callback(lambda _: armed.finish()))


class CameraDetector(_Detector):
    """A full-field transmission camera, which sees past the specimen when the coarse stage moves it aside."""

    def __init__(self, name: str, sim: "SimBeamline") -> None:
        super().__init__(name, sim)
        self.image_hints.update(signal="transmission", i0_key=None, channel_keys={}, dwell_s=1.0)

    def trigger(self) -> Done:
        sim = self._sim
        if not isinstance(sim.source, Simulated):
            raise InputError("a replayed specimen cannot be moved aside for a flat; use the scanning detector")
        rows, columns = map(np.arange, sim.shape)
        self._values = {SIGNAL: sim.source.photograph(sim.view(rows, columns, 0.0))}
        return sim.clock.set(self.image_hints["dwell_s"] + sim.readout_s)

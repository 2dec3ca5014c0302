"""The ophyd devices that a beamline file describes."""

import os
import time
from math import prod
from typing import Any

import numpy as np
from ophyd import EpicsMotor, EpicsSignal, EpicsSignalRO

import beamline_plans as plans
from beamline_analysis.data import InputError
from beamline_plans.imaging.shot import ImageStub

from ._schema import BeamlineFile, ImageTable

_UM_PER_UNIT = {"nm": 1e-3, "um": 1.0, "mm": 1e3}
# ophyd's own 2 s would end a night's scan at a hiccup of the network. A read blocks the RunEngine, so not much longer.
_READ_TIMEOUT_S = 30.0


class _Detector:
    """A trigger PV whose put completes with the count, and the PVs that then hold the data."""

    name = "detector"
    parent = None

    def __init__(self, trigger: Any, signals: dict[str, Any], image: ImageTable) -> None:
        self._trigger, self._signals, self._image = trigger, signals, image
        self._readings: dict[str, Any] = {}

    def trigger(self) -> Any:
        return self._trigger.set(1)

    def read(self) -> dict[str, Any]:
        # A plain get: a monitor can still hold the last image when the put completes.
        values = {key: self._shaped(key, signal.get(use_monitor=False)) for key, signal in self._signals.items()}
        self._readings = {key: {"value": value, "timestamp": time.time()} for key, value in values.items()}
        return self._readings

    def describe(self) -> dict[str, Any]:
        values = {key: np.asarray(reading["value"]) for key, reading in (self._readings or self.read()).items()}
        return {
            key: {
                "source": f"PV:{self._signals[key].pvname}",
                "dtype": "array" if value.ndim else "number",
                "shape": list(value.shape),
                "dtype_numpy": value.dtype.str,
            }
            for key, value in values.items()
        }

    def _shaped(self, key: str, value: Any) -> Any:
        flat = np.ravel(value)
        if flat.dtype in (np.int8, np.int16):  # Channel Access has no unsigned types, and counts are not negative.
            flat = flat.view(f"u{flat.itemsize}")
        if flat.size == 1 and (self._image.mode == "raster" or key == "i0"):
            return float(flat[0])
        if self._image.mode == "fly":
            return flat
        size = prod(self._image.shape) if self._image.mode == "camera" else 1
        if flat.size < size or flat[size:].any():
            raise InputError(
                f"{self._signals[key].pvname} holds {flat.size} values, not {size}; check image.shape and image.mode"
            )
        return flat[:size].reshape(self._image.shape)


class _Connector:
    """Makes devices, and remembers which key of the file named each."""

    def __init__(self, read_timeout_s: float) -> None:
        self._patience = {"timeout": read_timeout_s, "connection_timeout": read_timeout_s}
        self._made: list[tuple[str, str, Any]] = []

    def __call__(self, kind: Any, key: str, pv: str | None, name: str = "", **options: Any) -> Any:
        patience = {} if kind is EpicsMotor else self._patience  # a motor is read from its monitors
        device = kind(pv, name=name or key.split(".")[0], **patience, **options)
        self._made.append((key, str(pv), device))
        return device

    def wait(self, timeout_s: float) -> None:
        for key, pv, device in self._made:
            try:
                device.wait_for_connection(timeout=timeout_s)
            except TimeoutError:
                raise InputError(
                    f"{key} is {pv!r}, which did not connect in {timeout_s:g} s; check the name, and that its IOC is up"
                ) from None


def connect(file: BeamlineFile) -> plans.Beamline:
    """Return the beamline that a file describes, once all its PVs have connected."""
    if file.addresses:  # libca reads these once, when the process makes its first PV.
        os.environ.update(EPICS_CA_ADDR_LIST=" ".join(file.addresses), EPICS_CA_AUTO_ADDR_LIST="NO")
    make, energy, detector = _Connector(min(file.timeout_s, _READ_TIMEOUT_S)), file.energy, file.detector
    if energy.motor:
        mono = make(EpicsMotor, "energy.motor", energy.motor)
    else:
        options: dict[str, Any] = {"write_pv": energy.setpoint, "put_complete": True, "limits": True}
        mono = make(EpicsSignal, "energy.setpoint or readback", energy.readback or energy.setpoint, **options)

    channel_keys = {name: f"channel_{name}" for name in detector.channels}
    signals = {
        key: make(EpicsSignalRO, f"detector.{key}", pv) for key in ("image", "i0") if (pv := getattr(detector, key))
    }
    for name, pv in detector.channels.items():
        signals[channel_keys[name]] = make(EpicsSignalRO, f"detector.channels.{name}", pv)
    trigger = make(EpicsSignal, "detector.trigger", detector.trigger, put_complete=True)
    image = file.image
    setup = plans.Setup(
        image=_stub(image, make),
        fields=plans.Fields(
            "image", detector.signal, detector.i0 and "i0", channel_keys, image.shape, image.pixel_um, image.dwell_s
        ),
        mono_unit=energy.unit,
        backlash_ev=energy.backlash_ev,
        timeout_s=file.timeout_s,
        **_optional_parts(file, make),
    )
    make.wait(file.connect_timeout_s)
    timing = plans.Timing(**file.timing.model_dump(exclude_none=True))
    return plans.Beamline(file.name, [_Detector(trigger, signals, image)], mono, setup, energy.candidates_ev, timing)


def _stub(image: ImageTable, make: _Connector) -> ImageStub:
    if image.mode == "camera":
        return plans.Camera(image.exposure_s)
    assert image.pixel_um and image.origin_um and image.unit and image.dwell_s  # noqa: PT018 - the file is validated
    y, x = make(EpicsMotor, "image.y", image.y, "y"), make(EpicsMotor, "image.x", image.x, "x")
    grid = plans.Grid(y, x, image.shape, image.pixel_um, image.origin_um, _UM_PER_UNIT[image.unit])
    if image.mode == "raster":
        return plans.PointRaster(grid, image.dwell_s, snake=image.snake)
    # Put completion, since a motor record may round the speed, and then its read-back would never match.
    velocity = make(EpicsSignal, "image.x", f"{image.x}.VELO", "x_velocity", put_complete=True)
    n_points = make(EpicsSignal, "image.n_points", image.n_points, "n_points", put_complete=True)
    return plans.FlyRows(grid, image.dwell_s, snake=image.snake, velocity=velocity, n_points=n_points)


def _optional_parts(file: BeamlineFile, make: _Connector) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if shutter := file.shutter:
        device = make(EpicsSignal, "shutter.pv", shutter.pv, put_complete=True)
        parts["shutter"] = plans.Shutter(device, shutter.open, shutter.closed)
    if beam := file.beam:
        parts["beam"] = plans.BeamCheck(make(EpicsSignalRO, "beam.pv", beam.pv), **beam.model_dump(exclude={"pv"}))
    if plate := file.zone_plate:
        motor = make(EpicsMotor, "zone_plate.motor", plate.motor)
        parts["zone_plate"] = plans.ZonePlate(motor, **plate.model_dump(exclude={"motor"}))
    return parts

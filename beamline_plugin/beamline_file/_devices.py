"""The beamline that a file describes, checked against its IOCs."""

import logging
import math
import os
from typing import Any

from ophyd import EpicsSignalRO

import beamline_plans as plans
from beamline_analysis.data import InputError
from beamline_plans.imaging.shot import ImageStub

from ._actuators import Motor, Setting, ShutterDevice
from ._channels import Channel, Connector
from ._detector import Detector, channel_key
from ._schema import BeamlineFile, ImageTable

logger = logging.getLogger(__name__)

_UM_PER_UNIT = {"nm": 1e-3, "um": 1.0, "mm": 1e3}
# ophyd's own 2 s would end a night's scan at a hiccup of the network. A read blocks the RunEngine, so not much longer.
_PATIENCE_S = 30.0
_FOCUS_SHARE = 1e-4  # of the focal length: within the depth of focus of a plate with thousands of zones
_SPELLINGS = {
    "eV": "ev",
    "keV": "kev",
    "nm": "nm nanometer nanometre",
    "um": "um \N{GREEK SMALL LETTER MU}m micron micrometer micrometre",
    "mm": "mm millimeter millimetre",
    "another": "m cm in inch deg degree rad mrad urad a angstrom",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def connect(file: BeamlineFile) -> plans.Beamline:
    """Return the beamline that a file describes, once all its PVs have connected. Nothing is written."""
    if file.addresses:  # libca reads these once, when the process makes its first PV.
        os.environ.update(EPICS_CA_ADDR_LIST=" ".join(file.addresses), EPICS_CA_AUTO_ADDR_LIST="NO")
    # A device gives up before the plan does, since it can say more about why.
    make, energy, image = Connector(min(file.timeout_s / 2, _PATIENCE_S)), file.energy, file.image
    keys = {"motor": energy.motor, "setpoint": energy.setpoint, "readback": energy.readback}
    units: dict[Channel, tuple[str, str]]
    units = {make.channel(f"energy.{key}", pv): ("energy", energy.unit) for key, pv in keys.items() if pv}
    if image.unit and image.y and image.x:
        units |= {make.channel(f"image.{key}", getattr(image, key)): ("image", image.unit) for key in "yx"}
    if energy.motor:
        mono = Motor(make, "energy.motor", energy.motor, "energy", math.inf)  # The plan checks the energy.
    else:
        mono = Setting(make, "energy.setpoint", str(energy.setpoint), "energy", energy.readback, moves=True)
    detector = Detector(make, file.detector, image)
    shutter = ShutterDevice(make, file.shutter) if file.shutter else None
    setup = plans.Setup(
        image=_stub(image, make),
        fields=_fields(file),
        shutter=plans.Shutter(shutter, "open", "closed", shutter.tripped) if shutter else None,
        mono_unit=energy.unit,
        backlash_ev=energy.backlash_ev,
        tolerance_ev=energy.tolerance_ev,
        timeout_s=file.timeout_s,
        **_optional_parts(file, make),
    )
    make.wait(file.connect_timeout_s)
    for channel, (table, unit) in units.items():
        _check_unit(channel.name, channel.unit(), table, unit)
    detector.check()
    if shutter:
        shutter.check()
    timing = plans.Timing(**file.timing.model_dump(exclude_none=True))
    return plans.Beamline(file.name, [detector], mono, setup, energy.candidates_ev, timing)


def _check_unit(pv: str, egu: str, table: str, unit: str) -> None:
    """Compare a record's EGU, which is free text, with the file's unit."""
    known = _UNITS.get(egu.strip().casefold().removesuffix("s"))
    if known not in (None, unit):
        raise InputError(f"{table}.unit is {unit!r}, but the EGU of {pv} is {egu!r}; correct the unit, or the PV")
    if known is None and egu.strip():
        logger.warning("The EGU of %s is %r, which is taken to mean %s.", pv, egu, unit)


def _fields(file: BeamlineFile) -> plans.Fields:
    detector, image = file.detector, file.image
    channel_keys = {name: channel_key(name) for name in detector.channels}
    i0_key = detector.i0 and "i0"
    return plans.Fields("image", detector.signal, i0_key, channel_keys, image.shape, image.pixel_um, image.dwell_s)


def _stub(image: ImageTable, make: Connector) -> ImageStub:
    if image.mode == "camera":
        return plans.Camera(image.exposure_s)
    assert image.pixel_um and image.origin_um and image.unit and image.dwell_s  # noqa: PT018 - the file is validated
    um_per_unit = _UM_PER_UNIT[image.unit]
    y, x = (
        Motor(make, f"image.{name}", getattr(image, name), name, pitch_um / 2 / um_per_unit)
        for name, pitch_um in zip("yx", image.pixel_um, strict=True)
    )
    grid = plans.Grid(y, x, image.shape, image.pixel_um, image.origin_um, um_per_unit)
    if image.mode == "raster":
        return plans.PointRaster(grid, image.dwell_s, snake=image.snake)
    return plans.FlyRows(
        grid,
        image.dwell_s,
        snake=image.snake,
        velocity=Setting(make, "image.x", f"{image.x}.VELO", "x_velocity"),
        n_points=Setting(make, "image.n_points", str(image.n_points), "n_points", exact=True),
        run_up_s=image.run_up_s,
        binning=image.binning,
    )


def _optional_parts(file: BeamlineFile, make: Connector) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if beam := file.beam:
        signal = EpicsSignalRO(beam.pv, name="beam", timeout=make.patience_s, connection_timeout=make.patience_s)
        parts["beam"] = plans.BeamCheck(make.device("beam.pv", beam.pv, signal), **beam.model_dump(exclude={"pv"}))
    if plate := file.zone_plate:
        motor = Motor(make, "zone_plate.motor", plate.motor, "zone_plate", abs(plate.focal_length) * _FOCUS_SHARE)
        parts["zone_plate"] = plans.ZonePlate(motor, **plate.model_dump(exclude={"motor"}))
    return parts

"""The TOML file that describes an EPICS beamline. docs/beamline-file.md lists its keys."""

import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from beamline_analysis.data import InputError, Signal

MAX_CANDIDATES = 100_000

PV = Annotated[str, Field(pattern=r"^\S+$")]
Number = Annotated[float, Field(strict=True)]
Positive = Annotated[Number, Field(gt=0)]
NotNegative = Annotated[Number, Field(ge=0)]
Size = Annotated[int, Field(strict=True, gt=0, le=16384)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class EnergyTable(_Table):
    motor: PV | None = None
    setpoint: PV | None = None
    readback: PV | None = None
    unit: Literal["eV", "keV"]
    backlash_ev: NotNegative = 0.0
    tolerance_ev: Positive | None = None
    regions_ev: list[tuple[Positive, Positive, Positive]] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.motor is None) == (self.setpoint is None) or (self.motor and self.readback):
            raise ValueError("give either motor, or setpoint with an optional readback")
        if any(stop < start for start, stop, _ in self.regions_ev):
            raise ValueError("one of regions_ev runs backwards; give each as [start, stop, step]")
        if sum((stop - start) / step for start, stop, step in self.regions_ev) > MAX_CANDIDATES:
            raise ValueError(f"regions_ev holds over {MAX_CANDIDATES} energies; give larger steps")
        return self

    @property
    def candidates_ev(self) -> tuple[float, ...]:
        """The regions' energies, rising and without repeats."""
        regions = [np.arange(start, stop + step * 1e-6, step) for start, stop, step in self.regions_ev]
        return tuple(np.unique(np.concatenate([[], *regions]).round(6)).tolist())


class DetectorTable(_Table):
    trigger: PV
    image: PV
    i0: PV | None = None
    channels: dict[Annotated[str, Field(pattern=r"^\w+$")], PV] = {}
    signal: Signal | None = None
    counter: PV | None = None
    busy: PV | None = None
    stop: PV | None = None
    unsigned: bool | None = None
    unchecked: list[str] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = ["image", *(["i0"] if self.i0 else []), *(f"channels.{name}" for name in self.channels)]
        if unknown := [key for key in self.unchecked if key not in known]:
            raise ValueError(f"unchecked has {unknown[0]!r}; choose from {', '.join(known)}")
        return self


_NEEDED = {"camera": ("exposure_s",), "raster": ("y", "x", "unit", "origin_um", "pixel_um", "dwell_s")}
_NEEDED["fly"] = (*_NEEDED["raster"], "n_points")
_OPTIONAL = {"camera": ("pixel_um", "dwell_s"), "raster": ("snake",), "fly": ("snake", "run_up_s", "binning")}


class ImageTable(_Table):
    mode: Literal["camera", "fly", "raster"]
    shape: tuple[Size, Size]
    pixel_um: tuple[Positive, Positive] | None = None
    dwell_s: Positive | None = None
    exposure_s: Positive | None = None
    y: PV | None = None
    x: PV | None = None
    unit: Literal["nm", "um", "mm"] | None = None
    origin_um: tuple[Number, Number] | None = None
    snake: bool = False
    n_points: PV | None = None
    run_up_s: NotNegative | None = None
    binning: Literal["position", "time", "gate"] = "position"

    @model_validator(mode="after")
    def _check(self) -> Self:
        needed = _NEEDED[self.mode]
        if missing := [key for key in needed if getattr(self, key) is None]:
            raise ValueError(f'mode "{self.mode}" needs {", ".join(missing)}')
        if unused := sorted(self.model_fields_set - {"mode", "shape", *needed, *_OPTIONAL[self.mode]}):
            raise ValueError(f'mode "{self.mode}" does not use {", ".join(unused)}; leave it out')
        return self


class ShutterTable(_Table):
    pv: PV | None = None
    open_pv: PV | None = None
    close_pv: PV | None = None
    status: PV | None = None
    open: int | str
    closed: int | str
    status_open: int | str | None = None
    status_closed: int | str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if any((self.open_pv, self.close_pv)) if self.pv else not all((self.open_pv, self.close_pv, self.status)):
            raise ValueError("give either pv, or open_pv, close_pv and status")
        if {"status_open", "status_closed"} & self.model_fields_set and not (self.pv and self.status):
            raise ValueError("status_open and status_closed go with pv and status; leave them out")
        return self


class BeamTable(_Table):
    pv: PV
    minimum: Number
    recover_s: NotNegative = 0.0
    max_wait_s: Positive = 24 * 3600.0


class ZonePlateTable(_Table):
    motor: PV
    energy_ev: Positive
    position: Number
    focal_length: Number


class TimingTable(_Table):
    mono_ev_per_s: Positive | None = None
    mono_settle_s: NotNegative | None = None
    stage_um_per_s: Positive | None = None
    stage_settle_s: NotNegative | None = None
    shutter_s: NotNegative | None = None
    readout_s: NotNegative | None = None
    other_s: NotNegative | None = None


class BeamlineFile(_Table):
    format_version: Literal[1]
    name: str
    addresses: list[PV] = []
    timeout_s: Positive = 300.0
    connect_timeout_s: Positive = 5.0
    energy: EnergyTable
    detector: DetectorTable
    image: ImageTable
    shutter: ShutterTable | None = None
    beam: BeamTable | None = None
    zone_plate: ZonePlateTable | None = None
    timing: TimingTable = TimingTable()


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None


def parse_beamline(path: str | Path) -> BeamlineFile:
    """Read and validate a beamline file, without connecting to anything."""
    try:
        return BeamlineFile.model_validate(read_toml(path))
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the better hint.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{path}: {_explain(first)}") from None


def _explain(fault: Any) -> str:
    place = fault["loc"]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")
    match fault["type"]:
        case "missing":
            return f"{key} is missing; add it"
        case "extra_forbidden":
            table: Any = BeamlineFile
            if len(place) > 1:
                annotation = BeamlineFile.model_fields[place[0]].annotation
                table = (*get_args(annotation), annotation)[0]
            known = get_close_matches(place[-1], table.model_fields) or table.model_fields
            return f"{key!r} is not a key; choose from {', '.join(known)}"
        case "value_error":
            return f"in [{key}], {fault['ctx']['error']}"
        case "string_pattern_mismatch":
            return f"{key} is {fault['input']!r:.60}; give a name with no spaces"
    return f"{key} is {fault['input']!r:.60}; {fault['msg'][0].lower()}{fault['msg'][1:]}"

"""How a beamline takes a frame, as one value."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from math import isfinite
from typing import Any, Literal, get_args

from bluesky.protocols import Movable, Readable
from bluesky.utils import MsgGenerator, get_hinted_fields

from beamline_analysis.data import InputError, Region, Signal

from ._steps.beam import BeamCheck, Shutter
from ._steps.clock import Clock, WallClock
from ._steps.moves import check_limits, energy_axis, name_of
from .imaging._cameras import Camera, OwnPlan
from .imaging.shot import Fields, Hook, ImageStub, Timing
from .metadata import Pace


@dataclass(frozen=True)
class ZonePlate:
    """Keeps a zone plate in focus. Its focal length is proportional to the energy.

    Attributes
    ----------
    motor : Movable
    energy_ev, position : float
        An energy, and the motor's position when it is in focus there.
    focal_length : float
        At that energy, in the motor's units. Negative if the motor's position falls as the focal length grows.
    """

    motor: Movable[float]
    energy_ev: float
    position: float
    focal_length: float

    def position_at(self, energy_ev: float) -> float:
        """Return the motor position that focuses this energy."""
        return self.position + self.focal_length * (energy_ev / self.energy_ev - 1)


@dataclass(frozen=True, kw_only=True)
class Setup:
    """Everything about a frame but the detectors, the monochromator and the energy.

    Attributes
    ----------
    image : ImageStub or plan
        `Camera`, `FlatFieldCamera`, `Scanner`, `FlyRows`, `PointRaster`, or your own `plan(shot)`: see `OwnPlan`.
    fields : Fields
        What the detectors' readings mean.
    shutter : Shutter, optional
    beam : BeamCheck, optional
    mono_unit : {"eV", "keV"}
    backlash_ev : float
        A move down in energy overshoots by this much, so that every move ends from below.
    tolerance_ev : float, optional
        How far the energy may read from where it was sent. By default 1 part in 20,000, and at least 0.1 eV.
    zone_plate : ZonePlate, optional
    move_energy : plan, optional
        Your own `plan(energy_ev)`, in place of the plain move of the monochromator.
    before_image, after_image : sequence of plans
        Each `hook(shot)` runs with the shutter closed: before every attempt, and after the frame is stored.
    timeout_s : float
        The longest that a move may take.
    clock : Clock
    """

    image: ImageStub | Hook = field(default_factory=Camera)
    fields: Fields = field(default_factory=Fields)
    shutter: Shutter | None = None
    beam: BeamCheck | None = None
    mono_unit: Literal["eV", "keV"] = "eV"
    backlash_ev: float = 0.0
    tolerance_ev: float | None = None
    zone_plate: ZonePlate | None = None
    move_energy: Callable[[float], MsgGenerator[Any]] | None = None
    before_image: Sequence[Hook] = ()
    after_image: Sequence[Hook] = ()
    timeout_s: float = 300.0
    clock: Clock = field(default_factory=WallClock)

    def __post_init__(self) -> None:
        if self.mono_unit not in ("eV", "keV"):
            raise InputError(f"mono_unit is {self.mono_unit!r}; give 'eV' or 'keV'")
        if not self.backlash_ev >= 0:
            raise InputError(f"backlash_ev is {self.backlash_ev}; give zero or a positive number")
        if self.tolerance_ev is not None and not self.tolerance_ev > 0:
            raise InputError(f"tolerance_ev is {self.tolerance_ev}; give a positive number")
        for name, kind in (("shutter", Shutter), ("beam", BeamCheck), ("zone_plate", ZonePlate)):
            if not isinstance(part := getattr(self, name), kind | None):
                raise InputError(f"{name} is {name_of(part)}; give {kind.__name__}({name_of(part)}, ...)")
        for name in ("before_image", "after_image"):
            if not isinstance(getattr(self, name), Sequence):
                raise InputError(f"{name} is not a list; give [hook], where hook(shot) is a plan")

    @property
    def stub(self) -> ImageStub:
        """The image stub."""
        return self.image if isinstance(self.image, ImageStub) else OwnPlan(self.image)

    @property
    def ev_per_unit(self) -> float:
        """The size of the monochromator's unit."""
        return 1000.0 if self.mono_unit == "keV" else 1.0

    def tolerance_at(self, energy_ev: float) -> float:
        """Return the tolerance in eV. The default is about a third of the bandwidth of Si(111)."""
        return self.tolerance_ev or max(0.1, energy_ev / 20_000)

    def stops_ev(self, from_ev: float, to_ev: float) -> list[float]:
        """Return the energies that the monochromator stops at, on its way between two."""
        return [to_ev - self.backlash_ev, to_ev] if self.backlash_ev and to_ev < from_ev else [to_ev]

    def pace(self, fields: Fields, timing: Timing, region: Region | None, move_s: float = 0.0) -> Pace:
        """Return how long a whole frame and one of `region` should take, if each move of the energy takes `move_s`."""
        whole_s, partial_s = (self.frame_s(fields, timing, part) + move_s for part in (None, region))
        speed = float(getattr(self.clock, "speed", None) or 1.0)
        return Pace(whole_s, partial_s if region else 0.0, speed) if isfinite(whole_s) else Pace(speed=speed)

    def frame_s(self, fields: Fields, timing: Timing, region: Region | None) -> float:
        """Return the time of one frame once the energy is set, or NaN if it is not known."""
        shutter_s = 2 * timing.shutter_s if self.shutter else 0.0
        return float(self.stub.duration_s(fields, timing, region) + shutter_s + timing.other_s)

    def check_limits(self, mono: Movable[float], energies_ev: Sequence[float]) -> None:
        """Raise InputError if a scan of these energies would take a motor past its limits."""
        reach_ev = [*energies_ev, min(energies_ev) - self.backlash_ev]
        check_limits(energy_axis(mono), [energy / self.ev_per_unit for energy in reach_ev], "the energies")
        if (plate := self.zone_plate) is not None:
            check_limits(plate.motor, [plate.position_at(energy) for energy in energies_ev], "the focus")
        for motor, positions in self.stub.motors().items():
            check_limits(motor, positions, "the image")

    def describe(self, detectors: Sequence[Readable[Any]]) -> Fields:
        """Return what the images mean: `fields`, over what the stub knows, over the detector's `image_hints`."""
        known: dict[str, Any] = {}
        hints = getattr(detectors[0], "image_hints", {}) if detectors else {}
        for source in (hints, vars(self.stub.fields()), vars(self.fields)):
            known.update({name: value for name, value in source.items() if value is not None})
        if known.get("signal") not in (None, *get_args(Signal)):
            raise InputError(f"signal is {known['signal']!r}; choose from {', '.join(get_args(Signal))}")
        image_key = known.get("image_key") or _find_image_key(detectors, isinstance(self.stub, OwnPlan))
        return Fields(**{**known, "image_key": image_key})


def _find_image_key(detectors: Sequence[Any], is_own_plan: bool) -> str:
    if not detectors:
        return "image"
    detector = detectors[0]
    described = {} if iscoroutinefunction(detector.describe) else detector.describe()
    images = [key for key, item in described.items() if len(item["shape"]) >= 2]
    for choice in (images, get_hinted_fields(detector), list(described) or [detector.name]):
        if len(choice) == 1:
            return str(choice[0])
    if is_own_plan:  # The layout of the plan's own run may name it.
        return "image"
    raise InputError(
        f"cannot tell which of {', '.join(described)} is the image of {name_of(detector)}; name it with "
        "Setup(fields=Fields(image_key=...))"
    )


@dataclass(frozen=True)
class Beamline:
    """A beamline that is ready to scan: what the plans take, and what a dry run needs.

    Attributes
    ----------
    name : str
    detectors : sequence of Readable
    mono : Movable and Readable
    setup : Setup
    candidates_ev : tuple of float
        The energies of its full scan; empty if it does not say.
    timing : Timing
    """

    name: str
    detectors: Sequence[Readable[Any]]
    mono: Any
    setup: Setup = field(default_factory=Setup)
    candidates_ev: tuple[float, ...] = ()
    timing: Timing = field(default_factory=Timing)

"""The beamline that `scan` drives: simulated, a replay of a file, or real."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from typer import Option

import beamline_plans as plans
import beamline_sim
from beamline_analysis.data import InputError

from ._options import StackFiles

SOURCE_KEY = "beamline_source"


@dataclass(frozen=True, kw_only=True)
class BeamlineChoice(StackFiles):
    sim: Annotated[Literal["fe", "carbon"] | None, Option(help="Scan a simulated specimen.")] = None
    replay: Annotated[Path | None, Option(metavar="STACK", help="Scan a measured stack, as if it were a specimen.")] = (
        None
    )
    beamline: Annotated[Path | None, Option(metavar="FILE.toml", help="Scan at an EPICS beamline.")] = None
    image: Annotated[
        Literal["scanner", "fly", "raster", "camera"] | None, Option(help="How the simulator takes an image.")
    ] = None
    speed: Annotated[float | None, Option(metavar="TIMES", help="Pace the simulator at this times real time.")] = None
    fault: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Inject a fault into the simulator. Repeatable.")
    ] = None

    def connect(
        self, signal: Any, seed: int
    ) -> "tuple[plans.Beamline, beamline_sim.SimBeamline | None, tuple[str, ...]]":
        """Return the beamline, its simulator if it has one, and notes for the user."""
        if sum(value is not None for value in (self.sim, self.replay, self.beamline)) != 1:
            raise InputError("give one of --sim NAME, --replay STACK and --beamline FILE.toml")
        if self.replay is None:
            self.refuse_without_file()
        if self.beamline is not None:
            from ..beamline_file import read_beamline

            if self.image or self.speed or self.fault:
                raise InputError("--image, --speed and --fault are for the simulator; leave them out with --beamline")
            return read_beamline(self.beamline), None, ()

        from ..simulated import simulated_beamline

        if self.replay and self.image == "camera":
            raise InputError("--image camera needs a specimen to move aside, which a replay lacks; choose another")
        stack = self.replay and self.read(self.replay, signal)
        faults = _faults(self.fault or [])
        sim = beamline_sim.SimBeamline(stack or self.sim or "", faults=faults, speed=self.speed, seed=seed)
        beamline = simulated_beamline(sim, self.image or "scanner")
        if self.replay and stack:
            return replace(beamline, name=f"{self.replay.name} (replay)"), sim, stack.notes
        return beamline, sim, ()

    def to_md(self) -> dict[str, Any]:
        """Return what `--resume` needs to find the same beamline again."""
        plain = {name: str(value.resolve()) if isinstance(value, Path) else value for name, value in vars(self).items()}
        plain["channel"] = [f"{name}={file.resolve()}" for name, file in self.channel_files().items()]
        return {SOURCE_KEY: {name: value for name, value in plain.items() if value and name not in ("speed", "fault")}}

    def or_stored(self, start: dict[str, Any]) -> Self:
        """Return this source if one was named, and else that of a run.

        A real beamline is always named: nothing that a catalog holds may decide what moves.
        """
        stored = start.get(SOURCE_KEY, {})
        if self.sim or self.replay or self.beamline or "beamline" in stored:
            return replace(self, image=self.image or stored.get("image"))
        paths = {name: Path(stored[name]) for name in ("replay", "stack_energies") if name in stored}
        return replace(self, **{**stored, **paths})


def _faults(settings: list[str]) -> "beamline_sim.Faults":
    """Read settings such as ``drift_um_per_h=[0.1, -0.2]``, which are lines of TOML."""
    import tomllib

    from pydantic import TypeAdapter, ValidationError

    values: dict[str, Any] = {}
    for setting in settings:
        if setting.partition("=")[0].strip() not in (names := beamline_sim.Faults.__dataclass_fields__):
            raise InputError(f"--fault is {setting!r}; give NAME=VALUE for {', '.join(names)}")
        try:
            values |= tomllib.loads(setting)
            TypeAdapter(beamline_sim.Faults).validate_python(values)
        except ValueError as error:
            if isinstance(error, ValidationError) and (ours := error.errors()[0].get("ctx", {}).get("error")):
                raise ours from None
            raise InputError(
                f"--fault {setting} has no usable value; give a number, or a list such as [1, 2]"
            ) from None
    return TypeAdapter(beamline_sim.Faults).validate_python(values) if values else beamline_sim.Faults()

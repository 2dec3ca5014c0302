"""Which energies `scan` takes, by which plan, and at what cost."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

import beamline_plans as plans
import beamline_plugin as plugin
import beamline_sim
from beamline_analysis import data, formats, selection
from beamline_analysis.data import InputError

from ._options import DEFAULT_ENERGIES, Choosing

Method = Literal["rfe", "forest", "tree", "linear", "random", "uniform", "optimal", "edge", "adaptive", "survey"]


@dataclass(frozen=True, kw_only=True)
class Planning(Choosing):
    method: Annotated[Method | None, Option(help="[default: rfe, or uniform without references]")] = None
    energies: Annotated[Path | None, Option(metavar="FILE", help="Take these energies, in this order.")] = None
    repeats: Annotated[int, Option(metavar="N", min=1, help="Take a time series of N stacks.")] = 1
    period: Annotated[float, Option(metavar="SECONDS", min=0, help="From one stack's start to the next.")] = 0.0

    def select(
        self, beamline: "plans.Beamline", library: "data.Library | None", options: "data.AnalysisOptions"
    ) -> "selection.Selection":
        """Choose the energies or, for an adaptive or survey scan, those to fall back on."""
        if self.period and self.repeats == 1:
            raise InputError("--period spaces the stacks of a time series; give --repeats too")
        library = library and library.shifted(options.offset_ev or 0.0)
        kind = options.signal or beamline.setup.describe(beamline.detectors).signal
        how = self.arguments(kind, options.seed, beamline.candidates_ev or None)
        if self.energies is not None:
            if self.method or self.n_energies or self.force:
                raise InputError("--energies fixes the energies; leave out --method, --n-energies and --force")
            return selection.listed_energies(formats.read_energies(self.energies), how["candidates"])
        method = self.method or ("rfe" if library else "uniform")
        if self.repeats > 1 and method in ("adaptive", "survey"):
            raise InputError(f"a time series takes the same energies each time; choose another --method than {method}")
        if library is None and method not in ("uniform", "random", "survey"):
            raise InputError(f"--method {method} needs references; give --references, or use survey or uniform")
        n = self.n_energies
        if n is None:
            n = DEFAULT_ENERGIES if how["candidates"] is None else min(DEFAULT_ENERGIES, len(set(how["candidates"])))
        if method == "survey":  # it learns the spectra at every energy, whether references cover them or not
            return selection.select_energies(library if how["candidates"] is None else None, n, "uniform", **how)
        return selection.select_energies(library, n, "optimal" if method == "adaptive" else method, **how)

    def plan(
        self, beamline: "plans.Beamline", chosen: "selection.Selection", live: "plugin.LiveAnalysis", md: dict[str, Any]
    ) -> Any:

        devices, setup = (beamline.detectors, beamline.mono), beamline.setup
        if self.method == "adaptive":
            return plans.adaptive_stack(*devices, chosen, live, setup=setup, md=md)
        if self.method == "survey":
            n = len(chosen.energy_ev)
            return plans.survey_stack(*devices, chosen.candidates_ev, n, live, setup=setup, md=md)
        if self.repeats > 1:
            return plans.repeated_stacks(*devices, chosen, self.repeats, period_s=self.period, setup=setup, md=md)
        return plans.energy_stack(*devices, chosen, setup=setup, md=md)


def on_the_frames(chosen: "selection.Selection", sim: "beamline_sim.SimBeamline") -> "selection.Selection":
    """Move each energy to the replayed stack's nearest, if that is within a step of it."""
    import numpy as np

    frames_ev = sim.candidates_ev
    nearest = np.abs(frames_ev[:, None] - chosen.energy_ev).argmin(axis=0)
    moved_ev = np.abs(frames_ev[nearest] - chosen.energy_ev)
    if (far := moved_ev > (np.gradient(frames_ev)[nearest] if frames_ev.size > 1 else 0)).any():
        raise InputError(
            f"the stack has no frame near {chosen.energy_ev[far][0]:g} eV; it runs from {frames_ev[0]:g} to "
            f"{frames_ev[-1]:g} eV"
        )
    moved = (f"energies were moved by up to {moved_ev.max():.2f} eV, to the stack's own",) * bool(moved_ev.max() > 0.01)
    return replace(chosen, energy_ev=frames_ev[nearest], warnings=(*chosen.warnings, *moved))


def cost_lines(cost: "plans.DryRun", planning: Planning) -> list[str]:
    from ..views.captions import duration

    advised = ", unless the analysis advises others" if planning.method in ("adaptive", "survey") else ""
    series_s = max(planning.period, cost.time_s) * (planning.repeats - 1) + cost.time_s
    return [
        "Dry run: every position is within its limits, and nothing moved.",
        f"Energies: {len(cost.energy_ev)} of {cost.n_full}{advised}",
        *(f"  {energy_ev:9.2f} eV" for energy_ev in cost.energy_ev),
        f"Time with overheads: {duration(cost.time_s)} ({cost.time_s:.0f} s)",
        *([f"Time of all {planning.repeats} stacks: {duration(series_s)}"] if planning.repeats > 1 else []),
        f"Relative dose: {cost.dose:.1%} of the full scan's",
        f"Saving over the full scan's {duration(cost.full_time_s)}: {duration(cost.saved_s)} "
        f"({cost.saved_s / (cost.full_time_s or 1):.0%})",
    ]

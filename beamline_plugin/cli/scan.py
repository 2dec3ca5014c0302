"""`scan`: choose energies, take them, and analyse them as they come."""

import logging
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from beamline_analysis.errors import BeamlineError, InputError

from .options import DEFAULT_ENERGIES, Choosing, Fitting, Showing
from .present import check_out, conclude, page, say
from .sources import Source

if TYPE_CHECKING:
    from beamline_analysis import AnalysisOptions, Library
    from beamline_analysis.selection import Selection
    from beamline_plans import Beamline, DryRun
    from beamline_plugin import Catalog, LiveAnalysis, Status
    from beamline_sim import SimBeamline

_WATCHING_S = 30  # how long a simulated scan lasts when it is served and given no speed

Method = Literal["rfe", "forest", "tree", "linear", "random", "uniform", "optimal", "adaptive", "survey"]


@dataclass(frozen=True, kw_only=True)
class Planning(Choosing):
    """Which energies to take."""

    method: Annotated[Method | None, Option(help="[default: rfe, or uniform without references]")] = None
    energies: Annotated[Path | None, Option(metavar="FILE", help="Take these energies, in this order.")] = None
    repeats: Annotated[int, Option(metavar="N", min=1, help="Take a time series of N stacks.")] = 1
    period: Annotated[float, Option(metavar="SECONDS", min=0, help="From one stack's start to the next.")] = 0.0

    def select(self, beamline: "Beamline", library: "Library | None", options: "AnalysisOptions") -> "Selection":
        """Choose the energies or, for an adaptive or survey scan, those to fall back on."""
        from beamline_analysis.formats import read_energies
        from beamline_analysis.selection import select_energies
        from beamline_analysis.selection.listed import listed_energies

        kind = options.signal or beamline.setup.describe(beamline.detectors).signal
        how = self.arguments(kind, options.seed, beamline.candidates_ev or None)
        if self.energies is not None:
            if self.method or self.n_energies or self.force:
                raise InputError("--energies fixes the energies; leave out --method, --n-energies and --force")
            return listed_energies(read_energies(self.energies), how["candidates"])
        method = self.method or ("rfe" if library else "uniform")
        if self.repeats > 1 and method in ("adaptive", "survey"):
            raise InputError(f"a time series takes the same energies each time; choose another --method than {method}")
        if library is None and method not in ("uniform", "random", "survey"):
            raise InputError(f"--method {method} needs references; give --references, or use survey or uniform")
        n = self.n_energies
        if n is None:
            n = DEFAULT_ENERGIES if how["candidates"] is None else min(DEFAULT_ENERGIES, len(set(how["candidates"])))
        if method == "survey":  # it learns the spectra at every energy, whether references cover them or not
            return select_energies(library if how["candidates"] is None else None, n, "uniform", **how)
        return select_energies(library, n, "optimal" if method == "adaptive" else method, **how)

    def plan(self, beamline: "Beamline", selection: "Selection", live: "LiveAnalysis", md: dict[str, Any]) -> Any:
        """Return the Bluesky plan."""
        import beamline_plans as plans

        devices, setup = (beamline.detectors, beamline.mono), beamline.setup
        if self.method == "adaptive":
            return plans.adaptive_stack(*devices, selection, live, setup=setup, md=md)
        if self.method == "survey":
            n = len(selection.energy_ev)
            return plans.survey_stack(*devices, selection.candidates_ev, n, live, setup=setup, md=md)
        if self.repeats > 1:
            return plans.repeated_stacks(*devices, selection, self.repeats, period_s=self.period, setup=setup, md=md)
        return plans.energy_stack(*devices, selection, setup=setup, md=md)


def scan(
    *,
    source: Source,
    planning: Planning,
    dry_run: Annotated[bool, Option("--dry-run", help="Check limits and print the cost. Nothing moves.")] = False,
    resume: Annotated[str | None, Option(metavar="UID", help="Finish an interrupted stack.")] = None,
    fitting: Fitting,
    showing: Showing,
) -> None:
    """Scan at the energies that matter, with live phase maps."""
    import beamline_plans as plans
    from beamline_plugin import LiveAnalysis, open_catalog
    from beamline_plugin.views.terminal import show_progress

    with ExitStack() as cleanup:
        catalog = stored = None
        if resume is not None:
            catalog = cleanup.enter_context(open_catalog(showing.catalog, create=False))
            stored = catalog.stack(resume)
            source = source.or_stored(stored.start)
        elif showing.serve is not None and not source.beamline:
            source = replace(source, image=source.image or "fly")  # which shows each row as it comes
        options = fitting.options(stored.options if stored else None)
        beamline, sim, notes = source.connect(options.signal, options.seed)
        library = fitting.library(stored.library if stored else sim.library if sim else None)
        say([*notes, *(library.notes if library else ())])

        if stored is None:
            selection = planning.select(beamline, library, options)
            selection = _on_the_frames(selection, sim) if sim and source.replay else selection
            say(selection.warnings, "Warning: ")
            cost = plans.dry_run(beamline, selection, survey=planning.method == "survey")
        else:
            progress = stored.progress()
            left_ev = [ev for number, ev in enumerate(progress.stack.energies_ev) if number not in progress.frames]
            if not left_ev:
                raise InputError(f"run {stored.uid} has all its frames; use `analyze` for its result")
            cost = plans.dry_run(beamline, left_ev)
        _check_analysis(library, options, cost.energy_ev if stored is None else progress.stack.energies_ev)
        if dry_run:
            say(_cost_lines(cost, planning))
            return
        check_out(showing.out)
        if sim and showing.serve is not None and source.speed is None:
            sim.clock.speed = cost.time_s / _WATCHING_S

        catalog = catalog or cleanup.enter_context(open_catalog(showing.catalog))
        inputs = [*filter(None, [source.replay, planning.energies]), *source.files, *fitting.files]
        live = cleanup.enter_context(LiveAnalysis(library, options, out=showing.out, catalog=catalog, inputs=inputs))
        md = {**live.md, **source.to_md(), "title": beamline.name}
        if stored is None:
            plan = partial(planning.plan, beamline, selection, live, md)
        else:
            devices = beamline.detectors, beamline.mono
            plan = partial(plans.resume_stack, *devices, progress, live, setup=beamline.setup, md=md)
        with page(lambda: live.status, showing):
            with show_progress(lambda: live.status):
                _run(plan, catalog, live)
            conclude(live.status, showing)
            say(_truth_lines(live.status, sim))


def _run(plan: Callable[[], Any], catalog: "Catalog", live: "LiveAnalysis") -> None:
    """Run a plan, and wait for its data to be stored and analysed, however it ends."""
    from bluesky import RunEngine
    from bluesky.utils import FailedStatus, RunEngineInterrupted

    logging.getLogger("bluesky").addHandler(logging.NullHandler())  # or it prints each error before we do
    # The engine trips harmlessly over a status that finishes after a pause cancelled the wait for it.
    logging.getLogger("asyncio").addFilter(lambda record: "_status_object_completed" not in str(record.msg))
    engine = RunEngine()
    engine.subscribe(catalog.writer)  # the raw data comes first
    engine.subscribe(live)

    def stop(*_: object) -> None:
        """Pause, since an exception in this thread would make the engine panic with the shutter open."""
        if engine.state.can_pause:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice
            threading.Thread(target=engine.request_pause).start()

    before = signal.signal(signal.SIGTERM, stop)
    try:
        engine(plan())
    except (RunEngineInterrupted, KeyboardInterrupt, BeamlineError, FailedStatus, OSError) as error:
        stopped = isinstance(error, RunEngineInterrupted | KeyboardInterrupt)
        if engine.state == "paused":
            engine.abort("stopped by the user")
        live.close()
        reason = error.__cause__ if isinstance(error, FailedStatus) and error.__cause__ else error
        cause = "the scan was stopped" if stopped else "; ".join([str(reason), *getattr(error, "__notes__", ())])
        hint = f". What was measured is kept; go on with --resume {live.status.uid}" if live.status.uid else ""
        raise BeamlineError(f"{cause}{hint}") from error
    finally:
        signal.signal(signal.SIGTERM, before)
    live.close()
    catalog.writer.flush()


def _on_the_frames(selection: "Selection", sim: "SimBeamline") -> "Selection":
    """Move each energy to the replayed stack's nearest, if that is within a step of it."""
    import numpy as np

    frames_ev = sim.candidates_ev
    nearest = np.abs(frames_ev[:, None] - selection.energy_ev).argmin(axis=0)
    moved_ev = np.abs(frames_ev[nearest] - selection.energy_ev)
    if (far := moved_ev > (np.gradient(frames_ev)[nearest] if frames_ev.size > 1 else 0)).any():
        raise InputError(
            f"the stack has no frame near {selection.energy_ev[far][0]:g} eV; it runs from {frames_ev[0]:g} to "
            f"{frames_ev[-1]:g} eV"
        )
    moved = (f"energies were moved by up to {moved_ev.max():.2f} eV, to the stack's own",) * bool(moved_ev.max() > 0.01)
    return replace(selection, energy_ev=frames_ev[nearest], warnings=(*selection.warnings, *moved))


def _check_analysis(library: "Library | None", options: "AnalysisOptions", planned_ev: Sequence[float]) -> None:
    """Refuse now what would otherwise fail only when the scan ends."""
    import numpy as np

    from beamline_analysis.absorbance.incident import spectrum_at
    from beamline_analysis.lcf.mpis import require_umap
    from beamline_analysis.lcf.normalise import require_normaliser

    energy_ev = np.unique(planned_ev)
    if options.i0 is not None:
        for end_ev in energy_ev[[0, -1]]:
            spectrum_at(options.i0, end_ev)
    if library is None:
        return
    covered = library.covers(energy_ev)
    fitted_ev = energy_ev[covered] if covered.any() else energy_ev
    references = library.sample(fitted_ev)
    if options.fit in ("lasso", "mpis"):
        require_normaliser(fitted_ev, references)
    if options.fit == "mpis":
        require_umap()


def _cost_lines(cost: "DryRun", planning: Planning) -> list[str]:
    from beamline_plugin.views.captions import duration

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


def _truth_lines(status: "Status", sim: "SimBeamline | None") -> list[str]:
    if not (sim and sim.specimen and status.snapshot and (lcf := status.snapshot.lcf)):
        return []
    share, total = sim.specimen.match(lcf.dominant, lcf.phases), int(sim.specimen.matter.sum())
    return [f"{round(share * total)} of {total} particle pixels ({share:.1%}) match the simulated specimen's truth."]

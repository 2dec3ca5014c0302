"""`scan`: choose energies, take them, and analyse them as they come."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Option

import beamline_plans as plans
import beamline_plugin as plugin
import beamline_sim
from beamline_analysis.data import BeamlineError, InputError

from ._options import Fitting, Showing, StackFiles
from ._planning import Planning, cost_lines, on_the_frames
from ._present import StoppedError, check_out, conclude, ended_by, page, say
from ._request import Request
from ._sources import BeamlineChoice
from ._stopping import Stopping

_WATCHING_S = 30  # how long a simulated scan lasts when it is served and given no speed


def scan(
    *,
    source: BeamlineChoice,
    planning: Planning,
    dry_run: Annotated[bool, Option("--dry-run", help="Check limits and print the cost. Nothing moves.")] = False,
    resume: Annotated[str | None, Option(metavar="UID", help="Finish an interrupted stack or series.")] = None,
    fitting: Fitting,
    showing: Showing,
) -> None:
    """Scan at the energies that matter, with live phase maps."""
    from ..views.terminal import print_summary, show_progress
    from . import _preflight as preflight

    with Stopping() as stopping, ExitStack() as cleanup:
        catalog = stored = None
        if resume is not None:
            catalog = cleanup.enter_context(plugin.open_catalog(showing.catalog, create=False))
            stored = catalog.to_resume(resume)
            progress = stored.progress()
            source = source.or_stored(stored.start)
        elif showing.serve is not None and not source.beamline:
            source = replace(source, image=source.image or "fly")  # which shows each row as it comes
        options = fitting.options(stored.options if stored else None)
        beamline, sim, notes = source.connect(options.signal, options.seed)
        library = fitting.library(stored.library if stored else sim.library if sim else None)
        say(library.notes if library else ())

        if stored is None:
            selection = planning.select(beamline, library, options)
            selection = on_the_frames(selection, sim) if sim and source.replay else selection
            say(selection.warnings, "Warning: ")
            cost = plans.dry_run(beamline, selection, survey=planning.method == "survey")
        else:
            left_ev = [ev for number, ev in enumerate(progress.stack.energies_ev) if number not in progress.frames]
            n_later = progress.series.n_later if progress.series else 0
            if not (left_ev or n_later):
                raise InputError(f"run {stored.uid} has all its frames; use `analyze` for its result")
            if planning != Planning():
                say(["A resumed stack goes on with its own plan, so the options that choose energies are not used."])
                planning = Planning()
            cost = plans.dry_run(beamline, left_ev or progress.stack.energies_ev)
            if n_later:
                say([f"The time series goes on, with {n_later} more after this stack."])
        channels = {} if source.replay else source.channels()  # a replay hands them over with its images
        preflight.check_fit(library, options, cost.energy_ev if stored is None else progress.stack.energies_ev)
        preflight.check_images(beamline, options, channels)
        if sim and options.i0 and source.image != "camera":
            from ..simulated import expected_stack

            preflight.check_i0_scale(expected_stack(sim, cost.energy_ev), options)
        if dry_run:
            say([*notes, *cost_lines(cost, planning)])
            return
        check_out(showing.out)
        if sim and showing.serve is not None and source.speed is None:
            sim.clock.speed = cost.time_s / _WATCHING_S

        catalog = catalog or cleanup.enter_context(plugin.open_catalog(showing.catalog))
        inputs = [*filter(None, [source.replay, planning.energies]), *source.files, *fitting.files]
        live = plugin.LiveAnalysis(
            library, options, out=showing.out, catalog=catalog, inputs=inputs, channels=channels, notes=notes
        )
        cleanup.enter_context(live)
        pace = replace(cost.pace, speed=(sim and sim.clock.speed) or 1.0)
        md = {**live.md, **source.to_md(), **pace.to_start(), "title": beamline.name}
        if stored is None:
            plan = partial(planning.plan, beamline, selection, live, md)
        else:
            devices = beamline.detectors, beamline.mono
            plan = partial(plans.resume_stack, *devices, progress, live, setup=beamline.setup, md=md)
        again = Request(files=StackFiles(channel=None if source.replay else source.channel))  # The run has the rest.
        with page(lambda: live.status, showing, stopping.lingers, again):
            try:
                with show_progress(lambda: live.status):
                    _run(plan, catalog, live, stopping)
            except BeamlineError as error:
                if (status := live.status).uid:
                    print_summary(status if status.halt else ended_by(error, status))
                raise
            conclude(live.status, showing)
            say(_truth_lines(live.status, sim))


def _run(plan: Callable[[], Any], catalog: "plugin.Catalog", live: "plugin.LiveAnalysis", stopping: Stopping) -> None:
    """Run a plan, and wait for its data to be stored and analysed, however it ends."""
    from bluesky import RunEngine
    from bluesky.utils import FailedStatus, RunEngineInterrupted

    for name in ("bluesky", "ophyd"):  # or they print each error before we do
        logging.getLogger(name).addHandler(logging.NullHandler())
    # The engine trips harmlessly over a status that finishes after a pause cancelled the wait for it.
    logging.getLogger("asyncio").addFilter(lambda record: "_status_object_completed" not in str(record.msg))
    engine, uids = RunEngine(context_managers=[]), []
    engine.subscribe(catalog.writer)  # the raw data comes first
    engine.subscribe(live)
    engine.subscribe(lambda _, start: uids.append(start["uid"]), "start")

    def with_hint(cause: str) -> str:
        return f"{cause}. What was measured is kept; go on with --resume {uids[-1]}" if uids else cause

    def stoppable() -> Any:
        try:
            yield from plan()
        except Exception as error:
            failures.append(error)  # An abort swallows it, with its notes on what could not be made safe.
            raise

    failures: list[BaseException] = []
    try:
        with stopping.running(engine, lambda: with_hint("stopped before the result was written")):
            try:
                engine(stoppable())
            finally:
                if engine.state == "paused":
                    engine.abort("stopped by the user")
    except (RunEngineInterrupted, BeamlineError, FailedStatus, OSError) as error:
        live.close()
        reason = error.__cause__ if isinstance(error, FailedStatus) and error.__cause__ else error
        is_stopped = isinstance(error, RunEngineInterrupted)
        cause = "the scan was stopped" if is_stopped else str(reason)
        notes = [note for failure in failures for note in getattr(failure, "__notes__", ())]
        raise (StoppedError if is_stopped else BeamlineError)(with_hint("; ".join([cause, *notes]))) from error
    live.close()
    catalog.writer.flush()


def _truth_lines(status: "plugin.Status", sim: "beamline_sim.SimBeamline | None") -> list[str]:
    if not (sim and sim.specimen and status.snapshot and (lcf := status.snapshot.lcf)) or status.snapshot.options.crop:
        return []
    share, total = sim.specimen.match(lcf.dominant, lcf.phases), int(sim.specimen.matter.sum())
    return [f"{round(share * total)} of {total} particle pixels ({share:.1%}) match the simulated specimen's truth."]

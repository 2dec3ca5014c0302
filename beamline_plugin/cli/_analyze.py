"""`analyze` and `watch`: the same analysis for a file, a stored run, and scans that another process takes."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import beamline_plugin as plugin
from beamline_analysis.data import BeamlineError, InputError

from ._options import Fitting, LayoutOption, RootMapOption, Showing, StackFiles, read_layout, read_root_map
from ._present import check_out, conclude, page, say
from ._request import Request

_UID_CHARACTERS = frozenset("0123456789abcdef-")
_POLL_S = 0.5


def is_uid(name: str) -> bool:
    """Return whether an argument names a stored run, and not a file."""
    return _UID_CHARACTERS.issuperset(name) and not Path(name).exists()


def analyze(
    stack: Annotated[list[str], Argument(metavar="STACK|UID...", help="A stack file, or the runs of a stored stack.")],
    *,
    files: StackFiles,
    layout: LayoutOption = None,
    root_map: RootMapOption = None,
    fitting: Fitting,
    reset: Annotated[bool, Option("--reset", help="Begin from the default options, not the stored ones.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Fit the pixels on this Dask cluster.")] = None,
    showing: Showing,
) -> None:
    """Analyse a stack file or a stored run. A run's uid is enough to give its live result again."""
    from beamline_analysis.dask_runner import dask_runner
    from beamline_analysis.engine.blocks import Runner, run_on_threads

    check_out(showing.out)
    request = Request(uids=tuple(stack), files=files, layout=layout, root_map=root_map, fitting=fitting, reset=reset)
    if not is_uid(stack[0]):
        if len(stack) > 1:
            raise InputError(f"{len(stack)} files were named; give one stack, or the folder of its images")
        request = replace(request, file=Path(stack[0]), uids=())
    with ExitStack() as cleanup:
        runner: Runner = cleanup.enter_context(dask_runner(scheduler)) if scheduler else run_on_threads
        source = request.open(
            lambda: cleanup.enter_context(plugin.open_catalog(showing.catalog, create=False)), on_disk=bool(scheduler)
        )
        library = fitting.library(source.library)
        say(library.notes if library else ())
        status = request.analyze(source, library, runner=runner)
    plugin.write_outputs(status, showing.out, request.inputs)
    status = replace(status, folder=showing.out)
    with page(lambda: status, showing, served=request, listed=Request(root_map=root_map)):
        conclude(status, showing)


def watch(
    *,
    uid: Annotated[str | None, Option("--uid", help="Begin with this run's stack, not the newest.")] = None,
    once: Annotated[bool, Option("--once", help="End with the first stack that ends.")] = False,
    files: StackFiles,
    layout: LayoutOption = None,
    root_map: RootMapOption = None,
    fitting: Fitting,
    showing: Showing,
) -> None:
    """Follow the scans that another process or host stores in a catalog, until Ctrl-C."""
    from ..views.terminal import show_progress

    check_out(showing.out)
    files.refuse_without_file()
    library, changes, channels = fitting.library(), fitting.changes(), files.channels()
    described, stop = read_layout(layout), threading.Event()
    inputs = [*fitting.files, *files.files]
    live = plugin.LiveAnalysis(
        library,
        changes,
        layout=described,
        out=showing.out,
        inputs=inputs,
        channels=channels,
        root_map=read_root_map(root_map),
    )
    ended: queue.SimpleQueue[plugin.Status] = queue.SimpleQueue()
    told: set[tuple[str | None, str | None]] = set()

    def hear(status: plugin.Status) -> None:
        if status.state in ("finished", "interrupted") and (status.uid, status.region) not in told:
            told.add((status.uid, status.region))
            ended.put(status)

    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        request = Request(files=files, layout=layout, root_map=root_map, fitting=fitting)
        cleanup.enter_context(page(lambda: live.status, showing, lambda: False, request, request))
        if "://" not in showing.catalog and not Path(showing.catalog, "catalog.db").exists():
            say([f"There is no catalog in {showing.catalog} yet; waiting for the first scan."])
            while not Path(showing.catalog, "catalog.db").exists():
                stop.wait(_POLL_S)
        catalog = cleanup.enter_context(plugin.open_catalog(showing.catalog, create=False))
        cleanup.enter_context(live).subscribe(hear)
        cleanup.enter_context(show_progress(lambda: live.status))
        say([f"Watching {catalog.name}."])

        pool = cleanup.enter_context(ThreadPoolExecutor(1, "beamline-watch"))
        cleanup.callback(stop.set)
        following = pool.submit(catalog.watch, live, stop, uid=uid, layout=described)
        while not following.done():
            try:
                status = ended.get(timeout=_POLL_S)
            except queue.Empty:
                continue
            if once:
                return conclude(status, showing)
            try:
                conclude(status, showing)
            except BeamlineError as error:  # one scan without a result does not end the night's watch
                say([str(error)], "Error: ")
        following.result()

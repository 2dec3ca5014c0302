"""`series`: follow the field and its particles through a time series of stacks."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, NamedTuple

from typer import Argument, Option

import beamline_plugin as plugin
from beamline_analysis import data, formats
from beamline_analysis.data import InputError

from ._analyze import is_uid
from ._measure import Dividing, describe
from ._options import CatalogOption, RootMapOption, read_root_map
from ._present import check_out, say


class _Source(NamedTuple):
    name: str
    started_at: float | None
    load: Callable[[], "data.Snapshot"]


def series(
    stacks: Annotated[
        list[str],
        Argument(
            metavar="UID|RESULT...", help="Stored runs, result files or their folders. One may be a whole series."
        ),
    ],
    *,
    dividing: Dividing,
    period: Annotated[
        float | None, Option(metavar="SECONDS", help="Take the stacks as given, this far apart.  [default: as stored]")
    ] = None,
    align: Annotated[bool, Option("--align/--no-align", help="Register the stacks to each other.")] = True,
    catalog: CatalogOption = "catalog",
    root_map: RootMapOption = None,
    out: Annotated[Path, Option(metavar="FOLDER", help="For series.csv and series.png.")] = Path("series"),
) -> None:
    """Follow the composition and edge of the field and its regions against time: by default its particles."""
    from beamline_analysis.measure.series import SeriesTracker

    from ..tables import write_series

    check_out(out)
    if period is not None and not 0 < period < math.inf:
        raise InputError(f"--period is {period:g}; give the seconds from the start of one stack to the next")
    with ExitStack() as cleanup:
        opened = cache(lambda: cleanup.enter_context(plugin.open_catalog(catalog, create=False)))
        found = (
            _of_runs(opened(), name, len(stacks) == 1, read_root_map(root_map)) if is_uid(name) else _of_files(name)
            for name in stacks
        )
        sources = _in_order([source for some in found for source in some], period)
        tracker = SeriesTracker(dividing.regions, align)
        for number, source in enumerate(sources, 1):
            snapshot = source.load()
            made = tracker.add(snapshot, source.started_at, source.name)
            say([f"Stack {number} of {len(sources)}, {describe(made.stacks[-1], 0)}"])
            say((caveat.message for caveat in snapshot.caveats), "Warning: ")
            del snapshot  # before the next is read
    write_series(out, made)
    say(["No region stands out in the first stack, so only the field was followed."] * (not made.regions))
    say([f"The time series is in {out}"])


def _of_runs(catalog: "plugin.Catalog", uid: str, is_alone: bool, root_map: dict[str, Path]) -> Iterator[_Source]:
    def analyze(uid: str) -> "data.Snapshot":
        stored = catalog.stack(uid, root_map=root_map)
        # With a library, nothing in the table comes from NNMA.
        options = replace(stored.options or data.AnalysisOptions(), components=0) if stored.library else None
        snapshot = stored.analyze(options=options).snapshot
        assert snapshot is not None
        return snapshot

    for stored in map(catalog.stack, catalog.series(uid) if is_alone else [uid]):
        yield _Source(stored.uid, stored.started_at, partial(analyze, stored.uid))


def _of_files(name: str) -> Iterator[_Source]:
    from ..outputs import RESULT, finished_stacks

    path = Path(name)
    for file in (finished_stacks(path).values() or [path / RESULT]) if path.is_dir() else [path]:
        if (record := formats.read_record(file)) is None:
            cause = "is not a result file; `analyze` the stack first" if file.exists() else "does not exist"
            raise InputError(f"{file} {cause}")
        yield _Source(str(file), record.provenance.started_at, partial(formats.read_result, file))


def _in_order(sources: list[_Source], period_s: float | None) -> list[_Source]:
    if period_s:
        return [source._replace(started_at=number * period_s) for number, source in enumerate(sources)]
    if undated := [source.name for source in sources if source.started_at is None]:
        say([f"{undated[0]} does not say when it was measured, so the stacks are taken as given. See --period."])
        return sources
    return sorted(sources, key=lambda source: source.started_at or 0.0)

"""A stack in the catalog."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import beamline_analysis
from beamline_analysis.data import AnalysisOptions, Array, Frame, InputError, Library
from beamline_analysis.engine.store import FrameStore
from beamline_plans import metadata as keys

from ..documents import FileAccess, Settings, StackReader, Update
from ..status import Status
from ._replay import Named, Replay, in_order


class StoredStack:
    """The runs of one stack, and what is needed to analyse or resume it.

    Attributes
    ----------
    uid : str
        Its latest run.
    library : Library or None
    options : AnalysisOptions or None
    layout : Layout or None
        Those of the live analysis, from the run or from its saved result.
    status : Status
        The state of its scan, without a snapshot. It is filled in as `frames` is read.
    """

    def __init__(self, runs: Sequence[Any], settings: Settings, access: FileAccess, region: str | None) -> None:
        self._runs, self._access, self._region = runs, access, region
        self._outer = [run for run in runs if keys.INNER_KEY not in run.metadata["start"]]
        self.uid: str = self._outer[-1].metadata["start"]["uid"]
        self.library, self.options, self.layout = settings.library, settings.options, settings.layout
        self.status = Status(uid=self.uid)
        self._held: list[Frame] | None = None

    @property
    def start(self) -> dict[str, Any]:
        """The start document of its latest run."""
        return dict(self._outer[-1].metadata["start"])

    @property
    def started_at(self) -> float:
        """The Unix time at which it began."""
        return keys.started_at(self._outer[0].metadata["start"])

    @property
    def is_running(self) -> bool:
        """Whether its latest run had no end when it was looked up."""
        return not self._outer[-1].metadata.get("stop")

    def hold(self) -> None:
        """Read its frames now, and keep them for every later analysis."""
        store = FrameStore()
        for frame in self.frames():
            store.add(frame)
        store.spill.close()
        self._held = [*store.frames(partial=True), *store.frames()]

    def documents(self) -> Iterator[Named]:
        """Yield the documents of its runs, with arrays that are read on demand."""
        return in_order(Replay().news(run) for run in self._runs)

    def frames(self) -> Iterator[Frame]:
        """Yield its frames in the order of the scan, one at a time, through the code that reads a live scan."""
        reader, stack, problems = StackReader(self.layout, access=self._access), None, []
        regions: dict[str, None] = {}
        for update in self._updates(reader):
            problems = update.stack.problems
            if update.frame:
                regions[region := update.stack.region or "1"] = None
                if self._region not in (None, region):
                    continue
                if stack is not None and stack is not update.stack and stack.key == update.stack.key:
                    raise InputError(f"the scan {self.uid} holds several regions; choose one, such as {region!r}")
                if stack not in (None, update.stack):
                    raise InputError(f"the runs with {self.uid} hold images of several stacks; name those of one")
                stack = update.stack
                yield update.frame
        if stack is None and regions:
            raise InputError(f"the scan {self.uid} has no region {self._region!r}; choose from {', '.join(regions)}")
        if stack is None:
            usual = "It ended before its first." if keys.START_KEY in self.start else "Give the layout that fits it."
            raise InputError(f"run {self.uid} has no image to analyse. {[*problems, *reader.problems, usual][0]}")
        self.status = stack.to_status()

    def analyze(
        self,
        library: Library | None = None,
        options: AnalysisOptions | None = None,
        *,
        channels: Mapping[str, Array] | None = None,
        **how: Any,
    ) -> Status:
        """Repeat the live analysis, or run another.

        `channels` are as for `LiveAnalysis`. Further arguments go to `beamline_analysis.analyze`.
        """
        frames = (frame.with_channels(channels or {}) for frame in self._held or self.frames())
        snapshot = beamline_analysis.analyze(frames, library or self.library, options or self.options, **how)
        return replace(self.status, snapshot=snapshot, library=snapshot.library)

    def progress(self) -> keys.Progress:
        """Return how far it came, for `resume_stack`. No image is read."""
        if (metadata := keys.StackMetadata.from_start(self.start)) is None:
            raise InputError(f"run {self.uid} was not taken by one of our plans, so it cannot be resumed")
        if self.is_running:  # The journal of a process that died gives its run one.
            raise InputError(
                f"run {self.uid} is still running, so it cannot be resumed; stop it first or, if its process died on "
                "another machine, run `beamline-plugin sync` there"
            )
        done: dict[str, dict[int, float]] = {keys.FRAME_STREAM: {}, keys.PARTIAL_STREAM: {}}
        streams = {}
        for name, doc in in_order(Replay().news(run) for run in self._outer):
            if name == "descriptor":
                streams[doc["uid"]] = doc["name"]
            elif name == "event" and streams[doc["descriptor"]] in done and (data := doc["data"])[keys.BEAM_OK]:
                done[streams[doc["descriptor"]]][int(data[keys.FRAME_NUMBER])] = float(data[keys.REQUESTED_EV])
        first, frames = self._outer[0].metadata["start"], (done[keys.FRAME_STREAM], done[keys.PARTIAL_STREAM])
        series, ahead_s = keys.Series.from_start(first), self.started_at - first["time"]
        return keys.Progress(self.uid, metadata, *frames, series, first["time"], ahead_s)

    def _updates(self, reader: StackReader) -> Iterator[Update]:
        for name, doc in self.documents():
            yield from reader.read(name, doc)
        yield from reader.end()

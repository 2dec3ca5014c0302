"""The analysis of one stack, with every failure turned into a sentence for the user."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import beamline_analysis
from beamline_analysis.data import Advice, Array, Frame, FrameKey, InputError, Snapshot
from beamline_analysis.prepare.signal_kind import UnknownSignalError

from ..documents import Settings
from ..outputs import write_outputs, write_repeat
from ..status import Condition, Status
from ._review import FrameReview
from ._series import LiveSeries

if TYPE_CHECKING:
    from ..storage import Catalog

logger = logging.getLogger("beamline_plugin.live.analysis")

_SOLVE = "The analysis"
_UNKNOWN_SIGNAL = "The maps wait until an edge shows what kind of signal this is. Name the signal to see them at once."


@dataclass(frozen=True)
class Common:
    out: Path | None
    catalog: "Catalog | None"
    inputs: Sequence[Path]
    channels: Mapping[str, Array]
    notes: tuple[str, ...]
    series: LiveSeries = field(default_factory=LiveSeries)


class StackAnalysis:
    """A stack's pipeline and its newest results. One thread calls the methods; any may read the attributes."""

    def __init__(self, settings: Settings, common: Common) -> None:
        self.settings, self._common = settings, common
        self.snapshot: Snapshot | None = None
        self.review = FrameReview(settings.options)  # which belongs to the thread that reads documents
        self.folder: Path | None = None
        self.problems: dict[str, str] = {}  # by step, so that a later success clears an earlier failure
        self._analysis: beamline_analysis.Analysis | None = None  # until it has a frame

    def add(self, frame: Frame) -> None:
        with self._step(f"Using the frame at {frame.requested_ev:g} eV"):
            analysis = self._analysis or beamline_analysis.Analysis(self.settings.library, self.settings.options)
            analysis.add(frame.with_channels(self._common.channels))
            self._analysis = analysis

    def solve(self) -> None:
        if self._analysis is None:
            return
        is_waiting = False
        with self._step(_SOLVE):
            try:
                self.snapshot = self._analysis.snapshot()
            except UnknownSignalError:  # no failure yet, since the next frame may tell
                is_waiting = True
        if is_waiting:
            self.problems = {**self.problems, _SOLVE: _UNKNOWN_SIGNAL}

    def finish(self, scan: Status) -> None:
        if self._analysis is None:
            return
        with self._step(_SOLVE):
            self.snapshot = self._analysis.finish(self._common.notes)
        if _SOLVE in self.problems:
            return
        out, catalog = self._common.out, self._common.catalog
        if catalog is not None:
            with self._step("Saving the maps in the catalog"):
                catalog.save_result(self.over(scan), self.settings.layout)
        if out is not None:
            out = out / "regions" / re.sub(r"[^\w-]", "_", scan.region)[:60] if scan.region else out
            with self._step(f"Writing the results to {out}"):
                if scan.repeat:
                    self.folder = write_repeat(self.over(scan), out, self._common.inputs)
                else:
                    write_outputs(self.over(scan), out, self._common.inputs)
                    self.folder = out
        if scan.repeat and (status := self.over(scan)).condition() is Condition.FINISHED:
            with self._step("Following the time series"):
                # If the stack could not be written, the series in that folder may be another.
                self._common.series.add(status, out if self.folder else None)

    def advise(self, candidates_ev: Sequence[float], remaining: int) -> Advice:

        if self.snapshot is None or _SOLVE in self.problems:
            raise RuntimeError(next(iter(self.problems.values()), "no frame has been analysed"))
        return beamline_analysis.advise(self.snapshot, candidates_ev, remaining)

    def bad_frames(self) -> list[FrameKey]:
        return self.review.bad_frames(self.snapshot.signal if self.snapshot else None)

    def drift_um(self) -> tuple[float, float]:
        """Return the (y, x) place of the specimen in the newest frame, relative to the first."""
        if _SOLVE in self.problems:
            raise RuntimeError(self.problems[_SOLVE])
        if self.snapshot is None or self.snapshot.newest < 0:
            return 0.0, 0.0
        if self.snapshot.pixel_um is None:
            raise InputError("the run gives no pixel size, so its drift is known only in pixels")
        y_um, x_um = -self.snapshot.shift_px[self.snapshot.newest] * self.snapshot.pixel_um
        return float(y_um), float(x_um)

    def over(self, status: Status) -> Status:
        """Add the results to the status of the scan."""
        by_cause: dict[str, list[str]] = {}  # one fault may cost every frame
        for problem in self.problems.values():
            by_cause.setdefault(problem.partition(" failed: ")[2], []).append(problem)
        ours = (first + (f" ({len(same)} more failed likewise)" if same else "") for first, *same in by_cause.values())
        problems = (*status.problems, *ours)
        status = replace(status, series=self._common.series.so_far(status.repeat))
        return replace(
            status, snapshot=self.snapshot, folder=self.folder, problems=problems, library=self.settings.library
        )

    def close(self) -> None:
        if self._analysis is not None:
            self._analysis.close()
            self._analysis = None

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        # The dictionary is replaced and never changed, since another thread may be reading it.
        others = {step: problem for step, problem in self.problems.items() if step != name}
        try:
            yield
        except Exception as error:
            expected = isinstance(error, InputError | OSError)
            cause = f" failed: {error if expected else repr(error)}"
            if not any(problem.endswith(cause) for problem in self.problems.values()):
                logger.error("%s", name + cause, exc_info=not expected)
            others[name] = name + cause
        self.problems = others

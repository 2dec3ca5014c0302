"""The analysis of one stack, with every failure turned into a sentence for the user."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from beamline_analysis.errors import InputError
from beamline_analysis.frames import Frame
from beamline_analysis.snapshot import Advice, Snapshot

from .documents.settings import Settings
from .outputs import write_outputs
from .status import Status

if TYPE_CHECKING:
    from beamline_analysis.pipeline import Analysis

    from .storage import Catalog

logger = logging.getLogger(__name__)

_SOLVE = "The analysis"


class Job:
    """A stack's pipeline and its newest results. One thread calls the methods; any may read the attributes."""

    def __init__(
        self, settings: Settings, out: Path | None = None, catalog: "Catalog | None" = None, inputs: Sequence[Path] = ()
    ) -> None:
        self.settings, self._out, self._catalog, self._inputs = settings, out, catalog, inputs
        self.snapshot: Snapshot | None = None
        self.folder: Path | None = None
        self.problems: dict[str, str] = {}  # by step, so that a later success clears an earlier failure
        self._analysis: Analysis | None = None

    def add(self, frame: Frame) -> None:
        """Take a frame."""
        with self._step(f"Using the frame at {frame.requested_ev:g} eV"):
            if self._analysis is None:
                from beamline_analysis.pipeline import Analysis

                self._analysis = Analysis(self.settings.library, self.settings.options)
            self._analysis.add(frame)

    def solve(self) -> None:
        """Make a snapshot of the newest state."""
        if self._analysis is not None:
            with self._step(_SOLVE):
                self.snapshot = self._analysis.snapshot()

    def finish(self, scan: Status) -> None:
        """Run the final pass, and save its result."""
        if self._analysis is None:
            return
        with self._step(_SOLVE):
            self.snapshot = self._analysis.finish()
        if _SOLVE in self.problems:
            return
        if self._catalog is not None:
            with self._step("Saving the maps in the catalog"):
                self._catalog.save_result(self.over(scan), self.settings.layout)
        if self._out is not None:
            with self._step(f"Writing the results to {self._out}"):
                write_outputs(self.over(scan), self._out, self._inputs)
                self.folder = self._out

    def advise(self, candidates_ev: Sequence[float], remaining: int) -> Advice:
        """Choose the next energy."""
        from beamline_analysis.adaptive import next_energy

        if self.snapshot is None or _SOLVE in self.problems:
            raise RuntimeError(next(iter(self.problems.values()), "no frame has been analysed"))
        return next_energy(self.snapshot, candidates_ev, remaining)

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
        problems = (*status.problems, *self.problems.values())
        return replace(
            status, snapshot=self.snapshot, folder=self.folder, problems=problems, library=self.settings.library
        )

    def close(self) -> None:
        """Release the frames."""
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
            problem = f"{name} failed: {error if expected else repr(error)}"
            if problem not in self.problems.values():
                logger.error("%s", problem, exc_info=not expected)
            others[name] = problem
        self.problems = others

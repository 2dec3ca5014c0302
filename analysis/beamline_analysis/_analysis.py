"""The analysis as users call it: the pipeline with its stages."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from .components.stage import ComponentStage
from .data import Advice, AnalysisOptions, Frame, Library, Snapshot, Stack
from .engine.blocks import Runner, run_on_threads
from .engine.pipeline import Pipeline
from .engine.stage import Stage
from .engine.store import FrameStore
from .lcf.fit import fit_named
from .lcf.stage import PhaseStage
from .measure.stage import EdgeStage, PairStage
from .measure.thickness import nm_per_weight, with_thickness
from .selection.adaptive import next_energy
from .survey import SurveyModel
from .survey.stage import SurveyStage


class Analysis(AbstractContextManager["Analysis"]):
    """The analysis of one stack, which may still be growing. Use it from one thread at a time.

    Parameters
    ----------
    library : Library, optional
        Without one there are NNMA and the edge maps.
    options : AnalysisOptions, optional
    runner : Runner, optional
        Where the final pass runs its blocks, such as on a Dask cluster.
    store : FrameStore, optional
        The `store` of another analysis, to analyse the same frames in another way.
    """

    def __init__(
        self,
        library: Library | None = None,
        options: AnalysisOptions | None = None,
        runner: Runner = run_on_threads,
        store: FrameStore | None = None,
    ) -> None:
        options = options or AnalysisOptions()
        phases: list[Stage] = [PhaseStage(library, options)] if library else []
        if library and not fit_named(options.fit).corrects:
            options = replace(options, response=0.0, gains=False)
        stages = [
            *phases,
            ComponentStage(library, options),
            SurveyStage(),
            EdgeStage(library, options),
            PairStage(options),
        ]
        self.store, self._runner = store or FrameStore(), runner
        self._pipeline = Pipeline(self.store, stages, library, options)
        self._scale_nm = nm_per_weight(library) if library else np.empty(0)

    def add(self, frame: Frame) -> None:
        """Take a frame, and leave the work for the next snapshot."""
        self._pipeline.add(frame)

    def snapshot(self) -> Snapshot:
        """Bring the maps up to date, going on from the last snapshot."""
        return with_thickness(self._pipeline.solve(), self._scale_nm)

    def finish(self, notes: Sequence[str] = ()) -> Snapshot:
        """Make the final result, with `notes` before its own. Earlier snapshots have no effect on it."""
        return with_thickness(self._pipeline.solve(self._runner, notes), self._scale_nm)

    def close(self) -> None:
        """Release the files that frames spilled to. Snapshots stay valid."""
        self.store.spill.close()

    def __exit__(self, *error: object) -> None:
        self.close()


def analyze(
    stack: Stack | Iterable[Frame],
    library: Library | None = None,
    options: AnalysisOptions | None = None,
    runner: Runner = run_on_threads,
) -> Snapshot:
    """Analyse a whole stack, with the pass that ends a live scan. The other parameters are those of `Analysis`."""
    with Analysis(library, options, runner) as analysis:
        for frame in stack.frames() if isinstance(stack, Stack) else stack:
            analysis.add(frame)
        return analysis.finish(stack.notes if isinstance(stack, Stack) else ())


def advise(snapshot: Snapshot, candidates_ev: Sequence[float], remaining: int) -> Advice:
    """Return the next request of a scan that may take `remaining` more frames among `candidates_ev`."""
    if survey := snapshot.model(SurveyModel):
        return survey.advise(snapshot.energy_ev.tolist(), candidates_ev, remaining)
    return next_energy(snapshot, candidates_ev, remaining)

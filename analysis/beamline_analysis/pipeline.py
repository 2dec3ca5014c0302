"""The one analysis path. A live scan, a stored run and a file all become frames and come through here."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Self

import numpy as np

from .absorbance.calibration import Calibration
from .absorbance.planes import Plane
from .arrays import Ints
from .blocks import Block, Blocks, Job, Result, Runner, run_on_threads
from .compiled import alongside, serial_blas
from .components.stage import ComponentFitter
from .errors import InputError
from .frames import Frame
from .lcf.fitter import PhaseFitter
from .library import Library
from .options import AnalysisOptions
from .remarks import caveats, notes
from .sample import Sample, Sampler
from .snapshot import Snapshot
from .stack import Stack
from .survey import SurveyModel, learn_survey


class Analysis:
    """The analysis of one stack, which may still be growing. Use it from one thread at a time.

    Parameters
    ----------
    library : Library, optional
        Without one there is NNMA alone.
    options : AnalysisOptions, optional
    runner : Runner, optional
        Where the final pass runs its blocks, such as on a Dask cluster.
    """

    def __init__(
        self, library: Library | None = None, options: AnalysisOptions | None = None, runner: Runner = run_on_threads
    ) -> None:
        self._library, self._options, self._runner = library, options or AnalysisOptions(), runner
        if library is not None and self._options.fit == "mpis":
            from .lcf.mpis import require_umap

            require_umap()  # now, and not after a night of scanning
        self._images = Calibration(self._options)
        self._survey = Calibration(replace(self._options, align=False, align_channel=None))
        self._sampler = Sampler()
        self._blocks = Blocks(keep_sums=True)
        self._phases = PhaseFitter(library, self._options, final=False) if library else None
        self._components = ComponentFitter(self._options, library)
        self._dominant: Ints | None = None

    def add(self, frame: Frame) -> None:
        """Take a frame, and leave the work for the next snapshot."""
        (self._images if frame.survey is None else self._survey).add(frame)

    def snapshot(self) -> Snapshot:
        """Bring the maps up to date, going on from the last snapshot."""
        return self._solve(final=False)

    def finish(self) -> Snapshot:
        """Make the final result, which depends on the frames, library and options, and not on earlier snapshots."""
        self._blocks = Blocks(keep_sums=True)  # let go of the live sums
        return self._solve(final=True)

    def close(self) -> None:
        """Release the files that frames spilled to. Snapshots stay valid."""
        self._images.close()
        self._survey.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @serial_blas
    def _solve(self, final: bool) -> Snapshot:
        source = self._images if self._images.frames else self._survey
        if not source.frames:
            raise InputError("there is no frame to analyse; the scan ended before its first image")
        survey = self._learn_survey()
        # Survey pixels cannot be registered, so images move away from them only for drift of a whole pixel.
        planes = self._images.planes(final, least_drift_px=1.0 if survey else 0.0) if self._images.frames else []
        newest = next(reversed(source.frames.values()))
        energy_ev = np.array([plane.energy_ev for plane in planes])
        digests = self._sampler.digests(planes)
        snapshot = Snapshot(
            energy_ev=energy_ev,
            images=tuple(plane.image for plane in planes),
            shift_px=np.array([plane.shift_px for plane in planes]).reshape(-1, 2),
            newest=int(np.abs(energy_ev - newest.energy_ev).argmin()) if planes else -1,
            signal=source.signal,
            pixel_um=newest.pixel_um,
            mean_spectrum=np.array([digest.mean for digest in digests]),
            masked_fraction=sum(digest.masked_fraction for digest in digests) / max(len(digests), 1),
            library=self._library,
            options=self._options,
            survey=survey,
            caveats=source.incident.caveats,
            notes=source.incident.notes,
            final=final,
        )
        if planes and snapshot.masked_fraction < 1:
            snapshot = self._with_maps(snapshot, planes, Sample.of(digests))
        return replace(snapshot, notes=(*snapshot.notes, *notes(snapshot)))

    def _with_maps(self, snapshot: Snapshot, planes: list[Plane], sample: Sample) -> Snapshot:
        """Learn the models from the sample, and then make all their maps in one pass over the blocks."""
        final = snapshot.final
        blocks = Blocks(self._runner) if final else self._blocks
        fitter, fit = self._fitter(snapshot), None
        jobs: dict[str, Job] = {}
        n_pixels = prod(planes[0].image.shape)
        with alongside(self._components.prepare, snapshot.energy_ev, sample, n_pixels, final) as nnma:
            if fitter:
                channels = self._images.mean_channels() if final and self._options.fit == "mpis" else {}
                fit = fitter.prepare(planes, sample, sample.noise_scale(self._images.counts_photons), channels)
                jobs["lcf"] = fit.job
        if components := nnma.result():
            jobs["nnma"] = components
        if snapshot.survey is not None:
            jobs["survey"] = partial(_complete, snapshot.survey)
        results = blocks.run(planes, jobs)

        if fitter and fit:
            # A grain too small for the sample shows in the misfit, and is heard at once or with the next frame.
            fitter.suspect(fit, results["lcf"].maps["chi_square"])
            if final and (second := fitter.reconsider(fit, planes, sample)):
                del results["lcf"]
                fit, results = second, results | blocks.run(planes, {"lcf": second.job})
            lcf = fit.phase_maps(results["lcf"].maps)
            snapshot = replace(snapshot, lcf=lcf, change=None if final else _change(self._dominant, lcf.dominant))
            self._dominant = lcf.dominant
        if components:
            snapshot = replace(snapshot, nnma=components.component_maps(results["nnma"]))
        if snapshot.survey is not None:
            empty = snapshot.survey.complete(snapshot.energy_ev, np.zeros((len(planes), 1, 1)))
            snapshot = replace(snapshot, completed=replace(empty, maps=results["survey"].maps["maps"]))
        return replace(snapshot, caveats=(*snapshot.caveats, *caveats(snapshot, sample)))

    def _fitter(self, snapshot: Snapshot) -> PhaseFitter | None:
        if self._library is None:
            return None
        if not self._library.covers(snapshot.energy_ev).any():
            if snapshot.final:
                self._library.sample(snapshot.energy_ev)  # raises: this is the wrong library
            return None
        return PhaseFitter(self._library, self._options, final=True) if snapshot.final else self._phases

    def _learn_survey(self) -> SurveyModel | None:
        if len(self._survey.frames) < 2:
            return None
        planes = self._survey.planes(final=True)
        return learn_survey(np.array([p.energy_ev for p in planes]), np.array([p.image.ravel() for p in planes]))


def analyze(
    stack: Stack | Iterable[Frame],
    library: Library | None = None,
    options: AnalysisOptions | None = None,
    runner: Runner = run_on_threads,
) -> Snapshot:
    """Analyse a whole stack, with the pass that ends a live scan.

    Parameters
    ----------
    stack : Stack or iterable of Frame
    library, options, runner
        As for `Analysis`.
    """
    with Analysis(library, options, runner) as analysis:
        for frame in stack.frames() if isinstance(stack, Stack) else stack:
            analysis.add(frame)
        snapshot = analysis.finish()
    return replace(snapshot, notes=(*stack.notes, *snapshot.notes)) if isinstance(stack, Stack) else snapshot


def _complete(survey: SurveyModel, block: Block) -> Result:
    data = np.array([block.own(block.read(plane)) for plane in block.planes])
    completed = survey.complete(np.array([plane.energy_ev for plane in block.planes]), data)
    return Result({"maps": completed.maps.astype(np.float32)})


def _change(before: Ints | None, after: Ints) -> float | None:
    if before is None or before.shape != after.shape:
        return None
    with_signal = np.count_nonzero((before >= 0) | (after >= 0))
    return float(np.count_nonzero(before != after) / with_signal) if with_signal else None

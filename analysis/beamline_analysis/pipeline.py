"""The one analysis path. A live scan, a stored run and a file all become frames and come through here."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from types import TracebackType
from typing import Self

import numpy as np

from .absorbance.calibration import Calibration
from .absorbance.planes import Plane
from .arrays import Array
from .blocks import Blocks, Job, Runner, run_on_threads
from .components.model import ComponentModel, ComponentTracker, learn_components
from .errors import InputError
from .frames import Frame
from .jobs import CompletionJob, ComponentJob
from .lcf.fitter import PhaseFitter
from .lcf.trust import phase_caveats
from .library import Library
from .options import AnalysisOptions
from .sample import Sample, Sampler
from .snapshot import Caveat, ComponentMaps, PhaseMaps, Snapshot
from .solver import nnls
from .stack import Stack
from .survey import SurveyModel, learn_survey

_TRUSTED_OD = 1.5
_NOTABLE_SHARE = 0.001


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
        self._phases = library and PhaseFitter(library, self._options, final=False)
        self._components = ComponentTracker(self._options, library)
        self._latest: Snapshot | None = None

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

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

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
        self._latest = replace(snapshot, notes=(*snapshot.notes, *_notes(snapshot)))
        return self._latest

    def _with_maps(self, snapshot: Snapshot, planes: list[Plane], sample: Sample) -> Snapshot:
        final, blocks = snapshot.final, Blocks(self._runner) if snapshot.final else self._blocks
        fitter = self._library and PhaseFitter(self._library, self._options, final) if final else self._phases
        fit = None
        jobs: dict[str, Job] = {}
        if fitter and self._covers(snapshot):
            noise_scale = sample.noise_scale(self._images.counts_photons)
            fit = fitter.prepare(planes, sample, noise_scale, self._channels() if final else {})
            jobs["lcf"] = fit.job
        if components := self._learn_components(snapshot, sample):
            jobs["nnma"] = ComponentJob(components.spectra, components.map_penalty)
        if snapshot.survey is not None:
            jobs["survey"] = CompletionJob(snapshot.survey)
        results = blocks.run(planes, jobs)

        lcf = None
        if fitter and fit:
            # A grain too small for the sample shows in the misfit, and gets its hearing at once or with the next frame.
            fitter.suspect(fit, results["lcf"].maps["chi_square"])
            if final and (second := fitter.reconsider(fit, planes, sample, noise_scale)):
                del results["lcf"]
                fit, results = second, results | blocks.run(planes, {"lcf": second.job})
            lcf = fit.phase_maps(results["lcf"].maps)
        caveats = [
            *snapshot.caveats,
            *_thickness_caveats(snapshot, sample),
            *(phase_caveats(lcf, final) if lcf else ()),
        ]
        nnma = completed = None
        if components:
            nnma = ComponentMaps(components.names, components.spectra, results["nnma"].maps["maps"], components)
            if final and not components.converged:
                caveats.append(Caveat("unconverged", f"NNMA was still improving after {components.iterations} steps."))
        if snapshot.survey is not None:
            no_pixels = snapshot.survey.complete(snapshot.energy_ev, np.zeros((len(planes), 1, 1)))
            completed = replace(no_pixels, maps=results["survey"].maps["maps"])
        change = _change(self._latest and self._latest.lcf, lcf)
        return replace(snapshot, lcf=lcf, nnma=nnma, completed=completed, change=change, caveats=tuple(caveats))

    def _covers(self, snapshot: Snapshot) -> bool:
        """Return whether there is a frame to fit. A finished stack without one has the wrong library."""
        assert self._library is not None
        covered = self._library.covers(snapshot.energy_ev).any()
        if snapshot.final and not covered:
            self._library.sample(snapshot.energy_ev)
        return bool(covered)

    def _learn_components(self, snapshot: Snapshot, sample: Sample) -> ComponentModel | None:
        frames, pixels = sample.complete
        if self._options.components == 0 or not pixels.any():
            return None
        energy_ev, values = snapshot.energy_ev[frames], sample.take(frames, pixels).values
        n_pixels = round(np.prod(snapshot.images[0].shape) * pixels.mean())
        if snapshot.final:
            model = learn_components(energy_ev, values, n_pixels, self._options, self._library)
        else:
            model = self._components.update(energy_ev, values, n_pixels)
        if frames.all():
            return model
        # A frame that is mostly masked did not shape the components, but still has its place in their spectra.
        spectra = np.empty((len(model.spectra), len(frames)))
        spectra[:, frames] = model.spectra
        spectra[:, ~frames] = nnls(nnls(model.spectra, values), sample.take(~frames, pixels).values.T)
        return replace(model, spectra=spectra)

    def _learn_survey(self) -> SurveyModel | None:
        if len(self._survey.frames) < 2:
            return None
        planes = self._survey.planes(final=True)
        return learn_survey(np.array([p.energy_ev for p in planes]), np.array([p.image.ravel() for p in planes]))

    def _channels(self) -> dict[str, Array]:
        return self._images.mean_channels() if self._options.fit == "mpis" else {}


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


def _change(before: PhaseMaps | None, after: PhaseMaps | None) -> float | None:
    if before is None or after is None or before.dominant.shape != after.dominant.shape:
        return None
    with_signal = np.count_nonzero((before.dominant >= 0) | (after.dominant >= 0))
    return np.count_nonzero(before.dominant != after.dominant) / with_signal if with_signal else None


def _thickness_caveats(snapshot: Snapshot, sample: Sample) -> Iterator[Caveat]:
    # Processed data may be on any scale, so it counts as optical density only on the user's word.
    is_density = snapshot.signal == "transmission" or snapshot.options.signal == "absorbance"
    if is_density and (share := (sample.values > _TRUSTED_OD).any(axis=0).mean()) > _NOTABLE_SHARE:
        yield Caveat(
            "thick",
            f"Optical density passes {_TRUSTED_OD} in {share:.1%} of the pixels. Peaks flatten there, which biases "
            "the fit.",
        )


def _notes(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.masked_fraction:
        yield f"{100 * snapshot.masked_fraction:.2g}% of the readings are masked: invalid, not scanned or out of view."
    if snapshot.library is not None and not (covered := snapshot.library.covers(snapshot.energy_ev)).all():
        low, high = snapshot.library.energy_ev[[0, -1]]
        listed = ", ".join(f"{energy:.1f}" for energy in snapshot.energy_ev[~covered])
        yield (
            f"The references cover {low:g} to {high:g} eV, "
            f"so the fit leaves out {np.count_nonzero(~covered)} of the energies: {listed} eV."
        )

"""The plain fit, which offers every reference to every pixel. The other fits change one or two of its steps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pkgutil import resolve_name
from typing import ClassVar

import numpy as np

from ..data.arrays import Floats, Mask
from ..data.library import Library
from ..data.options import FITS, AnalysisOptions
from ..engine.blocks import BlockMaps
from ..engine.pools import Pools, sort_pixels
from ..engine.stage import Prepared
from ..engine.subset import SUBSET_PIXELS, PixelSubset
from ..prepare.planes import Plane
from ..solver import nnls
from ._job import PhaseJob, Weights
from ._rules import pixel_rules
from ._search import find_phases
from .model import Findings, PhaseModel, learned_model, whole_library
from .references import References

_LEAST_THICKNESS = 0.02  # of the thickest pixels'
_EXPLAINED = 0.25  # of a spike's height
_SHORT_SCAN = 12  # frames


def fit_named(name: str) -> type["Fit"]:
    """Return the class of a fit in `FITS`."""
    kind: type[Fit] = resolve_name(FITS[name][1])
    return kind


class Fit:
    """Fits one stack, again and again while it grows.

    Attributes
    ----------
    is_live : bool
        Whether it is quick enough for every frame. If not, the plain fit stands in until the scan ends.
    selects : bool
        Whether pixels are fitted only to the references that the specimen is found to hold.
    corrects : bool
        Whether the instrument's effects are undone first.
    """

    is_live: ClassVar[bool] = True
    selects: ClassVar[bool] = False
    corrects: ClassVar[bool] = True

    def __init__(self, library: Library, options: AnalysisOptions) -> None:
        self.library, self.options = library, options
        self._references = References(library, options.priors)
        self._findings: Findings | None = None

    @classmethod
    def check(cls, library: Library, energy_ev: Floats | None = None) -> None:
        """Raise InputError now, and not after a night of scanning, if the fit cannot run at these energies."""

    def learn(self, stack: Prepared, subset: PixelSubset) -> tuple[PhaseModel, PhaseJob]:
        """Return a model of the subset, and the job that fits it. The library must cover at least one plane."""
        planes, energy_ev, offset_ev = stack.planes, stack.energy_ev, self.options.offset_ev or 0.0
        covered = self.library.covers(energy_ev - offset_ev)
        frames, pixels = subset.complete
        frames = frames & covered
        pixels = pixels | _real_peaks(subset, frames, self._references.spectra(energy_ev[frames], offset_ev))
        usable = subset.take(frames, pixels)
        # Every fit learns, for the warnings and an adaptive scan's advice, but not at every frame of a long scan.
        if stack.final or len(planes) <= _SHORT_SCAN or (self.selects and (stack.revise or not self._findings)):
            before, self._findings = self._findings, None
            if sorting := sort_pixels(usable, stack.noise_scale, self.options.seed):
                n_fair = int(pixels[: min(SUBSET_PIXELS, planes[0].image.shape[0] * planes[0].image.shape[1])].sum())
                pools = Pools.of(
                    energy_ev[frames], usable, stack.noise_scale, sorting, n_fair, stack.instrument.response
                )
                self._findings = find_phases(pools, self._references, self.options, before)
        findings = self._findings
        model = replace(whole_library(self._references, energy_ev[covered], offset_ev), findings=findings)
        if self.selects and findings:
            model = learned_model(self._references, findings)
        elif self.selects and not stack.final:  # nothing shows yet, so one reference maps it as well as all
            model = replace(model, present=np.arange(len(model.present)) == 0)

        fitted_ev, variance = energy_ev[covered], np.array([plane.variance for plane in planes])[covered]
        basis, trust = model.basis(fitted_ev)[model.used], np.ones(covered.sum())
        if findings and model.is_learned:
            trust = 1 / np.interp(fitted_ev, findings.pools.energy_ev, findings.frame_noise)
        rules = pixel_rules(model, fitted_ev, trust / variance, stack.noise_scale)
        references = basis[: model.present.sum()]
        rules = replace(rules, least_thickness=_LEAST_THICKNESS * _thickest(usable, references[:, frames[covered]]))
        weights = self.weights(stack, list(compress(planes, covered)), references)
        return model, PhaseJob(covered, basis, trust, rules, weights)

    def weights(self, stack: Prepared, planes: Sequence[Plane], references: Floats) -> Weights | None:
        """Return another source of the weights than least squares, for (reference, plane) `references`."""
        return None

    def review(
        self, stack: Prepared, model: PhaseModel, job: PhaseJob, made: BlockMaps
    ) -> tuple[PhaseModel, PhaseJob] | None:
        """Look at the maps, and return a better model and job if they call for one."""
        return None


def _real_peaks(subset: PixelSubset, frames: Mask, references: Floats) -> Mask:
    """Return the spiked pixels that the library explains: a grain with one sharp peak looks like a cosmic ray."""
    real = subset.spiked & frames.any()
    if real.any():
        spiked, level = subset.take(frames, real), np.ones(frames.sum())
        basis = np.vstack([references, level, -level])
        both = np.stack([spiked.values, spiked.around], axis=1)  # the spike may be a neighbour's
        misfit = np.abs(both - np.tensordot(basis.T, nnls(basis, both), 1)).max(axis=(0, 1))
        real[real] = misfit < _EXPLAINED * np.abs(spiked.values - spiked.around).max(axis=0)
    return real


def _thickest(subset: PixelSubset, references: Floats) -> float:
    """Estimate the thickness of the thickest pixels, as if all references were alike."""
    shape = references.mean(axis=0)
    if not subset.values.size or not np.ptp(shape):
        return 0.0
    shape -= shape.mean()
    return max(float(np.quantile((shape / (shape @ shape)).astype(np.float32) @ subset.around, 0.99)), 0.0)

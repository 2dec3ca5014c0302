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
from ..engine.stage import Prepared
from ..engine.subset import PixelSubset
from ..prepare.planes import Plane
from ..solver import nnls
from ._job import PhaseJob, Weights
from ._pixels import PixelRules
from ._pools import pool
from ._search import learn_phases
from .model import PhaseModel, whole_library
from .tolerance import error_covariance, reference_sizes

_LEAST_THICKNESS = 0.02  # of the thickest pixels'
_VAGUE = 10.0**2  # times the variance of thickness in a pixel that has every frame
_EXPLAINED = 0.25  # of a spike's height
_SHORT_SCAN = 12  # frames
_LEAST_ABUNDANCE = 0.01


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
    """

    is_live: ClassVar[bool] = True
    selects: ClassVar[bool] = False

    def __init__(self, library: Library, options: AnalysisOptions) -> None:
        self.library, self.options = library, options
        self._learned: PhaseModel | None = None

    @classmethod
    def check(cls, library: Library, energy_ev: Floats | None = None) -> None:
        """Raise InputError now, and not after a night of scanning, if the fit cannot run at these energies."""

    def learn(self, stack: Prepared, subset: PixelSubset, noise_scale: float) -> tuple[PhaseModel, PhaseJob]:
        """Return a model of the subset, and the job that fits it. The library must cover at least one plane."""
        planes, energy_ev, covered = stack.planes, stack.energy_ev, self.library.covers(stack.energy_ev)
        frames, pixels = subset.complete
        usable = subset.take(frames & covered, pixels | _real_peaks(subset, frames & covered, energy_ev, self.library))
        model = whole_library(self.library, covered.sum())
        # Every fit learns, for the warnings and an adaptive scan's advice, but not at every frame of a long scan.
        if self.selects or stack.final or len(planes) <= _SHORT_SCAN:
            drift_px = float(np.abs([plane.shift_px for plane in planes]).max())
            pools = pool(energy_ev[frames & covered], usable, noise_scale, drift_px, self.options.seed)
            self._learned = learn_phases(pools, self.library, self._learned) if pools else None
        if self._learned is not None:
            model = self._learned if self.selects else replace(model, findings=self._learned.findings)
        elif self.selects and not stack.final:  # nothing shows yet, so one reference maps it as well as all
            model = replace(model, present=np.arange(len(model.present)) == 0)

        basis = model.basis(energy_ev[covered])[model.used]
        references = basis[: model.present.sum()]
        abundance, root = _abundance(model), np.array([plane.variance for plane in planes])[covered] ** -0.5
        distinct, background = np.split(basis * root, [len(references)])
        distinct -= distinct @ np.linalg.pinv(background) @ background
        rules = PixelRules(
            n_background=1 + model.slope,
            noise_scale=noise_scale,
            least_thickness=_LEAST_THICKNESS * _thickest(usable, references[:, frames[covered]]),
            vaguest=_VAGUE / (np.sum(distinct.mean(axis=0) ** 2) + 1e-100),
            rarity=np.log(abundance.max() / abundance) if self.selects and model.findings else None,
            spread=np.sqrt(abundance.clip(_LEAST_ABUNDANCE)),
            error_gram=_error_gram(model, energy_ev[covered], distinct * root),
        )
        weights = self.weights(stack, list(compress(planes, covered)), references)
        return model, PhaseJob(covered, basis, rules, weights)

    def weights(self, stack: Prepared, planes: Sequence[Plane], references: Floats) -> Weights | None:
        """Return another source of the weights than least squares, for (reference, plane) `references`."""
        return None

    def review(
        self, stack: Prepared, model: PhaseModel, job: PhaseJob, made: BlockMaps
    ) -> tuple[PhaseModel, PhaseJob] | None:
        """Look at the maps, and return a better model and job if they call for one."""
        return None


def _real_peaks(subset: PixelSubset, frames: Mask, energy_ev: Floats, library: Library) -> Mask:
    """Return the spiked pixels that the library explains: a grain with one sharp peak looks like a cosmic ray."""
    real = subset.spiked & frames.any()
    if real.any():
        spiked, level = subset.take(frames, real), np.ones(frames.sum())
        basis = np.vstack([library.sample(energy_ev[frames]), level, -level])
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


def _abundance(model: PhaseModel) -> Floats:
    """Return the share of the specimen that each present reference makes up, or equal shares if that is unknown."""
    if model.findings is None:
        return np.full(model.present.sum(), 1 / model.present.sum())
    weights = model.findings.weights[model.present]
    # The mixtures of faint pools are mostly noise, which would make rare phases seem common.
    pixels = (weights / (weights.sum(axis=0) + 1e-300)) @ (model.findings.pools.size * ~model.findings.pools.faint) + 1
    return np.asarray(pixels / pixels.sum())


def _error_gram(model: PhaseModel, energy_ev: Floats, response: Floats) -> Floats:
    error = reference_sizes(model.library)[model.present].mean() * (
        model.findings.library_error if model.findings else 1
    )
    return np.asarray(error**2 * response @ error_covariance(model.library, energy_ev) @ response.T)

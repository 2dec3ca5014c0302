"""The phase fit of a stack: learn a model from the sample, set the blocks their job, and name what they return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal

import numpy as np

from ..absorbance.planes import Plane
from ..arrays import Array, Floats, Mask
from ..compiled import map_threads
from ..library import Library
from ..options import AnalysisOptions
from ..sample import SAMPLE_PIXELS, Sample
from ..snapshot import PhaseMaps
from ..solver import nnls
from .job import PhaseJob
from .model import PhaseModel, whole_library
from .pixels import PixelRules
from .pooled import learn_phases
from .pools import pool
from .tolerance import error_covariance, reference_sizes
from .trust import is_determined, unexplained_pixels

_LEAST_THICKNESS = 0.02  # of the thickest pixels'
_VAGUE = 10.0**2  # times the variance of thickness in a pixel that has every frame
_EXPLAINED = 0.25  # of a spike's height
_MAX_SUSPECTS = 1024
_SHORT_SCAN = 12  # frames
_LEAST_ABUNDANCE = 0.01


@dataclass(frozen=True, eq=False)
class PhaseFit:
    """A model, and the job that fits it to the planes at `energy_ev`."""

    model: PhaseModel
    method: str
    energy_ev: Floats
    job: PhaseJob

    def phase_maps(self, maps: Mapping[str, Array]) -> PhaseMaps:
        """Name the maps that the job made."""
        model, covered = self.model, self.job.covered
        basis = np.full((len(model.used), len(covered)), np.nan)
        basis[:, covered] = model.basis(self.energy_ev[covered])
        numbers = np.append(np.flatnonzero(model.present), -1).astype(np.int16)
        masked = np.isnan(maps["thickness"])
        weights = _among_all(maps["weights"], model.present, masked)
        return PhaseMaps(
            phases=model.library.names,
            present=model.present,
            weights=weights,
            uncertainty=_among_all(maps["uncertainty"], model.present, masked),
            dominant=numbers[maps["dominant"]],
            thickness=maps["thickness"],
            residual=maps["residual"],
            chi_square=maps["chi_square"],
            unexplained=unexplained_pixels(model, weights, maps["dominant"] >= 0),
            background=maps["background"],
            basis=basis,
            offset_ev=model.offset_ev,
            method=self.method,
            provisional=not is_determined(model, self.energy_ev[covered]),
            model=model,
        )


class PhaseFitter:
    """Fits one stack: again and again while it grows or, with `final`, once."""

    def __init__(self, library: Library, options: AnalysisOptions, final: bool) -> None:
        self._library, self._options, self._final = library, options, final
        self._method = options.fit if final or options.fit == "pooled" else "nnls"
        self._learned: PhaseModel | None = None
        self._suspects = np.empty(0, np.intp)

    def prepare(
        self, planes: Sequence[Plane], sample: Sample, noise_scale: float, channels: Mapping[str, Array]
    ) -> PhaseFit:
        """Learn from the sample. The library must cover at least one plane."""
        energy_ev = np.array([plane.energy_ev for plane in planes])
        covered = self._library.covers(energy_ev)
        if self._suspects.size:
            sample = sample.joined(Sample.at(planes, self._suspects))
        frames, pixels = sample.complete
        usable = sample.take(frames & covered, pixels | _real_peaks(sample, frames & covered, energy_ev, self._library))
        model = whole_library(self._library, covered.sum())
        # Other fits learn too, for the warnings and an adaptive scan's advice, but not at every frame of a long scan.
        if self._method == "pooled" or self._final or len(planes) <= _SHORT_SCAN:
            drift_px = float(np.abs([plane.shift_px for plane in planes]).max())
            pools = pool(energy_ev[frames & covered], usable, noise_scale, drift_px, self._options.seed)
            self._learned = learn_phases(pools, self._library, self._learned) if pools else None
        if self._learned is not None:
            model = self._learned if self._method == "pooled" else replace(model, findings=self._learned.findings)
        elif self._method == "pooled" and not self._final:  # nothing shows yet, so one reference maps it as well as all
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
            rarity=np.log(abundance.max() / abundance) if self._method == "pooled" and model.findings else None,
            spread=np.sqrt(abundance.clip(_LEAST_ABUNDANCE)),
            error_gram=_error_gram(model, energy_ev[covered], distinct * root),
        )
        weights = self._other_weights(list(compress(planes, covered)), references, channels)
        return PhaseFit(model, self._method, energy_ev, PhaseJob(covered, basis, rules, weights))

    def suspect(self, fit: PhaseFit, chi_square: Floats) -> None:
        """Add to later samples the pixels that fit far worse than noise allows: a small grain would be among them."""
        if self._method != "pooled" or chi_square.size <= SAMPLE_PIXELS:
            return
        spare = max(fit.job.covered.sum() - 3, 1)
        pixels = np.flatnonzero(chi_square > 1 + (5 * np.sqrt(2 * spare) + 12) / spare)
        worst = pixels[np.argsort(-chi_square.ravel()[pixels], kind="stable")[: _MAX_SUSPECTS // 2]]
        # Earlier suspects stay a while, or a phase would be forgotten as soon as it was fitted.
        self._suspects = np.concatenate([np.setdiff1d(worst, self._suspects), self._suspects])[:_MAX_SUSPECTS]

    def reconsider(self, fit: PhaseFit, planes: Sequence[Plane], sample: Sample) -> PhaseFit | None:
        """Return another fit if the suspects call for one."""
        if not self._suspects.size:
            return None
        second = self.prepare(planes, sample, fit.job.rules.noise_scale, {})
        if (findings := second.model.findings) and findings.unexplained.any():
            return second
        return second if (second.model.present != fit.model.present).any() else None

    def _other_weights(
        self, planes: Sequence[Plane], references: Floats, channels: Mapping[str, Array]
    ) -> Literal["lasso"] | Floats | None:
        if self._method != "mpis":
            return "lasso" if self._method == "lasso" else None
        from .mpis import fit_mpis

        energy_ev, data = np.array([plane.energy_ev for plane in planes]), np.array([plane.image for plane in planes])
        position, seed = self._options.mpis_position, self._options.seed
        return fit_mpis(energy_ev, references, data, channels=channels, position=position, seed=seed).weights


def _real_peaks(sample: Sample, frames: Mask, energy_ev: Floats, library: Library) -> Mask:
    """Return the spiked pixels that the library explains: a grain with one sharp peak looks like a cosmic ray."""
    real = sample.spiked & frames.any()
    if real.any():
        spiked, level = sample.take(frames, real), np.ones(frames.sum())
        basis = np.vstack([library.sample(energy_ev[frames]), level, -level])
        both = np.stack([spiked.values, spiked.around], axis=1)  # the spike may be a neighbour's
        misfit = np.abs(both - np.tensordot(basis.T, nnls(basis, both), 1)).max(axis=(0, 1))
        real[real] = misfit < _EXPLAINED * np.abs(spiked.values - spiked.around).max(axis=0)
    return real


def _thickest(sample: Sample, references: Floats) -> float:
    """Estimate the thickness of the thickest pixels, as if all references were alike."""
    shape = references.mean(axis=0)
    if not sample.values.size or not np.ptp(shape):
        return 0.0
    shape -= shape.mean()
    return max(float(np.quantile((shape / (shape @ shape)).astype(np.float32) @ sample.around, 0.99)), 0.0)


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


def _among_all(maps: Floats, present: Mask, masked: Mask) -> Floats:
    """Give the absent references maps too: zero, and NaN where masked."""
    if present.all():
        return maps
    every = np.zeros((len(present), *masked.shape), np.float32)  # which costs nothing until it is written to
    every.reshape(len(every), -1)[:, np.flatnonzero(masked)] = np.nan
    map_threads(lambda item: np.copyto(every[item[0]], item[1]), zip(np.flatnonzero(present), maps, strict=True))
    return every

"""NNMA of a whole stack: spectra from the subset, then every pixel's maps from the blocks."""

from dataclasses import dataclass, replace
from itertools import compress
from math import prod

import numpy as np

from ..data import AnalysisOptions, Caveat, ComponentMaps, ComponentModel, Floats, Library, Mask
from ..engine.blocks import Block, BlockMaps
from ..engine.stage import Output, Pass, Prepared
from ..engine.subset import SUBSET_PIXELS, PixelSubset, within
from ..solver import nnls, solve_nonnegative
from ..solver.normal_equations import NormalEquations, equations
from ._model import ComponentTracker, learn_components

_VAGUE = 5.0**2  # times the variance of a map in a pixel that has every frame
_RIDGE = 1e-4


@dataclass(frozen=True, eq=False)
class ComponentJob:
    """Find every pixel's maps for a model's spectra.

    With `similarity`, the blocks also total the small matrices from which all pixels then refine the spectra.
    """

    model: ComponentModel
    similarity: float | None = None

    def __call__(self, block: Block) -> BlockMaps:
        """Return the block's maps."""
        known = np.asarray(np.isfinite(self.model.spectra).all(axis=0))
        planes, sums = list(compress(block.planes, known)), NormalEquations()
        sums.update(equations(planes, np.ones(len(planes)), self.model.spectra[:, known]), block.read)
        grams, _, n_frames = sums.grams()
        maps = solve_nonnegative(grams, sums.linear - self.model.map_penalty, group=sums.group)
        totals = {}
        if self.similarity is not None:
            whole = block.own(n_frames[sums.group] == len(planes)).ravel()
            own = block.own(maps).reshape(len(maps), -1).compress(whole, axis=1)
            data = np.array([block.own(block.read(plane)).ravel() for plane in planes]).compress(whole, axis=1)
            totals = {"gram": own @ own.T, "cross": own @ data.T}
        if (vague := (n_frames == 0) | _is_vague(grams, self.model.spectra[:, known])).any():
            maps[:, vague[sums.group]] = np.nan
        return BlockMaps({"maps": block.own(maps.astype(np.float32))}, totals)

    def conclude(self, result: BlockMaps, final: bool) -> Output:
        """Name what the blocks made."""
        model = self.model
        if self.similarity is not None:
            pull = 2 * self.similarity
            gram = result.totals["gram"] + pull * np.eye(len(model.spectra))
            spectra = solve_nonnegative(gram, result.totals["cross"] + pull * np.asarray(model.cluster_spectra))
            model = replace(model, spectra=np.where(spectra.any(axis=1, keepdims=True), spectra, model.spectra))
        # Only their product is fitted, and a spectrum that began as a faint cluster's would stay faint.
        maps = result.maps["maps"]
        most = np.fmax.reduce(maps, axis=(1, 2))
        most = np.where(most > 0, most, 1)
        maps /= most[:, None, None]
        nnma = ComponentMaps(model.names, model.spectra * most[:, None], maps, model)
        unconverged = Caveat("unconverged", f"NNMA was still improving after {model.iterations} iterations.")
        return Output({"nnma": nnma}, caveats=(unconverged,) * (final and not model.converged))


def _is_vague(grams: Floats, spectra: Floats) -> Mask:
    """Say which (group, component, component) `grams` lack the frames that tell some component from the others."""
    whole = spectra @ spectra.T
    scale = np.outer(*[np.sqrt(whole.diagonal()) + 1e-100] * 2)
    # The ridge keeps components that not even all frames tell apart, as early in a scan, from masking pixels.
    variance = np.linalg.inv(np.array([whole, *grams]) / scale + _RIDGE * np.eye(len(whole))).diagonal(0, 1, 2)
    return np.asarray((variance[1:] > _VAGUE * variance[0]).any(axis=1))


class ComponentStage:
    """Learns the components of one stack."""

    def __init__(self, library: Library | None, options: AnalysisOptions) -> None:
        self._options, self._library = options, library
        self._tracker = ComponentTracker(options, library)

    def learn(self, stack: Prepared) -> Output | Pass:
        """Learn the spectra, unless NNMA is off or has no pixel to learn from."""
        if self._options.components == 0 or stack.subset is None or not stack.subset.complete[1].any():
            return Output()
        job = self._job(stack.energy_ev, stack.subset, prod(stack.planes[0].image.shape), stack.final)
        return Pass(job, lambda made: job.conclude(made, stack.final))

    def _job(self, energy_ev: Floats, subset: PixelSubset, n_pixels: int, final: bool) -> ComponentJob:
        frames, pixels = subset.complete
        values, n_complete = within(subset.values, frames, pixels), round(n_pixels * pixels.mean())
        if final:
            model = learn_components(energy_ev[frames], values, n_complete, self._options, self._library)
        else:
            model = self._tracker.update(energy_ev[frames], values, n_complete)
        if frames.all():
            return ComponentJob(model, self._options.similarity if final and n_pixels > SUBSET_PIXELS else None)
        # A frame that is mostly masked did not shape the components, but still has its place in their spectra.
        spectra = np.empty((len(model.spectra), len(frames)))
        spectra[:, frames] = model.spectra
        spectra[:, ~frames] = nnls(nnls(model.spectra, values), within(subset.values, ~frames, pixels).T)
        return ComponentJob(replace(model, spectra=spectra, cluster_spectra=None))

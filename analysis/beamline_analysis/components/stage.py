"""NNMA of a whole stack: spectra from the sample, then every pixel's maps from the blocks."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from ..arrays import Floats
from ..blocks import Block, Result
from ..least_squares import NormalEquations, equations
from ..library import Library
from ..options import AnalysisOptions
from ..sample import SAMPLE_PIXELS, Sample, within
from ..snapshot import ComponentMaps
from ..solver import nnls, solve_nonnegative
from .model import ComponentModel, ComponentTracker, learn_components


@dataclass(frozen=True, eq=False)
class ComponentJob:
    """Find every pixel's maps for a model's spectra.

    With `similarity`, the blocks also total the small matrices from which all pixels then refine the spectra.
    """

    model: ComponentModel
    similarity: float | None = None

    def __call__(self, block: Block) -> Result:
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
        if not n_frames.all():
            maps[:, (n_frames == 0)[sums.group]] = np.nan
        return Result({"maps": block.own(maps.astype(np.float32))}, totals)

    def component_maps(self, result: Result) -> ComponentMaps:
        """Name what the blocks made."""
        model = self.model
        if self.similarity is not None:
            pull = 2 * self.similarity
            gram = result.totals["gram"] + pull * np.eye(len(model.spectra))
            spectra = solve_nonnegative(gram, result.totals["cross"] + pull * np.asarray(model.cluster_spectra))
            model = replace(model, spectra=np.where(spectra.any(axis=1, keepdims=True), spectra, model.spectra))
        return ComponentMaps(model.names, model.spectra, result.maps["maps"], model)


class ComponentFitter:
    """Learns the components of one stack."""

    def __init__(self, options: AnalysisOptions, library: Library | None) -> None:
        self._options, self._library = options, library
        self._tracker = ComponentTracker(options, library)

    def prepare(self, energy_ev: Floats, sample: Sample, n_pixels: int, final: bool) -> ComponentJob | None:
        """Return the blocks' job, or None if NNMA is off or has no pixel to learn from."""
        frames, pixels = sample.complete
        if self._options.components == 0 or not pixels.any():
            return None
        values, n_complete = within(sample.values, frames, pixels), round(n_pixels * pixels.mean())
        if final:
            model = learn_components(energy_ev[frames], values, n_complete, self._options, self._library)
        else:
            model = self._tracker.update(energy_ev[frames], values, n_complete)
        if frames.all():
            return ComponentJob(model, self._options.similarity if final and n_pixels > SAMPLE_PIXELS else None)
        # A frame that is mostly masked did not shape the components, but still has its place in their spectra.
        spectra = np.empty((len(model.spectra), len(frames)))
        spectra[:, frames] = model.spectra
        spectra[:, ~frames] = nnls(nnls(model.spectra, values), within(sample.values, ~frames, pixels).T)
        return ComponentJob(replace(model, spectra=spectra, cluster_spectra=None))

"""The default fit: find which references are present, and fit each pixel to those alone."""

import numpy as np

from ..data.library import Library
from ..data.options import AnalysisOptions
from ..engine.blocks import BlockMaps
from ..engine.instrument import corrected
from ..engine.stage import Prepared
from ..engine.subset import SUBSET_PIXELS, PixelSubset, subset_pixels
from ._job import PhaseJob
from .fit import Fit
from .model import PhaseModel

_MAX_SUSPECTS = 1024
_SURE, _RARE = 0.05, 0.01


class PooledFit(Fit):
    """Also learns from suspects: pixels that fit far worse than noise allows, like a grain outside the subset."""

    selects = True

    def __init__(self, library: Library, options: AnalysisOptions) -> None:
        super().__init__(library, options)
        self._suspects = np.empty(0, np.intp)

    def learn(self, stack: Prepared, subset: PixelSubset) -> tuple[PhaseModel, PhaseJob]:
        if self._suspects.size:
            rows = self._suspects // stack.planes[0].image.shape[1]
            subset = subset.joined(corrected(PixelSubset.at(stack.planes, self._suspects), stack.instrument, rows))
        return super().learn(stack, subset)

    def review(
        self, stack: Prepared, model: PhaseModel, job: PhaseJob, made: BlockMaps
    ) -> tuple[PhaseModel, PhaseJob] | None:
        if (chi_square := made.maps["chi_square"]).size <= SUBSET_PIXELS:
            return None
        spare = max(int(job.covered.sum()) - 3, 1)
        pixels = np.flatnonzero(chi_square > 1 + (5 * np.sqrt(2 * spare) + 12) / spare)
        pixels = np.setdiff1d(pixels, subset_pixels(chi_square.shape), assume_unique=True)
        worst = pixels[np.argsort(-chi_square.ravel()[pixels], kind="stable")[: _MAX_SUSPECTS // 2]]
        # Earlier suspects stay a while, or a phase would be forgotten as soon as it was fitted.
        self._suspects = np.concatenate([np.setdiff1d(worst, self._suspects), self._suspects])[:_MAX_SUSPECTS]
        if not (stack.final and self._suspects.size and stack.subset):  # a live scan uses them with its next frame
            return None
        second, second_job = self.learn(stack, stack.subset)
        # Only a phase that is beyond doubt, and rare enough for the subset to have missed it, is worth another pass.
        new, found = second.present & ~np.isin(second.names, np.array(model.names)[model.present]), second.findings
        is_new = found and ((found.doubt < _SURE) & (found.share[found.group] < _RARE))[new].any()
        return (second, second_job) if is_new else None

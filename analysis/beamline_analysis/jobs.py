"""The blocks' work beside the phase fit: NNMA maps, and a survey's completed stack."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .arrays import Floats
from .blocks import Block, Result
from .least_squares import NormalEquations, equations
from .solver import solve_nonnegative

if TYPE_CHECKING:
    from .survey import SurveyModel


@dataclass(frozen=True, eq=False)
class ComponentJob:
    """Find every pixel's maps for given `spectra` (component, frame), with `penalty` on their sum.

    With `refine`, also total what the exact update of the spectra needs, over the pixels that lack no frame.
    """

    spectra: Floats
    penalty: float
    refine: bool = False

    def __call__(self, block: Block) -> Result:
        """Return the block's maps."""
        known = np.isfinite(self.spectra).all(axis=0)
        planes = [plane for plane, keep in zip(block.planes, known, strict=True) if keep]
        sums = NormalEquations()
        sums.update(equations(planes, np.ones(len(planes)), self.spectra[:, known]), block.read)
        grams, _, n_frames = sums.grams()
        maps = solve_nonnegative(grams, sums.linear - self.penalty, group=sums.group)
        if not n_frames.all():
            maps[:, (n_frames == 0)[sums.group]] = np.nan
        result = Result({"maps": block.own(maps.astype(np.float32))})
        if self.refine:
            whole = block.own(n_frames[sums.group] == len(planes))
            own = block.own(maps)[:, whole]
            cross = np.array([own @ block.own(block.read(plane))[whole] for plane in planes]).T
            result.totals = {"gram": own @ own.T, "cross": cross}
        return result


@dataclass(frozen=True, eq=False)
class CompletionJob:
    """Find every pixel's terms in a survey's model."""

    survey: "SurveyModel"

    def __call__(self, block: Block) -> Result:
        """Return the block's maps."""
        data = np.array([block.own(block.read(plane)) for plane in block.planes])
        completed = self.survey.complete(np.array([plane.energy_ev for plane in block.planes]), data)
        return Result({"maps": completed.maps.astype(np.float32)})

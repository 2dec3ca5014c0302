"""The survey as a stage: a model from the partial frames, and the completed stack from the whole images."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..engine.blocks import Block, BlockMaps
from ..engine.stage import Output, Pass, Prepared
from ._drift import hold_still
from ._model import SurveyModel, learn_survey


class SurveyStage:
    """Completes a stack that has partial frames at two energies or more."""

    def learn(self, stack: Prepared) -> Output | Pass:
        """Learn the spectra of the partial frames' pixels."""
        if len(parts := stack.partial) < 2:
            return Output()
        spectra = np.array([plane.image.ravel() for plane in parts])
        if stack.planes and (region := parts[0].region):
            spectra = hold_still(spectra, region, np.array([plane.image for plane in stack.planes]))
        model = learn_survey([plane.energy_ev for plane in parts], spectra)

        def conclude(made: BlockMaps) -> Output:
            completed = replace(model.complete(stack.energy_ev, np.zeros((len(stack.planes), 1, 1))), **made.maps)
            return Output({"completed": completed}, (model,))

        return Pass(partial(_complete, model), conclude) if stack.subset else Output(models=(model,))


def _complete(model: SurveyModel, block: Block) -> BlockMaps:
    # The completed stack estimates the stack as measured, so the instrument's effects stay in.
    data = np.array([block.own(block.read(replace(plane, correct=None))) for plane in block.planes])
    return BlockMaps({"maps": model.complete([plane.energy_ev for plane in block.planes], data).maps.astype("f4")})

"""The phase fit of one block."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data import Floats, Mask
from ..engine.blocks import Block, BlockMaps
from ..prepare.planes import Plane
from ..solver.normal_equations import equations
from ._pixels import fit_pixels
from ._rules import PixelRules

# Gives a block's (reference, pixel) weights, from the planes that are fitted.
Weights = Callable[[Block, Sequence[Plane]], Floats]


@dataclass(frozen=True, eq=False)
class PhaseJob:
    """Fit every pixel to the same terms.

    Attributes
    ----------
    covered : (plane,) bool array
        The planes to fit, whose energies the library covers.
    basis : (term, frame) array
        The references that are present and then the background, at those planes.
    trust : (frame,) array
        What multiplies the weight that each has by its noise.
    rules : PixelRules
    weights : callable, optional
        Another source of the weights than least squares.
    """

    covered: Mask
    basis: Floats
    trust: Floats
    rules: PixelRules
    weights: Weights | None = None

    def __call__(self, block: Block) -> BlockMaps:
        planes = [plane for plane, covered in zip(block.planes, self.covered, strict=True) if covered]
        block.sums.update(
            equations(planes, self.trust / np.array([p.variance for p in planes]), self.basis), block.read
        )
        maps = fit_pixels(block.sums, block.width, self.rules, self.weights(block, planes) if self.weights else None)
        return BlockMaps({name: block.own(image) for name, image in maps.items()})

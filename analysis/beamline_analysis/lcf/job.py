"""The phase fit of one block."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..arrays import Floats, Mask
from ..blocks import Block, Result
from ..least_squares import equations
from .pixels import PixelRules, fit_pixels


@dataclass(frozen=True, eq=False)
class PhaseJob:
    """Fit every pixel to the same terms.

    Attributes
    ----------
    covered : (plane,) bool array
        The planes to fit, whose energies the library covers.
    basis : (term, frame) array
        The references that are present and then the background, at those planes.
    rules : PixelRules
    weights : "lasso" or (reference, y, x) array, optional
        Another source of the weights than least squares.
    """

    covered: Mask
    basis: Floats
    rules: PixelRules
    weights: Literal["lasso"] | Floats | None = None

    def __call__(self, block: Block) -> Result:
        """Update the block's sums, and return its maps."""
        planes = [plane for plane, covered in zip(block.planes, self.covered, strict=True) if covered]
        block.sums.update(equations(planes, 1 / np.array([p.variance for p in planes]), self.basis), block.read)
        references, weights = self.basis[: -self.rules.n_background], None
        if isinstance(self.weights, str):
            from .lasso import fit_lasso

            energy_ev = np.array([plane.energy_ev for plane in planes])
            weights = fit_lasso(energy_ev, references, np.array([block.read(plane) for plane in planes]))
        elif self.weights is not None:
            weights = self.weights[:, block.rows].reshape(len(references), -1)
        maps = fit_pixels(block.sums, block.width, self.rules, weights)
        return Result({name: block.own(image) for name, image in maps.items()})

"""LASSO-LCF, the sparse fit of the feature selection paper."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..data import Floats, Library
from ..engine.blocks import Block
from ..engine.stage import Prepared
from ..prepare.planes import Plane
from ..solver import solve_nonnegative
from ._job import Weights
from .fit import Fit
from .normalise import normalisers, require_normaliser

# The paper's authors minimise |A'c - y|^2 / 2 + SPARSENESS sum(c) + CLOSURE (sum(c) - 1)^2, with c >= 0.
SPARSENESS = 0.0006
CLOSURE = 10.0


class LassoFit(Fit):
    """`--fit lasso`."""

    is_live = corrects = False

    @classmethod
    def check(cls, library: Library, energy_ev: Floats | None = None) -> None:
        """Refuse energies that cannot be normalised."""
        if energy_ev is not None:
            require_normaliser(energy_ev, library.sample(energy_ev))

    def weights(self, stack: Prepared, planes: Sequence[Plane], references: Floats) -> Weights:
        """Fit each block by LASSO-LCF."""
        return partial(_fit_block, references)


def _fit_block(references: Floats, block: Block, planes: Sequence[Plane]) -> Floats:
    return fit_lasso(np.array([p.energy_ev for p in planes]), references, np.array([block.read(p) for p in planes]))


def lasso_coefficients(references: Floats, spectra: Floats) -> Floats:
    """Return the coefficients (reference, pixel) of normalised `references` (reference, frame) in `spectra`."""
    gram = references @ references.T + 2 * CLOSURE
    return solve_nonnegative(gram, references @ spectra + 2 * CLOSURE - SPARSENESS)


def fit_lasso(energy_ev: Floats, references: Floats, data: Floats) -> Floats:
    """Normalise data and references alike, and fit each pixel by LASSO-LCF.

    Parameters
    ----------
    energy_ev : (frame,) array
        Rising.
    references : (reference, frame) array
    data : (frame, ...) array
        Absorbance, NaN where masked.

    Returns
    -------
    (reference, ...) array
        Thickness, in units of the references. Zero without an edge jump, and NaN with too few frames to tell.
    """
    shape, data = data.shape[1:], data.reshape(len(data), -1)
    weights = np.full((len(references), data.shape[1]), np.nan)
    for normaliser, frames, pixels in normalisers(energy_ev, references, data):
        spectra, jumps = normaliser.apply(data[:, pixels][frames])
        edge = jumps > 0
        coefficients = lasso_coefficients(normaliser.references, spectra[:, edge])
        weights[:, pixels] = 0
        weights[:, pixels[edge]] = coefficients * jumps[edge] / normaliser.reference_jumps[:, None]
    return weights.reshape(len(references), *shape)


def fractions(weights: Floats) -> Floats:
    """Turn thickness (reference, ...) into shares that sum to one. They are zero in an empty pixel; NaN stays."""
    total = weights.sum(axis=0)
    return np.asarray(weights / np.where(total == 0, 1, total))

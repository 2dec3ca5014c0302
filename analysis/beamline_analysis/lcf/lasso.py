"""LASSO-LCF, the sparse fit of the feature selection paper."""

import numpy as np

from beamline_analysis.arrays import Floats
from beamline_analysis.solver import solve_nonnegative

from .normalise import normalisers

# The paper's authors minimise |A'c - y|^2 / 2 + SPARSENESS sum(c) + CLOSURE (sum(c) - 1)^2, with c >= 0.
SPARSENESS = 0.0006
CLOSURE = 10.0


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
        spectra, jumps = normaliser.apply(data[np.ix_(frames, pixels)])
        edge = jumps > 0
        coefficients = lasso_coefficients(normaliser.references, spectra[:, edge])
        weights[:, pixels] = 0
        weights[:, pixels[edge]] = coefficients * jumps[edge] / normaliser.reference_jumps[:, None]
    return weights.reshape(len(references), *shape)


def fractions(weights: Floats) -> Floats:
    """Turn thickness (reference, ...) into shares that sum to one. They are zero in an empty pixel; NaN stays."""
    total = weights.sum(axis=0)
    return np.asarray(weights / np.where(total == 0, 1, total))

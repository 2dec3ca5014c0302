"""How far a measured reference is expected to be from the same phase in the specimen."""

import numpy as np

from ..data.arrays import Floats
from ..data.library import Library

RELATIVE_ERROR = 0.01  # from normalisation, self-absorption, orientation and the resolution of another beamline
CALIBRATION_ERROR = 2e-5  # of the energy, in each reference apart from the offset that they share
FEATURE_WIDTH = 1e-3  # of the energy: near-edge features, and the errors in them, widen with the edge's energy
ROUGH_SHARE = 0.3  # of the error's variance, which is not smooth over that width
FLOOR = 0.25  # of the library's mean square, added to the spectrum's: errors do not vanish below the edge


def reference_sizes(library: Library) -> Floats:
    """Return each reference's root-mean-square value, over the library's."""
    sizes = np.sqrt(np.mean(library.spectra**2, axis=1)).clip(1e-30)
    return np.asarray(sizes / np.sqrt(np.mean(sizes**2)))


def error_covariance(library: Library, energy_ev: Floats, offset_ev: float = 0.0) -> Floats:
    """Return the (energy, energy) covariance of the error in a reference of typical size."""
    step_ev = CALIBRATION_ERROR * energy_ev.mean()
    spectra = library.sample(energy_ev, offset_ev)
    moved = library.sample(energy_ev, offset_ev + step_ev) - spectra
    sigma = RELATIVE_ERROR * np.sqrt(np.mean(spectra**2, axis=0) + FLOOR * np.mean(library.spectra**2))
    smooth = np.exp(-0.5 * ((energy_ev[:, None] - energy_ev) / (FEATURE_WIDTH * energy_ev.mean())) ** 2)
    correlation = ROUGH_SHARE * np.eye(len(energy_ev)) + (1 - ROUGH_SHARE) * smooth
    return np.asarray(np.outer(sigma, sigma) * correlation + moved.T @ moved / len(moved))

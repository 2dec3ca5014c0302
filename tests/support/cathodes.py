"""A simulated cathode whose particles charge one after the other, while the specimen drifts."""

import numpy as np

from beamline_analysis import Stack
from support.edges import edge_library

LIBRARY = edge_library(8340.0, count=2)
ENERGY_EV = 8340.0 + np.array([-35, -15, -3, -1, 1, 3, 5, 7, 9, 11, 14, 20, 50, 90])
SHAPE = (48, 64)
CENTRES = np.array([(0.27, 0.2), (0.3, 0.72), (0.68, 0.3), (0.72, 0.62), (0.55, 0.85)])
RADII = np.array([0.14, 0.16, 0.15, 0.12, 0.09])  # of the height
HALFWAY = np.array([0.25, 0.4, 0.5, 0.6, 0.75])


def charged(progress):
    """Each particle's true share of the second reference, when the charge has come this far, from 0 to 1."""
    return 1 / (1 + np.exp((HALFWAY - progress) / 0.1))


def thickness(shape, drift_px=(0, 0)):
    """The (particle, y, x) edge steps of spheres."""
    y, x = np.indices(shape) - np.reshape(drift_px, (2, 1, 1))
    squares = (y - shape[0] * CENTRES[:, :1, None]) ** 2 + (x - shape[1] * CENTRES[:, 1:, None]) ** 2
    return 0.6 * np.sqrt(np.clip(1 - squares / (shape[0] * RADII[:, None, None]) ** 2, 0, None))


def stack(library, energy_ev, progress, shape=SHAPE, drift_px=(0, 0), counts=5000, seed=0):
    share = charged(progress)
    spectra = np.column_stack([1 - share, share]) @ library.sample(energy_ev) + 0.2
    expected = counts * np.exp(-np.tensordot(spectra.T, thickness(shape, drift_px), 1))
    readings = np.random.default_rng(seed).poisson(expected).astype("f4")
    return Stack(energy_ev, readings, "transmission", (0.1, 0.1), i0=np.full(len(energy_ev), float(counts)))


def which(centre_px, shape):
    """The particle that is nearest to each of (2, region) centres."""
    return np.linalg.norm(centre_px.T[:, None] - CENTRES * shape, axis=2).argmin(axis=1)

"""A small simulated specimen for tests of the analysis, with no beamline around it."""

import numpy as np

from beamline_analysis import Library, Stack

GRID_EV = np.arange(7090, 7180.1, 0.5)
ENERGY_EV = np.array([7092, 7104, 7112, 7115, 7118, 7120, 7122, 7125, 7128, 7131, 7135, 7141, 7150, 7175.0])
PRESENT = (0, 2, 4)


def library():
    def spectrum(edge_ev, peak_ev, height):
        return 1 / (1 + np.exp((edge_ev - GRID_EV) / 1.8)) + height * np.exp(-(((GRID_EV - peak_ev) / 4) ** 2))

    shapes = [(7114, 7135, 0.1), (7118, 7122, 0.2), (7120, 7126, 0.7), (7122, 7140, 0.3), (7124, 7131, 0.5)]
    return Library(("metal", "sulfide", "ferrous", "silicate", "ferric"), GRID_EV, [spectrum(*s) for s in shapes])


def weights(shape=(48, 70)):
    """True (reference, y, x) weights: three soft discs that overlap, on an empty field."""
    y, x = np.meshgrid(np.linspace(0, 1, shape[0]), np.linspace(0, 1, shape[1]), indexing="ij")
    maps = np.zeros((5, *shape))
    for index, (cy, cx) in zip(PRESENT, [(0.35, 0.27), (0.62, 0.5), (0.4, 0.74)], strict=True):
        maps[index] = np.clip(1 - ((y - cy) / 0.27) ** 2 - ((x - cx) / 0.2) ** 2, 0, None) ** 0.5
    return maps


def clean(truth, energy_ev=ENERGY_EV):
    return np.tensordot(library().sample(energy_ev).T, truth, 1)


def fluorescence(truth=None, energy_ev=ENERGY_EV, counts=400, seed=0):
    expected = counts * (clean(weights() if truth is None else truth, energy_ev) + 0.02)
    return Stack(energy_ev, np.random.default_rng(seed).poisson(expected).astype("f4"), signal="fluorescence")


def transmission(i0, thickness=0.5, seed=0):
    """`i0` is the incident counts at each energy."""
    expected = i0[:, None, None] * np.exp(-thickness * clean(weights()))
    return Stack(ENERGY_EV, np.random.default_rng(seed).poisson(expected).astype("f4"), signal="transmission")


def wrong(lcf, truth):
    """The share of the thick pixels that have the wrong dominant phase."""
    return np.mean((lcf.dominant != truth.argmax(axis=0))[truth.sum(axis=0) > 0.3])

"""Synthetic libraries, for any edge."""

import numpy as np

from beamline_analysis import Library


def edge_library(edge_ev=7120.0, width_ev=1.0, count=4, white_line=0.6, above=100):
    """Return steps with a white line each, `width_ev` setting the scale. They reach `above` widths past the edge."""
    x = np.arange(-40, above, 0.25)
    spectra = [
        1 / (1 + np.exp(np.clip(3 * index - x, -50, 50) / 1.5)) + white_line * np.exp(-(((x - 6 - 5 * index) / 3) ** 2))
        for index in range(count)
    ]
    return Library(tuple(f"phase {index}" for index in range(count)), edge_ev + width_ev * x, np.array(spectra))

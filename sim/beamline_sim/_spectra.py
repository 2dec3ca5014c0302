"""Synthetic reference spectra: an edge step, near-edge peaks and damped fine structure, at real edge energies."""

from collections.abc import Sequence

import numpy as np

from beamline_analysis.data import Floats, Library

Peak = tuple[float, float, float]  # centre in eV, height, width in eV

_NOTE = "The references are synthetic: they are made by code, and fit only the simulated specimen."

# The step's centre and width, the peaks, and the fine structure's height and bond length in angstrom.
_IRON: dict[str, tuple[float, float, Sequence[Peak], float, float]] = {
    "iron metal": (7118.5, 3.6, [(7114.3, 0.2, 2.0), (7131.5, 0.13, 4.0), (7139.0, 0.07, 4.0)], 0.10, 2.48),
    "phosphide": (7119.5, 3.8, [(7114.5, 0.17, 2.2), (7135.0, 0.09, 7.0)], 0.05, 2.32),
    "pyrite": (
        7117.8,
        1.4,
        [(7113.2, 0.1, 1.3), (7121.0, 0.2, 2.2), (7128.5, -0.1, 3.0), (7139.5, 0.16, 5.0)],
        0.07,
        2.26,
    ),
    "LiFePO4": (7120.3, 1.5, [(7112.3, 0.03, 1.2), (7126.8, 0.55, 3.0), (7138.0, 0.12, 5.0)], 0.08, 2.15),
    "FePO4": (7125.6, 1.6, [(7114.2, 0.05, 1.2), (7131.2, 0.42, 3.0), (7138.0, 0.24, 4.5)], 0.09, 2.02),
    "sulfate": (7126.6, 1.6, [(7114.3, 0.02, 1.4), (7132.3, 0.62, 3.0), (7139.0, 0.2, 4.5)], 0.10, 1.98),
    "magnetite": (7122.3, 2.0, [(7113.3, 0.07, 1.3), (7131.6, 0.39, 4.0), (7146.5, 0.09, 4.0)], 0.08, 2.00),
    "maghemite": (7123.9, 1.8, [(7113.8, 0.07, 1.3), (7132.7, 0.41, 3.8), (7147.5, 0.12, 4.0)], 0.08, 1.96),
    "hematite": (
        7123.4,
        1.7,
        [(7114.5, 0.06, 1.7), (7128.5, 0.12, 2.0), (7133.5, 0.38, 3.2), (7148.0, 0.17, 3.5)],
        0.07,
        2.03,
    ),
    "goethite": (7124.2, 1.8, [(7114.2, 0.03, 1.6), (7131.3, 0.45, 3.9), (7147.5, 0.1, 4.0)], 0.09, 2.02),
    "ferrihydrite": (7124.4, 1.9, [(7114.2, 0.05, 1.5), (7132.3, 0.35, 4.6), (7147.5, 0.07, 4.5)], 0.07, 1.99),
}

# The step's centre, and the pi* and sigma* resonances.
_CARBON: dict[str, tuple[float, Sequence[Peak]]] = {
    "protein": (289.6, [(285.2, 0.45, 0.35), (288.2, 1.35, 0.4), (289.4, 0.3, 0.7), (293.0, 0.35, 2.5)]),
    "lipid": (289.2, [(285.0, 0.14, 0.35), (287.5, 0.7, 0.5), (288.5, 0.6, 0.35), (292.6, 0.75, 2.0)]),
    "polysaccharide": (289.8, [(286.6, 0.08, 0.4), (289.4, 0.95, 0.65), (292.8, 0.45, 2.5)]),
    "polystyrene": (290.2, [(285.15, 2.3, 0.3), (287.4, 0.35, 0.5), (288.9, 0.6, 0.45), (293.5, 0.55, 2.0)]),
    "carbonate": (294.5, [(290.3, 2.2, 0.3), (298.3, 0.3, 1.2), (301.4, 0.7, 1.8)]),
}


def _edge(energy_ev: Floats, centre_ev: float, width_ev: float, peaks: Sequence[Peak]) -> Floats:
    step: Floats = 1 / (1 + np.exp((centre_ev - energy_ev) / width_ev))
    return sum((height * np.exp(-0.5 * ((energy_ev - at) / width) ** 2) for at, height, width in peaks), step)


def iron_library() -> Library:
    """Return 11 synthetic Fe K-edge references, from the metal to ferric salts."""
    energy_ev = np.arange(7080.0, 7210.1, 0.25)
    spectra = []
    for centre_ev, width_ev, peaks, height, bond in _IRON.values():
        above_ev = np.clip(energy_ev - centre_ev, 0, None)
        wavenumber = 0.5123 * np.sqrt(above_ev)  # per angstrom
        fine = 2 * height * np.sin(2 * bond * wavenumber - 1.4) * (1 - np.exp(-((above_ev / 18) ** 4)))
        spectra.append(_edge(energy_ev, centre_ev, width_ev, peaks) + fine * np.exp(-above_ev / 110))
    return Library(tuple(_IRON), energy_ev, np.array(spectra), (_NOTE,))


def carbon_library() -> Library:
    """Return 5 synthetic C K-edge references."""
    energy_ev = np.linspace(278.0, 322.0, 881)
    spectra = [_edge(energy_ev, centre_ev, 0.7, peaks) for centre_ev, peaks in _CARBON.values()]
    return Library(tuple(_CARBON), energy_ev, np.array(spectra), (_NOTE,))

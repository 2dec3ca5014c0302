"""The edge map of a simulated Ni cathode particle, whose measured spectrum slides by 0.5 to 2.5 eV across it."""

from pathlib import Path

import numpy as np

from beamline_analysis import AnalysisOptions, Library, Stack, analyze, read_library, select_energies
from beamline_analysis.formats import read_energies
from benchmarks.measurements import DATA

from ._show import table

COUNTS = 5000


def references(data: Path) -> tuple[Library, np.ndarray]:
    """Return LiNiO2 and NiO, and the 101 energies of their beamline's scan."""
    folder = data / "ni-k-references"
    return read_library(folder / "ref_LiNiO2.txt", folder / "ref_NiO.txt"), read_energies(folder / "Ni_eng_list.txt")


def cathode(library: Library, energy_ev: np.ndarray, reference: int = 0, size: int = 96) -> tuple[Stack, np.ndarray]:
    """Return a transmission stack, and where each pixel's spectrum passes one half; NaN outside the particle."""
    y, x = np.mgrid[-1 : 1 : size * 1j, -1.2 : 1.2 : (size + size // 5) * 1j] / 0.8
    inside = x**2 + y**2 < 1
    step, shift_ev = inside * (0.3 + 0.3 * np.sqrt((1 - x**2 - y**2).clip(0))), 1.5 + x.clip(-1, 1)
    spectrum = library.spectra[reference]
    absorption = np.interp(energy_ev[:, None, None] - shift_ev, library.energy_ev, spectrum)
    density = step * (absorption + 0.4 * (energy_ev[:, None, None] / 8340) ** -3)
    counts = np.random.default_rng(0).poisson(COUNTS * np.exp(-density)).astype(np.uint16)
    above = int(np.argmax(spectrum >= 0.5))
    half_ev = np.interp(0.5, spectrum[above - 1 : above + 1], library.energy_ev[above - 1 : above + 1])
    return Stack(energy_ev, counts, "transmission"), np.where(inside, half_ev + shift_ev, np.nan)


def run(out: Path) -> str:
    """Tabulate the error of the map against the truth, and the error that it states."""
    library, full_ev = references(DATA)
    scans = {"All 101": full_ev} | {
        f"8 by `{method}`": select_energies(library, 8, method, full_ev).energy_ev for method in ("edge", "rfe")
    }
    rows = []
    for scan, energy_ev in scans.items():
        for reference, name in enumerate(("LiNiO2", "NiO")):
            stack, truth_ev = cathode(library, energy_ev, reference)
            maps = [analyze(stack, given, AnalysisOptions(components=0)).maps for given in (None, library)]
            errors = [*(each["maps/edge_ev"].values - truth_ev for each in maps), maps[1]["maps/edge_error_ev"].values]
            rows.append([scan, name, *(f"{np.sqrt(np.nanmean(error**2)):.2f}" for error in errors)])
    return table(["Energies", "Spectrum", "RMS error", "With the library", "Stated"], rows)

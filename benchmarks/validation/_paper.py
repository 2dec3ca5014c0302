"""The feature selection paper's library, maps and published results, and the way it scores a list of energies."""

from functools import cache

import numpy as np
import tifffile
from scipy.optimize import minimize

from beamline_analysis import Library, read_library, select_energies
from beamline_analysis.data.arrays import Array, Floats
from beamline_analysis.lcf.lasso import CLOSURE, SPARSENESS, lasso_coefficients
from beamline_analysis.selection._ranking import RANKED_METHODS
from beamline_analysis.selection._training import mixtures
from benchmarks.measurements import DATA

from ._maker import Twin, make_twin

FOLDER = DATA / "fe-k-phases"
GRID_EV = np.linspace(7090, 7196, 54)
PAPER_EV = (7090, 7110, 7116, 7118, 7120, 7122, 7126, 7128, 7130, 7132, 7136, 7142, 7144, 7162, 7166, 7196)
PHASES = ("LiFe(II)PO4", "Pyrite", "StainlessSteelNP", "Hematite_NP")
RARE = "Fe(III)PO4"  # the phase of the twin's small grains
THINNEST = 0.035  # the summed weight in the phase maps above which a pixel is a particle's
ANCHORS = 3
MIXTURES = 300
NOISE = 0.01


@cache
def library() -> Library:
    """Return the paper's 11 references."""
    return read_library(FOLDER / "FeLibNov2021.nor")


def scanned_ev() -> Floats:
    """Return the paper's measured energies that its library covers."""
    energy_ev = np.loadtxt(FOLDER / "energy_list_corr.txt")
    return energy_ev[energy_ev >= GRID_EV[0]]


def phase_maps() -> Floats:
    """Return the paper's measured (phase, y, x) maps of `PHASES`."""
    return tifffile.imread(FOLDER / "chemical_map.tiff").astype(float)


def paper_twin(seed: int) -> Twin:
    """Simulate the paper's stack, which is not public, from its maps and references."""
    return make_twin(library(), scanned_ev(), dict(zip(PHASES, phase_maps(), strict=True)), THINNEST, RARE, seed)


def published(name: str) -> Array:
    """Return one of the authors' tables, without its headings."""
    return np.loadtxt(FOLDER / f"{name}.csv", delimiter=",", skiprows=1)[:, 1:]


def published_ev(method: str) -> Floats:
    """Return the (repeat, 10) energies that the authors' selector chose: two anchors, seven more, and an anchor."""
    suffix = {"random": "Rand", "rfe": "RFE", "forest": "RF", "tree": "DT", "linear": "LR"}[method]
    return GRID_EV[published(f"Indices_{suffix}").astype(int)]


def chosen_ev(n: int, method: str = "rfe", seed: int = 0) -> Floats:
    """Return `n` energies of our selector without its anchors, which the authors leave out when they score a list."""
    selection = select_energies(library(), n + ANCHORS * (method in RANKED_METHODS), method, GRID_EV, seed=seed)
    return np.setdiff1d(selection.energy_ev, selection.anchors_ev)


def coefficient_errors(energy_ev: Floats, seed: int) -> Floats:
    """Return the RMSE of LASSO-LCF on mixtures: by the authors' optimiser, exactly, and exactly with noise."""
    references = library().sample(energy_ev)
    truth = mixtures(len(references), MIXTURES, seed=1000 + seed).T
    spectra = references.T @ truth
    noisy = spectra + np.random.default_rng(seed).normal(0, NOISE, spectra.shape)
    fits = (_slsqp(references, spectra), lasso_coefficients(references, spectra), lasso_coefficients(references, noisy))
    return np.array([np.sqrt(np.mean((fit - truth) ** 2)) for fit in fits])


def _slsqp(references: Floats, spectra: Floats) -> Floats:
    """Minimise as the authors do: from equal coefficients, to SLSQP's default tolerance."""

    def cost(x: Floats, spectrum: Floats) -> tuple[float, Floats]:
        misfit, excess = x @ references - spectrum, x.sum() - 1
        value = misfit @ misfit / 2 + SPARSENESS * x.sum() + CLOSURE * excess**2
        return value, references @ misfit + SPARSENESS + 2 * CLOSURE * excess

    size = len(references)
    start, bounds = np.full(size, 1 / size), [(0, 1)] * size
    return np.array([minimize(cost, start, (y,), "SLSQP", jac=True, bounds=bounds).x for y in spectra.T]).T

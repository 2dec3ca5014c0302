"""Non-negative least squares, 11 references and 16 energies unless stated."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import scipy.optimize
from pyxrf.core.fitting import fit_spectrum

from beamline_analysis import nnls, read_library
from beamline_analysis.data.arrays import Floats

from .harness import Row, best_time, peak_mb
from .measurements import DATA
from .validation._paper import PAPER_EV, library

PEERS: dict[str, Callable[[Floats, Floats], Floats]] = {
    "PyXRF NNLS": lambda basis, data: fit_spectrum(data, basis.T, method="nnls")[0],
    "PyXRF ADMM": lambda basis, data: fit_spectrum(data, basis.T, method="admm")[0],
    "SciPy": lambda basis, data: np.array([scipy.optimize.nnls(basis.T, pixel)[0] for pixel in data.T]).T,
}


def _mixtures(basis: Floats, n_pixels: int) -> Floats:
    """Simulate noisy mixtures that have no likeness to their neighbours, the hardest case for our solver."""
    rng = np.random.default_rng(0)
    weights = rng.random((len(basis), n_pixels)) * (rng.random((len(basis), n_pixels)) < 3 / len(basis))
    return basis.T @ weights + rng.normal(0, 0.03, (basis.shape[1], n_pixels))


def _compare(work: str, basis: Floats, side: int, peers: list[str]) -> Iterator[Row]:
    data = _mixtures(basis, side * side)
    ours = partial(nnls, basis, data)
    seconds, memory, residual = best_time(ours, 25), peak_mb(ours), np.linalg.norm(basis.T @ ours() - data)
    for peer in peers:
        answers: list[Floats] = []
        repeats = 5 if side < 1000 else 1
        peer_seconds = best_time(lambda: answers.append(PEERS[peer](basis, data)), repeats, False)  # noqa: B023
        note = f"our residual is {residual / np.linalg.norm(basis.T @ answers[0] - data):.6f} of the peer's"
        yield Row(f"`nnls`, {side} x {side}{work}", seconds, memory, peer, peer_seconds, note)


def run() -> Iterator[Row]:
    """Time `nnls` beside PyXRF and a loop over SciPy's solver."""
    basis = library().sample(np.array(PAPER_EV, float))
    yield from _compare("", basis, 160, list(PEERS))
    yield from _compare("", basis, 1024, ["PyXRF NNLS", "PyXRF ADMM"])
    wide = read_library(DATA / "fe-k-library").sample(np.linspace(7100, 7180, 81))
    yield from _compare(f", {len(wide)} references, 81 energies", wide, 100, ["SciPy"])

"""Maps of the edge and the white line."""

from collections.abc import Iterator

import numpy as np

from beamline_analysis import AnalysisOptions, Stack, analyze

from .harness import Row, best_time
from .measurements import DATA
from .validation.cathode import COUNTS, cathode, references

_EDGES_ALONE = AnalysisOptions(align=False, components=0, response=0, gains=False)
_RISE_EV, _PEAK_EV = (8338.0, 8350.0), (8347.0, 8361.0)  # the windows of the polynomials, as a user would set them
_ROWS = 32  # at a time, which is faster than the whole image


def _polynomial_maps(stack: Stack) -> np.ndarray:
    """Return the edge and the white line from a cubic through each, fitted to all pixels by one matrix product."""
    energy_ev = stack.energy_ev
    before, after = energy_ev < _RISE_EV[0] - 20, energy_ev > _PEAK_EV[1] + 20
    line = np.vander(energy_ev - energy_ev.mean(), 2)
    flatten = np.eye(len(energy_ev))
    flatten[:, before] -= line @ np.linalg.pinv(line[before])
    grids, weights = [], []
    for low, high in (_RISE_EV, _PEAK_EV):
        inside = (low <= energy_ev) & (energy_ev <= high)
        grids.append(np.arange(low, high, 0.1))
        cubic = np.vander(grids[-1] - low, 4) @ np.linalg.pinv(np.vander(energy_ev[inside] - low, 4))
        weights.append(cubic @ flatten[inside])
    above_half, peak = (
        each.T.astype(np.float32) for each in (weights[0] - flatten[after].mean(axis=0) / 2, weights[1])
    )
    maps = np.empty((2, *stack.data.shape[1:]), np.float32)
    for top in range(0, maps.shape[1], _ROWS):
        density = -np.log(stack.data[:, top : top + _ROWS] / np.float32(COUNTS)).reshape(len(energy_ev), -1).T
        found = grids[0][np.abs(density @ above_half).argmin(axis=1)], grids[1][(density @ peak).argmax(axis=1)]
        maps[:, top : top + _ROWS] = np.reshape(found, (2, -1, maps.shape[2]))
    return maps


def run(side: int = 2048) -> Iterator[Row]:
    """Time both from counts to maps, on a field of simulated cathode particles."""
    particle, truth_ev = cathode(*references(DATA))
    rows, columns = np.ix_(*(np.arange(side) % size for size in truth_ev.shape))
    stack = Stack(particle.energy_ev, np.ascontiguousarray(particle.data[:, rows, columns]), "transmission")
    analyze(particle, options=_EDGES_ALONE)  # compile
    edge_ev = {}

    def ours() -> None:
        edge_ev["ours"] = analyze(stack, options=_EDGES_ALONE).maps["maps/edge_ev"].values

    def peer() -> None:
        edge_ev["peer"] = _polynomial_maps(stack)[0]

    seconds, peer_seconds = (best_time(work, 2, warm_up=False) for work in (ours, peer))
    own, other = (np.sqrt(np.nanmean((found - truth_ev[rows, columns]) ** 2)) for found in edge_ev.values())
    note = f"edge right to {own:.2f} eV against {other:.2f} eV; ours also finds I0 and bad frames, and gives errors"
    work = f"Edge and white-line maps, {len(stack.energy_ev)} x {side} x {side}"
    yield Row(work, seconds, peer="NumPy polynomial fit", peer_seconds=peer_seconds, note=note)

"""NNMA with 4 components: a whole call that reaches the cost of the peer's 1,000 iterations."""

import contextlib
import io
import time
import warnings
from collections.abc import Iterator
from functools import partial
from types import SimpleNamespace

import numpy as np
from sklearn.decomposition import NMF

from beamline_analysis import AnalysisOptions, nnma, read_stack
from beamline_analysis.components import ComponentTracker, cluster, learn_components
from beamline_analysis.data.arrays import Floats

from .harness import Row, best_time, peak_mb
from .measurements import DATA
from .validation._maker import COUNTS
from .validation._paper import paper_twin

COMPONENTS = 4
PEER_ITERATIONS = 1000


def _optical_density() -> Floats:
    counts = read_stack(DATA / "fe-l-stxm" / "71214078.hdr").data.astype(float)
    brightness = counts.mean(axis=0)
    i0 = counts[:, brightness > np.quantile(brightness, 0.9)].mean(axis=1)
    return np.log(i0[:, None, None] / np.maximum(counts, 1))


def _stacks() -> Iterator[tuple[str, Floats]]:
    """Yield stacks of order one. The last is a draw that the method was not tuned on."""
    yield "fe-l-stxm", _optical_density()
    yield "the simulated twin", paper_twin(1).stack.data / COUNTS
    rng = np.random.default_rng(1)
    peaks = np.exp(-(((np.linspace(0, 1, 90) - rng.random((12, 1))) / 0.04) ** 2))
    spectra, maps = 0.2 + rng.random((5, 12)) ** 3 @ peaks, rng.gamma(0.4, 0.4, (5, 120 * 140))
    yield "simulated peaks (untuned)", spectra.T @ maps + rng.normal(0, 0.03, (90, maps.shape[1]))


def _mantis(data: Floats, clusters: Floats, sparseness: float, similarity: float) -> tuple[Floats, Floats]:
    with contextlib.redirect_stdout(io.StringIO()):
        from mantis_xray.analysis.nnma import nnma as Mantis

        n_energies, n_pixels = data.shape
        peer = Mantis(SimpleNamespace(od=data.T, ev=np.arange(n_energies), n_ev=n_energies, n_cols=n_pixels, n_rows=1))
        peer.setParameters(COMPONENTS, PEER_ITERATIONS, np.inf, "Cluster", sparseness, similarity)
        peer.setClusterSpectra(clusters)
        np.random.seed(0)  # noqa: NPY002  # MANTiS draws its first maps from the global generator
        peer.calcNNMA("Cluster")
    return peer.muRecon.T, peer.tRecon.reshape(COMPONENTS, -1)


def _scikit_learn(data: Floats, *_: object) -> tuple[Floats, Floats]:
    peer = NMF(COMPONENTS, max_iter=PEER_ITERATIONS, tol=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # that it stopped at the limit
        maps = peer.fit_transform(data.T).T
    return peer.components_, maps


def _race(name: str, data: Floats, peer: str, sparseness: float, similarity: float) -> Row:
    clusters = cluster(data, COMPONENTS).spectra

    def cost(spectra: Floats, maps: Floats) -> float:
        misfit = np.sum((data - spectra.T @ maps) ** 2) / 2
        return float(misfit + sparseness * maps.sum() + similarity * np.sum((spectra - clusters) ** 2))

    start = time.perf_counter()
    theirs = (_mantis if peer == "MANTiS" else _scikit_learn)(data, clusters, sparseness, similarity)
    peer_seconds, peer_cost = time.perf_counter() - start, cost(*theirs)
    given = clusters if peer == "MANTiS" else None  # scikit-learn finds its own start, so we do too
    call = partial(nnma, data, COMPONENTS, sparseness=sparseness, similarity=similarity, cluster_spectra=given)
    for tighter in ({}, {"tolerance": 1e-6}, {"tolerance": 1e-7}):
        ours = partial(call, **tighter)
        result = ours()
        if reached := (our_cost := cost(result.spectra, result.maps)) <= peer_cost:
            break
    note = f"cost {our_cost:.2f} against {peer_cost:.2f}" + "".join(f", {k} {v:g}" for k, v in tighter.items())
    work = f"`nnma`, {name}, weights ({sparseness}, {similarity})"
    return Row(work, best_time(ours), peak_mb(ours), peer, peer_seconds, note + ("" if reached else ": NOT REACHED"))


def _pipeline(data: Floats) -> Iterator[Row]:
    options, n_pixels = AnalysisOptions(), data.shape[1]
    order = np.random.default_rng(0).permutation(len(data))
    tracker, seconds = ComponentTracker(options, None), []
    for count in range(1, 101):
        frames = np.sort(order[:count])
        seconds.append(best_time(partial(tracker.update, frames, data[frames], n_pixels), 1, warm_up=False))
        if count in (16, 100):
            yield Row(f"Live update at frame {count}", float(np.median(seconds[-5:])), note="median of five frames")
    final = partial(learn_components, np.arange(len(data)), data, n_pixels, options, None)
    yield Row(f"Final components and their number, {len(data)} frames", best_time(final, 2), peak_mb(final))


def run() -> Iterator[Row]:
    """Time NNMA beside MANTiS and scikit-learn, and as the pipeline calls it."""
    # Both peers need data that is nowhere negative.
    stacks = {name: np.maximum(stack.reshape(len(stack), -1), 0, dtype=float) for name, stack in _stacks()}
    for name, data in stacks.items():
        for case in [("MANTiS", 0, 0), ("MANTiS", 0.5, 10), ("scikit-learn", 0, 0)]:
            yield _race(name, data, *case)
    yield from _pipeline(stacks["fe-l-stxm"])

"""NNMA for the pipeline: learn spectra from a sample of the pixels, live and at the end of a scan."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..data import AnalysisOptions, ComponentModel, CountEvidence, Floats, InputError, Ints, Library
from ..solver import nnls
from ._batch import nnma
from ._clusters import assign, find_spectra, mean_spectra, unit_rows
from ._descent import Problem, descend, search
from ._pixels import flatten, sample_pixels
from ._principal import eigenspectra, find_knee

_LIVE_COMPONENTS = 4
_LIVE_PIXELS = 1024
_LIVE_TOLERANCE = 5e-5
_LIVE_ITERATIONS = 60
_RESTART_ITERATIONS = 10
# A fresh start replaces the running factors only if it gains this share of the cost, so that maps do not flicker.
_RESTART_GAIN = 0.003
_RECLUSTER_GAIN = 0.1
_MAX_COUNT = 12
_COUNT_PIXELS = 4096
_COUNT_TOLERANCE, _COUNT_ITERATIONS = 3e-4, 40
# A component must remove this many times the share of the misfit that one fitted to even noise would.
_ABOVE_NOISE = 2.0
_MIN_GAIN = 0.05
# A scale, a constant and a slope are fitted, so fewer energies match anything.
_MIN_ENERGIES = 7
# The share of a spectrum's variation that its reference may leave unexplained.
_MAX_MISFIT = 0.05
# How many times worse the next best reference must fit.
_MARGIN = 2.0


def learn_components(
    energy_ev: Floats, sample: Floats, n_pixels: int, options: AnalysisOptions, library: Library | None
) -> ComponentModel:
    """Learn the final components. The same arguments always give the same model.

    Parameters
    ----------
    energy_ev : (frame,) array
    sample : (frame, pixel) array
        Finite absorbance of some of the image's `n_pixels` pixels.
    n_pixels : int
    options : AnalysisOptions
    library : Library, optional
        Names the components, and can be their start.
    """
    values, share = np.asarray(sample, dtype=float), sample.shape[1] / n_pixels
    evidence = None if options.components else count_components(values, options.seed)
    count = evidence.chosen if evidence else options.components or 0
    penalty = _map_penalty(values, options)
    result = nnma(
        values,
        count,
        sparseness=penalty,
        similarity=share * options.similarity,
        start=(
            _reference_start(energy_ev, values, count, library, options.seed)
            if options.nnma_start == "references"
            else options.nnma_start
        ),
        seed=options.seed,
    )
    order = np.argsort(-result.maps.sum(axis=1) * result.spectra.sum(axis=1), kind="stable")
    spectra, clusters = result.spectra[order], result.cluster_spectra[order]
    names = _names(energy_ev, spectra, result.maps[order], library)
    cost = result.cost / share
    return ComponentModel(names, spectra, penalty, cost, result.converged, result.iterations, evidence, clusters)


class ComponentTracker:
    """NNMA during a scan. Each update goes on from the last, and the components keep their number and order."""

    def __init__(self, options: AnalysisOptions, library: Library | None) -> None:
        self._options, self._library = options, library
        self._count = options.components or _LIVE_COMPONENTS
        self._last: tuple[Floats, Floats, Floats] | None = None  # energies, spectra and cluster spectra

    def update(self, energy_ev: Floats, sample: Floats, n_pixels: int) -> ComponentModel:
        """Follow a sample, as `learn_components` takes it, whose energies, values or pixels have changed."""
        values, share = np.asarray(sample, dtype=float), sample.shape[1] / n_pixels
        few = sample_pixels(values, _LIVE_PIXELS)
        spectra, clusters, old_maps = self._carry_over(energy_ev, few)
        penalty = _map_penalty(values, self._options)
        problem = Problem(values, penalty, share * self._options.similarity, clusters).compressed()

        small = problem.sampled(_LIVE_PIXELS)
        descent = descend(small, spectra, _LIVE_TOLERANCE, _LIVE_ITERATIONS)
        # The first frames show little chemistry, and what they settle on can be a poor local minimum later.
        fresh = search(small, clusters, _LIVE_TOLERANCE, _RESTART_ITERATIONS)
        if fresh.factors.cost < (1 - _RESTART_GAIN) * descent.factors.cost:
            descent = descend(small, fresh.factors.spectra, _LIVE_TOLERANCE, _LIVE_ITERATIONS)
        final = descend(problem, descent.factors.spectra, _LIVE_TOLERANCE, 1)

        order = _match(old_maps, sample_pixels(final.factors.maps, _LIVE_PIXELS))
        spectra, clusters = final.factors.spectra[order], clusters[order]
        self._last = (np.array(energy_ev), spectra, clusters)
        names = _names(energy_ev, spectra, final.factors.maps[order], self._library)
        cost, iterations = final.factors.cost / share, descent.iterations + final.iterations
        return ComponentModel(names, spectra, penalty, cost, descent.converged, iterations, None, clusters)

    def _carry_over(self, energy_ev: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the last spectra and cluster spectra, extended to the present energies, and the last maps."""
        fresh = find_spectra(values, self._count, self._options.seed)
        known_ev, spectra, clusters = self._last or (energy_ev, fresh, fresh)
        known = np.abs(known_ev[:, None] - energy_ev).argmin(axis=1)
        maps = nnls(spectra, values[known])
        extended = nnls(maps, values.T)
        extended[:, known] = spectra
        start = mean_spectra(values, assign(values[known], clusters, "angle"), self._count, "angle")
        clusters = find_spectra(values, self._count, self._options.seed, start)
        if _scatter(values, fresh) < (1 - _RECLUSTER_GAIN) * _scatter(values, clusters):
            clusters = fresh[_match(maps, nnls(fresh, values))]
        return extended, clusters, maps


def _names(energy_ev: Floats, spectra: Floats, maps: Floats, library: Library | None) -> tuple[str, ...]:
    """Name the components. The spectrum of one that no pixel holds is only its start, and must not name a phase."""
    used = np.asarray(maps.any(axis=1))
    names = name_components(energy_ev, spectra * used[:, None], library)
    return tuple(name if held else f"{name} (empty)" for name, held in zip(names, used, strict=True))


def _scatter(values: Floats, clusters: Floats) -> float:
    """Return the sum of squares that is left when each pixel is a multiple of one cluster spectrum."""
    return float(np.vdot(values, values) - np.sum((unit_rows(clusters) @ values).max(axis=0) ** 2))


def _match(old_maps: Floats, new_maps: Floats) -> Ints:
    """Return which new component takes each old one's place: the most alike maps are paired first."""
    old, new = (unit_rows(maps - maps.mean(axis=1, keepdims=True)) for maps in (old_maps, new_maps))
    likeness = old @ new.T
    order = np.empty(len(likeness), int)
    for _ in order:
        place, component = np.unravel_index(likeness.argmax(), likeness.shape)
        order[place] = component
        likeness[place] = likeness[:, component] = -np.inf
    return order


def _map_penalty(values: Floats, options: AnalysisOptions) -> float:
    """Turn a sparseness for data of order one into the data's units. Similarity is the same in any."""
    if not options.sparseness:
        return 0.0
    return options.sparseness * float(np.quantile(np.abs(sample_pixels(values, _LIVE_PIXELS)).max(axis=0), 0.99)) ** 2


def _reference_start(energy_ev: Floats, values: Floats, count: int, library: Library | None, seed: int) -> Floats:
    """Return the references that explain most of the data, at its scale; clusters make up any shortfall."""
    if library is None or not (covered := library.covers(energy_ev)).any():
        raise InputError("nnma_start is 'references', but none cover the scan; give some or start from 'clusters'")
    references = np.array([np.interp(energy_ev, library.energy_ev, row) for row in library.spectra]).clip(0)
    weights = nnls(references[:, covered], values[covered])
    strongest = np.argsort(-np.linalg.norm(weights, axis=1) * np.linalg.norm(references, axis=1))[:count]
    clusters = find_spectra(values, count, seed)
    clusters[: strongest.size] = unit_rows(references[strongest]) * np.linalg.norm(clusters, axis=1).mean()
    return clusters


def count_components(data: ArrayLike, seed: int = 0) -> CountEvidence:
    """Choose how many components an (energy, ...) stack holds, from the knee and from cost against count."""
    values = flatten(data).filled()
    eigenvalues = eigenspectra(values)[0]
    knee = find_knee(values, eigenvalues)
    counts = np.arange(1, min(knee + 2, len(values), _MAX_COUNT) + 1)
    sample = Problem(values, 0, 0, np.zeros((counts[-1], len(values)))).compressed().sampled(_COUNT_PIXELS)
    starts = [find_spectra(sample_pixels(values, _COUNT_PIXELS // 4), count, seed) for count in counts.tolist()]
    fits = [search(replace(sample, clusters=start), start, _COUNT_TOLERANCE, _COUNT_ITERATIONS) for start in starts]
    costs = np.array([fit.factors.cost for fit in fits])
    needed = np.maximum(_ABOVE_NOISE / (len(values) - counts[:-1]), _MIN_GAIN)
    worthwhile = counts[1:][costs[1:] < (1 - np.minimum(needed, 0.9)) * costs[:-1]]
    return CountEvidence(eigenvalues, knee, counts, costs, int(worthwhile[worthwhile <= knee].max(initial=1)))


def name_components(energy_ev: Floats, spectra: Floats, library: Library | None) -> tuple[str, ...]:
    """Return a distinct name for each of the (component, energy) `spectra`.

    A component takes a reference's name if that reference, scaled and on a straight background, fits it well and
    clearly better than any other does, at the energies that the library covers. The rest are "Component 1" and so on.
    """
    energy_ev, spectra = np.asarray(energy_ev), np.asarray(spectra)
    if spectra.shape[1:] != energy_ev.shape:
        raise InputError(f"spectra has shape {spectra.shape} for {energy_ev.size} energies; give (component, energy)")
    names = [f"Component {index + 1}" for index in range(len(spectra))]
    if library is None:
        return tuple(names)
    used = library.covers(energy_ev) & np.isfinite(spectra).all(axis=0)
    if used.sum() < _MIN_ENERGIES:
        return tuple(names)
    line = np.linalg.qr(np.vander(energy_ev[used] - energy_ev[used].mean(), 2)).Q
    ours, theirs = (_shapes(rows, line) for rows in (spectra[:, used], library.sample(energy_ev[used])))
    misfit = 1 - np.clip(ours @ theirs.T, 0, 1) ** 2
    best, second = np.sort(np.pad(misfit, [(0, 0), (0, 1)], constant_values=1))[:, :2].T
    for index in np.argsort(best):
        name = library.names[misfit[index].argmin()]
        if best[index] <= _MAX_MISFIT and second[index] > _MARGIN * best[index] and name not in names:
            names[index] = name
    return tuple(names)


def _shapes(rows: Floats, line: Floats) -> Floats:
    """Remove each row's straight line and scale what is left, unless that is rounding error."""
    rest = unit_rows(rows)
    rest = rest - rest @ line @ line.T
    return unit_rows(np.where(np.abs(rest) > 1e-9, rest, 0))

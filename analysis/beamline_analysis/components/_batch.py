"""Non-negative matrix approximation of a whole stack."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ..data import Floats, InputError
from ._clusters import find_spectra
from ._descent import Problem, descend, search
from ._pixels import check_count, flatten, sample_pixels

# Most iterations run on a sample of the pixels, which grows by this factor until it is the whole stack.
_FIRST_PIXELS = 1024
_GROWTH = 16
_CLUSTER_PIXELS = 4096


@dataclass(frozen=True, eq=False)
class Factorisation:
    """The approximation ``data ~ spectra.T @ maps``.

    Attributes
    ----------
    spectra : (component, energy) array
    maps : (component, ...) array
        The exact optimum for `spectra`. All zero for a component that is not worth its sparseness penalty.
    cluster_spectra : (component, energy) array
        What the similarity term drew the spectra towards.
    costs : (iteration + 1,) array
        The cost on all the data, as the sampled iterations left it and after each further one.
    iterations : int
        On samples and on all the data.
    converged : bool
    """

    spectra: Floats
    maps: Floats
    cluster_spectra: Floats
    costs: Floats
    iterations: int
    converged: bool

    @property
    def cost(self) -> float:
        """The final cost."""
        return float(self.costs[-1])


def nnma(
    data: ArrayLike,
    components: int,
    *,
    sparseness: float = 0.0,
    similarity: float = 0.0,
    cluster_spectra: ArrayLike | None = None,
    start: Literal["clusters", "random"] | ArrayLike = "clusters",
    seed: int = 0,
    tolerance: float = 2e-5,
    max_iterations: int = 500,
) -> Factorisation:
    """Approximate a stack by a few non-negative spectra times non-negative maps.

    Minimises ``|data - spectra.T @ maps|^2 / 2 + sparseness |maps|_1 + similarity |spectra - cluster_spectra|^2``.
    The weights are taken literally, so they depend on the data's units and size. Without similarity, each spectrum
    keeps the norm that it starts with.

    Parameters
    ----------
    data : (energy, ...) array
        May be negative. Values that are not finite are left out of the cost; a pixel or an energy that has no other
        is NaN in the result.
    components : int
    sparseness, similarity : float
        Mak et al. use 0.5 and 10 on optical density.
    cluster_spectra : (component, energy) array, optional
        The default is `start` if that holds spectra, and otherwise the means of a seeded k-means by angle.
    start : "clusters", "random" or (component, energy) array
        The first spectra. An array is typically references, scaled like the data.
    seed : int
    tolerance : float
        Stop when an iteration gains less than this share of the cost.
    max_iterations : int
        The limit for each size of sample.
    """
    check_count(components, "components")
    limits = {"sparseness": sparseness, "similarity": similarity, "tolerance": tolerance, "seed": seed}
    for name, value in {**limits, "max_iterations": max_iterations}.items():
        if not 0 <= value < np.inf:
            raise InputError(f"{name} is {value}; give zero or a positive number")
    if isinstance(start, str) and start not in ("clusters", "random"):
        raise InputError(f"start is {start!r}; give 'clusters', 'random' or (component, energy) spectra")
    pixels = flatten(data)
    first = None if isinstance(start, str) else pixels.take_spectra(start, "start", components)
    if cluster_spectra is not None:
        clusters = pixels.take_spectra(cluster_spectra, "cluster_spectra", components)
    elif first is not None:
        clusters = first
    else:
        clusters = find_spectra(sample_pixels(pixels.filled(), _CLUSTER_PIXELS), components, seed)
    if first is None:
        noise = np.random.default_rng(seed).random(clusters.shape)
        first = clusters if start == "clusters" else noise * np.abs(clusters).max()

    problem = Problem(pixels.values, sparseness, similarity, clusters, pixels.valid)
    spectra, iterations, converged = _approach(problem, np.maximum(first, 0), tolerance, max_iterations)
    final = descend(problem, spectra, tolerance, max_iterations, window=1)
    return Factorisation(
        pixels.as_spectra(final.factors.spectra),
        pixels.as_images(final.factors.maps),
        pixels.as_spectra(clusters),
        np.array(final.costs),
        iterations + final.iterations,
        converged and final.converged,
    )


def _approach(problem: Problem, spectra: Floats, tolerance: float, max_iterations: int) -> tuple[Floats, int, bool]:
    """Converge on the leading principal components of ever more pixels."""
    compressed, size = problem.compressed(), _FIRST_PIXELS
    descent = search(compressed.sampled(size), spectra, tolerance, max_iterations)
    iterations = descent.iterations
    while size < problem.values.shape[1]:
        size *= _GROWTH
        descent = descend(compressed.sampled(size), descent.factors.spectra, tolerance, max_iterations)
        iterations += descent.iterations
    return descent.factors.spectra, iterations, descent.converged

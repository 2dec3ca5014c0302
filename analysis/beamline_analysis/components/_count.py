"""Choose the number of components."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..data import CountEvidence
from ._clusters import find_spectra
from ._descent import Problem, search
from ._pixels import flatten, sample_pixels
from ._principal import eigenspectra, find_knee

_MAX_COUNT = 12
_PIXELS = 4096
_TOLERANCE, _MAX_ITERATIONS = 3e-4, 40
# A component must remove this many times the share of the misfit that one fitted to even noise would.
_ABOVE_NOISE = 2.0
_MIN_GAIN = 0.05


def count_components(data: ArrayLike, seed: int = 0) -> CountEvidence:
    """Choose how many components an (energy, ...) stack holds, from the knee and from cost against count."""
    values = flatten(data).filled()
    eigenvalues = eigenspectra(values)[0]
    knee = find_knee(values, eigenvalues)
    counts = np.arange(1, min(knee + 2, len(values), _MAX_COUNT) + 1)
    sample = Problem(values, 0, 0, np.zeros((counts[-1], len(values)))).compressed().sampled(_PIXELS)
    starts = [find_spectra(sample_pixels(values, _PIXELS // 4), count, seed) for count in counts.tolist()]
    costs = np.array(
        [search(replace(sample, clusters=start), start, _TOLERANCE, _MAX_ITERATIONS).factors.cost for start in starts]
    )
    needed = np.maximum(_ABOVE_NOISE / (len(values) - counts[:-1]), _MIN_GAIN)
    worthwhile = counts[1:][costs[1:] < (1 - np.minimum(needed, 0.9)) * costs[:-1]]
    return CountEvidence(eigenvalues, knee, counts, costs, int(worthwhile[worthwhile <= knee].max(initial=1)))

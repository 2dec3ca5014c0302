"""What is known about a choice of energies before it is measured, as values to print and plot."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..data import Floats, InputError, Ints

MAX_COUNTS = 1e9


@dataclass(frozen=True)
class Noise:
    """The Poisson noise of one pixel in one frame.

    Attributes
    ----------
    counts : float
        In fluorescence, a typical pixel's counts above the edge. In transmission, the incident counts on a pixel
        whose optical density rises by 1 at the strongest peak.
    signal : {"fluorescence", "transmission"}, optional
        By default transmission for an edge below 2 keV, and fluorescence above.
    """

    counts: float = 1000.0
    signal: Literal["fluorescence", "transmission"] | None = None

    def __post_init__(self) -> None:
        if not 0 < self.counts <= MAX_COUNTS:
            raise InputError(f"counts is {self.counts:g}; give a positive number up to {MAX_COUNTS:g}")
        if self.signal not in ("fluorescence", "transmission", None):
            raise InputError(f"signal is {self.signal!r}; counting noise needs fluorescence or transmission")


@dataclass(frozen=True)
class Confusion:
    """Two references that a single pixel cannot tell apart: they differ by `separation` standard deviations."""

    first: str
    second: str
    separation: float


@dataclass(frozen=True, eq=False)
class Prediction:
    """How well a list of energies will fit one pixel.

    Attributes
    ----------
    names : tuple of str
    error : (reference,) array
        The root mean square error of each reference's weight, fitted by NNLS with the whole library in pixels that
        hold it and about one other. It is a share of the pixel's total weight.
    confusions : tuple of Confusion
        The closest pair first.
    noise : Noise
        With its signal filled in.
    """

    names: tuple[str, ...]
    error: Floats
    confusions: tuple[Confusion, ...]
    noise: Noise

    @property
    def rms_error(self) -> float:
        """The root mean square of `error` over the references."""
        return float(np.sqrt(np.mean(self.error**2)))


@dataclass(frozen=True, eq=False)
class CountAdvice:
    """How many energies to keep.

    Attributes
    ----------
    method : str
    explained_variance : (component,) array
        The share of the library's variance that its first 1, 2, ... principal components hold.
    degrees_of_freedom : int
        The number of components that hold 99.5% of it.
    n_energies, error : (count,) arrays
        The predicted `Prediction.rms_error` against the number of energies, anchors included.
    n_candidates, full_error : int, float
        The same for the full scan.
    recommended : int
        The paper's least: an energy for each degree of freedom, one more, and three anchors.
    noise : Noise
    """

    method: str
    explained_variance: Floats
    degrees_of_freedom: int
    n_energies: Ints
    error: Floats
    n_candidates: int
    full_error: float
    recommended: int
    noise: Noise


@dataclass(frozen=True, eq=False)
class Ensemble:
    """One method, repeated on fresh training sets.

    Attributes
    ----------
    method : str
    candidates_ev : (candidate,) array
    ranks : (repeat, candidate) int array
        1 for the most important energy.
    """

    method: str
    candidates_ev: Floats
    ranks: Ints

    @property
    def mean_rank(self) -> Floats:
        """Each candidate's mean rank."""
        return np.asarray(self.ranks.mean(axis=0))

    @property
    def rank_spread(self) -> Floats:
        """The standard deviation of each candidate's rank."""
        return np.asarray(self.ranks.std(axis=0))

    def share_in_best(self, n: int) -> Floats:
        """Return the share of repeats that rank each candidate among their best `n`."""
        return np.asarray((self.ranks <= n).mean(axis=0))

"""One library, one grid and one method, ready to pick any number of energies."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..data import MAX_CANDIDATES, Floats, InputError, Ints, Library, anchors, default_candidates
from ._design import Design
from ._edge import EdgeDesign
from ._predictions import Noise
from ._ranking import RANKED_METHODS, rank_energies
from ._training import Components, Training, principal_components

METHODS = (*RANKED_METHODS, "uniform", "optimal", "edge")

_SAME_EV = 1e-3  # far below any monochromator's resolution
# Beyond this many energies for each degree of freedom, a ranking only heaps neighbours on the same few peaks.
_RANKED_PER_FREEDOM = 4
_SHOWN = 0.5  # of a reference's height


@dataclass(frozen=True, eq=False)
class Selector:
    """The checked inputs of a selection. `forced` holds indices into the rising `candidates_ev`."""

    library: Library | None
    method: str
    candidates_ev: Floats
    left_out_ev: Floats
    forced: list[int]
    seed: int
    noise: Noise
    training: Training

    @classmethod
    def build(
        cls,
        library: Library | None,
        method: str,
        candidates: ArrayLike | None,
        forced: ArrayLike,
        seed: int,
        noise: Noise | None,
        training: Training | None,
    ) -> Self:
        if method not in METHODS:
            raise InputError(f"method is {method!r}; choose from {', '.join(METHODS)}")
        if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**32:
            raise InputError(f"seed is {seed!r}; give a whole number from 0 to {2**32 - 1}")
        forced_ev = _distinct(forced, "forced energies")
        grid, left_out = _grid(library, method, candidates)
        if library is not None:
            library.sample(forced_ev)  # refuses any outside the library
        grid = np.union1d(grid, [energy for energy in forced_ev if np.abs(grid - energy).min() > _SAME_EV])
        indices = sorted({int(np.abs(grid - energy).argmin()) for energy in forced_ev})
        return cls(library, method, grid, left_out, indices, seed, noise or Noise(), training or Training())

    @property
    def references(self) -> Library:
        if self.library is None:
            raise InputError("judging a choice of energies needs reference spectra; give a library")
        return self.library

    @cached_property
    def spectra(self) -> Floats:
        """The references at the candidates, with the mean of each of the user's groups in place of its members."""
        spectra, group = self.references.sample(self.candidates_ev), self.references.group_of()
        return np.array([spectra[group == number].mean(axis=0) for number in np.unique(group)])

    @cached_property
    def components(self) -> Components:
        return principal_components(self.spectra)

    @cached_property
    def design(self) -> Design:
        return Design.build(self.references, self.candidates_ev, self.noise)

    @cached_property
    def ranking(self) -> Ints:
        """The candidates, the most important first."""
        spectra = np.empty((0, self.candidates_ev.size)) if self.method == "random" else self.spectra
        return rank_energies(spectra, self.method, self.training, self.seed, self.forced)

    @cached_property
    def anchors(self) -> list[int]:
        """The candidates that are kept for normalisation."""
        if self.library is None or self.method not in (*RANKED_METHODS, "edge"):
            return []
        return [int(index) for index in anchors(self.library, self.candidates_ev)]

    @property
    def fixed(self) -> list[int]:
        return sorted({*self.anchors, *self.forced})

    @property
    def fewest(self) -> int:
        """The fewest energies that can be asked for: anchors alone tell no phase from another."""
        return min(max(2, len(self.fixed), len(self.anchors) + 1), self.candidates_ev.size)

    def pick(self, n: int) -> Ints:
        if not isinstance(n, int | np.integer):
            raise InputError(f"the number of energies is {n!r}; give a whole number")
        if n > self.candidates_ev.size:
            within = " within the references' range" if self.left_out_ev.size else ""
            raise InputError(
                f"{n} energies were asked for, but there are only {self.candidates_ev.size} candidates{within}, "
                f"from {self.candidates_ev[0]:g} to {self.candidates_ev[-1]:g} eV; ask for fewer"
            )
        if n < self.fewest:
            raise InputError(
                f"{n} energies are too few for {self.method} with {len(self.anchors)} anchors and "
                f"{len(self.forced)} forced energies; ask for {self.fewest} or more"
            )
        if self.method == "uniform":
            return np.sort(self._spread(n))
        chosen = self.fixed
        if self.method == "edge":
            chosen += EdgeDesign(self.references, self.design).choose(n - len(chosen), chosen)
        if self.method in RANKED_METHODS:
            limit = n if self.method == "random" else _RANKED_PER_FREEDOM * len(self.components.loadings)
            if count := min(n - len(chosen), limit):
                chosen += [int(index) for index in self.ranking if index not in chosen][:count]
                if self.method != "random" and not self._shows_all(chosen):
                    chosen.pop()
        if len(chosen) < n:
            chosen += self.design.choose(n - len(chosen), chosen).tolist()
        return np.sort(chosen)

    def _shows_all(self, chosen: list[int]) -> bool:
        """Return whether each reference rises at these energies, so that the fit can find its thickness.

        A ranking takes the thickness from the edge jump, and at an L edge that is small beside the peaks.
        """
        return bool(np.all(np.ptp(self.spectra[:, chosen], axis=1) >= _SHOWN * np.ptp(self.spectra, axis=1)))

    def _spread(self, n: int) -> list[int]:
        """Match evenly spaced energies to distinct candidates. A forced energy stands in for its nearest."""
        wanted = np.linspace(self.candidates_ev[0], self.candidates_ev[-1], n)
        distance = np.abs(wanted[:, None] - self.candidates_ev)
        chosen = []
        for step in range(n):
            if step < len(self.forced):
                column = self.forced[step]
                row = int(distance[:, column].argmin())
            else:
                row, column = divmod(int(distance.argmin()), distance.shape[1])
            distance[row] = distance[:, column] = np.inf
            chosen.append(column)
        return chosen


def _grid(library: Library | None, method: str, candidates: ArrayLike | None) -> tuple[Floats, Floats]:
    """Return the candidates that the library covers, and the others."""
    if library is None and (candidates is None or method not in ("uniform", "random")):
        raise InputError(f"{method} cannot choose without references; give some, or candidates for uniform or random")
    grid = default_candidates(library) if library and candidates is None else _distinct(candidates, "candidates")
    covered = np.ones(grid.size, dtype=bool) if library is None else library.covers(grid)
    if library is not None and covered.sum() < 2 <= grid.size:
        raise InputError(
            f"the references cover {library.energy_ev[0]:g} to {library.energy_ev[-1]:g} eV, but the candidates "
            f"run from {grid[0]:g} to {grid[-1]:g} eV; give references for that edge, and energies in eV"
        )
    if grid.size < 2:
        raise InputError(f"there are {grid.size} distinct candidate energies; give two or more")
    return grid[covered], grid[~covered]


def _distinct(energies: ArrayLike | None, what: str) -> Floats:
    try:
        energy_ev = np.sort(np.asarray(energies, dtype=float), axis=None)
    except (TypeError, ValueError):
        raise InputError(f"the {what} are {energies!r:.60}; give a list of numbers in eV") from None
    if (bad := ~(np.isfinite(energy_ev) & (energy_ev > 0))).any():
        raise InputError(f"the {what} hold {energy_ev[bad][0]:g}; give positive energies in eV")
    energy_ev = energy_ev[np.diff(energy_ev, prepend=-np.inf) > _SAME_EV]
    if energy_ev.size > MAX_CANDIDATES:
        raise InputError(f"there are {energy_ev.size} {what}; give at most {MAX_CANDIDATES}")
    return energy_ev

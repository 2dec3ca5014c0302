"""Energies for a map of the edge position. A solid solution has no phases to tell apart: its spectrum slides."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from ..data import Floats, Library, find_edge
from . import optimal
from ._design import Design, design_for
from ._predictions import Noise

_SHIFTS = (-1.0, 0.0, 1.0)  # steps of the edge, which a pixel may lie from its reference
_SHIFT_SPREAD = 3.0
_RISE = 25  # steps above the middle of the edge, within which the white line lies
_MOST_REFERENCES = 12


@dataclass(frozen=True, eq=False)
class EdgeDesign:
    """A pixel as one reference of unknown shift and thickness on a background, with the noise of a `Design`."""

    library: Library
    design: Design

    def choose(self, n: int, taken: list[int]) -> list[int]:
        """Return `n` more energies: the half height and the white line, which outline the curve, then the best."""
        energy_ev, edge = self.design.energy_ev, find_edge(self.library.energy_ev, self.library.spectra)
        mean = self.design.spectra.mean(axis=0)
        peak = int(np.where(energy_ev <= edge.middle_ev + _RISE * edge.step_ev, mean, -np.inf).argmax())
        half = int(np.abs(mean[: peak + 1] - (mean[0] + mean[-1]) / 2).argmin())
        outline = [index for index in dict.fromkeys((half, peak)) if index not in taken][:n]
        goal = np.diag([1.0, 0, 0, 0])
        return [*outline, *optimal.choose(*self._model, goal, n - len(outline), taken + outline).tolist()]

    def error_ev(self) -> float:
        """Return the standard deviation of the shift, after reading every energy."""
        return float(np.sqrt(optimal.posterior(*self._model)[:, 0, 0].mean()))

    @cached_property
    def _model(self) -> tuple[Floats, Floats, Floats]:
        """The basis, the variance and the prior, with a scenario for each reference and shift."""
        design, step_ev = self.design, find_edge(self.library.energy_ev, self.library.spectra).step_ev
        some = slice(None, None, -(-len(design.names) // _MOST_REFERENCES))
        basis = []
        for shift_ev in step_ev * np.array(_SHIFTS):
            moved = self.library.sample(design.energy_ev, shift_ev + step_ev * np.array([-0.5, 0, 0.5]))
            for lower, spectrum, higher in moved[some] / design.unit:
                basis.append([(higher - lower) / step_ev, spectrum, *design.background])
        prior = np.diag([(_SHIFT_SPREAD * step_ev) ** 2, 1, 1, 1])
        return np.array(basis), np.tile(design.variance[some], (len(_SHIFTS), 1)), prior


def predict_edge_error(library: Library, energy_ev: ArrayLike, noise: Noise | None = None) -> float:
    """Predict the error in eV of one pixel's edge position. The parameters are those of `predict_error`."""
    return EdgeDesign(library, design_for(library, energy_ev, noise)).error_ev()

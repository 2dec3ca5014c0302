"""Where a library's absorption edge is, and the energies that follow from it."""

from dataclasses import dataclass

import numpy as np

from .arrays import Floats, Ints
from .errors import InputError
from .library import Library

MAX_CANDIDATES = 2000

_ONSET = 0.02  # the share of its full rise at which the mean spectrum has left the pre-edge
_ROUND_STEPS_EV = np.array([0.05, 0.1, 0.2, 0.25, 0.5, 1.0, 2.0])
# A conventional scan, in steps: fine over the edge and white line, and coarse on both sides.
_COARSE, _PRE_EDGE, _FINE_BELOW, _FINE_ABOVE, _POST_EDGE = 4, 24, 4, 50, 110
_HALF_RISE, _LONGEST_RISE, _FEWEST_STEPS = 10, 60, 32


@dataclass(frozen=True)
class Edge:
    """The rise of a set of spectra.

    Attributes
    ----------
    onset_ev : float
        Where the pre-edge ends.
    middle_ev : float
        Where the mean spectrum first reaches half of its rise.
    step_ev : float
        A round step that resolves an edge at this energy: 0.2 eV for carbon, 1 eV for iron's K edge.
    """

    onset_ev: float
    middle_ev: float
    step_ev: float

    @property
    def past_ev(self) -> float:
        """Where the rise is over."""
        return self.middle_ev + _HALF_RISE * self.step_ev

    @property
    def width_ev(self) -> float:
        """The usual reach of a scan above the edge."""
        return _POST_EDGE * self.step_ev


def find_edge(energy_ev: Floats, spectra: Floats) -> Edge:
    """Find the edge of `spectra` (reference, energy), on rising `energy_ev`."""
    span = np.ptp(spectra, axis=1, keepdims=True)
    mean = (spectra / np.where(span > 0, span, 1)).mean(axis=0)
    rise = mean - np.minimum.accumulate(mean)
    if not rise.max() > 0:
        raise InputError(
            f"the references never rise between {energy_ev[0]:g} and {energy_ev[-1]:g} eV; "
            "give absorption spectra and energies that cross their edge"
        )
    share = rise / rise.max()
    middle = int(np.argmax(share >= 0.5))
    below = int(np.flatnonzero(share[:middle] <= _ONSET)[-1])
    middle_ev = float(np.interp(0.5, share[middle - 1 : middle + 1], energy_ev[middle - 1 : middle + 1]))
    # Lifetimes and monochromators both broaden features about as the root of the energy.
    step_ev = float(_ROUND_STEPS_EV[np.abs(_ROUND_STEPS_EV - 0.012 * np.sqrt(abs(middle_ev))).argmin()])
    onset_ev = float(np.interp(_ONSET, share[below : below + 2], energy_ev[below : below + 2]))
    return Edge(max(onset_ev, middle_ev - _LONGEST_RISE * step_ev), middle_ev, step_ev)


def default_candidates(library: Library) -> Floats:
    """Return the energies of a conventional near-edge scan, as far as the library reaches."""
    edge = find_edge(library.energy_ev, library.spectra)
    onset, middle = round(edge.onset_ev / edge.step_ev), round(edge.middle_ev / edge.step_ev)
    low, high = np.round(library.energy_ev[[0, -1]] / edge.step_ev, 6)
    steps = np.arange(max(np.ceil(low), onset - _PRE_EDGE), min(np.floor(high), middle + _POST_EDGE) + 1)
    index = np.arange(steps.size)
    fine = (steps >= onset - _FINE_BELOW) & (steps <= middle + _FINE_ABOVE)
    grid = steps[fine | (index % _COARSE == 0) | (index == steps.size - 1)] * edge.step_ev
    if steps.size < _FEWEST_STEPS:  # a library of one narrow feature, such as a pre-edge peak
        grid = np.linspace(library.energy_ev[0], library.energy_ev[-1], _FEWEST_STEPS)
    return np.asarray(np.round(grid, 6))


def anchors(library: Library, candidates_ev: Floats) -> Ints:
    """Return the indices of the candidates that normalise: both ends of the pre-edge, and the highest."""
    onset_ev = find_edge(library.energy_ev, library.spectra).onset_ev
    last_below = max(0, int(np.searchsorted(candidates_ev, onset_ev, side="right")) - 1)
    return np.unique([0, last_below, candidates_ev.size - 1])

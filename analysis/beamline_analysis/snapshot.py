"""The results so far, as one immutable value. Views and plans read this and nothing else."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np

from .arrays import Floats, Ints, Mask
from .frames import Signal
from .library import Library
from .options import AnalysisOptions

if TYPE_CHECKING:
    from .components.model import ComponentModel
    from .lcf.model import PhaseModel
    from .survey import SurveyModel


@dataclass(frozen=True)
class Caveat:
    """A reason not to trust a map: a code for programs and a plain sentence for people."""

    code: Literal["too-few-energies", "indistinguishable", "missing-phase", "thick", "offset", "i0", "unconverged"]
    message: str


@dataclass(frozen=True, eq=False)
class PhaseMaps:
    """The linear combination fit. Maps are NaN where a pixel has no valid frame.

    Attributes
    ----------
    phases : tuple of str
        Every reference, in the library's order.
    present : (phase,) bool array
        The references that the pixels were fitted to; the others' weights are zero.
    weights, uncertainty : (phase, y, x) array
        Thickness in units of each reference, and its standard deviation.
    dominant : (y, x) int array
        Index into `phases`, or -1 where there is no signal.
    thickness : (y, x) array
        The sum of the weights.
    residual, chi_square : (y, x) array
        The root-mean-square misfit in units of the data, and the reduced chi-square.
    unexplained : (y, x) bool array
        Pixels that no mixture of the references explains.
    background : (term, y, x) array
        Weights of the constant and, if fitted, the slope.
    basis : (phase + term, frame) array
        What the weights multiply; NaN at the energies left out of the fit.
    offset_ev : float
        How much higher the beamline reads than the library.
    method : str
        The fit that made these maps.
    provisional : bool
        True until the energies determine the weights.
    model : PhaseModel, optional
        What the pooled fit learned, from which the next energy is chosen.
    """

    phases: tuple[str, ...]
    present: Mask
    weights: Floats
    uncertainty: Floats
    dominant: Ints
    thickness: Floats
    residual: Floats
    chi_square: Floats
    unexplained: Mask
    background: Floats
    basis: Floats
    offset_ev: float
    method: str
    provisional: bool
    model: "PhaseModel | None" = None

    @property
    def fractions(self) -> Floats:
        """The weights as (phase, y, x) shares of each pixel's thickness; NaN where there is no signal."""
        return np.asarray(self.weights / np.where(self.dominant >= 0, self.thickness, np.float32(np.nan)))

    def shares(self) -> dict[str, float]:
        """Return the share of the pixels with signal that each phase dominates."""
        counts = np.bincount(self.dominant[self.dominant >= 0], minlength=len(self.phases))
        return dict(zip(self.phases, (counts / max(counts.sum(), 1)).tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class ComponentMaps:
    """The non-negative matrix approximation.

    Attributes
    ----------
    names : tuple of str
    spectra : (component, frame) array
    maps : (component, y, x) array
    model : ComponentModel, optional
        Convergence, and the evidence for the number of components.
    """

    names: tuple[str, ...]
    spectra: Floats
    maps: Floats
    model: "ComponentModel | None" = None


@dataclass(frozen=True, eq=False)
class CompletedStack:
    """A survey scan's estimate of the full stack: the product of `spectra` (term, energy) and `maps` (term, y, x)."""

    energy_ev: Floats
    spectra: Floats
    maps: Floats


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Everything known about a stack after some frames.

    Attributes
    ----------
    energy_ev : (frame,) array
        Read-back energies, rising, with repeats averaged. Empty while only survey pixels have arrived.
    images : sequence of (y, x) arrays
        Registered absorbance at those energies, NaN where masked. An image may be on disk or made on demand.
    shift_px : (frame, 2) array
        The (y, x) shift that was applied to each.
    newest : int
        Index of the frame that arrived last, or -1.
    signal : {"transmission", "fluorescence", "absorbance"}
    pixel_um : (float, float), optional
    mean_spectrum : (frame,) array
        The mean of each image.
    masked_fraction : float
        The share of readings that are masked.
    library : Library, optional
    options : AnalysisOptions
    lcf : PhaseMaps, optional
    nnma : ComponentMaps, optional
    survey : SurveyModel, optional
    completed : CompletedStack, optional
    change : float, optional
        The share of pixels whose dominant phase changed since the previous snapshot. The final one has none.
    caveats : tuple of Caveat
    notes : tuple of str
        What was done, such as where I0 came from and which energies the fit left out.
    final : bool
        Whether this is the deterministic end-of-scan result.
    """

    energy_ev: Floats
    images: Sequence[Floats]
    shift_px: Floats
    newest: int
    signal: Signal
    pixel_um: tuple[float, float] | None
    mean_spectrum: Floats
    masked_fraction: float
    library: Library | None
    options: AnalysisOptions
    lcf: PhaseMaps | None = None
    nnma: ComponentMaps | None = None
    survey: "SurveyModel | None" = None
    completed: CompletedStack | None = None
    change: float | None = None
    caveats: tuple[Caveat, ...] = ()
    notes: tuple[str, ...] = ()
    final: bool = False

    def spectrum(self, rows: slice, columns: slice) -> tuple[Floats, Floats | None]:
        """Return the mean spectrum of a box of pixels and its fit, each (frame,), and NaN where there is none."""
        measured = _box_means([image[rows, columns] for image in self.images])
        if self.lcf is not None:
            weights = _box_means([*self.lcf.weights[:, rows, columns], *self.lcf.background[:, rows, columns]])
            return measured, weights @ self.lcf.basis
        if self.nnma is not None:
            return measured, _box_means(list(self.nnma.maps[:, rows, columns])) @ self.nnma.spectra
        return measured, None


def _box_means(boxes: Sequence[Floats]) -> Floats:
    valid = [box[np.isfinite(box)] for box in boxes]
    return np.array([values.mean(dtype=float) if values.size else np.nan for values in valid])


@dataclass(frozen=True)
class Advice:
    """The energy to measure next, or None to stop, and why."""

    energy_ev: float | None
    reason: str


class Advisor(Protocol):
    """What an adaptive plan asks for its next energy."""

    def advise(self, candidates_ev: Sequence[float], remaining: int) -> Future[Advice]:
        """Choose among `candidates_ev`, given every frame emitted so far and `remaining` more to take. Never block."""
        ...

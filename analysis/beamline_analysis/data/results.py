"""What each stage of the analysis makes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal, NamedTuple

import numpy as np

from .arrays import Floats, Ints, Mask
from .maps import Map


@dataclass(frozen=True)
class Caveat:
    """A reason not to trust a map: a code for programs and a plain sentence for people."""

    code: Literal[
        "bad-frame",
        "too-few-energies",
        "indistinguishable",
        "missing-phase",
        "thick",
        "offset",
        "i0",
        "unconverged",
        "compare",
        "drop",
        "units",
    ]
    message: str


class Share(NamedTuple):
    """A share of the material, and its standard deviation."""

    share: float
    error: float


@dataclass(frozen=True, eq=False)
class PhaseMaps:
    """The linear combination fit. Maps are NaN where a pixel has no valid frame.

    Attributes
    ----------
    phases : tuple of str
        Every reference, in the library's order, and then "unknown 1" and so on for phases that it lacks.
    present : (phase,) bool array
        The references that the pixels were fitted to; the others' weights are zero.
    weights, uncertainty : (phase, y, x) array
        Thickness in units of each reference, and its standard deviation.
    dominant : (y, x) int array
        Index into `phases` of the leader of the largest group, or -1 where there is no signal.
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
    group : (phase,) int array, optional
        Phases with the same number are one, whose name is in doubt or which the user grouped. Only their summed
        weight is known. The number is the index of the likeliest, their leader. By default each stands alone.
    labels : tuple of str, optional
        The name of each phase's group, such as "hematite or maghemite".
    composition : mapping of str to Share
        Each group's share of the material in the whole field, the largest first. By default it is that of the
        summed weights, and has NaN for an error.
    upper_limits : mapping of str to float
        The share that each absent reference is below, with 95% probability.
    nm_per_weight : (phase,) array, optional
        The thickness that a weight of one stands for; NaN for a phase whose material is not known.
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
    group: Ints = field(default_factory=lambda: np.empty(0, int))
    labels: tuple[str, ...] = ()
    composition: Mapping[str, Share] = field(default_factory=dict)
    upper_limits: Mapping[str, float] = field(default_factory=dict)
    nm_per_weight: Floats | None = None

    def __post_init__(self) -> None:
        if not self.labels:
            object.__setattr__(self, "group", np.arange(len(self.phases)))
            object.__setattr__(self, "labels", self.phases)
        if not self.composition and (self.dominant >= 0).any():
            amounts = {self.labels[n]: float(np.nansum(self.weight(n), dtype=float)) for n in self.leaders}
            total, ranked = sum(amounts.values()) or 1.0, sorted(amounts, key=lambda label: -amounts[label])
            object.__setattr__(self, "composition", {label: Share(amounts[label] / total, np.nan) for label in ranked})

    @property
    def leaders(self) -> list[int]:
        """The index of the leader of each group that is present."""
        return sorted(set(self.group[self.present].tolist()))

    def weight(self, leader: int) -> Floats:
        """Return the (y, x) summed weight of one of the `leaders`' groups."""
        members = np.flatnonzero(self.present & (self.group == leader))
        return np.asarray(reduce(np.add, (self.weights[n] for n in members)))

    def weight_nm(self, leader: int) -> Floats | None:
        """Return `weight` as a thickness in nm, if the material of each of that group's members is known."""
        members = np.flatnonzero(self.present & (self.group == leader))
        if self.nm_per_weight is None or np.isnan(scale := self.nm_per_weight.astype(np.float32))[members].any():
            return None
        return np.asarray(reduce(np.add, (self.weights[n] * scale[n] for n in members)))

    @property
    def fractions(self) -> Floats:
        """The weights as (phase, y, x) shares of each pixel's thickness; NaN where there is no signal."""
        return np.asarray(self.weights / np.where(self.dominant >= 0, self.thickness, np.float32(np.nan)))

    def shares(self) -> dict[str, float]:
        """Return each phase's share of the area: of the pixels with signal, those that it dominates.

        A phase that is 30% of every pixel has none. For the shares of the material, see `composition`.
        """
        counts = np.bincount(self.dominant[self.dominant >= 0], minlength=len(self.phases))
        return dict(zip(self.phases, (counts / max(int(counts.sum()), 1)).tolist(), strict=True))

    def named(self) -> dict[str, Map]:
        """Return the maps by their paths."""
        terms = ("constant", "slope")[: len(self.background)]
        return {
            "lcf/weights": Map(self.weights, "Weight", "reference", "phase", self.phases, stem="weight"),
            "lcf/residual": Map(self.residual, "Residual (rms)", "signal", tile=True),
            "lcf/uncertainty": Map(self.uncertainty, "Uncertainty", "reference", "phase", self.phases, tile=True),
            "lcf/background": Map(self.background, "Background", "signal", "term", terms, tile=True),
            "lcf/dominant": Map(self.dominant, "Dominant phase"),
            "lcf/thickness": Map(self.thickness, "Thickness", "reference"),
            "lcf/chi_square": Map(self.chi_square, "Reduced chi-square"),
            "lcf/unexplained": Map(self.unexplained, "Unexplained"),
            **self._in_nm,
        }

    @cached_property
    def _in_nm(self) -> dict[str, Map]:
        if self.nm_per_weight is None:
            return {}
        known = np.flatnonzero(np.isfinite(self.nm_per_weight))
        scale, names = self.nm_per_weight[known, None, None].astype(np.float32), tuple(self.phases[n] for n in known)
        return {
            "lcf/thickness_nm": Map(self.weights[known] * scale, "Thickness", "nm", "material", names),
            "lcf/thickness_error_nm": Map(
                self.uncertainty[known] * scale, "Error of thickness", "nm", "material", names
            ),
        }


@dataclass(frozen=True, eq=False)
class CountEvidence:
    """Why a number of components was chosen.

    Attributes
    ----------
    eigenvalues : (energy,) array
        Of the principal components, falling.
    knee : int
        How many of them stand above the noise.
    counts, costs : (count,) array
        The numbers of components that were tried, and each one's cost without regularisers.
    chosen : int
        The largest count, up to the knee, that lowers the cost by clearly more than fitting noise would.
    """

    eigenvalues: Floats
    knee: int
    counts: Ints
    costs: Floats
    chosen: int


@dataclass(frozen=True, eq=False)
class ComponentModel:
    """Spectra from which every pixel's maps follow.

    The maps are ``solve_nonnegative(spectra @ spectra.T, spectra @ data - map_penalty)``.

    Attributes
    ----------
    names : tuple of str
    spectra : (component, frame) array
    map_penalty : float
        The sparseness weight in the data's units.
    cost : float
        In the data's units, on the sample, scaled up to the whole image.
    converged : bool
    iterations : int
    count : CountEvidence, optional
        Why there are this many components, if that was chosen automatically.
    cluster_spectra : (component, frame) array, optional
        What the similarity term drew the spectra towards.
    """

    names: tuple[str, ...]
    spectra: Floats
    map_penalty: float
    cost: float
    converged: bool
    iterations: int
    count: CountEvidence | None = None
    cluster_spectra: Floats | None = None


@dataclass(frozen=True, eq=False)
class ComponentMaps:
    """The non-negative matrix approximation.

    Attributes
    ----------
    names : tuple of str
    spectra : (component, frame) array
        Each in the data's units, as it is in the pixel that holds most of it.
    maps : (component, y, x) array
        From 0 to 1.
    model : ComponentModel, optional
        Convergence, and the evidence for the number of components. Its spectra are scaled as they were fitted.
    """

    names: tuple[str, ...]
    spectra: Floats
    maps: Floats
    model: ComponentModel | None = None

    def named(self) -> dict[str, Map]:
        """Return the maps by their paths."""
        return {"nnma/maps": Map(self.maps, "NNMA component", "", "component", self.names, stem="component")}


@dataclass(frozen=True, eq=False)
class CompletedStack:
    """A survey scan's estimate of the full stack: the product of `spectra` (term, energy) and `maps` (term, y, x)."""

    energy_ev: Floats
    spectra: Floats
    maps: Floats

    def named(self) -> dict[str, Map]:
        """Return the maps by their paths."""
        terms = ("constant", *(f"image {number}" for number in range(1, len(self.maps))))
        return {"completed/maps": Map(self.maps, "Term of the completed stack", "", "term", terms, stem="completed")}

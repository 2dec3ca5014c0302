"""A simulated specimen with a known answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from beamline_analysis.data import Array, Floats, InputError, Ints, Library, Mask

_MATTER = 0.15  # Thinner pixels than this share of the typical thickness are not scored.


@dataclass(frozen=True, eq=False)
class Specimen:
    """Maps of phases and their spectra.

    Attributes
    ----------
    library : Library
        It may hold references that are not in the specimen.
    maps : mapping of str to (y, x) array
        The weight of each phase that is present, by reference name. Weight times spectrum is the optical density in
        transmission, and the share of `counts` in fluorescence.
    signal : {"fluorescence", "transmission"}
    counts : float
        In a pixel: the fluorescence of a unit weight above the edge, or the incident beam in transmission.
    energy_ev : (energy,) array, optional
        The full scan. By default, the library's energies.
    pixel_um, dwell_s : float
    monitor : bool
        Whether the beamline has an I0 monitor.
    channels : mapping of str to (y, x) array
        The expected counts of other elements' fluorescence.
    name : str
    """

    library: Library
    maps: Mapping[str, Floats]
    signal: Literal["fluorescence", "transmission"] = "fluorescence"
    counts: float = 300.0
    energy_ev: Floats | None = None
    pixel_um: float = 0.1
    dwell_s: float = 0.01
    monitor: bool = True
    channels: Mapping[str, Floats] = field(default_factory=dict)
    name: str = "specimen"

    def __post_init__(self) -> None:
        object.__setattr__(self, "maps", {name: np.array(image, dtype=float) for name, image in self.maps.items()})
        shapes = {np.shape(image) for image in (*self.maps.values(), *self.channels.values())}
        if not self.maps or len(shapes) != 1 or len(min(shapes)) != 2:
            raise InputError(f"the maps have shapes {sorted(shapes)}; give one (y, x) map for each phase, all alike")
        self.library.pick(list(self.maps))
        if not all(np.isfinite(image).all() and image.min() >= 0 for image in self.maps.values()):
            raise InputError("a map holds a negative number or NaN; give weights of zero or more")
        if self.signal not in ("fluorescence", "transmission"):
            raise InputError(f"signal is {self.signal!r}; choose fluorescence or transmission")

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        n_rows, n_columns = next(iter(self.maps.values())).shape
        return n_rows, n_columns

    @property
    def weights(self) -> Floats:
        """The true (reference, y, x) weights, in the library's order."""
        return np.array([self.maps.get(name, np.zeros(self.shape)) for name in self.library.names])

    @property
    def matter(self) -> Mask:
        """The (y, x) pixels that hold enough to have a dominant phase."""
        total = self.weights.sum(axis=0)
        return np.asarray(total > _MATTER * np.sum(total**2) / max(np.sum(total), np.finfo(float).tiny))

    def match(self, dominant: Ints, names: Sequence[str] | None = None) -> float:
        """Return the share of the `matter` pixels whose dominant phase is right.

        Parameters
        ----------
        dominant : (y, x) int array
            Indices into `names`, or -1 where there is no phase.
        names : sequence of str, optional
            By default, the library's.
        """
        found: Array = np.array([*(self.library.names if names is None else names), ""])[dominant]
        truth = np.array(self.library.names)[self.weights.argmax(axis=0)]
        return float(np.mean((found == truth)[self.matter]))

"""The results so far, as one immutable value. Views and plans read this and nothing else."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from .arrays import Floats
from .instrument import Instrument
from .library import Library
from .maps import Map
from .options import AnalysisOptions, Signal
from .results import Caveat, CompletedStack, ComponentMaps, PhaseMaps


@dataclass(frozen=True, eq=False)
class Snapshot:
    """Everything known about a stack after some frames.

    Attributes
    ----------
    energy_ev : (frame,) array
        Read-back energies, rising, with repeats averaged. Empty while only partial frames have arrived.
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
    completed : CompletedStack, optional
    more_maps : mapping of str to Map
        The maps that are no part of those three, by path. See `maps`.
    models : tuple
        What the stages learned, from which the next request is chosen. See `model`.
    change : float, optional
        The share of pixels whose dominant phase changed since the previous snapshot. The final one has none.
    caveats : tuple of Caveat
    notes : tuple of str
        What was done, such as where I0 came from and which energies the fit left out.
    final : bool
        Whether this is the deterministic end-of-scan result.
    instrument : Instrument
        What was undone before the fit and NNMA. The `images` are as measured.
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
    completed: CompletedStack | None = None
    more_maps: Mapping[str, Map] = field(default_factory=dict)
    models: tuple[object, ...] = ()
    change: float | None = None
    caveats: tuple[Caveat, ...] = ()
    notes: tuple[str, ...] = ()
    final: bool = False
    instrument: Instrument = field(default_factory=Instrument)

    @property
    def maps(self) -> dict[str, Map]:
        """Every map, by its path in the result file, such as "lcf/weights"."""
        parts = (part.named() for part in (self.lcf, self.nnma, self.completed) if part)
        return {path: named for part in (*parts, self.more_maps) for path, named in part.items()}

    @property
    def origin_px(self) -> tuple[int, int]:
        """The row and column of the whole field at which the images and maps begin: (0, 0) unless they are cropped."""
        return (crop.top, crop.left) if (crop := self.options.crop) else (0, 0)

    def model[Model](self, kind: type[Model]) -> Model | None:
        """Return the model of this class, if a stage learned one."""
        return next((model for model in self.models if isinstance(model, kind)), None)

    def spectrum(self, rows: slice, columns: slice) -> tuple[Floats, Floats | None]:
        """Return the corrected mean spectrum of a box of pixels and its fit: each (frame,), NaN where there is none."""
        measured = _box_means(
            [self.instrument.image(image[rows, columns], n, rows) for n, image in enumerate(self.images)]
        )
        if self.lcf is not None:
            weights = _box_means([*self.lcf.weights[:, rows, columns], *self.lcf.background[:, rows, columns]])
            return measured, weights @ self.lcf.basis
        if self.nnma is not None:
            return measured, _box_means(list(self.nnma.maps[:, rows, columns])) @ self.nnma.spectra
        return measured, None


def _box_means(boxes: Sequence[Floats]) -> Floats:
    valid = [box[np.isfinite(box)] for box in boxes]
    return np.array([values.mean(dtype=float) if values.size else np.nan for values in valid])

"""What is needed to analyse a result file's stack again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from ...data import AnalysisOptions, Frame, Library, Signal, Stack
from .._shared import hdf5
from .._shared.guard import reading
from ..stacks._result import is_result
from ._provenance import Provenance
from ._result import read_stored_library

# The other options have had their effect on the stored images.
_OF_THE_FIT = (
    *("fit", "offset_ev", "blur_ev", "response", "gains", "priors", "mpis_position"),
    *("components", "sparseness", "similarity", "nnma_start", "seed", "edge_maps", "compare_ev"),
)


@dataclass(frozen=True)
class Record:
    """What a result file says of how it was made.

    Attributes
    ----------
    provenance : Provenance
    library : Library, optional
    signal : {"transmission", "fluorescence", "absorbance"}
        What was measured.
    """

    provenance: Provenance
    library: Library | None
    signal: Signal

    @property
    def options(self) -> AnalysisOptions:
        """The options with which to analyse its `frames`, which are normalised and registered already."""
        stored = self.provenance.options
        signal = stored.signal if stored.signal == "absorbance" else None  # the user's word that it is optical density
        return AnalysisOptions(signal, align=False, **{name: getattr(stored, name) for name in _OF_THE_FIT})

    def frames(self, stack: Stack) -> Iterator[Frame]:
        """Yield the file's `stack` as the signal that was measured, on which the model of the instrument depends."""
        for frame in stack.frames():
            if self.signal == "transmission":
                frame = replace(frame, data=np.exp(-np.asarray(frame.data)), i0=1.0)
            yield replace(frame, signal=self.signal)


def read_record(path: str | Path) -> Record | None:
    """Read how a result file was made, without its images or maps. Any other file or folder gives None."""
    if not h5py.is_hdf5(path := Path(path)):
        return None
    with reading(path, "HDF5 file"):
        hdf5.check_strings(path)
    with reading(path, "HDF5 file"), h5py.File(path) as file:
        if not is_result(file):
            return None
        entry = file["entry"]
        signal: Signal = hdf5.text(entry["stack/measured_signal"])  # type: ignore[assignment]
        return Record(Provenance.read(entry), read_stored_library(entry), signal)

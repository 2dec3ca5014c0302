"""A region's spectrum as a reference."""

import numpy as np

from ..data import Floats, InputError, Snapshot
from .regions import Regions
from .table import measure


def as_reference(snapshot: Snapshot, regions: Regions, index: int = 0) -> tuple[Floats, Floats]:
    """Return the energies and the spectrum of one region, on the scales of the snapshot's library.

    It stands for a unit of thickness, without its background, so that its share can be compared with the others'.
    With no library it has a unit edge jump or, failing an edge, the data's scale.
    """
    measured = measure(snapshot, regions)
    values, offset_ev, size = measured.spectra[:, index], 0.0, measured.edges.jump[index]
    if lcf := snapshot.lcf:
        size, offset_ev = measured.thickness[index], lcf.offset_ev
        if not size > 3 * measured.thickness_error[index]:
            raise InputError(f"{regions.names[index]} holds too little material for a reference; choose a thicker one")
        terms = lcf.background.reshape(-1, lcf.dominant.size)[:, regions.pixels[regions.owner == index]]
        values = values - terms[:, np.isfinite(terms).all(axis=0)].mean(axis=1) @ lcf.basis[len(lcf.phases) :]
    if (known := np.isfinite(values)).sum() < 3:
        raise InputError(f"{regions.names[index]} has {known.sum()} valid energies; a reference needs three or more")
    measured_ev, values = snapshot.energy_ev[known], values[known] / (size if size > 0 else 1)
    # It must still cover the first and the last frame once the offset has moved it.
    energy_ev = np.union1d(measured_ev - offset_ev, measured_ev[[0, -1]])
    return energy_ev, np.interp(energy_ev, measured_ev - offset_ev, values)

"""Our own tables of a stack's spectra as references: those of regions, clusters and NNMA components."""

import re

import numpy as np

from ...data import Floats
from ...measure.edges import measure_edges
from ._channels import FEW_POINTS, edge_clarity
from ._references import SOFT_EV, Spectrum, Unread
from ._writers import ENERGY_LABEL

_MEAN = "mean"  # which an export puts before the components
_OURS = re.compile(r"(box|region|particle|cluster|Component) \d+|mostly .+")


def is_ours(labels: tuple[str, ...]) -> bool:
    """Return whether a table's labels are as we write them, even if some have been renamed since."""
    is_export = len(labels) > 2 and labels[1] == _MEAN
    return labels[0] == ENERGY_LABEL and (is_export or any(map(_OURS.fullmatch, labels[1:])))


def measured_references(energy_ev: Floats, columns: list[tuple[str, Floats]]) -> list[Spectrum | Unread]:
    """Return a reference for each column that can be one.

    Each starts at zero and is scaled to the same amount of the element, or a share would depend on how thick its region
    happened to be. None is flattened, since the stack that they came from is not.
    """
    jumps = measure_edges(energy_ev, np.column_stack([values for _, values in columns])).jump
    # A soft edge's jump is small beside its peaks, and poorly known.
    by_area = energy_ev.min() < SOFT_EV or np.isnan(jumps).all()
    found: list[Spectrum | Unread] = []
    for (name, values), jump in zip(columns, jumps, strict=True):
        if name == _MEAN or np.isfinite(values).sum() < 2:
            found.append(Unread(name, "is a mixture of the other columns" if name == _MEAN else "is empty"))
            continue
        one = Spectrum(name, energy_ev, values)
        rise = one.values - one.values[0]
        size = np.trapezoid(rise, one.energy_ev) / np.ptp(one.energy_ev) if by_area else jump
        if size > 0 and (by_area or len(rise) < FEW_POINTS or edge_clarity(one.energy_ev, rise)):
            found.append(Spectrum(name, one.energy_ev, rise / size, "area" if by_area else "jump"))
        else:
            found.append(Unread(name, "has no edge, and a background is fitted anyway"))
    return found

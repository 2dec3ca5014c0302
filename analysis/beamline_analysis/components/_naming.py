"""Name components after the references that they resemble."""

import numpy as np

from ..data import Floats, InputError, Library
from ._clusters import unit_rows

# A scale, a constant and a slope are fitted, so fewer energies match anything.
_MIN_ENERGIES = 7
# The share of a spectrum's variation that its reference may leave unexplained.
_MAX_MISFIT = 0.05
# How many times worse the next best reference must fit.
_MARGIN = 2.0


def name_components(energy_ev: Floats, spectra: Floats, library: Library | None) -> tuple[str, ...]:
    """Return a distinct name for each of the (component, energy) `spectra`.

    A component takes a reference's name if that reference, scaled and on a straight background, fits it well and
    clearly better than any other does, at the energies that the library covers. The rest are "Component 1" and so on.
    """
    energy_ev, spectra = np.asarray(energy_ev), np.asarray(spectra)
    if spectra.shape[1:] != energy_ev.shape:
        raise InputError(f"spectra has shape {spectra.shape} for {energy_ev.size} energies; give (component, energy)")
    names = [f"Component {index + 1}" for index in range(len(spectra))]
    if library is None:
        return tuple(names)
    used = library.covers(energy_ev) & np.isfinite(spectra).all(axis=0)
    if used.sum() < _MIN_ENERGIES:
        return tuple(names)
    line = np.linalg.qr(np.vander(energy_ev[used] - energy_ev[used].mean(), 2)).Q
    ours, theirs = (_shapes(rows, line) for rows in (spectra[:, used], library.sample(energy_ev[used])))
    misfit = 1 - np.clip(ours @ theirs.T, 0, 1) ** 2
    best, second = np.sort(np.pad(misfit, [(0, 0), (0, 1)], constant_values=1))[:, :2].T
    for index in np.argsort(best):
        name = library.names[misfit[index].argmin()]
        if best[index] <= _MAX_MISFIT and second[index] > _MARGIN * best[index] and name not in names:
            names[index] = name
    return tuple(names)


def _shapes(rows: Floats, line: Floats) -> Floats:
    """Remove each row's straight line and scale what is left, unless that is rounding error."""
    rest = unit_rows(rows)
    rest = rest - rest @ line @ line.T
    return unit_rows(np.where(np.abs(rest) > 1e-9, rest, 0))

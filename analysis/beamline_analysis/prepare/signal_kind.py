"""Telling transmission from fluorescence and absorbance, where a stack makes it plain.

The pixels are pooled into bands by brightness. At an absorption edge, fluorescence and absorbance rise from their
value at the lowest energy. Transmission falls, and falls most where the specimen is darkest. A change that all bands
share, or that is a steady trend in time or in energy, could be the beam's, and is no evidence.
"""

import numpy as np

from ..data import Floats, InputError, Signal, Stack

_BAND_EDGES = (0, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 1)
_MAX_FRAMES, _STRIPS, _STRIP_ROWS, _MAX_COLUMNS = 128, 8, 16, 256
_LARGEST_ABSORBANCE = 20
_SIGNIFICANT = 6  # Standard errors.


class UnknownSignalError(InputError):
    """Nothing tells what a stack holds. More frames may."""


def infer_signal(stack: Stack) -> Signal:
    """Return what the stack holds: what its file says, or else what the data shows beyond doubt.

    Raises
    ------
    UnknownSignalError
        Asking for ``--signal``, if the data could be more than one kind.
    """
    if stack.signal is not None:
        return stack.signal
    energy_ev, readings, beam = _sample(stack)
    if np.unique(energy_ev).size >= 3 and readings.size:
        bands, noise = _bands(readings / beam)
        counted = bool(np.all(readings == np.round(readings)) or np.percentile(readings, 99) > _LARGEST_ABSORBANCE)
        rest = np.arange(energy_ev.size) != energy_ev.argmin()
        if not _rises_at_edge(energy_ev, bands, noise, counted):
            if _darkens_at_edge(energy_ev, bands, noise):
                return "transmission"
        # Transmission also seems to rise if the beam was weak for the lowest energy alone.
        elif not (counted and _darkens_at_edge(energy_ev[rest], bands[:, rest], noise)):
            return "fluorescence" if counted or stack.i0 is not None else "absorbance"
    raise UnknownSignalError(
        "neither the file nor an absorption edge in the data tells what the stack holds; "
        "give --signal transmission, fluorescence or absorbance"
    )


def _sample(stack: Stack) -> tuple[Floats, Floats, Floats]:
    """Return energies, (frame, pixel) readings and the (frame, 1) beam, in the order taken. Few rows are read."""
    n_frames, height, width = stack.data.shape
    frames = np.sort(np.argsort(stack.energy_ev, kind="stable")[:: -(-n_frames // _MAX_FRAMES)])
    strips = [slice(None)]
    if height > 2 * _STRIPS * _STRIP_ROWS:
        strips = [slice(top, top + _STRIP_ROWS) for top in np.linspace(0, height - _STRIP_ROWS, _STRIPS, dtype=int)]
    columns = slice(None, None, -(-width // _MAX_COLUMNS))
    readings = np.array([np.ravel([stack.data[n][rows][:, columns] for rows in strips]) for n in frames], dtype=float)
    monitor = stack.ring_current_ma if stack.i0 is None else stack.i0
    beam = np.array([1.0 if monitor is None else np.mean(np.nan_to_num(monitor[n])) for n in frames])
    # A frame that is blank or was cut short says nothing, and must not cost the others their pixels.
    finite = np.isfinite(readings)
    usable = (beam > 0) & (finite.sum(axis=1) >= 0.7 * finite.sum(axis=1).max())
    usable &= np.nan_to_num(readings).any(axis=1)
    pixels = finite[usable].all(axis=0) & (readings[usable] != 0).any(axis=0)
    return stack.energy_ev[frames[usable]], readings[usable][:, pixels], beam[usable, None]


def _bands(values: Floats) -> tuple[Floats, Floats]:
    """Return the (band, frame) mean spectra from dark to bright, and the (band,) standard error of their changes."""
    order = np.argsort(values.mean(axis=0), kind="stable")
    cuts = np.unique(np.round(np.multiply(_BAND_EDGES, order.size)).astype(int))
    members = [values[:, pixels] for pixels in np.split(order, cuts[1:-1])]
    noise = [np.median(np.diff(band, axis=0).std(axis=1)) / np.sqrt(band.shape[1]) for band in members]
    return np.array([band.mean(axis=1) for band in members]), np.array(noise)


def _structure(energy_ev: Floats, spectra: Floats) -> Floats:
    """Return the range of each (band, frame) spectrum that no steady trend in time or in energy explains."""
    designs = [np.vander(axis - axis.mean(), 2) for axis in (np.arange(energy_ev.size, dtype=float), energy_ev)]
    return np.asarray(np.min([np.ptp(spectra - spectra @ d @ np.linalg.pinv(d), axis=1) for d in designs], axis=0))


def _rises_at_edge(energy_ev: Floats, bands: Floats, noise: Floats, counted: bool) -> bool:
    before = bands[:, energy_ev.argmin()]
    rise, fall = bands.max(axis=1) - before, before - bands.min(axis=1)
    band = rise.argmax()
    if rise[band] <= max(_SIGNIFICANT * noise[band], 0.15 * before[band], 3 * fall.max()):
        return False
    if rise[-1] > 3 * before[-1]:
        return True
    if _structure(energy_ev, bands)[band] < 0.25 * rise[band]:
        return False
    # Transmitted counts rise too, after a start on a peak or with the beam, but then dark pixels change the most.
    change = (np.ptp(bands, axis=1) - _SIGNIFICANT * noise) / np.abs(bands).max(axis=1)
    return not counted or bool(change.max() < 1.2 * np.ptp(bands[-1]) / bands[-1].max())


def _darkens_at_edge(energy_ev: Floats, bands: Floats, noise: Floats) -> bool:
    first = energy_ev.argmin()
    lit = (bands.min(axis=1) > 0) & (bands[:, first] > 0.05 * bands[-1, first])
    if not lit[-4:].all():  # A field that is largely black is fluorescence or absorbance around a specimen.
        return False
    logs = np.log(bands[lit] / bands[lit, first, None])
    error = noise[lit] / bands[lit, first]
    structure = _structure(energy_ev, logs)
    darkening = np.minimum(-logs, logs[-1] - logs).max(axis=1)  # Both in itself and against the brightest band.
    plain = (darkening > np.maximum(0.03, _SIGNIFICANT * np.hypot(error, error[-1]))) & (structure > 0.25 * darkening)
    # A small contrast could be chemistry, unless the darkest band shows it, as thickness would have it.
    margin = np.where(np.flatnonzero(lit) == 0, 1.15, 2)
    return bool(np.any(plain & (structure > margin * structure[-1])))

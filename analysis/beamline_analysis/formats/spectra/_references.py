"""From spectra as measured to a library: edge-step normalisation, and one energy grid for all."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.polynomial import Polynomial

from ...data import Floats, InputError, Library

MAX_GRID_POINTS = 2000
_GRID_TOLERANCE = 0.002  # Of a spectrum's height.
# Below these energies, spectra and detector readings are taken as optical densities, whose scale has meaning.
SOFT_EV, _SOFT_RAW_EV = 2000, 1000


@dataclass(frozen=True)
class EdgeFit:
    """How to normalise: the edge in eV, the fitted ranges in eV from it, and the degree of the post-edge curve.

    A `step` takes the place of the fitted edge step. Without `flatten`, the post-edge keeps its slope.
    With `closed`, a range runs between the points nearest to its ends, as in Ifeffit; otherwise it is cut as in Larch.
    """

    edge_ev: float
    before: tuple[float, float]
    after: tuple[float, float]
    degree: int
    step: float | None = None
    flatten: bool = True
    closed: bool = False


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One spectrum on its own energies, which are sorted, with repeats averaged and missing points dropped.

    Attributes
    ----------
    energy_ev, values : (energy,) array
    scale : {"raw", "final", "jump", "area"}, optional
        What the file says: a ratio of detector readings, or a normalised or absolute spectrum. Or that the reader has
        divided it by its edge jump, or by its mean above the pre-edge.
    fit : EdgeFit, optional
        The normalisation that the file asks for.
    channel : str
        The formula of columns that gave the values, where the file has several.
    """

    name: str
    energy_ev: Floats
    values: Floats
    scale: Literal["raw", "final", "jump", "area"] | None = None
    fit: EdgeFit | None = None
    channel: str = ""

    def __post_init__(self) -> None:
        valid = np.isfinite(self.values)
        energy_ev, index, repeats = np.unique(self.energy_ev[valid], return_inverse=True, return_counts=True)
        if energy_ev.size < 2:
            raise InputError(f"{self.name!r} has {energy_ev.size} valid energies; give two or more")
        object.__setattr__(self, "energy_ev", energy_ev)
        object.__setattr__(self, "values", np.bincount(index, self.values[valid]) / repeats)


@dataclass(frozen=True)
class Unread:
    """A file, group or scan that gave no spectrum, and why."""

    name: str
    cause: str


def build_library(spectra: Sequence[Spectrum], outcomes: Sequence[str], notes: Sequence[str]) -> Library:
    """Put spectra on one grid over the range that they share. The `outcomes` are those of `rescale`."""
    said = [
        f"{done}: {_some([s.name for s, one in zip(spectra, each, strict=True) if one == done], len(spectra))}."
        for each in ([s.channel and f"Took {s.channel} as the absorption" for s in spectra], outcomes)
        for done in filter(None, dict.fromkeys(each))
    ]
    starts_last = max(spectra, key=lambda spectrum: spectrum.energy_ev[0])
    ends_first = min(spectra, key=lambda spectrum: spectrum.energy_ev[-1])
    low, high = starts_last.energy_ev[0], ends_first.energy_ev[-1]
    if low >= high:
        raise InputError(
            f"reference {ends_first.name!r} ends at {high:g} eV but {starts_last.name!r} starts at {low:g} eV; "
            "give or pick references of one edge"
        )
    widest = min(s.energy_ev[0] for s in spectra), max(s.energy_ev[-1] for s in spectra)
    if widest != (low, high):
        said.append(
            f"Trimmed the references from {widest[0]:g}-{widest[1]:g} eV to the {low:g}-{high:g} eV that all cover: "
            f"{starts_last.name} starts last and {ends_first.name} ends first."
        )
    grid, error = _common_grid(spectra, low, high)
    if error > _GRID_TOLERANCE:
        said.append(f"Resampled the references to {grid.size} energies, which moves no point by more than {error:.1%}.")
    values = np.array([np.interp(grid, spectrum.energy_ev, spectrum.values) for spectrum in spectra])
    return Library(tuple(spectrum.name for spectrum in spectra), grid, values, (*notes, *said))


def to_unit_step(spectrum: Spectrum) -> Floats:
    """Return (energy,) values with the pre-edge line removed, a unit edge step and a flattened post-edge."""
    fit = spectrum.fit or _usual_fit(spectrum)
    baseline, rise, step = _edge_curves(spectrum, fit)
    droop = np.where(fit.flatten & (spectrum.energy_ev >= fit.edge_ev), rise - step, 0)
    return np.asarray((spectrum.values - baseline - droop) / (fit.step or step))


def rescale(spectrum: Spectrum) -> tuple[Spectrum, str]:
    """Return the spectrum on the scale that it is fitted on, and what was done."""
    if spectrum.scale == "final":
        return spectrum, "Kept the scale, which the file says is normalised or absolute"
    if spectrum.scale in ("jump", "area"):
        return spectrum, f"Removed the pre-edge level, and scaled to the same edge {spectrum.scale}"
    if spectrum.energy_ev[0] < (_SOFT_RAW_EV if spectrum.scale == "raw" else SOFT_EV):
        _refuse_intensity(_dips(spectrum))
        return spectrum, "Kept the scale of soft X-ray spectra"
    if spectrum.energy_ev.size < 10:
        return spectrum, "Kept the scale, with too few points to normalise"
    fit = spectrum.fit or _usual_fit(spectrum)
    step = fit.step or _edge_curves(spectrum, fit)[2]
    if spectrum.scale is None and _looks_normalised(spectrum, fit, step):
        return spectrum, "Kept the scale, already normalised"
    height = np.ptp(spectrum.values)
    _refuse_intensity(_falls_at_edge(spectrum))
    if spectrum.fit and step <= 0:
        raise InputError("the ranges saved with it give no edge step; correct them in Athena or Larch")
    if (step <= 0.02 * height and not spectrum.fit) or not height:
        return spectrum, "Kept the scale, with no absorption edge to normalise by"
    scaled = replace(spectrum, values=to_unit_step(replace(spectrum, fit=fit)))
    if spectrum.energy_ev[-1] - fit.edge_ev < 10:
        return scaled, "Normalised only roughly, since the scan ends on the edge"
    if spectrum.channel and np.median(np.abs(np.diff(scaled.values))) > 0.05:
        return scaled, "Normalised only roughly, since the scan is very noisy"
    return scaled, "Normalised to a unit edge step"


def _refuse_intensity(falls: bool) -> None:
    if falls:
        raise InputError("falls at its edge, like transmitted intensity; give ln(I0 / I)")


def _dips(spectrum: Spectrum) -> bool:
    """Return whether a soft spectrum is upside down: it stays high, then dips deeply and recovers."""
    energy_ev, values = spectrum.energy_ev, spectrum.values
    low, drop = values.min(), values[0] - values.min()
    deep = low > 0 and drop > max(0.2 * values[0], 0.4 * np.ptp(values), 20 * np.median(np.abs(np.diff(values))))
    # An optical density's background falls too, but steadily.
    before = values[energy_ev <= (energy_ev[0] + energy_ev[values.argmin()]) / 2]
    return bool(deep and before.min() > low + 0.7 * drop and values[-1] > low + 0.3 * drop)


def _falls_at_edge(spectrum: Spectrum) -> bool:
    steps_ev, changes = np.diff(spectrum.energy_ev), np.diff(spectrum.values)
    changes -= np.median(changes / steps_ev) * steps_ev  # A dilute specimen's edge is small beside the background.
    if changes.min() >= -2 * changes.max():
        return False
    upside_down = replace(spectrum, values=-spectrum.values, fit=None)
    return bool(_edge_curves(upside_down, _usual_fit(upside_down))[2] > 0.05 * np.ptp(spectrum.values))


def _looks_normalised(spectrum: Spectrum, fit: EdgeFit, step: float) -> bool:
    above = spectrum.energy_ev - fit.edge_ev
    start = np.median(spectrum.values[above <= above[0] / 2])
    end = np.mean(spectrum.values[above >= above[-1] / 2])
    # A spectrum that stops soon after the edge is still swinging about one.
    swing = 0.05 if above[-1] > 150 else 0.15 if above[-1] > 50 else 0.5
    return bool(abs(start) < 0.06 and (abs(end - 1) < swing or abs(step - 1) < 0.03))


def _usual_fit(spectrum: Spectrum) -> EdgeFit:
    """Choose the ranges that Larch does by default, so that results agree with it."""
    energy_ev = spectrum.energy_ev
    edge_ev = _steepest_rise(energy_ev, spectrum.values)
    first = 5 * round((energy_ev[1] - edge_ev) / 5)
    last = min(5 * round((energy_ev[-1] - edge_ev) / 5), energy_ev[-1] - edge_ev)
    after = min(25, 5 * round(last / 15), last - 2)
    return EdgeFit(edge_ev, (first, first / 2), (after, last), int(np.digitize(last - after, [30, 300])))


def _steepest_rise(energy_ev: Floats, values: Floats) -> float:
    """Return the edge energy: where the slope is greatest, after glitches are removed and noise is smoothed."""
    padded = np.pad(values, 1, mode="edge")
    rises = np.gradient(np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0))
    steps = np.gradient(energy_ev)
    width_ev = (min(float(np.percentile(steps, 2)), 1) + min(float(energy_ev[0]) / 25_000, 1)) / 2
    near = np.interp(np.add.outer([-width_ev, width_ev], energy_ev[2:-2]), energy_ev, np.cumsum(rises) - rises / 2)
    steepest = energy_ev[2 + np.argsort(near[0] - near[1])[:50]]
    lorentzian = 1 / (1 + ((energy_ev - steepest[:, None]) / width_ev) ** 2)
    return float(steepest[np.argmax(lorentzian @ rises / (lorentzian @ steps))])


def _edge_curves(spectrum: Spectrum, fit: EdgeFit) -> tuple[Floats, Floats, float]:
    """Return the pre-edge line, the post-edge curve above it, and the step between them at the edge."""
    above = spectrum.energy_ev - fit.edge_ev

    def curve(values: Floats, span: tuple[float, float], degree: int) -> Polynomial:
        first, last = (int(np.abs(above - end).argmin()) for end in span)
        start = int(np.clip(first if fit.closed else np.searchsorted(above, span[0], "right") - 1, 0, above.size - 2))
        stop = max(last + fit.closed, start + 2)
        return Polynomial.fit(above[start:stop], values[start:stop], min(degree, stop - start - 2))

    baseline = curve(spectrum.values, fit.before, 1)(above)
    rise = curve(spectrum.values - baseline, fit.after, fit.degree)
    return baseline, rise(above), float(rise(0))


def _common_grid(spectra: Sequence[Spectrum], low: float, high: float) -> tuple[Floats, float]:
    """Return a grid, and the largest error of resampling on it as a share of a spectrum's height.

    It starts as the densest spectrum's own energies, and gains points wherever another has structure between them.
    """
    inside = [(spectrum.energy_ev > low) & (spectrum.energy_ev < high) for spectrum in spectra]
    own = [spectrum.energy_ev[mask] for spectrum, mask in zip(spectra, inside, strict=True)]
    densest, points = max(own, key=len), np.concatenate(own)
    stride = 1 if densest.size <= MAX_GRID_POINTS - 2 else 2 * densest.size // MAX_GRID_POINTS + 1
    grid = np.concatenate([[low], densest[::stride], [high]])
    while True:
        error = np.concatenate([_resampling_error(s, grid)[mask] for s, mask in zip(spectra, inside, strict=True)])
        worst = np.flatnonzero(error > _GRID_TOLERANCE)
        if not worst.size or grid.size >= MAX_GRID_POINTS:
            return grid, float(error.max(initial=0))
        worst = worst[np.argsort(-error[worst], kind="stable")]
        _, one_per_gap = np.unique(np.searchsorted(grid, points[worst]), return_index=True)
        grid = np.union1d(grid, points[worst[np.sort(one_per_gap)[: MAX_GRID_POINTS - grid.size]]])


def _resampling_error(spectrum: Spectrum, grid: Floats) -> Floats:
    resampled = np.interp(spectrum.energy_ev, grid, np.interp(grid, spectrum.energy_ev, spectrum.values))
    return np.asarray(np.abs(resampled - spectrum.values) / (np.ptp(spectrum.values) or 1))


def _some(names: Sequence[str], total: int) -> str:
    if len(names) == total > 2:
        return f"all {total} references"
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")

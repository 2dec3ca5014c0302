"""Charts of the data against its fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from beamline_analysis.data import Floats, Mask, Snapshot

from . import captions
from ._charts import Chart, Curve
from ._colours import OTHER
from ._legend import phase_keys
from ._scene import component_keys

_MOST_PIXELS = 40_000  # The mean of an even sample this large has far less noise than a chart can show.
_MOST_LANES = 5
_LANE = 0.95  # From one stacked spectrum to the next, in their own heights.
_NOTABLE, _BACKGROUND = 0.03, "#A9B4C8"  # A background is drawn from this share of the highest reading.
_KEY = "● data\N{EM SPACE}— fit"


@dataclass(frozen=True, eq=False)
class _Sample:
    """Evenly spaced pixels: their corrected (frame, pixel) data, and the (term, pixel) weights of `basis`."""

    data: Floats
    weights: Floats
    basis: Floats
    where: tuple[slice, slice]

    @classmethod
    def of(cls, snapshot: Snapshot) -> "_Sample | None":
        if lcf := snapshot.lcf:
            layers, basis = [*lcf.weights, *lcf.background], lcf.basis
        elif nnma := snapshot.nnma:
            layers, basis = list(nnma.maps), nnma.spectra
        else:
            return None
        every = slice(None, None, math.ceil(math.sqrt(layers[0].size / _MOST_PIXELS)))
        data = [snapshot.instrument.image(image[every, every], n, every) for n, image in enumerate(snapshot.images)]
        weights = np.array([layer[every, every].ravel() for layer in layers])
        return cls(np.reshape(data, (len(data), -1)), weights, basis, (every, every))

    def mean(self, chosen: Mask) -> tuple[Floats, Floats] | None:
        """Return the mean data of the `chosen` pixels and each term's part of its fit, as (frame,) and (term, frame).

        Both are over the same pixels at each energy. Those that lack frames, as at a rim that drifted out of view,
        would put steps in the mean, and are left out if others have more.
        """
        pixels = np.flatnonzero(chosen[self.where].ravel() & np.isfinite(self.weights).all(axis=0))
        if not pixels.size:
            return None
        n_valid = np.isfinite(self.data[:, pixels]).sum(axis=0)
        pixels = pixels[n_valid >= np.median(n_valid)]
        valid = np.isfinite(data := self.data[:, pixels])
        with np.errstate(invalid="ignore"):
            share = valid / valid.sum(axis=1, keepdims=True)
        return (share * np.where(valid, data, 0)).sum(axis=1), self.weights[:, pixels] @ share.T * self.basis


def fit_charts(snapshot: Snapshot | None) -> dict[str, Chart]:
    """Return the specimen's mean spectrum as "fit" and, if phases lead in different places, theirs as "spectra"."""
    if snapshot is None or not len(snapshot.images) or (sample := _Sample.of(snapshot)) is None:
        return {}
    charts = {"fit": _specimen_chart(snapshot, sample), "spectra": _leaders_chart(snapshot, sample)}
    return {name: chart for name, chart in charts.items() if chart}


def _specimen_chart(snapshot: Snapshot, sample: _Sample) -> Chart | None:
    """Draw the data, the fit, each phase's part of it and, below them on the same scale, the residual."""
    lcf, energy_ev = snapshot.lcf, snapshot.energy_ev
    whole = np.ones(snapshot.images[0].shape, bool)
    if (found := (lcf and sample.mean(lcf.dominant >= 0)) or sample.mean(whole)) is None:
        return None
    data, terms = found
    fit = terms.sum(axis=0)
    if not np.isfinite(residual := data - fit).any():
        return None
    if lcf:
        groups = terms[: len(lcf.phases)]
        parts = [(key, groups[lcf.group == n].sum(axis=0)) for n, key in phase_keys(lcf).items() if n >= 0]
    else:
        parts = list(zip(component_keys(snapshot), terms, strict=False))
    curves = [Curve(energy_ev, part, key.colour, name=key.name) for key, part in parts if key.colour != OTHER]
    if lcf and np.nanmax(np.abs(background := terms[len(lcf.phases) :].sum(axis=0))) > _NOTABLE * np.nanmax(data):
        curves.append(Curve(energy_ev, background, _BACKGROUND, "faint", name="background"))
    lowest = np.nanmin([data, fit, *(curve.values for curve in curves)])
    zero = lowest - 0.08 * (np.nanmax(data) - lowest) - max(np.nanmax(residual), 0)
    curves += [
        Curve(energy_ev, fit, name="fit"),
        Curve(energy_ev, data, style="dots", name="data"),
        Curve(energy_ev, zero + residual, OTHER, "faint", floor=zero, name="residual"),
    ]
    hint = f"{_KEY}\N{EM SPACE}residual below{_r_factor(data, residual)}"
    y_label = captions.signal_label(snapshot) + ", corrected" * bool(snapshot.instrument.response)
    return Chart("Data and fit" if lcf else "Data and NNMA", y_label, curves, hint=hint)


def _r_factor(data: Floats, residual: Floats) -> str:
    """Return the summed squares of the residual over those of the data, as Athena quotes it."""
    total = np.sum(data[np.isfinite(residual)] ** 2)
    return f"\N{EM SPACE}R = {captions.number(float(f'{np.nansum(residual**2) / total:.2g}'))}" if total else ""


def _leaders_chart(snapshot: Snapshot, sample: _Sample) -> Chart | None:
    """Stack the spectra of the places where each phase leads, since a minor phase's misfit is lost in the mean."""
    if not (lcf := snapshot.lcf):
        return None
    means = [(key, sample.mean(lcf.dominant == n)) for n, key in phase_keys(lcf).items() if n >= 0]
    lanes = [(key, *mean) for key, mean in means if mean][:_MOST_LANES]
    curves: list[Curve] = []
    for index, (key, data, terms) in enumerate(lanes):
        fit, data = _scaled([terms.sum(axis=0), data]) - _LANE * index
        curves += [
            Curve(snapshot.energy_ev, fit, key.colour, name=key.name),
            Curve(snapshot.energy_ev, data, None, "dots"),
        ]
    return Chart("Where each phase leads", "", curves, hint=_KEY) if len(lanes) > 1 else None


def _scaled(spectra: Sequence[Floats]) -> Floats:
    low, high = np.fmin.reduce(spectra, axis=None), np.fmax.reduce(spectra, axis=None)
    return np.asarray((np.array(spectra) - low) / (high - low or 1.0))

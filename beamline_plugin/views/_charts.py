"""What the spectra of a status look like, whichever toolkit draws them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from beamline_analysis.data import ComponentMaps, Floats, PhaseMaps, Snapshot

from ..status import Status
from . import captions
from ._colours import OTHER
from ._legend import phase_keys
from ._scene import completed_mean, component_colours, component_names
from .names import brief

Mark = Literal["measured", "current", "coming"]
_LANE = 1.3  # From one stacked spectrum's zero to the next, in peak heights.
_KEYS = {"measured": "● measured", "current": "▲ now", "coming": "○ coming"}


@dataclass(frozen=True, eq=False)
class Curve:
    """A spectrum. Without a colour it takes that of the text.

    One of a stack has a `floor`, the level of its own zero. It is shaded down to that, and has its `label` beside it.
    A legend, where there is one, lists the curves that have a `name`.
    """

    energy_ev: Floats
    values: Floats
    colour: str | None = None
    style: Literal["line", "faint", "dots"] = "line"
    label: str = ""
    floor: float | None = None
    name: str = ""
    zero: float = 0.0  # to take from the values when they are read out

    @property
    def label_at(self) -> tuple[float, float]:
        """Where the label starts: at the end, half a peak above the floor."""
        return float(self.energy_ev[-1]), (self.floor or 0.0) + 0.5


@dataclass(frozen=True, eq=False)
class Chart:
    """Spectra on common axes, with the energies of the scan marked."""

    title: str
    y_label: str
    curves: Sequence[Curve]
    marks: dict[Mark, Sequence[float]] = field(default_factory=dict)
    hint: str = ""
    x_label: str = "energy (eV)"

    @property
    def caption(self) -> str:
        """The hint, or else the key to the marks."""
        return self.hint or "\N{EN SPACE}".join(_KEYS[kind] for kind in self.marks)

    def limits(self) -> tuple[tuple[float, float], tuple[float, float]]:
        """Return the ranges of both axes, with room below for the marks and to the right for the labels."""
        energies = [energy for curve in self.curves for energy in curve.energy_ev[[0, -1]]]
        energies += [energy for marked in self.marks.values() for energy in marked]
        floors = [curve.floor for curve in self.curves if curve.floor is not None]
        values = np.concatenate([floors, *(curve.values for curve in self.curves)])
        right = 0.07 if any(curve.label for curve in self.curves) else 0.02
        return _padded(np.array(energies), 0.02, right), _padded(values, 0.14 if self.marks else 0.05, 0.05)


def _padded(values: Floats, below: float, above: float) -> tuple[float, float]:
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    if high <= low:
        return low - 1, high + 1
    return low - below * (high - low), high + above * (high - low)


def reference_chart(status: Status) -> Chart:
    """Return the references and unknown phases, those on the map in their colours, over the scan's energies."""
    current = () if status.current_ev is None or status.state != "running" else (status.current_ev,)
    every: dict[Mark, Sequence[float]] = {
        "measured": captions.measured_ev(status),
        "current": current,
        "coming": [energy for energy in status.coming_ev if energy not in current],
    }
    marks = {kind: energies for kind, energies in every.items() if energies}
    snapshot = status.snapshot
    if (library := snapshot.library if snapshot else status.library) is None:
        return replace(mean_chart(snapshot), marks=marks) if snapshot else Chart("Energies", "", [], marks)
    energy_ev = library.energy_ev + (snapshot.lcf.offset_ev if snapshot and snapshot.lcf else 0.0)
    part = near(energy_ev, [energy for energies in marks.values() for energy in energies])
    lcf = snapshot.lcf if snapshot else None
    keys = phase_keys(lcf) if lcf else {}
    grey = None if keys else OTHER  # Stronger while no coloured line needs to stand out.
    curves = []
    for index, spectrum in enumerate(library.spectra):
        if key := keys.get(index):
            curves.append(Curve(energy_ev[part], spectrum[part], key.colour, name=key.name))
        else:  # What a phase could also be is thin, in its colour.
            key = keys.get(int(lcf.group[index])) if lcf else None
            curves.append(Curve(energy_ev[part], spectrum[part], key.colour if key else grey, "faint"))
    for index, key in keys.items():
        if snapshot and lcf and index >= len(library.names):  # It is known only at the measured energies.
            learned = Curve(snapshot.energy_ev, lcf.basis[index], key.colour, name=key.name)
            curves += [learned, replace(learned, style="dots", name="")]
    curves.sort(key=lambda curve: (curve.style != "faint", curve.colour != grey))
    return Chart("References", "absorption", curves, marks)


def near(energy_ev: Floats, scanned_ev: Sequence[float]) -> slice:
    """Return the part of a library that the scan spans, or all of it until the scan spans enough to draw."""
    if len(scanned_ev) < 3:
        return slice(None)
    first, last = np.searchsorted(energy_ev, _padded(np.array(scanned_ev), 0.03, 0.03))
    return slice(max(first - 1, 0), last + 1)


def component_chart(snapshot: Snapshot | None) -> Chart | None:
    """Return the NNMA spectra, numbered, each scaled to its own peak and standing on its own zero."""
    if snapshot is None or snapshot.nnma is None:
        return None
    curves = []
    for index, (row, colour) in enumerate(zip(snapshot.nnma.spectra, component_colours(snapshot), strict=False)):
        floor = -_LANE * index
        values = floor + row / (np.nanmax(row) or 1.0)
        curves.append(Curve(snapshot.energy_ev, values, colour, "line", str(index + 1), floor))
        curves.append(Curve(snapshot.energy_ev, values, colour, "dots", zero=floor))
    shown, total = len(curves) // 2, len(snapshot.nnma.names)
    return Chart(
        "NNMA spectra", "", curves, hint=f"first {shown} of {total}" if shown < total else "peaks scaled alike"
    )


def mean_chart(snapshot: Snapshot) -> Chart:
    """Return the mean spectrum of the whole field, with a survey's estimate between the measured energies."""
    if not len(snapshot.energy_ev):
        return Chart("Energies", "", [])
    dots = Curve(snapshot.energy_ev, snapshot.mean_spectrum, style="dots")
    line, hint = Curve(dots.energy_ev, dots.values), ""
    if completed := snapshot.completed:
        line, hint = Curve(completed.energy_ev, completed_mean(completed)), "line: survey estimate"
    return Chart("Mean spectrum", captions.signal_label(snapshot), [line, dots], hint=hint)


def place_chart(snapshot: Snapshot, rows: slice, columns: slice) -> Chart:
    """Return the spectrum of a pixel or a box and its fit, and name the main phases there."""
    measured, fit = snapshot.spectrum(rows, columns)
    x, y = (f"{s.start}" + f"\N{EN DASH}{s.stop - 1}" * (s.stop - s.start > 1) for s in (columns, rows))
    curves, hint = [Curve(snapshot.energy_ev, measured, style="dots")], ""
    if np.isnan(measured).all():
        hint = "masked"
    elif fit is not None:
        curves.insert(0, Curve(snapshot.energy_ev, fit))
        parts = [f"fit: {_mixture(snapshot.lcf, rows, columns)}"] if snapshot.lcf else []
        if snapshot.nnma and (name := _strongest(snapshot.nnma, rows, columns)):
            parts.append(f"strongest: {name}")
        hint = "; ".join(parts) or "no signal"
    return Chart(f"x {x}, y {y}", captions.signal_label(snapshot), curves, hint=hint)


def _strongest(nnma: ComponentMaps, rows: slice, columns: slice) -> str | None:
    amounts = np.nansum(nnma.maps[:, rows, columns], axis=(1, 2)) * nnma.spectra.mean(axis=1)
    return component_names(nnma)[int(amounts.argmax())] if amounts.max() > 0 else None


def _mixture(lcf: PhaseMaps, rows: slice, columns: slice) -> str:
    if (lcf.dominant[rows, columns] < 0).all():
        return "no signal"
    amounts = np.nansum(lcf.weights[:, rows, columns], axis=(1, 2))
    shares = np.bincount(lcf.group, amounts) / amounts.sum()
    main = [index for index in np.argsort(-shares)[:3] if shares[index] >= 0.05]
    return ", ".join(f"{shares[index]:.0%} {brief(lcf.labels[index])}" for index in main)

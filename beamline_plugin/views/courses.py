"""What a time series shows against time, whichever toolkit draws it."""

from typing import NamedTuple

import numpy as np

from beamline_analysis.data import Floats, Ints
from beamline_analysis.measure.series import TimeSeries

from . import captions
from ._charts import Chart, Curve
from ._colours import OTHER
from .names import brief

_PHASES_SHOWN, _LIVE_REGIONS = 4, 30


class Course(NamedTuple):
    """A quantity as (stack, region) `values` with their `errors`, in which the field is the first region."""

    title: str
    unit: str
    values: Floats
    errors: Floats
    limits: tuple[float, float] | None = None


def courses(series: TimeSeries) -> list[Course]:
    """Return the shares of the phases that change the most, and then the edge position."""
    composition = series.composition

    def rise(name: str) -> float:
        field = composition[name].share[:, 0]
        known = np.append(field[np.isfinite(field)], [] if np.isfinite(field).any() else [0])
        return float(np.ptp(known) + 1e-6 * (known[-1] - known[0]))

    # Of two phases, one is all that the other is not.
    names = sorted(composition, key=rise, reverse=True)[: 1 if len(composition) == 2 else _PHASES_SHOWN]
    shares = [
        Course(f"Share of {captions.plain(brief(name))}", "% of the material", 100 * share, 100 * error, (-5, 105))
        for name, (share, error, _) in zip(names, map(composition.__getitem__, names), strict=True)
    ]
    edge = Course("Edge position", "eV", *series.edge_ev)
    return [*shares, edge] if np.isfinite(edge.values).any() or not shares else shares


def series_chart(series: TimeSeries | None) -> Chart | None:
    """Return the first of the `courses` for a live view: the field with its errors, over its largest particles."""
    if series is None:
        return None
    (title, unit, values, errors, _), (times, label) = courses(series)[0], time_axis(series)
    field, shown = values[:, 0], 1 + largest(series.regions.area_px, _LIVE_REGIONS)
    bars = np.column_stack([field - errors[:, 0], field + errors[:, 0], field * np.nan]).ravel()
    curves = [Curve(times, values[:, region], OTHER, "faint") for region in shown]
    curves += [Curve(times.repeat(3), bars), Curve(times, field), Curve(times, field, style="dots")]
    return Chart(title, unit, curves, hint="dots: the field" + "  ·  grey: particles" * bool(len(shown)), x_label=label)


def time_axis(series: TimeSeries) -> tuple[Floats, str]:
    """Return each stack's time in a fitting unit, or its number if a time is unknown, and the label of that axis."""
    if not np.isfinite(series.time_s).all():
        return np.arange(1.0, len(series.stacks) + 1), "stack"
    span_s = np.ptp(series.time_s)
    unit, size_s = ("h", 3600) if span_s > 3 * 3600 else ("min", 60) if span_s > 180 else ("s", 1)
    return series.time_s / size_s, f"time ({unit})"


def largest(area_px: Ints, count: int) -> Ints:
    """Return the indices of the largest regions, in their own order."""
    return np.sort(np.argsort(-area_px, kind="stable")[:count])

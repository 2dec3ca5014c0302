"""Follow the field and its particles through a time series of stacks."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from ..data import Array, Floats, InputError, Snapshot
from ..registration import DriftTracker
from ._fit import PhaseModel
from .particles import find_particles, material
from .regions import Regions, field_shape, whole_field
from .table import Measurement, Phases, Shares, _with_phases, measure

_SAME_PITCH = 0.01


@dataclass(frozen=True, eq=False)
class TimeSeries:
    """The same regions, measured in each stack. The first region is the field, with the label 0.

    Attributes
    ----------
    sources : tuple of str
        What each stack is called, such as its uid.
    time_s : (stack,) array
        From the start of the first stack to the start of each; NaN where that is not known.
    drift_px : (stack, 2) array
        Where the specimen lies, along (y, x), relative to the first stack.
    regions : Regions
        In the first stack, without the field.
    stacks : tuple of Measurement
        Without their spectra and fits, so that a long series stays small.
    """

    sources: tuple[str, ...]
    time_s: Floats
    drift_px: Floats
    regions: Regions
    stacks: tuple[Measurement, ...]

    @property
    def edge_ev(self) -> tuple[Floats, Floats]:
        """The (stack, region) edge positions, and their errors."""
        edges = [stack.edges for stack in self.stacks]
        return np.array([one.edge_ev for one in edges]), np.array([one.edge_error_ev for one in edges])

    @property
    def composition(self) -> dict[str, Shares]:
        """The (stack, region) shares of each phase that any stack holds, under one name throughout."""
        unknown = np.full((3, len(self.regions) + 1), np.nan)
        return {
            name: Shares(*np.stack([_share(s.phases, members) if s.phases else unknown for s in self.stacks], axis=1))
            for name, members in _curves([stack.phases for stack in self.stacks if stack.phases]).items()
        }

    def columns(self) -> dict[str, Array]:
        """Return the table, with a row for each region of each stack, as ``pandas.DataFrame`` takes it."""
        composition, count = self.composition, len(self.regions) + 1
        tables = [
            stack.columns({name: Shares(*(part[n] for part in shares)) for name, shares in composition.items()})
            for n, stack in enumerate(self.stacks)
        ]
        first = {"stack": np.arange(1, len(tables) + 1), "time_s": self.time_s}
        last = {"drift_y_px": self.drift_px[:, 0], "drift_x_px": self.drift_px[:, 1], "source": np.array(self.sources)}
        return {
            **{name: values.repeat(count) for name, values in first.items()},
            **{name: np.concatenate([table[name] for table in tables]) for name in tables[0]},
            **{name: values.repeat(count) for name, values in last.items()},
        }


class SeriesTracker:
    """Registers each stack to those before it, and measures it. It keeps no stack.

    The regions of a stack are also fitted to the phases of the stacks before and after it. A phase that is coming or
    going may be too little for the whole field to show, and still be much of one particle.

    Parameters
    ----------
    find : callable
        Gives the regions of the first stack: by default its particles.
    align : bool
        Whether the regions follow the specimen's drift from stack to stack.
    """

    def __init__(self, find: Callable[[Snapshot], Regions] = find_particles, align: bool = True) -> None:
        self._find, self._tracker = find, DriftTracker() if align else None
        self._series: TimeSeries | None = None
        self._regions: Regions | None = None
        self._first_s = np.nan
        self._last: tuple[Measurement, PhaseModel, PhaseModel] | None = None  # with its own model, and the one used

    def add(self, snapshot: Snapshot, started_at: float | None = None, source: str = "") -> TimeSeries:
        """Take the next stack, which began at a time in seconds, and return the series so far."""
        time_s, shape = np.nan if started_at is None else started_at, field_shape(snapshot)
        if self._series is None or self._regions is None:
            self._first_s, found = time_s, self._find(snapshot)
            self._regions = _with_field(whole_field(snapshot), found)
            self._series = TimeSeries((), np.empty(0), np.empty((0, 2)), found, ())
        series, number = self._series, len(self._series.stacks)
        pitch = series.stacks[0].pixel_um if series.stacks else snapshot.pixel_um
        is_scaled = pitch and snapshot.pixel_um and not np.allclose(pitch, snapshot.pixel_um, _SAME_PITCH, 0)
        if shape != series.regions.shape or is_scaled:
            raise InputError(
                f"{source or f'stack {number + 1}'} has {_grid(shape, snapshot.pixel_um)}, but the first stack has "
                f"{_grid(series.regions.shape, pitch)}; give stacks of one field"
            )
        drift = 0 - np.array(self._tracker.locate(number, material(snapshot)) if self._tracker else (0.0, 0.0))
        made = replace(measure(snapshot, self._regions.moved(drift.tolist())), pixel_um=pitch)
        stacks, own = list(series.stacks), PhaseModel.of(snapshot.lcf) if snapshot.lcf else None
        used = own
        if own and self._last:
            last, last_own, last_used = self._last
            stacks[-1] = _without_spectra(_with_phases(last, last_used.beside(own)))
            made = _with_phases(made, used := own.beside(last_own))
        self._last = (made, own, used) if own and used else None
        self._series = TimeSeries(
            (*series.sources, source),
            np.append(series.time_s, time_s - self._first_s),
            np.vstack([series.drift_px, drift]),
            series.regions,
            (*stacks, _without_spectra(made)),
        )
        return self._series


def _without_spectra(made: Measurement) -> Measurement:
    none = np.empty((0, len(made.label)))
    return replace(made, energy_ev=np.empty(0), spectra=none, spectra_error=none, fits=none)


def _grid(shape: tuple[int, int], pixel_um: tuple[float, float] | None) -> str:
    return f"{shape[0]} by {shape[1]} pixels" + (f" of {pixel_um[0]:g} by {pixel_um[1]:g} um" if pixel_um else "")


def _with_field(field: Regions, parts: Regions) -> Regions:
    label, pixels = np.append(field.label, parts.label), np.append(field.pixels, parts.pixels)
    return Regions(field.shape, label, field.names + parts.names, pixels, np.append(field.owner, parts.owner + 1))


def _curves(stacks: Sequence[Phases]) -> dict[str, set[str]]:
    """Return the phases of each curve, by its name. Two share one if most stacks that hold either say they are one."""
    groups = [
        [(frozenset(np.array(one.names)[one.group == n].tolist()), one.labels[n]) for n in set(one.group[one.present])]
        for one in stacks
    ]
    held = [set().union(*(members for members, _ in stack)) for stack in groups]
    present = {name for one in stacks for name, is_there in zip(one.names, one.present, strict=True) if is_there}
    order = list(dict.fromkeys(name for one in stacks for name in one.names))
    together = Counter(pair for stack in groups for members, _ in stack for pair in combinations(sorted(members), 2))
    curve_of = {name: frozenset([name]) for name in order}
    for pair, count in together.items():
        if 2 * count > sum(not names.isdisjoint(pair) for names in held):
            joined = curve_of[pair[0]] | curve_of[pair[1]]
            curve_of |= dict.fromkeys(joined, joined)
    labels = dict(group for stack in reversed(groups) for group in stack)
    return {
        labels.get(members) or " or ".join(sorted(members, key=order.index)): set(members)
        for members in (curve_of[name] for name in order if name in present)
    }


def _share(phases: Phases, members: set[str]) -> Floats:
    """Return the summed (region,) share of some phases in one stack, with its error and its noise, as rows."""
    inside, (share, error, noise) = np.isin(phases.names, list(members)), phases.shares
    spread = np.zeros((2, share.shape[1])) * share[0]
    for leader in np.unique(phases.group[inside]):
        group = phases.group == leader
        # This stack cannot say how its group divides between the curve and another phase.
        divided = share[group].sum(axis=0) / 2 * (not inside[group].all())
        spread += [error[leader] ** 2 + divided**2, noise[leader] ** 2]
    return np.vstack([share[inside].sum(axis=0), np.sqrt(spread)])

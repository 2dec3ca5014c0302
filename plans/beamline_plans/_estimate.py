"""A dry run: what a scan would take, with nothing moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from numpy.typing import ArrayLike

from ._loop.frames import Chosen, as_energies
from ._setup import Beamline
from .imaging.shot import survey_grid
from .metadata import Pace


@dataclass(frozen=True)
class DryRun:
    """A scan whose limits were checked, beside the full scan that it replaces.

    Attributes
    ----------
    energy_ev : tuple of float
        Of the full images. An adaptive or survey scan may choose others, or fewer.
    n_full : int
        The number of energies in the full scan.
    time_s, full_time_s : float
        With overheads, from the first energy on, and without retakes. NaN if the image is the user's own plan,
        and neither `Fields` nor `Timing` says how long that takes.
    dose : float
        The pixel readings taken, as a share of the full scan's.
    pace : Pace
        Put its `to_start()` in the plan's `md`, and the first estimate of the time left includes the overheads.
    """

    energy_ev: tuple[float, ...]
    n_full: int
    time_s: float
    full_time_s: float
    dose: float
    pace: Pace

    @property
    def saved_s(self) -> float:
        """The time saved over the full scan."""
        return self.full_time_s - self.time_s


def dry_run(
    beamline: Beamline, energies: Chosen | ArrayLike, *, candidates_ev: ArrayLike | None = None, survey: bool = False
) -> DryRun:
    """Check a scan's limits and work out its cost. Nothing moves.

    Parameters
    ----------
    beamline : Beamline
    energies : Selection or (energy,) array
        Of the full images, in eV; for an adaptive or survey scan, the fallback list.
    candidates_ev : (energy,) array, optional
        The full scan. By default the selection's candidates, else the beamline's, else `energies`.
    survey : bool
        Whether a survey at every candidate comes first.
    """
    energy_ev = as_energies(energies)
    if candidates_ev is None:
        own = energies.to_json()["candidates_ev"] if isinstance(energies, Chosen) else None
        candidates_ev = own or beamline.candidates_ev or energy_ev
    full_ev = sorted(as_energies(candidates_ev))
    fields = beamline.setup.describe(beamline.detectors)
    region = survey_grid(beamline.setup.stub, fields) if survey else None
    surveyed_ev = full_ev if survey else []
    beamline.setup.check_limits(beamline.mono, [*surveyed_ev, *energy_ev])

    setup, timing, path_ev = beamline.setup, beamline.timing, [*surveyed_ev, *energy_ev]
    moves_s, frame_s = _moves_s(beamline, path_ev), setup.frame_s(fields, timing, None)
    time_s = moves_s + len(energy_ev) * frame_s
    dose = len(energy_ev) / len(full_ev)
    if region and fields.shape:
        time_s += len(full_ev) * setup.frame_s(fields, timing, region)
        dose += prod(map(len, region)) / prod(fields.shape)
    full_time_s = _moves_s(beamline, full_ev) + len(full_ev) * frame_s
    pace = setup.pace(fields, timing, region, moves_s / len(path_ev))
    return DryRun(tuple(energy_ev), len(full_ev), time_s, full_time_s, dose, pace)


def _moves_s(beamline: Beamline, energy_ev: Sequence[float]) -> float:
    setup, timing = beamline.setup, beamline.timing
    total_s = timing.shutter_s if setup.shutter else 0.0  # A scan begins by closing it.
    for here, there in pairwise([energy_ev[0], *energy_ev]):
        for start, stop in pairwise([here, *setup.stops_ev(here, there)]):
            total_s += abs(stop - start) / timing.mono_ev_per_s + timing.mono_settle_s
        if (plate := setup.zone_plate) is not None:
            total_s += timing.stage_s(plate.position_at(there) - plate.position_at(here))
    return total_s

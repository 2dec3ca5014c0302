"""The plan for several regions. No postponed annotations: the queue server could not read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isclose
from typing import Any
from uuid import uuid4

import bluesky.plan_stubs as bps
import bluesky.preprocessors as bpp
from bluesky.protocols import Readable
from bluesky.utils import Msg, MsgGenerator, plan, root_ancestor
from numpy.typing import ArrayLike

from beamline_analysis.data import InputError, Request, Signal

from ._loop.acquisition import Acquisition
from ._loop.frames import Chosen, as_energies, check_resumable, describe_stack, with_signal
from ._loop.retakes import Retakes
from ._setup import Setup
from ._steps.moves import check_limits, move, name_of
from .imaging.shot import ImageStub, Shot
from .metadata import SAME_ENERGY, Progress, StackMetadata

Place = Mapping[Any, float] | ImageStub


@plan
def region_stacks(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    energies: Chosen | ArrayLike,
    regions: Mapping[str, Place],
    *,
    resume: Sequence[Progress] = (),
    signal: Signal | None = None,
    setup: Setup | None = None,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[dict[str, str]]:
    """Image several regions in turn at each energy, so that the energy moves once for all. Return their uids by name.

    Each region is its own run, stack and result.

    Parameters
    ----------
    regions : mapping
        By name, either the positions to move the stage to, as ``{motor: position}``, or an image stub of its own.
    resume : sequence of Progress
        To finish an interrupted scan: that of each region's run. Give the other arguments as before.
    detectors, mono, energies, signal, setup, md
        As for `energy_stack`.

    Examples
    --------
    ``RE(region_stacks([detector], mono, selection, {"rim": {sx: 0.1, sy: 2.0}, "core": {sx: 0.4, sy: 2.2}}))``
    """
    setup, energies_ev = with_signal(setup, signal), as_energies(energies)
    selection = energies.to_json() if isinstance(energies, Chosen) else None
    _check(regions)
    earlier = {(progress.stack.region or {}).get("name"): progress for progress in resume}
    if resume and set(earlier) != set(regions):
        raise InputError(f"resume has runs of {list(earlier)}; give one for each of {list(regions)}")
    group, energy, visits = str(uuid4()), _Energy(), {}
    for name, place in regions.items():
        positions = {} if isinstance(place, ImageStub) else place
        own = replace(setup, image=place) if isinstance(place, ImageStub) else setup
        own = replace(own, before_image=[partial(_go_to, positions), *own.before_image, _begin_files])
        own.check_limits(mono, energies_ev)
        for motor, position in positions.items():
            check_limits(motor, [position], f"the region {name!r}")
        about = {"name": name, "group": group, "position": _position(place)}
        stack = replace(describe_stack(detectors, own, energies_ev, selection), region=about)
        if resume:
            stack = _resumed(earlier[name], stack)
        visits[name] = _Visit(detectors, mono, own, stack, energy)
    retakes = {name: Retakes(visit) for name, visit in visits.items()}

    def loop() -> MsgGenerator[None]:
        for number, energy_ev in enumerate(energies_ev):
            for name, visit in visits.items():
                retakes[name].note(number, Request(energy_ev))
                if not (resume and number in earlier[name].frames):
                    yield from bpp.set_run_key_wrapper(visit.frame(number, energy_ev), visit.stack.stack_id)
        for name, visit in visits.items():
            yield from bpp.set_run_key_wrapper(retakes[name].mend(), visit.stack.stack_id)

    arguments = {"detectors": list(map(name_of, detectors)), "mono": name_of(mono), "energies": energies_ev}
    start = {"plan_name": "region_stacks", "plan_args": {**arguments, "regions": list(regions)}, **(md or {})}
    uids: dict[str, str] = {}

    def opened(names: list[str]) -> MsgGenerator[None]:
        visit, inside = visits[names[0]], partial(opened, names[1:]) if names[1:] else loop
        uids[names[0]] = yield from bpp.set_run_key_wrapper(visit.run(inside, start), visit.stack.stack_id)

    yield from _staged_once(opened(list(regions)))
    return {name: uids[name] for name in regions}


@dataclass
class _Energy:
    """Where the last move of the energy went, and how things stood after it."""

    requested_ev: float = 0.0
    readback_ev: float = 0.0
    n_pauses: int = 0


class _Visit(Acquisition):
    """A region's run, which leaves the energy alone if the region before it has set it."""

    def __init__(
        self, detectors: Sequence[Readable[Any]], mono: Any, setup: Setup, stack: StackMetadata, energy: _Energy
    ) -> None:
        super().__init__(detectors, mono, setup, stack)
        self._shared = energy

    def _move_energy(self, energy_ev: float) -> MsgGenerator[None]:
        last, n_pauses = self._shared, self.interruptions.count
        # A hook, or the user during a pause, may have moved the optics.
        is_there = (last.requested_ev, last.n_pauses) == (energy_ev, n_pauses)
        if not (is_there and isclose((yield from self._read_energy(energy_ev)), last.readback_ev, rel_tol=SAME_ENERGY)):
            yield from super()._move_energy(energy_ev)
            last.readback_ev = yield from self._read_energy(energy_ev)
            last.requested_ev, last.n_pauses = energy_ev, n_pauses


def _check(regions: Mapping[str, Place]) -> None:
    if not isinstance(regions, Mapping) or not regions or not all(isinstance(name, str) and name for name in regions):
        raise InputError(f"regions is {regions!r:.60}; give one or more by name, as {{'rim': {{motor: position}}}}")
    for name, place in regions.items():
        if not isinstance(place, Mapping | ImageStub):
            raise InputError(f"the region {name!r} is {place!r:.60}; give {{motor: position}}, or an image stub")
    # A motor that a region does not name would stay where the region before it left it.
    if len({frozenset(() if isinstance(place, ImageStub) else place) for place in regions.values()}) > 1:
        raise InputError("the regions name different motors; give each a position for the same motors")


def _position(place: Place) -> dict[str, list[float]]:
    """Return, by motor, where a region puts it or between which positions it scans."""
    spans = place.motors() if isinstance(place, ImageStub) else {motor: [at] for motor, at in place.items()}
    return {name_of(motor): list(map(float, span)) for motor, span in spans.items()}


def _resumed(progress: Progress, new: StackMetadata) -> StackMetadata:
    old = progress.stack
    assert old.region is not None
    assert new.region is not None
    check_resumable(progress, replace(new, region={**new.region, "group": old.region["group"]}))
    return replace(old, resumes=progress.uid)


def _go_to(positions: Mapping[Any, float], shot: Shot) -> MsgGenerator[None]:
    for motor, position in positions.items():
        yield from move(motor, position, shot.timeout_s)


def _begin_files(shot: Shot) -> MsgGenerator[None]:
    """Have each staged detector that writes a file begin a new one, since a file belongs to one run."""
    for detector in shot.detectors:
        if hasattr(detector, "collect_asset_docs"):
            yield from bps.unstage(root_ancestor(detector), wait=True)


def _staged_once(runs: MsgGenerator[None]) -> MsgGenerator[None]:
    """Let every run stage and unstage the detectors that they share, which would refuse to be staged twice."""
    staged: set[Any] = set()

    def unless_done(message: Msg) -> Msg:
        if message.command in ("stage", "unstage"):
            if (message.command == "stage") == (message.obj in staged):
                return Msg("null")
            staged.symmetric_difference_update([message.obj])
        return message

    yield from bpp.msg_mutator(runs, unless_done)

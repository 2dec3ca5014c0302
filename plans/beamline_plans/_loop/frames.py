"""What all the plans share: the description of a stack, and the one loop over its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable
from uuid import uuid4

import numpy as np
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator
from numpy.typing import ArrayLike

from beamline_analysis.data import Advisor, Floats, InputError, Request, Signal

from .. import metadata as keys
from .._setup import Setup
from .._steps.moves import name_of
from ..imaging.shot import Fields, Timing, survey_grid
from ..sums import name_images
from .acquisition import Acquisition
from .advice import Choice, decide, spread
from .retakes import Retakes

ADVICE_TIMEOUT_S = 60.0
_N_FIRST = 4  # A pre-edge and a post-edge energy, and two between, before there is anything to advise on.
MAX_ENERGIES = 100_000


@runtime_checkable
class Chosen(Protocol):
    """A selection of energies, such as `select_energies` returns."""

    @property
    def energy_ev(self) -> Floats:
        """The energies."""

    def to_json(self) -> dict[str, Any]:
        """Return how they were chosen."""


def as_energies(energies: Chosen | ArrayLike) -> list[float]:
    """Return a selection's or a list's energies as plain floats, or raise InputError."""
    try:
        values = np.asarray(energies.energy_ev if isinstance(energies, Chosen) else energies, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"the energies are {energies!r:.60}; give a selection, or a list of numbers in eV") from None
    if values.ndim != 1 or not 1 <= values.size <= MAX_ENERGIES:
        raise InputError(f"the energies have shape {values.shape}; give a list of 1 to {MAX_ENERGIES}, in eV")
    if not (sound := np.isfinite(values) & (values > 0)).all():
        raise InputError(f"one of the energies is {values[~sound][0]:g}; give positive numbers, in eV")
    return list(values.tolist())


def with_signal(setup: Setup | None, signal: Signal | None) -> Setup:
    """Return the set-up with a plan's `signal` argument in its fields."""
    setup = setup or Setup()
    return replace(setup, fields=replace(setup.fields, signal=signal or setup.fields.signal))


def describe_stack(
    detectors: Sequence[Readable[Any]], setup: Setup, energies_ev: list[float], selection: dict[str, Any] | None
) -> keys.StackMetadata:
    if not isinstance(detectors, Sequence) or not (detectors or setup.stub.stages_detectors):
        raise InputError(f"detectors is {name_of(detectors)}; give a list of one or more, such as [camera]")
    fields = setup.describe(detectors)
    given = dict(vars(fields))
    named = name_images(*map(given.pop, ("image_key", "channel_keys", "bins", "channel_bins", "dead_time_key")))
    plain = {
        **named._asdict(),
        "shape": fields.shape and tuple(map(int, fields.shape)),
        "pixel_um": fields.pixel_um and tuple(map(float, fields.pixel_um)),
        "origin_um": fields.origin_um and tuple(map(float, fields.origin_um)),
        "dwell_s": fields.dwell_s and float(fields.dwell_s),
    }
    return keys.StackMetadata(str(uuid4()), energies_ev=energies_ev, selection=selection, **{**given, **plain})


def check_resumable(progress: keys.Progress, new: keys.StackMetadata) -> None:
    """Refuse to go on with a stack whose images would now be of something else."""
    old = progress.stack
    if old.region and not new.region:
        raise InputError(f"run {progress.uid} is one of several regions; resume them with region_stacks(resume=...)")
    same = ("image_key", "i0_key", "channel_keys", "sums", "shape", "pixel_um", "dwell_s", "energies_ev", "region")
    for name in (*same, "origin_um") if old.origin_um else same:  # Older runs did not record it.
        if (now := getattr(new, name)) != (before := getattr(old, name)):
            raise InputError(f"run {progress.uid} had {name} {before}, not {now}; resume it with the same set-up")


def run_stack(
    name: str,
    run: Acquisition,
    md: Mapping[str, Any] | None,
    advisor: Advisor | None = None,
    timeout_s: float = ADVICE_TIMEOUT_S,
    progress: keys.Progress | None = None,
) -> MsgGenerator[str]:
    """Check everything, then run the one loop: the requests that are known beforehand, and then the advised ones."""
    stack, setup = run.stack, run.setup
    progress = progress or keys.Progress("", stack)
    planned_ev, fields = stack.energies_ev, setup.describe(run.detectors)
    candidates_ev = [] if stack.strategy == "fixed" else list((stack.selection or {})["candidates_ev"])
    opening = _opening(stack, candidates_ev, setup, fields)
    setup.check_limits(run.mono, [*planned_ev, *candidates_ev])
    # The budget counts every frame but the partial ones of the opening.
    budget = len(planned_ev) + sum(request.region is not None for request in opening)
    whole_ev, partial_ev = dict(progress.frames), dict(progress.partial_frames)
    retakes = Retakes(run)

    def take(request: Request, number: int | None = None) -> MsgGenerator[None]:
        taken_ev = whole_ev if request.region is None else partial_ev
        if (number := _first_free(taken_ev) if number is None else number) not in taken_ev:
            yield from run.frame(number, request.energy_ev, request.region)
            taken_ev[number] = request.energy_ev
            retakes.note(number, request)

    def loop() -> MsgGenerator[None]:
        for number, earlier in (*enumerate(opening), *((n, Request(ev)) for n, ev in whole_ev.items())):
            retakes.note(number, earlier)  # a resumed run may retake the frames of the runs before it
        for number, known in enumerate(opening):
            yield from take(known, number)
        yield from retakes.mend()
        while (left := budget - len(whole_ev) - len(partial_ev)) > 0:
            assert advisor is not None
            choice = Choice(candidates_ev, planned_ev, list(whole_ev.values()), left, setup.stub.takes_regions)
            request, reason = yield from decide(advisor, choice, timeout_s)
            decision = {keys.DECISION_EV: request.energy_ev if request else 0.0, keys.DECISION_REASON: str(reason)}
            yield from run.events.emit(keys.DECISION_STREAM, {keys.FRAME_NUMBER: _first_free(whole_ev), **decision})
            if request is None:
                return
            # A plan does not set its detectors, so a longer dwell is several exposures, which the analysis averages.
            exposures = round(request.dwell_s / fields.dwell_s) if request.dwell_s and fields.dwell_s else 1
            for _ in range(min(max(exposures, 1), left)):
                yield from take(request)
            yield from retakes.mend()

    arguments = {
        "detectors": [name_of(detector) for detector in run.detectors],
        "mono": name_of(run.mono),
        "energies": planned_ev,
        "image": type(setup.stub).__name__,
    }
    pace = setup.pace(fields, Timing(), opening[0].region).to_start()
    return (yield from run.run(loop, {"plan_name": name, "plan_args": arguments, **pace, **(md or {})}))


def _first_free(taken_ev: Mapping[int, float]) -> int:
    """Return the lowest unused frame number. A resumed stack may have gaps, where a frame was lost."""
    return min(set(range(len(taken_ev) + 1)) - set(taken_ev))


def _opening(stack: keys.StackMetadata, candidates_ev: list[float], setup: Setup, fields: Fields) -> list[Request]:
    """Return the requests that need no advice. They are all whole images, or all of one region."""
    if stack.strategy == "survey":
        region = survey_grid(setup.stub, fields)
        return [Request(energy_ev, region) for energy_ev in candidates_ev]
    planned_ev = stack.energies_ev
    first_ev = planned_ev if stack.strategy == "fixed" else spread(planned_ev, min(_N_FIRST, len(planned_ev)))
    return [Request(energy_ev) for energy_ev in first_ev]

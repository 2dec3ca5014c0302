"""What all the plans share: the description of a stack, and the one loop over its frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator

from beamline_analysis.errors import InputError
from beamline_analysis.frames import Signal
from beamline_analysis.snapshot import Advisor

from . import metadata as keys
from .acquisition import Acquisition
from .advice import decide, spread
from .metadata import StackMetadata
from .moves import name_of
from .setup import Setup
from .survey import survey_grid

ADVICE_TIMEOUT_S = 60.0
_N_FIRST = 4  # A pre-edge and a post-edge energy, and two between, before there is anything to advise on.


@dataclass(frozen=True)
class Progress:
    """How far an interrupted stack came.

    Attributes
    ----------
    uid : str
        Its latest run.
    stack : StackMetadata
        From that run's start document.
    frames, survey_frames : mapping of int to float
        The requested energy of each good frame by its number, over all the stack's runs.
    """

    uid: str
    stack: StackMetadata
    frames: Mapping[int, float] = field(default_factory=dict)
    survey_frames: Mapping[int, float] = field(default_factory=dict)


def with_signal(setup: Setup | None, signal: Signal | None) -> Setup:
    """Return the set-up with a plan's `signal` argument in its fields."""
    setup = setup or Setup()
    return replace(setup, fields=replace(setup.fields, signal=signal or setup.fields.signal))


def describe_stack(
    detectors: Sequence[Readable[Any]], setup: Setup, energies_ev: list[float], selection: dict[str, Any] | None
) -> StackMetadata:
    """Return the description of a new stack, in plain values."""
    if not isinstance(detectors, Sequence) or not (detectors or setup.stub.stages_detectors):
        raise InputError(f"detectors is {name_of(detectors)}; give a list of one or more, such as [camera]")
    fields = setup.describe(detectors)
    plain = {
        "channel_keys": dict(fields.channel_keys or {}),
        "shape": fields.shape and tuple(map(int, fields.shape)),
        "pixel_um": fields.pixel_um and tuple(map(float, fields.pixel_um)),
        "dwell_s": fields.dwell_s and float(fields.dwell_s),
    }
    return StackMetadata(str(uuid4()), energies_ev=energies_ev, selection=selection, **{**vars(fields), **plain})


def scan(
    name: str,
    run: Acquisition,
    md: Mapping[str, Any] | None,
    advisor: Advisor | None = None,
    timeout_s: float = ADVICE_TIMEOUT_S,
    progress: Progress | None = None,
) -> MsgGenerator[str]:
    """Check everything, then run the one loop: the survey, the energies known beforehand, and the advised ones."""
    stack, setup = run.stack, run.setup
    progress = progress or Progress("", stack)
    planned_ev = stack.energies_ev
    candidates_ev = [] if stack.strategy == "fixed" else list((stack.selection or {})["candidates_ev"])
    subgrid = survey_grid(setup.stub, setup.describe(run.detectors)) if stack.strategy == "survey" else None
    first_ev = {"fixed": planned_ev, "adaptive": spread(planned_ev, min(_N_FIRST, len(planned_ev))), "survey": []}
    setup.check_limits(run.mono, [*planned_ev, *candidates_ev])

    def loop() -> MsgGenerator[None]:
        for number, energy_ev in enumerate(candidates_ev if subgrid else []):
            if number not in progress.survey_frames:
                yield from run.frame(number, energy_ev, subgrid)
        taken_ev, known_ev = dict(progress.frames), first_ev[stack.strategy]
        for number in range(len(planned_ev)):
            if number in taken_ev:
                continue
            chosen_ev = known_ev[number] if number < len(known_ev) else (yield from advised(number, taken_ev))
            if chosen_ev is None:
                return
            yield from run.frame(number, chosen_ev)
            taken_ev[number] = chosen_ev

    def advised(number: int, taken_ev: Mapping[int, float]) -> MsgGenerator[float | None]:
        assert advisor is not None
        advice = yield from decide(advisor, candidates_ev, planned_ev, list(taken_ev.values()), timeout_s)
        choice = {keys.DECISION_EV: float(advice.energy_ev or 0.0), keys.DECISION_REASON: str(advice.reason)}
        yield from run.events.emit(keys.DECISION_STREAM, {keys.FRAME_NUMBER: number, **choice})
        return advice.energy_ev

    arguments = {
        "detectors": [name_of(detector) for detector in run.detectors],
        "mono": name_of(run.mono),
        "energies": planned_ev,
        "image": type(setup.stub).__name__,
    }
    return (yield from run.run(loop, {"plan_name": name, "plan_args": arguments, **(md or {})}))

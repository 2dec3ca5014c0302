"""The plans. No postponed annotations here: the queue server could not read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable
from uuid import uuid4

import bluesky.plan_stubs as bps
import numpy as np
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator, plan
from numpy.typing import ArrayLike

from beamline_analysis.arrays import Floats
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
MAX_ENERGIES = 100_000
_N_FIRST = 4  # A pre-edge and a post-edge energy, and two between, before there is anything to advise on.


@runtime_checkable
class Chosen(Protocol):
    """A selection of energies, such as `select_energies` returns."""

    @property
    def energy_ev(self) -> Floats:
        """The energies."""
        ...

    def to_json(self) -> dict[str, Any]:
        """Return how they were chosen."""
        ...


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


@plan
def energy_stack(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    energies: Chosen | ArrayLike,
    *,
    signal: Signal | None = None,
    setup: Setup | None = None,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take one image at each energy, and return the run's uid.

    Parameters
    ----------
    detectors : sequence of Readable
        The first gives the image.
    mono : Movable and Readable
    energies : Selection or (energy,) array
        In eV, in the order to take them. How a selection was made goes in the start document.
    signal : {"transmission", "fluorescence", "absorbance"}, optional
        What the image is, unless the detector or `setup` says.
    setup : Setup, optional
        The image stub, shutter, beam check and hooks. By default one trigger gives the image.
    md : mapping, optional
        For the start document.

    Examples
    --------
    ``RE(energy_stack([detector], mono, select_energies(library), signal="fluorescence", md=live.md))``
    """
    setup = _with_signal(setup, signal)
    selection = energies.to_json() if isinstance(energies, Chosen) else None
    stack = _describe(detectors, setup, as_energies(energies), selection)
    return (yield from _scan("energy_stack", Acquisition(detectors, mono, setup, stack), md))


@plan
def adaptive_stack(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    fallback: Chosen,
    advisor: Advisor,
    *,
    signal: Signal | None = None,
    setup: Setup | None = None,
    advice_timeout_s: float = ADVICE_TIMEOUT_S,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take four energies spread over `fallback`, then let the analysis choose each next one, or stop early.

    Parameters
    ----------
    fallback : Selection
        An `optimal` selection. Its length is the budget and its candidates are the choice. It is followed whenever
        the advisor fails, is late, or names an energy that is not an unmeasured candidate.
    advisor : Advisor
        Such as the `LiveAnalysis` that is subscribed to the RunEngine.
    advice_timeout_s : float
        How long to wait for each answer.
    detectors, mono, signal, setup, md
        As for `energy_stack`.
    """
    setup, made = _with_signal(setup, signal), fallback.to_json()
    selection = {**made, "method": "adaptive", "fallback_method": made["method"]}
    stack = replace(_describe(detectors, setup, sorted(as_energies(fallback)), selection), strategy="adaptive")
    run = Acquisition(detectors, mono, setup, stack)
    return (yield from _scan("adaptive_stack", run, md, advisor, advice_timeout_s))


@plan
def survey_stack(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    candidates_ev: ArrayLike,
    n_energies: int,
    advisor: Advisor,
    *,
    signal: Signal | None = None,
    setup: Setup | None = None,
    advice_timeout_s: float = ADVICE_TIMEOUT_S,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take at most 3% of the pixels at every candidate energy, then full images where the analysis asks.

    It needs a scanning image stub: a camera cannot survey.

    Parameters
    ----------
    candidates_ev : (energy,) array
    n_energies : int
        The most full images to take. Without advice they are spread evenly over the candidates.
    detectors, mono, advisor, signal, setup, advice_timeout_s, md
        As for `adaptive_stack`.
    """
    setup, candidates = _with_signal(setup, signal), sorted(set(as_energies(candidates_ev)))
    if not 1 <= n_energies <= len(candidates):
        raise InputError(f"n_energies is {n_energies}; give a number from 1 to {len(candidates)}, the candidates")
    fallback = spread(candidates, n_energies)
    selection = {"method": "survey", "fallback_method": "uniform", "candidates_ev": candidates, "energy_ev": fallback}
    stack = replace(_describe(detectors, setup, fallback, selection), strategy="survey")
    run = Acquisition(detectors, mono, setup, stack)
    return (yield from _scan("survey_stack", run, md, advisor, advice_timeout_s))


@plan
def resume_stack(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    progress: Progress,
    advisor: Advisor | None = None,
    *,
    setup: Setup | None = None,
    advice_timeout_s: float = ADVICE_TIMEOUT_S,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[str]:
    """Take the frames that an interrupted stack lacks, in a new run of the same stack.

    Parameters
    ----------
    progress : Progress
    advisor : Advisor, optional
        Needed for an adaptive or survey stack. It should have seen the frames already taken.
    detectors, mono, setup, advice_timeout_s, md
        As for `adaptive_stack`. They must give the same images as before.
    """
    old = progress.stack
    setup = setup or Setup()
    new = _describe(detectors, setup, old.energies_ev, old.selection)
    for name in ("image_key", "i0_key", "channel_keys", "shape", "pixel_um", "dwell_s"):
        if (now := getattr(new, name)) != (before := getattr(old, name)):
            raise InputError(f"run {progress.uid} had {name} {before}, not {now}; resume it with the same set-up")
    if old.strategy != "fixed" and advisor is None:
        raise InputError(f"run {progress.uid} chose its energies as it went; give an advisor to resume it")
    run = Acquisition(detectors, mono, setup, replace(old, resumes=progress.uid))
    return (yield from _scan("resume_stack", run, md, advisor, advice_timeout_s, progress))


@plan
def repeated_stacks(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    energies: Chosen | ArrayLike,
    repeats: int,
    *,
    period_s: float = 0.0,
    signal: Signal | None = None,
    setup: Setup | None = None,
    md: Mapping[str, Any] | None = None,
) -> MsgGenerator[list[str]]:
    """Take a time series of stacks, each its own run and result, and return their uids.

    Parameters
    ----------
    repeats : int
    period_s : float
        The time from the start of one stack to the start of the next, unless a stack takes longer.
    detectors, mono, energies, signal, setup, md
        As for `energy_stack`.
    """
    if repeats < 1:
        raise InputError(f"repeats is {repeats}; give 1 or more")
    clock, series_id, uids = (setup or Setup()).clock, str(uuid4()), []
    due = clock.now()
    for index in range(repeats):
        if (early_s := due - clock.now()) > 0:
            yield from clock.sleep(early_s)
        yield from bps.checkpoint()
        due = clock.now() + period_s
        place = {"series": {"id": series_id, "index": index, "repeats": repeats}, **(md or {})}
        uids.append((yield from energy_stack(detectors, mono, energies, signal=signal, setup=setup, md=place)))
    return uids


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


def _with_signal(setup: Setup | None, signal: Signal | None) -> Setup:
    setup = setup or Setup()
    return replace(setup, fields=replace(setup.fields, signal=signal or setup.fields.signal))


def _describe(
    detectors: Sequence[Readable[Any]], setup: Setup, energies_ev: list[float], selection: dict[str, Any] | None
) -> StackMetadata:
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


def _scan(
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

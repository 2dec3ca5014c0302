"""The plans that take a stack. No postponed annotations: the queue server could not read them."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import uuid4

import bluesky.plan_stubs as bps
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator, plan
from numpy.typing import ArrayLike

from beamline_analysis.data import Advisor, InputError, Signal

from ._loop.acquisition import Acquisition
from ._loop.advice import spread
from ._loop.frames import ADVICE_TIMEOUT_S, Chosen, as_energies, check_resumable, describe_stack, run_stack, with_signal
from ._setup import Setup
from .metadata import SERIES_TIME_KEY, Progress, Series, StackMetadata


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
    setup = with_signal(setup, signal)
    selection = energies.to_json() if isinstance(energies, Chosen) else None
    stack = describe_stack(detectors, setup, as_energies(energies), selection)
    return (yield from run_stack("energy_stack", Acquisition(detectors, mono, setup, stack), md))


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
    setup = with_signal(setup, signal)
    selection = energies.to_json() if isinstance(energies, Chosen) else None
    stack = describe_stack(detectors, setup, as_energies(energies), selection)
    series = Series(str(uuid4()), 0, int(repeats), float(period_s))
    now = setup.clock.now()
    return (yield from _series(detectors, mono, setup, stack, series, now, md, time.time() - now))


def _series(
    detectors: Sequence[Readable[Any]],
    mono: Any,
    setup: Setup,
    stack: StackMetadata,
    first: Series,
    due: float,
    md: Mapping[str, Any] | None,
    origin: float,
) -> MsgGenerator[list[str]]:
    """Take new stacks like `stack`, from this place in a series to its end. The first is `due` on the clock.

    The clock's zero is at the Unix time `origin`.
    """
    clock, uids = setup.clock, []
    for index in range(first.index, first.repeats):
        if (early_s := due - clock.now()) > 0:
            yield from clock.sleep(early_s)
        yield from bps.checkpoint()
        due = clock.now() + first.period_s
        run = Acquisition(detectors, mono, setup, replace(stack, stack_id=str(uuid4()), resumes=None))
        place = {**replace(first, index=index).to_start(), SERIES_TIME_KEY: origin + clock.now()}
        uids.append((yield from run_stack("energy_stack", run, {**place, **(md or {})})))
    return uids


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
    setup, made = with_signal(setup, signal), fallback.to_json()
    selection = {**made, "method": "adaptive", "fallback_method": made["method"]}
    stack = replace(describe_stack(detectors, setup, sorted(as_energies(fallback)), selection), strategy="adaptive")
    run = Acquisition(detectors, mono, setup, stack)
    return (yield from run_stack("adaptive_stack", run, md, advisor, advice_timeout_s))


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
    setup, candidates = with_signal(setup, signal), sorted(set(as_energies(candidates_ev)))
    if not 1 <= n_energies <= len(candidates):
        raise InputError(f"n_energies is {n_energies}; give a number from 1 to {len(candidates)}, the candidates")
    fallback = spread(candidates, n_energies)
    selection = {"method": "survey", "fallback_method": "uniform", "candidates_ev": candidates, "energy_ev": fallback}
    stack = replace(describe_stack(detectors, setup, fallback, selection), strategy="survey")
    run = Acquisition(detectors, mono, setup, stack)
    return (yield from run_stack("survey_stack", run, md, advisor, advice_timeout_s))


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
    """Take the frames that an interrupted stack lacks, in a new run of the same stack, and return the last uid.

    If the stack is one of a time series, the later stacks follow.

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
    new = describe_stack(detectors, setup, old.energies_ev, old.selection)
    check_resumable(progress, new)
    if old.strategy != "fixed" and advisor is None:
        raise InputError(f"run {progress.uid} chose its energies as it went; give an advisor to resume it")
    run = Acquisition(detectors, mono, setup, replace(old, resumes=progress.uid))
    if (series := progress.series) is None:
        return (yield from run_stack("resume_stack", run, md, advisor, advice_timeout_s, progress))
    uid, due = progress.uid, setup.clock.now() + series.period_s - max(time.time() - progress.began, 0)
    origin = time.time() + progress.ahead_s - setup.clock.now()
    if len(progress.frames) < len(old.energies_ev):
        uid = yield from run_stack("resume_stack", run, {**series.to_start(), **(md or {})}, progress=progress)
    following = replace(series, index=series.index + 1)
    later = yield from _series(detectors, mono, setup, old, following, due, md, origin)
    return later[-1] if later else uid

"""Plans that ask for their energies. No postponed annotations: the queue server could not read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator, plan
from numpy.typing import ArrayLike

from beamline_analysis.data import Advisor, InputError, Signal

from ._loop.acquisition import Acquisition
from ._loop.advice import spread
from ._loop.frames import ADVICE_TIMEOUT_S, describe_stack, run_stack, with_signal
from ._setup import Setup
from ._steps.energies import Chosen, as_energies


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

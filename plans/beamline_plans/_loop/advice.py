"""Asking the analysis for the next request, and carrying on without it."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

import bluesky.plan_stubs as bps
import numpy as np
from bluesky.utils import MsgGenerator

from beamline_analysis.data import Advice, Advisor, Request

_SAME_EV = 1e-3


def ask[T](question: Callable[[], Future[T]], timeout_s: float) -> MsgGenerator[T | str]:
    """Wait for a worker's answer without blocking the RunEngine. Return it, or the reason that there is none."""
    try:
        future = question()
    except Exception as error:  # noqa: BLE001 - analysis never harms acquisition
        return f"failed ({error})"
    deadline = monotonic() + timeout_s
    while not future.done() and (left_s := deadline - monotonic()) > 0:  # A pause ends the wait early.
        yield from bps.wait_for([lambda: _until_done(future, left_s)])
    if not future.done():
        return f"gave no answer in {timeout_s:g} s"
    if future.cancelled() or future.exception() is not None:
        return "was stopped" if future.cancelled() else f"failed ({future.exception()})"
    return future.result()


async def _until_done[T](future: Future[T], timeout_s: float) -> None:
    # Not wrap_future, through which a pause would cancel the worker's future.
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: Future[T]) -> None:
        with suppress(RuntimeError):  # The answer came after the loop was closed.
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    with suppress(TimeoutError):
        await asyncio.wait_for(done.wait(), timeout_s)


def spread(energies_ev: Sequence[float], n: int) -> list[float]:
    """Return `n` of the rising energies, evenly by place, with the lowest and the highest among them."""
    return [energies_ev[index] for index in np.linspace(0, len(energies_ev) - 1, n).round().astype(int)]


class Choice(NamedTuple):
    candidates_ev: Sequence[float]
    fallback_ev: Sequence[float]
    taken_ev: Sequence[float]
    remaining: int
    takes_regions: bool


def decide(advisor: Advisor, choice: Choice, timeout_s: float) -> MsgGenerator[Advice]:
    """Return the advisor's next request if it is sound and in time, and otherwise one from the fallback list."""
    open_ev = [energy for energy in choice.candidates_ev if _distance(energy, choice.taken_ev) > _SAME_EV]
    if not open_ev:
        return Advice(None, "every candidate has been measured")
    answer = yield from ask(lambda: advisor.advise(open_ev, choice.remaining), timeout_s)
    if not isinstance(answer, Advice):
        fault = str(answer)
    elif (wanted := answer.request) is None:
        if choice.taken_ev:
            return answer
        fault = "wanted no image at all"
    elif wanted.region is not None and not choice.takes_regions:
        fault = "asked for a region, which this image stub cannot take"
    elif _distance(wanted.energy_ev, open_ev) <= _SAME_EV:
        nearest_ev = float(min(open_ev, key=lambda energy: abs(energy - wanted.energy_ev)))
        return Advice(wanted._replace(energy_ev=nearest_ev), answer.reason)
    else:
        fault = f"named {wanted.energy_ev:g} eV, which is not an unmeasured candidate"
    # Fewer frames may be left than fallback energies, so fill the widest gap first.
    energy_ev = max(choice.fallback_ev, key=lambda energy: _distance(energy, choice.taken_ev))
    return Advice(Request(energy_ev), f"from the fallback list: the analysis {fault}")


def _distance(energy_ev: float, others_ev: Sequence[float]) -> float:
    return min((abs(energy_ev - other) for other in others_ev), default=float("inf"))

"""Plans that know their energies. No postponed annotations: the queue server could not read them."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import bluesky.plan_stubs as bps
from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator, plan
from numpy.typing import ArrayLike

from beamline_analysis.data import InputError, Signal

from ._loop.acquisition import Acquisition
from ._loop.frames import describe_stack, run_stack, with_signal
from ._setup import Setup
from ._steps.energies import Chosen, as_energies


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

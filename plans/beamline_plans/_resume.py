"""The plan that finishes a stack. No postponed annotations: the queue server could not read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bluesky.protocols import Readable
from bluesky.utils import MsgGenerator, plan

from beamline_analysis.data import Advisor, InputError

from ._loop.acquisition import Acquisition
from ._loop.frames import ADVICE_TIMEOUT_S, describe_stack, run_stack
from ._setup import Setup
from .metadata import Progress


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
    new = describe_stack(detectors, setup, old.energies_ev, old.selection)
    for name in ("image_key", "i0_key", "channel_keys", "shape", "pixel_um", "dwell_s"):
        if (now := getattr(new, name)) != (before := getattr(old, name)):
            raise InputError(f"run {progress.uid} had {name} {before}, not {now}; resume it with the same set-up")
    if old.strategy != "fixed" and advisor is None:
        raise InputError(f"run {progress.uid} chose its energies as it went; give an advisor to resume it")
    run = Acquisition(detectors, mono, setup, replace(old, resumes=progress.uid))
    return (yield from run_stack("resume_stack", run, md, advisor, advice_timeout_s, progress))

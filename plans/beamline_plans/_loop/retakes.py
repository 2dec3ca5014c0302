"""Taking again the frames that the analysis finds bad, although the beam was there."""

import logging
from collections import Counter

from bluesky.utils import MsgGenerator

from beamline_analysis.data import FrameKey, Request

from .. import metadata as keys
from ..review import Review
from .acquisition import Acquisition
from .advice import ask

logger = logging.getLogger(__name__)

_TRIES = 2  # for each frame
_TIMEOUT_S = 10.0


class Retakes:
    """Knows how each frame of a run was taken, and how often it has been taken again."""

    def __init__(self, run: Acquisition) -> None:
        self._run, self._review = run, Review(run.stack.stack_id)
        self._requests: dict[FrameKey, Request] = {}
        self._tries: Counter[FrameKey] = Counter()

    def note(self, number: int, request: Request) -> None:
        stream = keys.FRAME_STREAM if request.region is None else keys.PARTIAL_STREAM
        self._requests[FrameKey(self._run.stack.stack_id, stream, number)] = request

    def mend(self) -> MsgGenerator[None]:
        """Retake bad frames until none is left or their tries are spent. With no analysis to ask, do nothing."""
        while (reviewer := self._review.reviewer) is not None:
            if isinstance(bad := (yield from ask(reviewer, _TIMEOUT_S)), str):
                logger.warning("not checking for bad frames: the analysis %s", bad)
                return
            if not (due := [key for key in bad if key in self._requests and self._tries[key] < _TRIES]):
                return
            for key in due:
                self._tries[key] += 1
                energy_ev, region, _ = self._requests[key]
                logger.warning("the image at %g eV is bad; taking it again", energy_ev)
                yield from self._run.frame(key.number, energy_ev, region)

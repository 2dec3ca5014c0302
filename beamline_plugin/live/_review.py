"""Name the bad frames for a running plan. This keeps apart from the fit, so a slow fit does not hold the scan up."""

import logging

from beamline_analysis.data import AnalysisOptions, Frame, FrameKey, Signal

logger = logging.getLogger(__name__)


class FrameReview:
    """Follows the frames of one stack."""

    def __init__(self, options: AnalysisOptions | None) -> None:
        from beamline_analysis.prepare.screening import Screen

        options = options or AnalysisOptions()
        self._screens = Screen(options), Screen(options)  # of whole and of partial frames
        self._signal = options.signal

    def add(self, frame: Frame) -> None:
        self._signal = self._signal or frame.signal
        try:
            self._screens[frame.region is not None].add(frame)
        except Exception:  # the analysis meets the same fault, and tells the user
            logger.debug("The frame at %g eV could not be reviewed", frame.requested_ev, exc_info=True)

    def bad_frames(self, inferred: Signal | None) -> list[FrameKey]:
        return [key for screen in self._screens for key in screen.faults(self._signal or inferred)]

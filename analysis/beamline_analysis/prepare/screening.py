"""Keep bad frames out of an analysis, and say which they were."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data import AnalysisOptions, Caveat, Frame, FrameKey, Signal
from ._bad_frames import Fault, Outline, find_faults
from ._convert import readings, with_dark

_NAMED = 8  # frames in a caveat


class Screen:
    """Judges the frames of one field against each other. It holds an outline of each, and not its images."""

    def __init__(self, options: AnalysisOptions) -> None:
        self._options = options
        self._outlines: dict[FrameKey, Outline] = {}

    def add(self, frame: Frame) -> None:
        """Take a frame; a retake replaces the earlier one."""
        self._outlines[frame.key] = Outline.of(with_dark(frame, self._options.dark), self._options.saturation)

    def faults(self, signal: Signal | None) -> dict[FrameKey, Fault]:
        """Return what is wrong with each bad frame so far. While the `signal` is unknown, only blank ones are found."""
        keys = list(self._outlines)
        found = find_faults(list(self._outlines.values()), signal, self._options.i0 is not None)
        return {keys[index]: fault for index, fault in sorted(found.items())}


class Sieve:
    """Passes on the good frames of a growing stack, and the good lines of those that are part blank.

    Attributes
    ----------
    caveats : tuple of Caveat
        What the latest call left out.
    """

    def __init__(self, options: AnalysisOptions) -> None:
        self.caveats: tuple[Caveat, ...] = ()
        self._saturation, self._screen = options.saturation, Screen(options)
        self._seen: set[Frame] = set()
        self._masked: dict[tuple[Frame, str], Frame] = {}  # kept, since all that is made of a frame is cached by it

    def good(self, frames: Sequence[Frame], signal: Signal | None) -> list[Frame]:
        """Return the frames to analyse, in their order."""
        for frame in frames:
            if frame not in self._seen:
                self._screen.add(frame)
        self._seen, faults = set(frames), self._screen.faults(signal)
        bad = [(frame, faults[frame.key]) for frame in frames if frame.key in faults]
        self.caveats = (_caveat(bad),) if bad else ()
        self._masked = {
            (frame, fault.what): self._masked.get((frame, fault.what)) or self._without(frame, fault)
            for frame, fault in bad
            if fault.lines
        }
        kept = (self._masked.get((f, faults[f.key].what)) if f.key in faults else f for f in frames)
        return [frame for frame in kept if frame is not None]

    def _without(self, frame: Frame, fault: Fault) -> Frame:
        from scipy.ndimage import binary_dilation

        image = readings(replace(frame, dark=None), self._saturation)
        rows, columns = map(binary_dilation, fault.lines or ())  # the signal may have gone in the middle of a line
        image[rows] = image[:, columns] = np.nan
        return replace(frame, data=image)


def _caveat(bad: list[tuple[Frame, Fault]]) -> Caveat:
    named = [f"the frame at {frame.requested_ev:g} eV is {fault.what}" for frame, fault in bad[:_NAMED]]
    more = [f"{len(bad) - _NAMED} more are bad"] * (len(bad) > _NAMED)
    return Caveat("bad-frame", f"Bad readings are left out: {'; '.join(named + more)}.")

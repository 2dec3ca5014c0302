"""Decide what frames need: the kind of signal, shifts, the incident beam and the noise."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from ..data import AnalysisOptions, Array, Box, Caveat, Floats, Frame, FrameKey, InputError, Map, Region, Signal, Stack
from ..registration import DriftTracker, noise_factor, register, shift_image
from ..solver.compiled import map_threads
from ..solver.normal_equations import NoiseLaw
from ._convert import Conversion, absorbance, readings, with_dark
from ._defects import MIN_LEVEL_RATIO, find_defects
from ._thumbnail import Thumbnail
from .incident import IncidentBeam
from .planes import Exposure, LazyImage, Plane
from .screening import Sieve
from .signal_kind import infer_signal

Shift = tuple[float, float]


class Preparation:
    """Makes planes of a stack's frames. They are a cache, which is revised as frames arrive.

    Attributes
    ----------
    signal : {"transmission", "fluorescence", "absorbance"}
    counts_photons : bool
        What the latest frames were taken for, and whether they look like the counts of a photon counter.
    """

    def __init__(self, options: AnalysisOptions, keep: Callable[[Array], Array] = np.asarray) -> None:
        self.signal: Signal = "absorbance"
        self.counts_photons = False
        self._options, self._keep = options, keep
        self._thumbnails: dict[Frame, Thumbnail] = {}
        self._tracker = DriftTracker()
        self._tracked: dict[FrameKey, Frame] = {}
        self._tracked_as: Signal | None = None
        self._planes: dict[tuple[tuple[Exposure, ...], NoiseLaw], Plane] = {}
        self._defects: tuple[int, ...] | None = None
        self._sieve = Sieve(options)
        self._darkened: dict[Frame, Frame] = {}  # kept, since all that is made of a frame is cached by it
        self._crop = options.crop or Box()
        self.incident = IncidentBeam(options)

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        """What the user should know of the latest planes."""
        return *self._sieve.caveats, *self.incident.caveats

    @property
    def notes(self) -> tuple[str, ...]:
        """What was done to make the latest planes."""
        crop, dark = self._options.crop, self._options.dark
        return (
            *([f"Cropped to the rows and columns {crop}."] if crop else ()),
            *([f"{dark:g} dark counts are taken off each reading."] if dark else ()),
            *self.incident.notes,
        )

    @property
    def maps(self) -> dict[str, Map]:
        """The region that gave I0 to the latest planes, if one did, by its path."""
        region = self.incident.region
        return {} if region is None else {"maps/i0_region": Map(region[self._crop.slices], "I0 region", tile=True)}

    def check(self, frame: Frame) -> None:
        """Refuse a frame that lacks what the options need."""
        if (wanted := self._options.align_channel) not in (None, *frame.channels):
            names = ", ".join(frame.channels) or "none"
            raise InputError(f"there is no channel {wanted!r} to align on; the frames have {names}")
        if frame.region is None:
            self._options.check_field(frame.data.shape)

    def planes(self, frames: list[Frame], final: bool, least_drift_px: float = 0.0) -> list[Plane]:
        """Return a plane per requested energy, by rising energy. Those that nothing has changed are reused.

        A stack in which no shift reaches `least_drift_px` is left as it is.
        """
        self.check(frames[0])
        self._darkened = {frame: self._darkened.get(frame) or with_dark(frame, self._options.dark) for frame in frames}
        frames = list(self._darkened.values())
        signal = self.signal = self._signal_of(frames)
        frames = self._sieve.good(frames, signal)
        self._thumbnails = {frame: self._thumbnail(frame) for frame in frames}
        thumbnails = list(self._thumbnails.values())
        _check_dark(self._options.dark, thumbnails, signal, final and frames[0].region is None)
        self.counts_photons = all(small.whole and frame.flat is None for frame, small in self._thumbnails.items())
        shifts = self._shifts(frames, signal, final)
        if np.abs(shifts).max() < least_drift_px:
            shifts = [(0.0, 0.0)] * len(frames)
        conversions = self.incident.conversions(frames, thumbnails, shifts, signal, final)
        law = _noise_law(thumbnails, signal)
        if final or self._defects is None:  # once during a scan, since a change remakes every plane
            self._defects = self._find_defects(frames, shifts, signal)
        repeats = defaultdict(list)
        for frame, thumbnail, shift, conversion in zip(frames, thumbnails, shifts, conversions, strict=True):
            conversion = replace(conversion, saturation=self._options.saturation, defects=self._defects or ())
            gain, variance = _noise(thumbnail, conversion, law) * noise_factor(shift)
            repeats[round(frame.requested_ev, 3)].append(Exposure(frame, conversion, shift, gain, variance))
        recipes = [(tuple(exposures), law) for exposures in repeats.values()]
        self._planes = {recipe: self._planes[recipe] for recipe in recipes if recipe in self._planes}
        missing = [recipe for recipe in recipes if recipe not in self._planes]
        self._planes.update(zip(missing, map_threads(lambda recipe: self._plane(*recipe), missing), strict=True))
        return sorted(self._planes.values(), key=lambda plane: plane.energy_ev)

    def mean_channels(self) -> dict[str, Array]:
        """Return each channel's registered mean over the frames, as of the latest planes."""
        sums: dict[str, Array] = {}
        for exposure in (exposure for exposures, _ in self._planes for exposure in exposures):
            for name, channel in exposure.frame.channels.items():
                image = shift_image(np.asarray(channel, np.float32), exposure.shift_px)[self._crop.slices]
                sums[name] = sums.get(name, 0) + np.array([np.nan_to_num(image), np.isfinite(image)])
        return {name: total / count.clip(1) for name, (total, count) in sums.items()}

    def _thumbnail(self, frame: Frame) -> Thumbnail:
        if frame not in self._thumbnails:
            self._thumbnails[frame] = Thumbnail.of(frame, self._options.saturation)
        return self._thumbnails[frame]

    def _signal_of(self, frames: list[Frame]) -> Signal:
        """Return what the options or the frames say that these hold, or else what their data makes plain."""
        if (named := self._options.signal or frames[0].signal) or frames[0].flat is not None:
            return named or "transmission"
        frames = self._sieve.good(frames, None)
        images = np.array([small.readings / small.own_i0 for small in map(self._thumbnail, frames)])
        return infer_signal(Stack(np.array([frame.energy_ev for frame in frames]), images))

    def _plane(self, exposures: tuple[Exposure, ...], law: NoiseLaw) -> Plane:
        frame = exposures[0].frame
        rows, columns, region = _window(frame, self._crop)
        image = cast(Array, LazyImage(exposures, rows, columns))
        if isinstance(frame.data, np.ndarray):
            image = self._keep(np.asarray(image))
            image.flags.writeable = False
        return Plane.of(exposures, image, law, region)

    def _shifts(self, frames: list[Frame], signal: Signal, final: bool) -> list[Shift]:
        if not self._options.align:
            return [(0.0, 0.0)] * len(frames)
        images = _DriftImages(frames, Conversion(signal, self._options.saturation), self._options.align_channel)
        if final:
            return [(dy, dx) for dy, dx in register(images, np.array([f.energy_ev for f in frames])).tolist()]
        if signal != self._tracked_as:  # the first frames can mislead about what they are
            self._tracker, self._tracked, self._tracked_as = DriftTracker(), {}, signal
        for index, frame in enumerate(frames):
            if self._tracked.get(frame.key) is not frame:
                if frame.key in self._tracked:
                    self._tracker.forget(frame.key)
                self._tracker.locate(frame.key, images[index])
                self._tracked[frame.key] = frame
        shifts = self._tracker.shifts
        return [(float(shifts[frame.key][0]), float(shifts[frame.key][1])) for frame in frames]

    def _find_defects(self, frames: list[Frame], shifts: list[Shift], signal: Signal) -> tuple[int, ...] | None:
        """Search the dimmest and the brightest frame, or return None while a bright grain could look like a defect."""
        levels = np.array([self._thumbnails[frame].level for frame in frames])
        pair = [int(levels.argmin()), int(levels.argmax())]
        moved = np.ptp(np.array(shifts)[pair], axis=0).max() >= 1
        if not (signal == "transmission" or moved or levels.max() > MIN_LEVEL_RATIO * levels.min() > 0):
            return None
        return tuple(find_defects(*(readings(frames[index], self._options.saturation) for index in pair)).tolist())


class _DriftImages(Sequence[Floats]):
    def __init__(self, frames: list[Frame], conversion: Conversion, channel: str | None) -> None:
        self._frames, self._conversion, self._channel = frames, conversion, channel

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, index: Any) -> Any:
        frame = self._frames[index]
        if self._channel is None:
            return absorbance(frame, self._conversion)
        return np.asarray(frame.channels[self._channel], np.float32)


def _window(frame: Frame, crop: Box) -> tuple[range, range, Region | None]:
    """Return the rows and columns of a frame's data that lie in the crop, and where in it those of a partial one do."""
    rows, columns = (range(size) for size in frame.data.shape)
    if frame.region is None:
        return rows[crop.slices[0]], columns[crop.slices[1]], None
    rows, columns = (
        range(*np.searchsorted(lines, [part.start, part.stop or np.inf]))
        for lines, part in zip(frame.region, crop.slices, strict=True)
    )
    if not (rows and columns):
        raise InputError(f"the crop {crop} holds none of the survey's pixels; give a larger one")
    return rows, columns, Region(frame.region.rows[rows] - crop.top, frame.region.columns[columns] - crop.left)


def _check_dark(dark: float | None, thumbnails: list[Thumbnail], signal: Signal, complete: bool) -> None:
    if dark and signal == "absorbance":
        raise InputError("dark counts were given, but the data is absorbance already; leave them out")
    if dark and complete and not any((small.readings > 0).any() for small in thumbnails):
        raise InputError(f"dark is {dark:g}, which no reading passes; give what one pixel reads without the beam")


def _noise_law(thumbnails: list[Thumbnail], signal: Signal) -> NoiseLaw:
    if signal == "transmission":
        return "exponential"
    # Counts stay counts after a dead-time correction, but not once a background is subtracted or they are normalised.
    counts = all(t.whole for t in thumbnails) or max(t.highest for t in thumbnails) >= 10
    return "linear" if signal == "fluorescence" and counts and min(t.lowest for t in thumbnails) >= 0 else "constant"


def _noise(thumbnail: Thumbnail, conversion: Conversion, law: NoiseLaw) -> Floats:
    """Return the gain of the noise law, and the variance of a typical pixel."""
    i0 = conversion.i0 * (thumbnail.typical_i0 if conversion.own_i0 else 1)
    if law == "constant" or not i0 > 0:
        return np.ones(2)
    return np.array([1 / i0, max(thumbnail.bright, 1) / i0**2 if law == "linear" else 1 / thumbnail.typical])

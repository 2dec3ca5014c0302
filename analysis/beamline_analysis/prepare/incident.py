"""The incident beam: from a spectrum, flat frames, a monitor, or an empty region of the image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data import AnalysisOptions, Box, Caveat, Floats, Frame, I0Spectrum, InputError, Mask, Signal
from ..registration import shift_image
from ._convert import Conversion, own_i0, readings
from ._film import Film, find_film, specimen_parts
from ._thumbnail import Thumbnail

_PLATEAU_OD = 0.02  # pixels within this optical density of the brightest areas count as empty
_END_TOLERANCE_EV = 0.5
_SMALL_REGION = 0.02
_MIN_TRANSMISSION = 0.9  # a field that nowhere transmits this much is covered, or its I0 is too high
_SORTING_FRAMES = 32

View = tuple[Thumbnail, tuple[float, float]]  # and its shift


class IncidentBeam:
    """Decides what each frame is divided by, and revises that as frames arrive.

    Attributes
    ----------
    notes : tuple of str
    caveats : tuple of Caveat
        What the user should know of the latest decision.
    region : (y, x) bool array, optional
        The pixels of the registered field that I0 was read from, if it was.
    """

    def __init__(self, options: AnalysisOptions) -> None:
        self.notes: tuple[str, ...] = ()
        self.caveats: tuple[Caveat, ...] = ()
        self.region: Mask | None = None
        self._options, self._spectrum = options, options.i0
        self._box_levels: dict[tuple[Frame, int, int], float] = {}
        self._region: Mask | None = None
        self._revised_at = 0
        self._monitor_scale = 1.0
        self._levels: dict[View, float] = {}
        self._film: Film | None = None
        self._parts: list[Mask] = []
        self._part_levels: dict[View, list[float]] = {}

    def conversions(
        self,
        frames: list[Frame],
        thumbnails: list[Thumbnail],
        shifts: list[tuple[float, float]],
        signal: Signal,
        final: bool,
    ) -> list[Conversion]:
        """Return each frame's conversion."""
        self.notes, self.caveats, self.region = (), (), None
        box = self._options.i0_region
        if signal == "transmission":
            views = list(zip(thumbnails, shifts, strict=True))
            # A survey's few pixels may all miss the box, and its frames then find their own empty region.
            if box and _inside(box, frames[0]).any():
                return self._from_box(box, frames, views, final)
            return self._transmission(frames, views, final)
        if box:
            self.caveats = (Caveat("i0", f"The I0 region is not used, since the data is {signal}, not transmission."),)
        if self._spectrum is None:
            return [Conversion(signal)] * len(frames)
        if signal == "absorbance":
            self.notes = ("The I0 spectrum is not used, since the data is absorbance already.",)
            return [Conversion(signal)] * len(frames)
        self.notes = ("I0 is from the given spectrum.",)
        return [Conversion(signal, own_i0=False, i0=spectrum_at(self._spectrum, f.energy_ev)) for f in frames]

    def _from_box(self, box: Box, frames: list[Frame], views: list[View], final: bool) -> list[Conversion]:
        """Scale each frame, over its own flat image or monitor, so that the box transmits everything."""
        region = self.region = _inside(box, frames[0])
        keys = [(frame, round(dy), round(dx)) for frame, (_, (dy, dx)) in zip(frames, views, strict=True)]
        self._box_levels = {
            key: self._box_levels.get(key) or _level_in(region, *key, self._options.saturation) for key in keys
        }
        levels = np.array([self._box_levels[key] for key in keys])
        self.notes = (f"I0 is from the given rows and columns, {box}.",)
        if lost := np.count_nonzero(np.isnan(levels)):
            if final and lost == len(frames):
                raise InputError(f"the I0 region {box} has no valid reading; choose an empty part of the field")
            message = f"The I0 region is masked or out of view in {lost} frames, which are masked; choose another."
            self.caveats = (Caveat("i0", message),)
        elif final:
            images = [_registered(replace(small, readings=small.readings / small.own_i0), by) for small, by in views]
            emptiest = empty_region(images)
            share = np.quantile(np.nan_to_num(levels / [region_mean(one, emptiest) for one in images], nan=1), 0.1)
            if share < _MIN_TRANSMISSION:
                dim = f"The I0 region transmits as little as {share:.0%} of what the brightest area does."
                self.caveats = (Caveat("i0", f"{dim} Whatever lies in it is missing from every pixel's spectrum."),)
        return [Conversion("transmission", i0=level) for level in levels.tolist()]

    def _transmission(self, frames: list[Frame], views: list[View], final: bool) -> list[Conversion]:
        if self._spectrum is None and all(frame.flat is not None for frame in frames):
            self.notes = ("I0 is from flat frames.",)
            return [Conversion("transmission")] * len(frames)
        # A revision changes every plane, so revisions grow rarer and the mean cost of a frame stays the same.
        if revise := final or self._region is None or len(frames) > 1.5 * self._revised_at:
            self._region = empty_region([_registered(*view) for view in views])
            self._revised_at, self._levels = len(frames), {}
        self._levels = {view: self._levels.get(view) or region_mean(_registered(*view), self._region) for view in views}
        levels = np.array([self._levels[view] for view in views])

        if self._spectrum is not None:
            i0 = np.array([spectrum_at(self._spectrum, frame.energy_ev) for frame in frames])
            dark = self._options.dark or 0.0  # which the same detector has put in the spectrum too
            brightest = _median((levels + dark) / i0)
            scale = counts_per_unit(self._spectrum, frames[0].dwell_s, brightest)
            unit = "counts" if scale == 1 else "kHz"
            self.notes = (f"I0 is from the given spectrum, read as {unit}.", *_if_dim(brightest / scale))
            return [Conversion("transmission", own_i0=False, i0=scale * value - dark) for value in i0.tolist()]
        if all(frame.i0 is not None for frame in frames):
            ratio = _median(levels / [thumbnail.typical_i0 for thumbnail, _ in views])
            if revise:
                # Nothing transmits more than the beam, and no usable field is all darker than a tenth of it.
                self._monitor_scale = 1.0 if 0.1 < ratio < 1.05 else ratio
            scaled = (
                "" if self._monitor_scale == 1 else f", times {self._monitor_scale:.3g} to match the brightest area"
            )
            self.notes = (f"I0 is from the monitor{scaled}.", *_if_dim(ratio / self._monitor_scale))
            return [Conversion("transmission", i0=self._monitor_scale)] * len(frames)
        if revise:
            self._look_for_film(frames, views, self._region, levels)
        step, (height, width) = views[0][0].step, frames[0].data.shape
        self.region = self._region.repeat(step, axis=1)[:, :width].repeat(step, axis=0)[:height]
        levels = self._without_film(views, self._region, levels)
        return [Conversion("transmission", own_i0=False, i0=level) for level in levels.tolist()]

    def _look_for_film(self, frames: list[Frame], views: list[View], region: Mask, levels: Floats) -> None:
        images = np.array([_registered(*view) for view in views])
        self._parts, self._part_levels = specimen_parts(images[:: -(-len(images) // _SORTING_FRAMES)], region), {}
        field = np.log(levels / [_geometric_mean(image) for image in images])
        energy_ev = np.array([frame.energy_ev for frame in frames])
        self._film = find_film(energy_ev, np.column_stack([levels, self._levels_of_parts(views)]), field)

    def _levels_of_parts(self, views: list[View]) -> Floats:
        for view in set(views) - self._part_levels.keys():
            image = _registered(*view)
            self._part_levels[view] = [_geometric_mean(image[part]) for part in self._parts]
        return np.array([self._part_levels[view] for view in views])

    def _without_film(self, views: list[View], region: Mask, levels: Floats) -> Floats:
        """Return the incident beam, given the counts in the emptiest region, and say how far it can be trusted."""
        film, where = self._film, f"the emptiest {region.mean():.0%} of the field"
        self.notes = (f"I0 is from {where}.",)
        if film and film.sure:
            self.notes = (
                f"I0 is from {where}, corrected for the specimen that lies there too: {film.share:.0%} of the "
                "field's edge. An I0 file would be more exact.",
            )
            density = np.log(levels[:, None] / self._levels_of_parts(views)) @ film.amounts
            return np.asarray(levels * np.exp(np.nan_to_num(density)))
        if film:
            lost = f"If that is specimen and not the optics, {film.share:.0%} of it is missing from the maps"
            self.caveats = (Caveat("i0", f"The edge shows in {where}, which gives I0. {lost}; give an I0 file."),)
        elif region.mean() < _SMALL_REGION:
            self.caveats = (
                Caveat("i0", "The field has no clear empty region, so I0 may be too low; give an I0 file."),
            )
        return levels


def _inside(box: Box, frame: Frame) -> Mask:
    """Return which of a frame's (y, x) readings lie in a box of the whole field."""
    lines = frame.region or [np.arange(size) for size in frame.data.shape]
    rows, columns = (
        (part.start <= line) & (line < (part.stop or np.inf)) for line, part in zip(lines, box.slices, strict=True)
    )
    return np.asarray(rows[:, None] & columns)


def _level_in(region: Mask, frame: Frame, dy: int, dx: int, saturation: float | None) -> float:
    """Return the mean reading over its own I0, in a box that is where it is once the frame is shifted."""
    lines = (np.flatnonzero(region.any(axis=1)) - dy, np.flatnonzero(region.any(axis=0)) - dx)
    rows, columns = (slice(max(line[0], 0), max(line[-1] + 1, 0)) for line in lines)
    with np.errstate(all="ignore"):
        image = (readings(frame, saturation, rows) / own_i0(frame, rows))[:, columns]
    return region_mean(image, np.isfinite(image))


def _geometric_mean(counts: Floats) -> float:
    positive = counts[counts > 0]
    return float(np.exp(np.log(positive).mean())) if positive.size else np.nan


def _registered(thumbnail: Thumbnail, shift_px: tuple[float, float]) -> Floats:
    dy, dx = (float(round(shift / thumbnail.step)) for shift in shift_px)
    return shift_image(thumbnail.readings, (dy, dx)) if dy or dx else thumbnail.readings


def _if_dim(transmitted: float) -> tuple[str, ...]:
    if transmitted >= _MIN_TRANSMISSION:
        return ()
    return (
        f"The brightest area transmits {transmitted:.0%} of I0. If it is empty, I0 is on another scale and every "
        f"optical density is {-np.log(transmitted):.2f} too high.",
    )


def _median(ratios: Floats) -> float:
    return float(np.median(ratios[ratios > 0])) if (ratios > 0).any() else 1.0


def empty_region(images: Sequence[Floats]) -> Mask:
    """Find the brightest plateau of registered (y, x) transmission images, which hold NaN where masked."""
    from scipy.ndimage import median_filter

    total, count = np.zeros((2, *images[0].shape), np.float32)
    for image in images:
        if (valid := image > 0).any():
            density = -np.log(image[valid])
            total[valid] += density - np.quantile(density[:: density.size // 2000 + 1], 0.1)
            count += valid
    seen: Mask = count >= max(count.max() / 2, 1)
    if not seen.any():
        return seen
    density = np.where(seen, total / np.maximum(count, 1), np.inf)
    # Picking pixels by their own readings would favour upward noise, so pick by their neighbours' readings.
    if len(images) < 32 and min(density.shape) >= 32:
        density = median_filter(density, footprint=[[1, 1, 1], [1, 0, 1], [1, 1, 1]], mode="mirror")
    level = np.quantile(density[seen], 0.01, method="lower")
    for _ in range(2):  # move from the plateau's noisy fringe to its middle
        level = np.median(density[seen & (density <= level + _PLATEAU_OD)])
    return np.asarray(seen & (density <= level + _PLATEAU_OD))


def region_mean(image: Floats, region: Mask) -> float:
    """Return the mean reading in `region`, less dead and hot pixels; NaN if none of it was measured."""
    values = image[region & (image > 0)]
    if not values.size:
        return np.nan
    low, middle, high = np.quantile(values, [0.16, 0.5, 0.84], method="nearest")
    return float(values[np.abs(values - middle) <= 2.5 * (high - low)].mean(dtype=float))


def spectrum_at(spectrum: I0Spectrum, energy_ev: float) -> float:
    """Interpolate an I0 spectrum, in its own unit."""
    low, high = spectrum.energy_ev[0], spectrum.energy_ev[-1]
    if not low - _END_TOLERANCE_EV <= energy_ev <= high + _END_TOLERANCE_EV:
        raise InputError(f"the I0 spectrum covers {low:g} to {high:g} eV but a frame is at {energy_ev:g} eV; extend it")
    return float(np.interp(energy_ev, spectrum.energy_ev, spectrum.values))


def counts_per_unit(spectrum: I0Spectrum, dwell_s: float | None, brightest: float) -> float:
    """Return what turns an I0 spectrum into counts per pixel.

    `brightest` is the ratio of the stack's brightest areas to the spectrum: about the answer where the field has
    an empty region, and less where it has none.
    """
    per_khz = None if dwell_s is None else 1e3 * dwell_s
    scales = {"counts": 1.0, "kHz": per_khz}
    choices = [scale for unit, scale in scales.items() if scale and spectrum.unit in (None, unit)]
    if not choices:
        raise InputError("the I0 spectrum is in kHz but the stack gives no dwell time; give I0 in counts per pixel")
    # Nothing transmits more than the beam, and a field that is all darker than a tenth of it cannot be analysed.
    possible = [choice for choice in choices if 0.1 < brightest / choice < 1.25]
    if len(possible) == 1 or (possible and brightest / min(possible) > 0.8):
        return min(possible, key=lambda choice: abs(brightest / choice - 1))
    if possible:
        raise InputError("the I0 spectrum could be in counts or in kHz; name its unit in a header line of the file")
    raise InputError(
        f"the stack's brightest areas read {brightest / choices[0]:.3g} times the I0 spectrum; "
        "give I0 in counts per pixel, or in kHz at the same flux"
    )

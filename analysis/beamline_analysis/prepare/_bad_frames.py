"""Find the frames that no specimen could have given: blank, part blank, at a wrong gain, or of something else.

A sparse scan across a sharp edge changes its picture a hundredfold between frames, so being unlike its neighbours does
not make a frame bad. Each test rests on something that absorption cannot do, and needs no references.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..data import Floats, Frame, Mask, Signal
from ..noise import despike
from ._convert import own_i0, readings

_SAMPLES = 128  # along a row or a column
_BINS = 24  # along each side of the picture
_HARD_EV = 4000.0  # above it, lifetime broadening leaves no deep valleys in a spectrum
# Less than the deepest valley, as a share of the peak before it: after a pi* peak, and after chromate's pre-edge peak.
_VALLEY_SOFT, _VALLEY_HARD = 0.003, 0.04
_RESONANCE = 1e-3  # below it, the least width of a peak as a share of its energy
_PRE_PEAK_EV = 4.0  # the widest that such a peak is
_WHITE_LINE_EV = 12.0  # how far above a hard edge a sharp white line may lie
_ENOUGH_COUNTS = 2.5  # at those depths, and so about ten times as many in a real valley: never zero by chance
_PRECISE_COUNTS = 400  # which measure a level to 5%
_FAINT = 0.1  # of the contrast of other frames
_GROSS = np.log(1.5)  # a change of gain that is no flicker
_ALIKE = 0.8  # the correlation of two pictures of the same thing


@dataclass(frozen=True, eq=False)
class Outline:
    """All that the tests need of a frame, in a few kilobytes.

    Attributes
    ----------
    energy_ev : float
    lines : (2, y) and (2, x) arrays
        For each row and each column: the mean size of its readings, NaN where there are none, and the fewest photons
        that it can have counted.
    picture : (y, x) array
        The readings over their own I0, in coarse bins.
    has_i0 : bool
    """

    energy_ev: float
    lines: tuple[Floats, Floats]
    picture: Floats
    has_i0: bool

    @classmethod
    def of(cls, frame: Frame, saturation: float | None = None) -> Self:
        """Read a frame once."""
        image = readings(frame, saturation)
        down, across = (-(-side // _SAMPLES) for side in image.shape)
        step = min(down, across)
        few, i0 = image[::step, ::step], own_i0(frame, step=step)
        with np.errstate(all="ignore"):
            lines = _lines(image[:, ::across]), _lines(image[::down].T)
            picture = _binned(_without_hot_pixels(few) / np.where(i0 > 0, i0, np.nan))
        return cls(frame.requested_ev, lines, picture, frame.i0 is not None or frame.flat is not None)


class Fault(NamedTuple):
    """What is wrong with a frame, to follow "it is", and the rows and columns at fault unless that is all of them."""

    what: str
    lines: tuple[Mask, Mask] | None = None


def find_faults(outlines: Sequence[Outline], signal: Signal | None, given_i0: bool = False) -> dict[int, Fault]:
    """Return the bad frames of one field, by their index.

    Parameters
    ----------
    outlines : sequence of Outline
        In any order.
    signal : {"transmission", "fluorescence", "absorbance"}, optional
        While it is unknown, only blank frames are found.
    given_i0 : bool
        Whether an I0 spectrum is given.
    """
    tests = [_blank]
    # Where I0 is read off the frame itself, its gain does no harm.
    if signal == "fluorescence" or (signal == "transmission" and (given_i0 or all(o.has_i0 for o in outlines))):
        tests.append(_off_the_background)
    if signal == "fluorescence":
        tests.append(_off_the_plateau)
    if signal is not None:
        tests.append(_wrong_picture)
    faults: dict[int, Fault] = {}
    for test in tests:
        left = sorted(set(range(len(outlines))) - set(faults), key=lambda index: (outlines[index].energy_ev, index))
        left = [index for index in left if test is _blank or np.isfinite(outlines[index].picture).all()]
        if len(left) >= (2 if test is _blank else 4):
            with np.errstate(all="ignore"):
                faults |= {left[n]: fault for n, fault in test([outlines[index] for index in left], signal)}
    return faults


def _blank(frames: list[Outline], signal: Signal | None) -> Iterator[tuple[int, Fault]]:
    rows, columns = (_dead_lines(frames, axis, signal) for axis in (0, 1))
    for index in np.flatnonzero(rows.any(axis=1) | columns.any(axis=1)).tolist():
        dead = rows[index], columns[index]
        if any((lost | np.isnan(line[0])).all() for lost, line in zip(dead, frames[index].lines, strict=True)):
            yield index, Fault("blank")
        else:
            # Blank rows also empty the columns whose only light lay in them, so the larger share is named.
            axis = int(dead[1].mean() > dead[0].mean())
            where = f"{dead[axis].sum()} of its {dead[axis].size} {('rows', 'columns')[axis]}"
            yield index, Fault(f"blank in {where}", dead)


def _dead_lines(frames: list[Outline], axis: int, signal: Signal | None) -> Mask:
    """Return the (frame, line) rows or columns that are darker than any valley after the last good frame."""
    from scipy.ndimage import label, minimum_filter1d

    lines = np.array([frame.lines[axis] for frame in frames])
    brightest = np.sort(np.nan_to_num(lines), axis=0)[-min(2, len(frames) - 1)]  # but for one, whose gain may be wrong
    valley = _VALLEY_HARD if signal == "fluorescence" and frames[0].energy_ev > _HARD_EV else _VALLEY_SOFT
    # Before an edge there may be no fluorescence at all, but there is always a transmitted beam.
    before = brightest if signal == "transmission" else np.zeros_like(brightest)
    dead = np.zeros(lines[:, 0].shape, bool)
    for index, (line, _) in enumerate(lines):
        expected, photons = np.minimum(before, brightest)
        if np.nansum(line) <= valley * expected[np.isfinite(line)].sum() and valley * photons.sum() > _ENOUGH_COUNTS:
            dead[index] = np.isfinite(line)
            continue
        # The specimen may have drifted out of a line, so only the least of the lines nearby is sure.
        expected, photons = minimum_filter1d([expected, photons], 2 * (len(line) // 16) + 3, mode="nearest")
        dark = (line <= _VALLEY_SOFT * expected) & (expected > 0)
        runs = label(line <= _VALLEY_SOFT * expected[dark].max(initial=0))[0]
        dead[index] = (runs > 0) & (valley * np.bincount(runs, photons * dark) > _ENOUGH_COUNTS)[runs]
        if signal != "transmission":
            before = np.where(dead[index] | np.isnan(line), before, lines[index])
    return dead


def _off_the_background(frames: list[Outline], signal: Signal | None) -> Iterator[tuple[int, Fault]]:
    """A gain changes the empty part of the field along with the specimen, and an edge does not."""
    bins = np.sort([frame.picture.ravel() for frame in frames])[:, :: -1 if signal == "transmission" else 1]
    few = bins.shape[1] // 20 + 1
    if not np.median(bins[:, 0]) > 0:  # too few photons to measure a background
        return
    empty, specimen = (np.log(part.mean(axis=1).clip(1e-30)) for part in (bins[:, : 3 * few], bins[:, -few:]))
    gain, contrast = empty - np.median(empty), np.abs(specimen - empty)
    steady = np.abs(gain) < _GROSS / 2
    # That part is empty only if it stays as it is while the specimen passes its edge.
    if steady.mean() < 0.7 or (span := np.ptp(contrast[steady])) < max(3 * np.ptp(gain[steady]), _GROSS / 2):
        return
    if not steady[0] and (gain[0] > 0) == (signal == "transmission"):  # a film over the whole field, before its edge
        if specimen[0] - np.median(empty) < np.log(_VALLEY_SOFT) and span > np.log(5):
            yield 0, Fault("blank")
        return
    low, high = contrast[steady].min() - span / 4, contrast[steady].max() + span / 4
    gross = np.abs(gain) > max(_GROSS, 6 * gain[steady].std())
    for index in np.flatnonzero(gross & (low < contrast) & (contrast < high)).tolist():
        if np.abs(gain[index] - gain[_beside(index, len(frames))]).min() > _GROSS:
            yield index, _gain_fault(gain[index])


def _off_the_plateau(frames: list[Outline], signal: Signal | None) -> Iterator[tuple[int, Fault]]:
    """Above a hard edge, fluorescence has no deep dip or tall peak. That holds where no part of the field is empty."""
    energy_ev, level = np.array([(frame.energy_ev, frame.picture.mean()) for frame in frames]).T
    above_ev = energy_ev - energy_ev[np.argmax(level > np.sort(level)[-2] / 2)]
    for index in np.flatnonzero((above_ev > 0) & (energy_ev > _HARD_EV)).tolist():
        gains = np.log(level[index] / level[beside := _beside(index, len(frames))])
        # The last frame would seem to dip beside two on the white line, and to peak if it alone is past the edge.
        last = index + 1 == len(frames)
        past = above_ev[beside].min() > (_WHITE_LINE_EV if last else _PRE_PEAK_EV)
        dips = gains.max() < -1.5 * _GROSS and level[beside].min() > level.max() / 3
        peaks = gains.min() > 1.5 * _GROSS and above_ev[index] > _WHITE_LINE_EV and not last
        clear = all(frames[other].lines[0][1].sum() > _PRECISE_COUNTS for other in beside)
        if past and clear and np.ptp(gains) < _GROSS and (dips or (peaks and level[beside].min() > 2 * level[0])):
            yield index, _gain_fault(gains.mean())


def _beside(index: int, count: int) -> list[int]:
    """Return the places of a frame's two nearest neighbours."""
    first = min(max(index - 1, 0), count - 3)
    return [place for place in range(first, first + 3) if place != index]


def _gain_fault(log_gain: float) -> Fault:
    return Fault(f"{np.exp(log_gain):.2g} times as bright as it should be")


def _wrong_picture(frames: list[Outline], signal: Signal | None) -> Iterator[tuple[int, Fault]]:
    """Matter that shows at the energies on both sides does not vanish while other matter takes its place."""
    pictures = np.array([frame.picture for frame in frames])
    if min(pictures.shape[1:]) < _BINS // 2:
        return
    level = pictures.mean(axis=(1, 2))
    pictures = np.nan_to_num(-np.log(pictures.clip(1e-30))) if signal == "transmission" else pictures
    flat = pictures.reshape(len(frames), -1)
    spread = flat.std(axis=1)
    unit = (flat - flat.mean(axis=1, keepdims=True)) / (spread[:, None] * np.sqrt(flat.shape[1]))
    for index in np.flatnonzero(np.sum(unit[:-2] * unit[2:], axis=1) > _ALIKE) + 1:
        beside = [index - 1, index + 1]
        if (unit[beside] @ unit[index] > _ALIKE).any() or spread[beside].min() < _FAINT * np.sort(spread)[-2]:
            continue
        order = np.argsort(unit[beside].sum(axis=0))
        matter, rest = flat[:, order[-len(order) // 10 :]], flat[:, order[: len(order) // 2]]
        contrast = np.quantile(matter, 0.2, axis=1) - np.median(rest, axis=1)
        if signal == "transmission" and level[index] < level[beside].min() / 5:  # a camera's dark level
            if contrast[index] < _FAINT * contrast[beside].min():
                yield int(index), Fault("blank")
        elif (
            _is_gradual([frame.energy_ev for frame in frames[index - 1 : index + 2]])
            and contrast[index] < contrast[beside].min() / 2
            and spread[index] > spread[beside].min() / 2
            and np.count_nonzero(np.abs(unit @ unit[index]) > _ALIKE) == 1
            and not any(_is_shifted(pictures[index], pictures[other]) for other in beside)
        ):
            yield int(index), Fault("a picture of something else")


def _is_gradual(energy_ev: list[float]) -> bool:
    """Say whether no resonance fits between these energies. On one, a blend's contrast can vanish or be new."""
    return energy_ev[0] > _HARD_EV or energy_ev[-1] - energy_ev[0] < _RESONANCE * energy_ev[0]


def _is_shifted(picture: Floats, other: Floats) -> bool:
    """Say whether two pictures are alike at some shift of up to a third of the field."""
    (height, width), (down, across) = picture.shape, (side // 3 for side in picture.shape)
    for dy, dx in np.ndindex(2 * down + 1, 2 * across + 1):
        ours, theirs = (
            image[max(y, 0) : height + min(y, 0), max(x, 0) : width + min(x, 0)].ravel()
            for image, y, x in ((picture, dy - down, dx - across), (other, down - dy, across - dx))
        )
        if np.corrcoef(ours, theirs)[0, 1] > _ALIKE:
            return True
    return False


def _without_hot_pixels(image: Floats) -> Floats:
    """Despike, but keep lone photons: in a dim frame they are all the signal."""
    clean, photon = despike(image), np.min(image, where=image > 0, initial=np.inf)
    return np.where(np.abs(image - clean) > 10 * photon, clean, image)


def _binned(image: Floats) -> Floats:
    """Return the means of the valid readings in at most `_BINS` squared bins. A few empty ones get the median."""
    valid = np.isfinite(image)
    sums = np.array([np.where(valid, image, 0), valid], float)
    for axis, side in enumerate(image.shape, 1):
        sums = np.add.reduceat(sums, np.linspace(0, side, min(side, _BINS), endpoint=False).astype(int), axis)
    means, empty = sums[0] / sums[1], sums[1] == 0
    return np.asarray(np.where(empty, np.median(means[~empty]), means) if empty.mean() < 0.2 else means)


def _lines(image: Floats) -> Floats:
    """Describe each row, less its largest few readings, since hot pixels stay hot in a blank frame."""
    valid = np.isfinite(image)
    sizes = np.sort(np.where(valid, np.abs(image), 0).astype(float), axis=1)[:, : image.shape[1] - image.shape[1] // 24]
    total = sizes.sum(axis=1, dtype=float)
    photons = total
    if np.any(sizes != sizes.round()):  # on an unknown scale, the scatter tells
        photons = np.maximum(np.count_nonzero(sizes, axis=1), total**2 / (sizes.shape[1] * sizes.var(axis=1) + 1e-30))
    return np.array([total / np.where(valid.any(axis=1), valid.sum(axis=1), np.nan), photons])

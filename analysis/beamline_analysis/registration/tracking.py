"""Follow the specimen through a stack: live, frame by frame, and once more when all frames are there."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..arrays import Floats
from ..errors import InputError
from .features import Patch, extract_detail, richness
from .interpolation import shift_image
from .matching import Match, Template

_SMALLEST_PX = 0.1  # a shorter shift is not worth the interpolation
_SIGNIFICANT = 4.0  # standard errors
_PRECISE_PX = 0.25


class DriftTracker:
    """Measure each frame's drift as it arrives, at a cost that does not grow with the number of frames.

    Attributes
    ----------
    shifts : dict
        The best (y, x) shift so far for each key, in pixels. A frame without contrast keeps the shift of the frame
        before it, and is revised once, when a later frame shows how far the specimen went.
    """

    def __init__(self) -> None:
        self.shifts: dict[Hashable, tuple[float, float]] = {}
        self._specimen = _Specimen()
        self._latest: Floats = np.zeros(2)
        self._blank: list[Hashable] | None = None  # since the last measured frame, if there was one

    def locate(self, key: Hashable, image: Floats) -> tuple[float, float]:
        """Return the (y, x) shift, in pixels, that puts `image` on the first frame.

        Parameters
        ----------
        key : hashable
            The frame's identity. A key seen before is a retake.
        image : (y, x) array
            Absorbance up to an additive constant, NaN where masked.
        """
        self.forget(key)
        match = self._specimen.place(image, self._latest)
        if match.information.any():
            blank, self._blank = self._blank or [], []
            if np.linalg.norm(match.shift - self._latest) >= _SMALLEST_PX:
                path = np.linspace(self._latest, match.shift, len(blank) + 2)[1:-1]
                self.shifts.update(zip(blank, map(_as_pair, path), strict=True))
            self._latest = match.shift
        elif self._blank is not None:
            self._blank.append(key)
        self.shifts[key] = _as_pair(self._latest)
        return self.shifts[key]

    def forget(self, key: Hashable) -> None:
        """Drop a frame's shift. The other shifts keep their origin."""
        if self.shifts.pop(key, None) is not None and self._blank and key in self._blank:
            self._blank.remove(key)


def register(images: Sequence[Floats], energy_ev: Floats | Sequence[float]) -> Floats:
    """Measure the drift of a whole stack, deterministically.

    Matching starts from the frame that shows the most, and moves out from its energy, so that the picture changes
    gradually. Each image is read twice, and one is held at a time.

    Parameters
    ----------
    images : sequence of (y, x) arrays
        In the order of acquisition: absorbance up to an additive constant, NaN where masked.
    energy_ev : (frame,) array

    Returns
    -------
    (frame, 2) array
        The (y, x) shifts, in pixels, that put each image on the first.
    """
    count = len(images)
    if len(energy_ev) != count:
        raise InputError(f"there are {count} images but {len(energy_ev)} energies; give one energy per image")
    shifts, information = np.zeros((count, 2)), np.zeros((count, 2, 2))
    if count < 2:
        return shifts
    times = np.arange(count)
    seed = int(np.argmax([_richness_of(images[time]) for time in range(count)]))
    rank = np.argsort(np.argsort(energy_ev, kind="stable"))
    specimen, measured = _Specimen(), times == seed
    for time in np.argsort(np.abs(rank - rank[seed]), kind="stable").tolist():
        nearest = np.where(measured, np.abs(times - time), count).argmin()
        match = specimen.place(images[time], shifts[nearest])
        shifts[time], information[time] = match.shift, match.information
        measured[time] |= match.information.any()
    shifts = _from_first(shifts[measured], information[measured])
    shifts = np.column_stack([np.interp(times, times[measured], part) for part in shifts.T])
    return np.array([_as_pair(shift) for shift in shifts])


def _from_first(shifts: Floats, information: Floats) -> Floats:
    """Move the origin to the first frame, and onto it the frames that cannot be told from it."""
    shifts = shifts - shifts[0]
    covariance = np.linalg.pinv(information, 1e-9, hermitian=True)
    joint = np.linalg.inv(covariance + covariance[0] + 1e-6 * np.eye(2))
    shifts[np.einsum("fi,fij,fj->f", shifts, joint, shifts) < _SIGNIFICANT**2] = 0
    return shifts


def _richness_of(image: Floats) -> float:
    return richness(extract_detail(Patch.whole(image.shape).cut(image, np.zeros(2))))


def _as_pair(shift: Floats) -> tuple[float, float]:
    return (float(shift[0]), float(shift[1])) if np.linalg.norm(shift) >= _SMALLEST_PX else (0.0, 0.0)


class _Specimen:
    """Templates of the whole field and, in a large image, of ever finer windows on its busiest part."""

    def __init__(self) -> None:
        self._levels: list[tuple[Patch, Template]] = []
        self._richness = -1.0  # of the frame on which the windows were chosen

    def place(self, image: Floats, expected: Floats) -> Match:
        """Measure the shift, in pixels, that puts `image` on the templates, and teach them the shifted image."""
        if not self._levels:
            whole = Patch.whole(image.shape)
            self._levels.append((whole, Template(whole.shape)))
        shift, information, cuts = expected, np.zeros((2, 2)), []
        for patch, template in self._levels:
            offset = np.rint(shift)
            detail = extract_detail(patch.cut(image, offset))
            cuts.append((offset, detail))
            found = template.match(detail, (shift - offset) / patch.bin)
            gained = found.information / patch.bin**2
            information = information + gained
            gain = np.linalg.pinv(information, 1e-9, hermitian=True) @ gained
            shift = shift + gain @ (offset + found.shift * patch.bin - shift)
        shift = _unless_chance(shift, information, expected)
        if self._levels[0][0].bin > 1 and (shown := richness(cuts[0][1])) > 2 * self._richness + 0.002:
            self._richness = shown
            self._choose_windows(image, np.rint(shift), cuts)
        for (patch, template), (offset, detail) in zip(self._levels, cuts, strict=True):
            template.learn(shift_image(detail, (shift - offset) / patch.bin))
        return Match(shift, information)

    def _choose_windows(self, image: Floats, offset: Floats, cuts: list[tuple[Floats, Floats]]) -> None:
        """Replace the finer levels, and their entries in `cuts`, by windows on what `image` shows."""
        del self._levels[1:], cuts[1:]
        while (patch := self._levels[-1][0]).bin > 1:
            finer = patch.zoom(cuts[-1][1])
            self._levels.append((finer, Template(finer.shape)))
            cuts.append((offset, extract_detail(finer.cut(image, offset))))


def _unless_chance(shift: Floats, information: Floats, expected: Floats) -> Floats:
    """Return `shift`, or where the frame rests if the difference may be chance: at zero, or if vague as expected."""
    precise = np.linalg.eigvalsh(information)[0] > _PRECISE_PX**-2
    rest = np.zeros(2) if precise else expected
    step = shift - rest
    return rest if step @ information @ step < _SIGNIFICANT**2 or np.linalg.norm(step) < _SMALLEST_PX else shift

"""Follow the specimen through a stack: live, frame by frame, and once more when all frames are there."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..data import Floats, InputError
from ..noise import despike
from ._appearance import SIGNIFICANT, SMALLEST_PX, Appearance
from ._features import Patch, extract_detail, richness


class DriftTracker:
    """Measure each frame's drift as it arrives, at a cost that does not grow with the number of frames.

    Attributes
    ----------
    shifts : dict
        The best (y, x) shift so far for each key, in pixels. A frame without contrast keeps the shift of the frame
        before it, and is revised once, when a later frame shows how far the specimen went. So is a frame whose shift
        was in doubt, when a later one proves that the specimen moves.
    """

    def __init__(self) -> None:
        self.shifts: dict[Hashable, tuple[float, float]] = {}
        self._appearance: Appearance | None = None
        self._latest: Floats = np.zeros(2)
        self._blank: list[Hashable] | None = None  # since the last measured frame, if there was one
        self._doubted: dict[Hashable, tuple[float, float]] = {}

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
        self._appearance = self._appearance or Appearance(image.shape)
        match = self._appearance.place(key, image, self._latest)
        if self._appearance.doubted is not None:
            self._doubted[key] = _as_pair(self._appearance.doubted)
        elif self._appearance.moving:
            self.shifts.update(self._doubted)
            self._doubted.clear()
        if match.information.any():
            blank, self._blank = self._blank or [], []
            if np.linalg.norm(match.shift - self._latest) >= SMALLEST_PX:
                path = np.linspace(self._latest, match.shift, len(blank) + 2)[1:-1]
                self.shifts.update(zip(blank, map(_as_pair, path), strict=True))
            self._latest = match.shift
        elif self._blank is not None:
            self._blank.append(key)
        self.shifts[key] = _as_pair(self._latest)
        return self.shifts[key]

    def forget(self, key: Hashable) -> None:
        """Drop a frame's shift. The other shifts keep their origin."""
        self._doubted.pop(key, None)
        if self.shifts.pop(key, None) is not None and self._blank and key in self._blank:
            self._blank.remove(key)


def register(images: Sequence[Floats], energy_ev: Floats | Sequence[float]) -> Floats:
    """Measure the drift of a whole stack, deterministically.

    Matching starts from the frame that shows the most, and moves out from its energy, so that the picture changes
    gradually. Each image is read a few times, and one is held at a time.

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
    if count < 2:
        return np.zeros((count, 2))
    seed = int(np.argmax([_richness_of(images[time]) for time in range(count)]))
    rank = np.argsort(np.argsort(energy_ev, kind="stable"))
    order = np.argsort(np.abs(rank - rank[seed]), kind="stable").tolist()
    return np.array([_as_pair(shift) for shift in _follow(images, order)])


def _follow(images: Sequence[Floats], order: list[int]) -> Floats:
    """Place the images in `order`, each starting from its nearest in time, and interpolate over blank ones."""
    count, times = len(order), np.arange(len(order))
    shifts, information, measured = np.zeros((count, 2)), np.zeros((count, 2, 2)), times == order[0]
    seed = images[order[0]]
    appearance = Appearance(seed.shape)
    appearance.place(order[0], seed, np.zeros(2))
    for insist in (False, True):  # a doubtful frame gets another try, once more is known
        for time in [time for time in order if not measured[time]]:
            nearest = np.where(measured, np.abs(times - time), count).argmin()
            match = appearance.place(time, images[time], shifts[nearest], insist=insist)
            shifts[time], information[time], measured[time] = match.shift, match.information, match.information.any()
    information[order[0]] = np.eye(2) * 1e4  # the others were measured against this frame
    known = _from_first(shifts[measured], information[measured])
    return np.column_stack([np.interp(times, times[measured], part) for part in known.T])


def _from_first(shifts: Floats, information: Floats) -> Floats:
    """Move the origin to the first frame, and onto it the frames that cannot be told from it.

    A faint first frame would pass its error to all, so a clear frame that agrees with those before it stands in.
    """

    def distances(origin: int) -> Floats:
        steps = shifts - shifts[origin]
        return np.asarray(np.einsum("fi,fij,fj->f", steps, information, steps))

    clear = int(np.argmax(np.linalg.eigvalsh(information)[:, 0] > (SMALLEST_PX / 2) ** -2))
    origin = clear if (distances(clear)[:clear] < SIGNIFICANT**2).all() else 0
    return np.where(distances(origin)[:, None] < SIGNIFICANT**2, 0, shifts - shifts[origin])


def _richness_of(image: Floats) -> float:
    return richness(extract_detail(Patch.whole(image.shape).cut(despike(image), np.zeros(2))))


def _as_pair(shift: Floats) -> tuple[float, float]:
    return (float(shift[0]), float(shift[1])) if np.linalg.norm(shift) >= SMALLEST_PX else (0.0, 0.0)

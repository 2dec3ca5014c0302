"""What is known of the specimen's appearance, at several scales, and the evidence needed to say that it moved."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ..data import Floats
from ..noise import despike
from ._features import Patch, extent, extract_detail, noise_power, richness
from ._interpolation import shift_image
from ._matching import Match, Template

SMALLEST_PX = 0.1
"""A shorter shift is not worth the interpolation."""

SIGNIFICANT = 4.0
"""How many standard errors a shift must reach."""

_PRECISE_PX = 0.25
_MIN_MOTION_SIGMAS = 20.0  # standard errors; a change of contrast between adjacent phases can mimic several
_LONG_SHIFT_BINS = 15.0  # bins; this far away, a similar particle could be mistaken for the same one
# What a shift explains, over what it leaves unexplained beyond noise:
_EXPLAINED_IF_MOVED = 4.0
_EXPLAINED_TO_ADD_UP = 0.4  # the evidence of such frames counts together
_EXPLAINED_BY_CHANCE = 0.05


@dataclass(eq=False)
class _Level:
    """A patch, its template, and the current frame's detail as cut at a whole-pixel offset."""

    patch: Patch
    least_rank: int = 1  # how many directions a match must determine
    template: Template = field(init=False)
    detail: Floats = field(init=False)
    offset: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.template = Template(self.patch.shape)

    def look(self, image: Floats, shift: Floats) -> None:
        self.offset = np.rint(shift)
        self.detail = extract_detail(self.patch.cut(image, self.offset))

    def in_bins(self, shift: Floats) -> Floats:
        return (shift - self.offset) / self.patch.bin

    def improve(self, known: Match, tolerance_px: float) -> Match:
        """Combine what is known of the shift, in pixels, with what this level measures, unless the two conflict."""
        found = self.template.match(self.detail, self.in_bins(known.shift))
        if np.linalg.matrix_rank(found.information) < self.least_rank:
            return known
        gained = found.information / self.patch.bin**2
        surprise = (found.shift - self.in_bins(known.shift)) * self.patch.bin
        step = _invert(known.information + gained) @ gained @ surprise
        conflict = np.linalg.norm(_invert(known.information) @ known.information @ surprise)
        if conflict > tolerance_px or np.linalg.norm(step) > np.linalg.norm(surprise) + tolerance_px:
            return known
        return Match(known.shift + step, known.information + gained)

    def explained(self, shift: Floats) -> float:
        """Return the misfit that `shift` removes, over that which it leaves beyond noise."""
        still, moved = (self.template.misfit(self.detail, self.in_bins(at)) for at in (np.zeros(2), shift))
        return (still - moved) / max(moved - noise_power(self.detail), moved / 10, 1e-9)


class Appearance:
    """Templates of the whole field, in fine and coarse bins, and of ever finer windows on a large image.

    Attributes
    ----------
    moving : bool
        Whether any frame has proved that the specimen moves. Until one has, every frame is placed at zero.
    doubted : (2,) array, optional
        The shift that the latest frame would have had, given that proof.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.moving = False
        self.doubted: Floats | None = None
        self._whole = _Level(Patch.whole(shape))
        self._coarse = _Level(self._whole.patch.coarsen(), 2)  # in so few bins, any two sets of stripes look alike
        self._windows: list[_Level] = []
        self._richness = -1.0  # of the frame on which the windows were chosen
        self._evidence: dict[Hashable, float] = {}  # each doubted frame's shift, in squared standard errors

    def place(self, key: Hashable, image: Floats, expected: Floats, *, insist: bool = True) -> Match:
        """Measure the shift, in pixels, that puts `image` on the templates, and teach them the shifted image.

        An image that matches nothing, or whose shift is in doubt, stays as `expected`. Unless the caller insists,
        it is then neither learned nor given any information, and can be tried again.
        """
        image = despike(image)
        match, used_levels = self._measure(image, expected)
        shift, self.doubted = _unless_chance(match, expected), None
        if shift.any() and not self.moving:
            explained = max(level.explained(shift) for level in used_levels)
            self.moving = self._proves_motion(key, match, explained)
            if not self.moving:
                shift, self.doubted = np.zeros(2), shift if explained > _EXPLAINED_BY_CHANCE else None
        if not insist and (self.doubted is not None or not used_levels):
            return Match(expected, np.zeros((2, 2)))
        if self.doubted is None:  # or the template would creep along with a slow drift
            self._learn(image, shift)
        return Match(shift, match.information)

    def _measure(self, image: Floats, expected: Floats) -> tuple[Match, list[_Level]]:
        """Return the combined match and the levels that made it. Coarse bins serve only where fine ones fail."""
        match, used_levels, size = Match(expected, np.zeros((2, 2))), [], self._whole.patch.bin
        for level in (self._whole, self._coarse, *self._windows):
            level.look(image, match.shift)
            if level is self._coarse and _is_within(match, size):
                continue
            if (better := level.improve(match, 2 * size)) is not match:
                match = better
                used_levels.append(level)
        return match, used_levels

    def _proves_motion(self, key: Hashable, match: Match, explained: float) -> bool:
        """Tell the known picture, moved, from a new picture that a shift happens to resemble."""
        length = np.linalg.norm(match.shift) / self._whole.patch.bin
        if length > _LONG_SHIFT_BINS:
            return explained > _EXPLAINED_IF_MOVED and bool(length < extent(self._whole.detail))
        sharp = _is_within(match, self._coarse.patch.bin) and explained > 2 * _EXPLAINED_BY_CHANCE
        own = float(match.shift @ match.information @ match.shift) * sharp
        others = sum(evidence for other, evidence in self._evidence.items() if other != key)
        self._evidence[key] = own * (explained > _EXPLAINED_TO_ADD_UP)
        return explained > _EXPLAINED_IF_MOVED or (sharp and own + others > _MIN_MOTION_SIGMAS**2)

    def _learn(self, image: Floats, shift: Floats) -> None:
        if self._whole.patch.bin > 1 and (shown := richness(self._whole.detail)) > 2 * self._richness + 0.002:
            self._richness = shown
            self._choose_windows(image, shift)
        for level in (self._whole, self._coarse, *self._windows):
            level.template.learn(shift_image(level.detail, level.in_bins(shift)))

    def _choose_windows(self, image: Floats, shift: Floats) -> None:
        level, self._windows = self._whole, []
        while level.patch.bin > 1:
            level = _Level(level.patch.zoom(level.detail))
            level.look(image, shift)
            self._windows.append(level)


def _unless_chance(match: Match, expected: Floats) -> Floats:
    """Return the measured shift, unless it may be chance: then zero, or if it is vague the expected one."""
    rest = np.zeros(2) if _is_within(match, _PRECISE_PX) else expected
    step = match.shift - rest
    chance = step @ match.information @ step < SIGNIFICANT**2 or np.linalg.norm(step) < SMALLEST_PX
    return rest if chance else match.shift


def _invert(information: Floats) -> Floats:
    return np.linalg.pinv(information, 1e-9, hermitian=True)


def _is_within(match: Match, error_px: float) -> bool:
    """Say whether the standard error is below `error_px` in every direction."""
    return bool(np.linalg.eigvalsh(match.information)[0] > error_px**-2)

"""Find, by cross-correlation, the shifts that are worth refining."""

from collections.abc import Iterator

import numpy as np

from ..data import Floats
from ._features import MIN_ROWS

_MAX_STEP_BINS = 3.0  # bins; a longer step is a jump, and needs more evidence
# Correlations:
_SURE_CORRELATION = 0.85
_NEAR_CORRELATION = 0.3  # a peak this high near the expected place rules out the jumps that come after it
_NEAR_PEAK_SHARE = 0.3  # of the best; a peak this high near the expected place comes before a jump
_SECOND_PEAK_SHARE = 0.6  # of the best; another peak this high makes a jump ambiguous


def likely_shifts(detail: Floats, patterns: Floats) -> Iterator[Floats]:
    """Yield (2,) shifts that may put `detail` on one of the (pattern, y, x) `patterns`, the likeliest first."""
    from scipy import fft

    shape = [fft.next_fast_len(side, real=True) for side in detail.shape]
    reach = [side // 3 if side >= MIN_ROWS else 0 for side in detail.shape]
    dy, dx = (np.arange(-side, side + 1) for side in reach)
    distance = np.sqrt(dy[:, None] ** 2 + dx**2, dtype=np.float32)
    moving = fft.rfft2(_saturate(np.where(np.isnan(detail), 0, detail)), shape).conj()
    may_jump = True
    for pattern in patterns:
        correlation = fft.irfft2(fft.rfft2(_saturate(pattern), shape) * moving, shape).take(dy, 0).take(dx, 1)
        for y, x in _peaks(correlation, distance):
            if distance[y, x] <= _MAX_STEP_BINS:
                may_jump &= bool(abs(correlation[y, x]) < _NEAR_CORRELATION)
            elif not may_jump:
                continue
            yield np.array([dy[y] + _vertex(correlation[:, x], y), dx[x] + _vertex(correlation[y], x)])


def _peaks(correlation: Floats, distance: Floats) -> Iterator[tuple[int, int]]:
    """Yield the peak near the expected place, unless a jump fits far better, and then a jump that nothing rivals."""
    from scipy.ndimage import label

    # Between like peaks, prefer the short step, and contrast that has not reversed.
    score = np.maximum(correlation, -0.7 * correlation) * (1 + 2 / (4 + distance))
    best = divmod(int(score.argmax()), score.shape[1])
    correlation = correlation * np.sign(correlation[best])
    if distance[best] <= _MAX_STEP_BINS or correlation[best] > _SURE_CORRELATION:
        yield best
        return
    near = divmod(int(np.where(distance <= _MAX_STEP_BINS + 1, correlation, -1).argmax()), score.shape[1])
    if distance[near] <= _MAX_STEP_BINS and correlation[near] > _NEAR_PEAK_SHARE * correlation[best]:
        yield near
    if label(correlation > _SECOND_PEAK_SHARE * correlation[best], np.ones((3, 3)))[1] == 1:
        yield best


def _saturate(image: Floats) -> Floats:
    """Clip and normalise, so that one bright grain does not outvote the rest."""
    limit = 2 * np.linalg.norm(image) / image.size**0.5
    clipped = np.clip(image, -limit, limit)
    return np.asarray(clipped / max(float(np.linalg.norm(clipped)), 1e-12))


def _vertex(values: Floats, peak: int) -> float:
    """Return how far from `peak` the vertex of the parabola through it and its neighbours lies."""
    if not 0 < peak < len(values) - 1:
        return 0.0
    before, top, after = (values[peak - 1 : peak + 2] * np.sign(values[peak])).tolist()
    return float(np.clip((after - before) / max(2 * (2 * top - before - after), 1e-9), -1, 1))

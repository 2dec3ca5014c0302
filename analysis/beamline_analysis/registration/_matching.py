"""Match one frame's detail to the patterns that earlier frames have shown."""

from dataclasses import dataclass

import numpy as np

from ..data import Floats, Mask
from ._features import MIN_ROWS
from ._interpolation import shift_image
from ._search import likely_shifts

_PATTERNS = 4
_SEARCHES = 3
_MIN_PATTERN_SHARE = 0.1  # of the strongest pattern; fainter ones may be the residue of imperfect alignment
_PIXELS_PER_NOISE_SAMPLE = 10.0  # pixels that share one sample of noise after the band-pass
_MIN_PIXELS = 64
_MAX_ERROR_BINS = 0.22  # the largest standard error, in bins, that noise does not reach by chance


@dataclass(frozen=True, eq=False)
class Match:
    """A (2,) shift and its (2, 2) inverse covariance, which is zero along a direction that could not be measured."""

    shift: Floats
    information: Floats


class Template:
    """The leading singular images of the aligned frames so far.

    A new frame is fitted as a mixture of them, so phases may brighten, fade or reverse their contrast.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self._patterns: Floats = np.zeros((0, *shape), np.float32)
        self._strengths: Floats = np.zeros(0, np.float32)
        self._seen: Mask = np.zeros(shape, bool)

    def learn(self, detail: Floats) -> None:
        """Take in an aligned frame. Where only the frame or only the template has values, each predicts the other."""
        valid = np.isfinite(detail)
        if not valid.any():
            return
        frame = np.where(valid, detail, 0).ravel()
        patterns = self._patterns.reshape(-1, frame.size)
        overlap, shared = patterns @ frame, frame * self._seen.ravel()
        fresh = np.outer(overlap / max(shared @ shared, 1e-12), frame - shared)
        frame = np.where(valid.ravel(), frame, overlap @ patterns)
        rows = np.vstack([(patterns + fresh) * self._strengths[:, None], frame])
        power, vectors = np.linalg.eigh(rows @ rows.T)
        keep = np.flatnonzero(power > 1e-4 * power[-1])[::-1][:_PATTERNS]
        vectors *= np.where(vectors[0] + vectors[-1] < 0, -1, 1)  # the leading pattern keeps the frames' sign
        self._strengths = np.sqrt(power[keep])
        self._patterns = ((vectors[:, keep] / self._strengths).T @ rows).reshape(-1, *detail.shape)
        self._seen |= valid

    def match(self, detail: Floats, expected: Floats) -> Match:
        """Find the shift, in bins, that puts `detail` on the template. Without evidence it stays as `expected`."""
        if np.count_nonzero(np.isfinite(detail) & self._seen) >= _MIN_PIXELS:
            patterns = self._clear_patterns()
            for start in likely_shifts(detail, patterns[:_SEARCHES].reshape(-1, *detail.shape)):
                if (found := _refine(detail, patterns, self._seen, start, expected)).information.any():
                    return found
        return Match(expected, np.zeros((2, 2)))

    def misfit(self, detail: Floats, shift: Floats) -> float:
        """Return the mean square of what no mixture of the patterns explains in `detail` after `shift`."""
        frame = shift_image(detail, shift)
        valid = np.isfinite(frame) & self._seen
        values = np.where(valid, frame, 0).reshape(1, -1)
        left = _unexplained(values, self._clear_patterns(), valid.ravel())
        return float(np.square(left).sum(where=valid.ravel()) / max(valid.sum(), 1))

    def _clear_patterns(self) -> Floats:
        clear = np.count_nonzero(self._strengths > _MIN_PATTERN_SHARE * self._strengths[0])
        return self._patterns[:clear].reshape(-1, self._seen.size)


def _unexplained(rows: Floats, patterns: Floats, weight: Floats | Mask) -> Floats:
    """Return what is left of each row after its weighted least-squares fit by the patterns."""
    weighted = patterns * weight
    gram = weighted @ patterns.T + np.eye(len(patterns), dtype=np.float32) * 1e-4
    return np.asarray(rows - np.linalg.solve(gram, weighted @ rows.T).T @ patterns)


def _refine(detail: Floats, patterns: Floats, seen: Mask, shift: Floats, expected: Floats) -> Match:
    """Take Newton steps on the shift and the mixture together, along the directions that the picture determines."""
    for _ in range(6):
        directions, steps, errors = _newton_step(shift_image(detail, shift), patterns, seen)
        steps = np.where(errors < 4 * _MAX_ERROR_BINS, steps.clip(-1, 1), 0)
        shift = shift + steps @ directions
        if (np.abs(steps) < np.maximum(errors, 0.1)).all():
            break
    errors = np.hypot(errors, np.where(np.abs(steps) > 0.1, steps, 0))
    locked = errors < _MAX_ERROR_BINS
    directions, errors = directions[locked], errors[locked]
    return Match(expected + directions @ (shift - expected) @ directions, directions.T / errors**2 @ directions)


def _newton_step(frame: Floats, patterns: Floats, seen: Mask) -> tuple[Floats, Floats, Floats]:
    """Return two perpendicular directions (as rows), the step along each, and its standard error.

    The curvature is the product of the frame's slopes with the model's, to which the noise of neither contributes.
    The error comes from the misfit, so a picture that has changed is trusted less than one that is merely noisy.
    """
    from scipy.ndimage import uniform_filter

    valid = np.isfinite(frame) & seen
    inner = _interior(valid).ravel()
    if np.count_nonzero(inner) < _MIN_PIXELS:
        return np.eye(2), np.zeros(2), np.full(2, np.inf)
    values = np.where(valid, frame, 0).ravel()
    left = _unexplained(values[None], patterns, inner)[0]
    misfit = uniform_filter(np.square(left * valid.ravel()).reshape(frame.shape), 5).ravel()
    floor = 2 * misfit[inner].mean() + 1e-6
    weight = inner * (floor / (floor + misfit))  # where the picture has changed, it counts for less
    columns = np.vstack([values, _slopes(values, frame.shape), _slopes(values - left, frame.shape)])
    columns = _unexplained(columns, patterns, weight)
    residual, slopes, probes = columns[0], columns[1:3], columns[3:] * weight
    curvature = (probes @ slopes.T).astype(float)
    curvatures, vectors = np.linalg.eigh((curvature + curvature.T) / 2)
    votes = (vectors.T.astype(np.float32) @ probes) * residual
    curvatures = np.maximum(curvatures, 1e-12)
    by_column = votes.reshape(2, *frame.shape).sum(1)  # stripes along y err together
    spread = np.maximum(
        _PIXELS_PER_NOISE_SAMPLE * np.square(votes).sum(1), _PIXELS_PER_NOISE_SAMPLE**0.5 * np.square(by_column).sum(1)
    )
    errors = np.sqrt(spread + 1e-12) / curvatures
    return vectors.T, votes.sum(1) / curvatures, np.hypot(errors, 0.005)


def _interior(valid: Mask) -> Mask:
    """Return the pixels whose slopes can be taken."""
    inner = np.zeros_like(valid)
    inner[:, 1:-1] = valid[:, :-2] & valid[:, 1:-1] & valid[:, 2:]
    if len(valid) >= MIN_ROWS:  # the first and last rows of a detail image are never valid
        inner[1:-1] &= valid[:-2] & valid[2:]
    return inner


def _slopes(values: Floats, shape: tuple[int, ...]) -> Floats:
    """Return the (2, pixel) central differences of a flattened image, which hold in its interior."""
    slopes, width = np.zeros((2, values.size), np.float32), shape[1]
    if shape[0] >= MIN_ROWS:
        slopes[0, width:-width] = values[2 * width :] - values[: -2 * width]
    slopes[1, 1:-1] = values[2:] - values[:-2]
    return slopes / 2

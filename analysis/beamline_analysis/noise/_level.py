"""The size of the noise."""

import numpy as np

from ..data import Floats, Mask

_READINGS = 65_536
_FEWEST = 8  # frames and pixels
_ROUNDING = 1e-13  # of the trace of a Gram matrix


def pixel_noise(image: Floats) -> float:
    """Estimate the standard deviation of a (y, x) image's noise, from second differences along a sample of rows."""
    with np.errstate(invalid="ignore"):  # infinite readings
        steps = np.abs(np.diff(image[:: 1 + len(image) // 48], 2, axis=1))
    steps = steps[np.isfinite(steps)]
    rank = 2 * steps.size // 3
    return float(np.partition(steps, rank)[rank]) / 2.37 if steps.size else 0.0  # that quantile for unit noise


def frame_noise(gram: Floats) -> Floats:
    """Return each frame's summed squared noise, as what a regression on the others leaves, from their Gram matrix."""
    return np.asarray(1 / np.diag(np.linalg.inv(gram + _ROUNDING * np.trace(gram) * np.eye(len(gram)))))


def noise_scale(values: Floats, variance: Floats, frames: Mask, pixels: Mask, counts_photons: bool) -> float:
    """Return the factor that a predicted variance lacks, such as a camera's gain, from scatter that no phase explains.

    Parameters
    ----------
    values, variance : (frame, pixel) array
    frames : (frame,) bool array
    pixels : (pixel,) bool array
        Those to use, in which nothing is masked.
    counts_photons : bool
        Whether the readings look like those of a photon counter.
    """
    n_frames = int(frames.sum())
    chosen = np.flatnonzero(pixels)[:: pixels.sum() // max(_READINGS // max(n_frames, 16), 20 * n_frames) + 1]
    rank, long = min(n_frames, chosen.size - 1), max(n_frames, chosen.size)
    # A small field, such as a crop, gives a rougher estimate, which is still better than none.
    if rank < 1 or (chosen.size < 10 * n_frames and (counts_photons or rank < _FEWEST)):
        return 1.0
    values, variance = (part.take(chosen, axis=1)[frames].astype(float) for part in (values, variance))
    # Specimens vary along a few directions and noise along all, so the smallest eigenvalues are noise.
    white = values / np.sqrt(variance.mean(axis=1, keepdims=True).clip(1e-30))
    quiet = np.linalg.eigvalsh(np.atleast_2d(np.cov(white)))[-rank:][rank // 4] * chosen.size / long
    scale = max(quiet / (1 - 0.8 * np.sqrt(rank / long)), 1e-10 * np.mean(white**2), 1e-30)
    # With few frames that is only an upper bound, and a photon counter is known to need no factor.
    return float(1.0 if counts_photons and scale > 1 and (n_frames < 12 or scale < 1.2) else scale)

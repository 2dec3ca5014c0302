"""Drift: locating and shifting one simulated frame."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from beamline_analysis.registration import DriftTracker, register, shift_image

from .harness import Row, best_time, peak_mb

PATH = np.array([[0, 0], [1.3, -0.6], [2.1, -2.45], [3.75, -3.2], [2.6, -4.8], [0.9, -2.3]])


def _rows(side: int) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    specimen = ndimage.gaussian_filter(rng.standard_normal((side + 20, side + 20), np.float32), 2)
    noise = 0.3 * specimen.std() * rng.standard_normal((len(PATH), side, side), np.float32)
    images = [ndimage.shift(specimen, at)[10:-10, 10:-10] for at in PATH] + noise
    tracker, frames = DriftTracker(), cycle(enumerate(images))

    def locate() -> None:
        tracker.locate(*next(frames))

    def correlate(index: int = 3) -> object:
        return phase_cross_correlation(images[0], images[index], upsample_factor=100, normalization=None)[0]

    ours = [tracker.locate(*next(frames)) for _ in PATH]
    theirs = np.array([correlate(index) for index in range(len(PATH))])
    note = f"largest error {np.abs(ours + PATH).max():.2f} px; the peer's {np.abs(theirs + PATH).max():.2f} px"
    size, peer = f"{side} x {side}", "scikit-image"
    yield Row(f"`locate`, {size}", best_time(locate), peak_mb(locate), peer, best_time(correlate, 2), note)
    seconds = best_time(lambda: register(list(images), np.arange(len(PATH), dtype=float)), 2)
    yield Row(f"`register`, a frame of {size}", seconds / len(PATH))

    def shift() -> object:
        return shift_image(images[0], PATH[1])

    spline = best_time(lambda: ndimage.shift(images[0], PATH[1]), 2)
    yield Row(f"`shift_image`, {size}", best_time(shift), peak_mb(shift), "SciPy", spline, "both cubic")


def run() -> Iterator[Row]:
    """Time the live step, the final pass and the interpolation."""
    for side in (160, 1024, 2048):
        yield from _rows(side)

"""Follow the specimen through a stack."""

from collections.abc import Hashable, Sequence

import numpy as np

from ..arrays import Floats
from .interpolation import shift_image


class DriftTracker:
    """Measure each frame's drift as it arrives."""

    def __init__(self) -> None:
        self.shifts: dict[Hashable, tuple[float, float]] = {}
        self._sum: Floats | None = None

    def locate(self, key: Hashable, image: Floats) -> tuple[float, float]:
        """Return the (y, x) shift, in pixels, that puts `image` on the first frame."""
        from scipy.ndimage import gaussian_filter

        valid = np.isfinite(image)
        smooth = gaussian_filter(np.where(valid, image, image[valid].mean() if valid.any() else 0), 1)
        detail = smooth - gaussian_filter(smooth, 3)
        shift = next(reversed(self.shifts.values()), (0.0, 0.0))
        if self._sum is None:
            self._sum = np.zeros_like(detail)
        match = np.fft.irfft2(np.fft.rfft2(self._sum) * np.fft.rfft2(detail).conj(), detail.shape)
        if match.max() > 0.6 * np.linalg.norm(detail) * np.linalg.norm(self._sum):
            y, x = (
                (i + n // 2) % n - n // 2
                for i, n in zip(divmod(int(match.argmax()), match.shape[1]), match.shape, strict=True)
            )
            shift = (float(y), float(x))
        self._sum += np.nan_to_num(shift_image(detail, shift))
        self.shifts[key] = shift
        return shift

    def forget(self, key: Hashable) -> None:
        """Drop a frame's shift."""
        self.shifts.pop(key, None)


def register(images: Sequence[Floats], energy_ev: Floats) -> Floats:
    """Return the (frame, 2) shifts, in pixels, that put each image on the first."""
    tracker = DriftTracker()
    return np.array([tracker.locate(index, images[index]) for index in range(len(energy_ev))]).reshape(-1, 2)

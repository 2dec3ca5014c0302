"""Readings to absorbance: optical density for transmission, a plain ratio for fluorescence."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..data import Array, Floats, Frame, Signal

ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Conversion:
    """How to convert one frame.

    Attributes
    ----------
    own_i0 : bool
        Whether to divide by the frame's own flat image or monitor.
    i0 : float
        What else to divide by.
    defects : tuple of int
        The rising flat indices of the detector's bad pixels.
    """

    signal: Signal
    saturation: float | None = None
    own_i0: bool = True
    i0: float = 1.0
    defects: tuple[int, ...] = ()


def with_dark(frame: Frame, dark: float | None) -> Frame:
    """Return the frame with the dark counts that the user gave, if any."""
    return frame if dark is None else replace(frame, dark=dark)


def readings(frame: Frame, saturation: float | None, rows: slice = ALL_ROWS, step: int = 1) -> Floats:
    """Return a new float32 image of every `step`-th pixel of `rows`: less the dark frame, and NaN where saturated."""
    raw = _part(frame.data, rows, step)
    image = raw.astype(np.float32)
    if raw.dtype.kind in "iu":
        saturation = min(np.iinfo(raw.dtype).max, np.inf if saturation is None else saturation)
    if saturation is not None:
        image[raw >= saturation] = np.nan
    if frame.dark is not None:
        image -= _part(frame.dark, rows, step)
    return image


def own_i0(frame: Frame, rows: slice = ALL_ROWS, step: int = 1) -> Floats:
    """Return the incident beam that came with a frame, as a number or an image; 1 if none did."""
    if frame.flat is not None:
        flat = _part(frame.flat, rows, step).astype(np.float32)
        return flat if frame.dark is None else flat - _part(frame.dark, rows, step).astype(np.float32)
    return _part(1.0 if frame.i0 is None else frame.i0, rows, step).astype(np.float32)


def absorbance(frame: Frame, conversion: Conversion, rows: slice = ALL_ROWS) -> Floats:
    """Return the float32 absorbance of `rows`. Bad readings become NaN, never a made-up number."""
    image = readings(frame, conversion.saturation, rows)
    with np.errstate(all="ignore"):
        if conversion.signal != "absorbance":
            i0 = own_i0(frame, rows) if conversion.own_i0 else np.ones((), np.float32)
            image /= np.where(i0 > 0, i0 * np.float32(conversion.i0), np.float32(np.nan))
        if conversion.signal == "transmission":
            np.negative(np.log(image, out=image), out=image)
    image[np.isinf(image)] = np.nan
    defects = np.array(conversion.defects, np.intp) - (rows.start or 0) * image.shape[1]
    image.flat[defects[(defects >= 0) & (defects < image.size)]] = np.nan
    return image


def _part(image: Any, rows: slice, step: int) -> Array:
    return np.asarray(image[rows])[::step, ::step] if getattr(image, "shape", ()) else np.asarray(image)

"""Measure how far the specimen drifts between frames, and shift the frames back."""

from ._interpolation import REACH, noise_factor, shift_image
from ._tracking import DriftTracker, register

__all__ = ["REACH", "DriftTracker", "noise_factor", "register", "shift_image"]

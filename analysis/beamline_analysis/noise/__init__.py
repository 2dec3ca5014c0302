"""How large the noise is, and which readings are spikes. Every room that needs to know asks here.

The model: a reading's variance is its frame's gain, times the law of its kind of signal, times one scale for the stack.
Counting statistics give the first two, and `noise_scale` learns the third. Code that has only a bare image or matrix
uses `pixel_noise` or `frame_noise`.
"""

from ._level import frame_noise, noise_scale, pixel_noise
from ._spikes import despike, find_spikes

__all__ = ["despike", "find_spikes", "frame_noise", "noise_scale", "pixel_noise"]

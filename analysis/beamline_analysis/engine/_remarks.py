"""What a snapshot tells the user in words."""

from collections.abc import Iterator

import numpy as np

from ..data import AnalysisOptions, Caveat, Floats, Library, Signal
from .subset import PixelSubset

TRUSTED_OD = 1.5
_NOTABLE_SHARE = 0.001


def too_thick(subset: PixelSubset | None, signal: Signal, options: AnalysisOptions) -> Iterator[Caveat]:
    """Yield a warning if peaks are flattened."""
    # Processed data may be on any scale, so it counts as optical density only on the user's word.
    is_density = signal == "transmission" or options.signal == "absorbance"
    if subset and is_density and (share := (subset.values > TRUSTED_OD).any(axis=0).mean()) > _NOTABLE_SHARE:
        where = f"Optical density passes {TRUSTED_OD} in {share:.1%} of the pixels."
        yield Caveat("thick", f"{where} Peaks flatten there, which biases the fit.")


def left_out(masked_fraction: float, energy_ev: Floats, library: Library | None) -> Iterator[str]:
    if masked_fraction:
        percent = np.format_float_positional(100 * masked_fraction, 2, fractional=False, trim="-")
        yield f"{percent}% of the readings are masked: invalid, not scanned or out of view."
    if library is not None and not (covered := library.covers(energy_ev)).all():
        low, high = library.energy_ev[[0, -1]]
        listed = ", ".join(f"{energy:.1f}" for energy in energy_ev[~covered])
        yield (
            f"The references cover {low:g} to {high:g} eV, "
            f"so the fit leaves out {np.count_nonzero(~covered)} of the energies: {listed} eV."
        )

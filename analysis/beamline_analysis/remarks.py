"""What a snapshot tells the user in words."""

from collections.abc import Iterator

import numpy as np

from .lcf.trust import phase_caveats
from .sample import Sample
from .snapshot import Caveat, Snapshot

TRUSTED_OD = 1.5
_NOTABLE_SHARE = 0.001


def caveats(snapshot: Snapshot, sample: Sample) -> Iterator[Caveat]:
    """Yield the reasons not to trust the maps."""
    # Processed data may be on any scale, so it counts as optical density only on the user's word.
    is_density = snapshot.signal == "transmission" or snapshot.options.signal == "absorbance"
    if is_density and (share := (sample.values > TRUSTED_OD).any(axis=0).mean()) > _NOTABLE_SHARE:
        where = f"Optical density passes {TRUSTED_OD} in {share:.1%} of the pixels."
        yield Caveat("thick", f"{where} Peaks flatten there, which biases the fit.")
    if snapshot.lcf is not None:
        yield from phase_caveats(snapshot.lcf, snapshot.final)
    if snapshot.final and snapshot.nnma and (model := snapshot.nnma.model) and not model.converged:
        yield Caveat("unconverged", f"NNMA was still improving after {model.iterations} iterations.")


def notes(snapshot: Snapshot) -> Iterator[str]:
    """Yield what was left out."""
    if snapshot.masked_fraction:
        percent = np.format_float_positional(100 * snapshot.masked_fraction, 2, fractional=False, trim="-")
        yield f"{percent}% of the readings are masked: invalid, not scanned or out of view."
    if snapshot.library is not None and not (covered := snapshot.library.covers(snapshot.energy_ev)).all():
        low, high = snapshot.library.energy_ev[[0, -1]]
        listed = ", ".join(f"{energy:.1f}" for energy in snapshot.energy_ev[~covered])
        yield (
            f"The references cover {low:g} to {high:g} eV, "
            f"so the fit leaves out {np.count_nonzero(~covered)} of the energies: {listed} eV."
        )

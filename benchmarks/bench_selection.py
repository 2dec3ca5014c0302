"""Choosing energies, and the fits that run when a scan ends."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression

from beamline_analysis import read_library
from beamline_analysis.lcf.lasso import fit_lasso
from beamline_analysis.lcf.mpis import fit_mpis
from beamline_analysis.selection import Training, advise_count, fewest_energies, select_energies
from beamline_analysis.selection._training import training_set

from .harness import Row, best_time, peak_mb
from .measurements import DATA
from .validation import _twin
from .validation._paper import GRID_EV, library


def run() -> Iterator[Row]:
    """Time RFE beside scikit-learn's, the noise-aware design, LASSO-LCF and MPIS."""
    ours = partial(select_energies, library(), 16, candidates=GRID_EV)
    examples = training_set(library().sample(GRID_EV), Training(mixtures=50_000))
    peer = RFE(LinearRegression(), n_features_to_select=13)
    peer_seconds = best_time(lambda: peer.fit(*examples), repeats=2)
    same = np.array_equal(np.setdiff1d(ours().energy_ev, ours().anchors_ev), GRID_EV[peer.support_])
    note = f"50,000 mixtures; {'the same' if same else 'DIFFERENT'} energies"
    yield Row("RFE, 13 of 54 energies", best_time(ours, 20), None, "scikit-learn `RFE`", peer_seconds, note)

    for references in (library(), read_library(DATA / "fe-k-library")):
        size = f"{len(references.names)} references"
        yield Row(f"`optimal`, 16 energies, {size}", best_time(partial(select_energies, references, 16, "optimal")))
        yield Row(f"Error against count, {size}", best_time(partial(advise_count, references), 2))
    yield Row("Fewest energies for an error of 0.25", best_time(partial(fewest_energies, library(), 0.25), 2))

    energy_ev, spectra, frames = _twin.make(0).at(_twin.PAPER_EV)
    lasso = partial(fit_lasso, energy_ev, spectra, frames.reshape(len(frames), -1))
    yield Row("LASSO-LCF, 16 x 155 x 160", best_time(lasso), peak_mb(lasso))
    for stack in (frames, np.tile(frames, (1, 7, 7))[:, :1024, :1024]):
        mpis = partial(fit_mpis, energy_ev, spectra, stack)
        work = f"MPIS, {' x '.join(map(str, stack.shape))}"
        yield Row(work, best_time(mpis, 1), peak_mb(mpis), note="after UMAP's import and compilation")

"""Say when not to trust a phase map."""

from collections.abc import Iterator

import numpy as np

from ..data.arrays import Floats, Mask
from ..data.results import Caveat, PhaseMaps
from ..solver import nnls
from ._pools import Pools
from .model import PhaseModel
from .tolerance import error_covariance, reference_sizes

_UNSEEN_VARIANCE = 0.2  # the share of the differences among references that may lie between the measured energies
_CONFUSED = 0.5  # the standard deviation of the share that two references trade
_NOTABLE_OFFSET_EV = 0.5
_FRAMES_FOR_LIVE_OFFSET = 10  # fewer may lie all on one flank of a peak, where a shift and a mixture look alike


def is_determined(model: PhaseModel, energy_ev: Floats) -> bool:
    """Return whether these energies are as many as the terms, and lie where the references rise and differ."""
    if len(energy_ev) < model.used.sum():
        return False
    library = model.library
    sizes = reference_sizes(library)[:, None]
    measured, whole = library.sample(energy_ev) / sizes, library.spectra / sizes
    if np.ptp(measured.mean(axis=0)) < 0.25 * np.ptp(whole.mean(axis=0)):
        return False
    # Treat the specimen as an unknown mixture, and ask how much of its spectrum the energies leave open.
    precision = np.linalg.inv(error_covariance(library, energy_ev) * len(sizes) + 1e4 * np.mean(whole**2))
    posterior = np.linalg.inv(np.eye(len(sizes)) + measured @ precision @ measured.T)
    differences = whole - whole.mean(axis=0)
    return bool(np.sum(posterior @ differences * differences) <= _UNSEEN_VARIANCE * np.sum(differences**2))


def unexplained_pixels(model: PhaseModel, weights: Floats, has_signal: Mask) -> Mask:
    """Mark the pixels whose (reference, y, x) weights are nearest to those of a pool that the library cannot fit."""
    marked = np.zeros(has_signal.shape, bool)
    if model.findings is None or not model.findings.unexplained.any():
        return marked
    # One pixel is too noisy to show a misfit of a few percent, so it takes the verdict of the most similar pool.
    references, spectra = _whitened(model, model.findings.pools)
    clear = ~model.findings.pools.faint
    shapes = nnls(references, spectra[:, clear]).T @ references
    likeness = shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-300) @ references.T
    for y in range(len(marked)):
        nearest = (weights[model.present, y].T @ likeness.T).argmax(axis=1)
        marked[y] = model.findings.unexplained[clear][nearest] & has_signal[y]
    return marked


def phase_caveats(lcf: PhaseMaps, model: PhaseModel, final: bool) -> Iterator[Caveat]:
    """Yield the warnings. While a scan runs, a provisional map needs none: more energies are on their way."""
    if lcf.provisional:
        if final:
            yield Caveat(
                "too-few-energies",
                f"Too few energies: the {np.isfinite(lcf.basis[0]).sum()} fitted do not determine "
                f"{lcf.present.sum()} references and a background. Measure more, across the edge, or offer fewer "
                "references.",
            )
        else:
            return
    if pairs := _confused_pairs(model):
        names = "; ".join(f"{lcf.phases[first]} from {lcf.phases[second]}" for first, second in pairs[:4])
        more = f", and {len(pairs) - 4} more pairs" if len(pairs) > 4 else ""
        yield Caveat("indistinguishable", f"These energies and counts cannot tell {names}{more}.")
    if lcf.unexplained.any():
        share = lcf.unexplained.sum() / np.count_nonzero(lcf.dominant >= 0)
        yield Caveat(
            "missing-phase",
            f"No mixture of the references fits {share:.1%} of the pixels with signal. A phase may be missing from "
            "the library; those pixels are marked.",
        )
    settled = final or np.isfinite(lcf.basis[0]).sum() >= _FRAMES_FOR_LIVE_OFFSET
    if settled and model.findings and abs(offset_ev := model.findings.offset_ev) >= _NOTABLE_OFFSET_EV:
        remedy = "The fit allows for it." if lcf.offset_ev else "This fit does not allow for it; the pooled fit does."
        side = "above" if offset_ev > 0 else "below"
        yield Caveat("offset", f"The beamline's energy reads {abs(offset_ev):.1f} eV {side} the library's. {remedy}")


def _confused_pairs(model: PhaseModel) -> list[tuple[int, int]]:
    """Return present references that an absent one could replace, and those that pixels cannot tell apart."""
    if (findings := model.findings) is None:
        return []
    present, references = np.flatnonzero(model.present), _whitened(model, findings.pools)[0]
    gram = references @ references.T * np.median(findings.weights.sum(axis=0)) ** 2
    # How far each reference is from the best multiple of each other one, in a patch of nine pixels.
    separation = 9 * (gram.diagonal()[:, None] - gram**2 / (gram.diagonal() + 1e-300))
    confused = np.argwhere(np.triu(separation < _CONFUSED**-2, k=1))
    return [*findings.rivals, *((int(present[first]), int(present[second])) for first, second in confused)]


def _whitened(model: PhaseModel, pools: Pools) -> tuple[Floats, Floats]:
    """Return the present references (reference, frame) and pools (frame, pool) as a typical pixel's fit sees them."""
    root = np.median(pools.variance, axis=1) ** -0.5
    references, background = np.split(model.basis(pools.energy_ev)[model.used] * root, [model.present.sum()])
    project = np.eye(len(root)) - np.linalg.pinv(background) @ background
    return references @ project, project @ (pools.spectra * root[:, None])

"""Say when not to trust a phase map."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..data import Array, Caveat, Floats, Mask, PhaseMaps
from ._composition import members_of
from .model import PhaseModel, learned_model

_UNSEEN_VARIANCE = 0.2  # the share of the differences among references that may lie between the measured energies
_NOTABLE_STEPS = 0.5  # of an offset, a shift or a blur
_FRAMES_FOR_LIVE_OFFSET = 10  # fewer may lie all on one flank of a peak, where a shift and a mixture look alike
_LISTED = 4


def is_determined(model: PhaseModel, energy_ev: Floats) -> bool:
    """Return whether these energies are as many as the terms, and lie where the references rise and differ."""
    if len(energy_ev) < model.used.sum():
        return False
    references = model.references
    measured, whole = references.at(energy_ev, model.offset_ev)[0], references.at(model.library.energy_ev, 0.0)[0]
    if np.ptp(measured.mean(axis=0)) < 0.25 * np.ptp(whole.mean(axis=0)):
        return False
    # Treat the specimen as an unknown mixture, and ask how much of its spectrum the energies leave open.
    precision = np.linalg.inv(
        np.diag(references.error(energy_ev, model.offset_ev).diagonal()) * len(whole) / 4 + 1e4 * np.mean(whole**2)
    )
    posterior = np.linalg.inv(np.eye(len(whole)) + measured @ precision @ measured.T)
    differences = whole - whole.mean(axis=0)
    return bool(np.sum(posterior @ differences * differences) <= _UNSEEN_VARIANCE * np.sum(differences**2))


def unexplained_pixels(model: PhaseModel, maps: Mapping[str, Array], energy_ev: Floats) -> Mask:
    """Mark the pixels that an unknown phase leads, and those that misfit beyond noise and a reference's error."""
    n_references, has_signal = len(model.library.names), maps["dominant"] >= 0
    height = np.float32(np.ptp(model.basis(energy_ev)[: len(model.present)][model.present], axis=1).mean())
    spare = max(len(energy_ev) - 3, 1)
    with np.errstate(invalid="ignore"):
        chi_square = maps["chi_square"]
        beyond_noise = maps["residual"] ** 2 * (chi_square - 1 - (5 * np.sqrt(2 * spare) + 12) / spare)
        misfits = beyond_noise > chi_square * (model.references.priors.foreign * height * maps["thickness"]) ** 2
    return np.asarray(has_signal & (misfits | (maps["dominant"] >= model.present[:n_references].sum())))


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
    if (findings := model.findings) is None:
        return
    learned = learned_model(model.references, findings)
    names, found = learned.names, findings.group
    given = {name for members in model.library.groups.values() for name in members}
    groups = [
        [names[n] for n in members_of(learned, leader)] for leader in sorted(set(found[findings.present].tolist()))
    ]
    if doubts := [f"{first} from {' or '.join(others)}" for first, *others in groups if others and first not in given]:
        shown = "Each such group is shown as one phase." if model.is_learned else "The pooled fit groups them."
        yield Caveat("indistinguishable", f"These energies and counts cannot tell {_some(doubts, '; ')}. {shown}")
    n_references = len(model.library.names)
    for leader in dict.fromkeys(found[n_references:].tolist()):
        members = n_references + np.flatnonzero(found[n_references:] == leader)
        amounts = findings.weights[members] @ findings.pools.size
        name, mixture = " or ".join(names[n] for n in members), amounts @ findings.mixtures[members - n_references]
        in_group = findings.weights[found == leader].sum(axis=0) @ findings.pools.size
        share = findings.share[leader] * amounts.sum() / (in_group + 1e-300)
        nearest = [
            f"{names[n]} ({mixture[n] / mixture.sum():.0%})"
            for n in np.argsort(-mixture)[:3]
            if mixture[n] > 0.1 * mixture.sum()
        ]
        mapped = f"It is mapped as {name}" if model.is_learned else "The pooled fit maps it"
        yield Caveat(
            "missing-phase",
            f"No mixture of the references fits about {share:.0%} of the material, so the library lacks a phase. "
            f"{mapped}; the nearest mixture is {', '.join(nearest) or 'none'}.",
        )
    settled = final or np.isfinite(lcf.basis[0]).sum() >= _FRAMES_FOR_LIVE_OFFSET
    if settled and findings.offset_error_ev > 1e-3 and abs(offset_ev := findings.offset_ev) >= 0.5:
        remedy = "The fit allows for it." if model.is_learned else "This fit does not allow for it; give --offset."
        side = "above" if offset_ev > 0 else "below"
        size = f"{abs(offset_ev):.1f} \N{PLUS-MINUS SIGN} {max(findings.offset_error_ev, 0.1):.1f} eV"
        yield Caveat("offset", f"The beamline's energy reads {size} {side} the library's. {remedy}")


def phase_notes(lcf: PhaseMaps, model: PhaseModel) -> Iterator[str]:
    """Say what else the fit allowed for."""
    if lcf.provisional or not (model.is_learned and (findings := model.findings)):
        return
    notable_ev = _NOTABLE_STEPS * model.references.step_ev
    if abs(findings.blur_ev) > 1.5 * notable_ev:
        side = "coarser" if findings.blur_ev > 0 else "finer"
        yield f"The energy resolution is {side} than the library's by {abs(findings.blur_ev):.2g} eV, and is fitted."
    if findings.gain >= 0.008:
        yield f"The gain varies by about {findings.gain:.0%} from frame to frame. The fit allows for it."
    if moved := [
        f"{name} {ev:+.1f} eV" for name, ev in zip(lcf.phases, findings.shift_ev, strict=True) if abs(ev) > notable_ev
    ]:
        yield f"These phases lie above or below their references, and the fit allows for it: {_some(moved)}."
    if wild := [f"{energy:.1f}" for energy in findings.pools.energy_ev[findings.frame_noise > 4]]:
        yield f"No phase explains the frames at {_some(wild)} eV, so they count for little in the fit."


def _some(items: Sequence[str], between: str = ", ") -> str:
    return between.join(items[:_LISTED]) + (f", and {len(items) - _LISTED} more" if len(items) > _LISTED else "")

"""From the likely hypotheses to findings: the phases' spectra, which of them are one group, and their errors."""

from collections.abc import Sequence

import numpy as np

from ..data import Floats, Ints
from ..solver import nnls, solve_nonnegative
from ._evidence import TEMPER, Evidence, Hypothesis, Verdict, inverse
from ._groups import Doubts, flow, group_phases
from .model import Findings

_MAX_RIVALS, _DRAWS = 48, 192
_LEAST_SCALE = 0.5  # of the priors' errors, for upper limits: what hides a phase is just what the misfit cannot show
_LEAST_SHARE = 1e-4


def describe(
    evidence: Evidence, hypotheses: Sequence[Hypothesis], costs: Floats, scale: float, hidden_steps: float = 0.0
) -> Findings:
    """Summarise hypotheses that come by rising cost. `hidden_steps` is the size of an offset that would not show."""
    seen, references, best = evidence.seen, evidence.references, hypotheses[0]
    chance = np.exp((costs[0] - costs[:_MAX_RIVALS]) / (2 * TEMPER))
    chance, hypotheses = chance / chance.sum(), hypotheses[:_MAX_RIVALS]
    n_references, members = evidence.n_references, sorted(best.members)
    unknown = [member for member in members if member > evidence.slope]
    # Each candidate's place among the phases. A rival's unknown phase counts as the first, or else as nothing.
    n_phases = n_references + len(unknown)
    place = np.full(evidence.n_candidates + 1, n_phases)
    place[:n_references], place[evidence.slope + 1 : -1] = np.arange(n_references), n_references
    place[unknown] = np.arange(n_references, n_phases)

    spectra, weights = _learn_spectra(evidence, best, scale)
    energy_ev = seen.pools.energy_ev
    plain = references.spectra(energy_ev, best.offset_ev)
    units, departures, mixtures = np.ones(evidence.n_candidates + 1), np.zeros((n_phases, len(energy_ev))), []
    units[:n_references] = references.sizes
    for candidate in range(evidence.slope + 1, evidence.n_candidates):
        mixture, _ = _nearest(plain, evidence.extras[candidate - evidence.slope], evidence)
        units[candidate] = 1 / mixture.sum().clip(1e-3 / references.sizes.mean())
    shift_ev, moved = np.zeros(n_phases), references.at(energy_ev, best.offset_ev)[1]
    for member, spectrum in zip(members, spectra * units[members, None], strict=True):
        if member < n_references:
            departures[member] = spectrum - plain[member]
            terms = np.array([moved[member] * units[member], plain[member], np.ones(len(energy_ev))])
            shift_ev[member] = np.linalg.lstsq(terms.T, departures[member])[0][0] * references.step_ev
        elif member > evidence.slope:
            mixture, level = _nearest(plain, spectrum, evidence)
            departures[place[member]] = spectrum - level - mixture @ plain
            mixtures.append(mixture)

    def by_phase(rows: Ints, weights: Floats) -> Floats:
        """Turn (draw, member, pool) weights into (draw, phase, pool) ones, in units of the references."""
        return np.asarray((place[rows, None] == np.arange(n_phases)).mT @ (weights / units[rows, None]))

    verdict, which, drawn = _draw(evidence, hypotheses, chance, scale)
    found, drawn = by_phase(np.array([members]), weights[None])[0], by_phase(verdict.rows[which], drawn)
    drawn_chance, tuning_error = (chance / np.bincount(which))[which], verdict.tuning_error[:, 0]
    present = np.isin(np.arange(n_phases), place[members])
    rivals = by_phase(verdict.rows, verdict.weights.clip(0))
    size = seen.pools.size
    doubts = Doubts(
        found @ size,
        traded=flow(rivals[0] * size, drawn * size, drawn_chance),
        swapped=flow(rivals[0] * size, rivals * size, chance),
        drawn=drawn / (drawn.sum(axis=1, keepdims=True) + 1e-300),
        chance=drawn_chance,
    )
    group = group_phases(doubts, present, references.library.group_of(), is_series=hidden_steps > 0)

    # The rest of the field, too thin for any pool, counts in the shares too.
    thin = np.linalg.lstsq(evidence.project @ spectra.T, evidence.project @ seen.pools.rest)[0]
    amounts = (found @ seen.pools.count + by_phase(np.array([members]), thin[None, :, None])[0, :, 0]).clip(0)
    into = group[:, None] == np.arange(n_phases)
    share = _shares(amounts @ into)
    pooled = _shares(found @ seen.pools.count @ into)
    spread = np.sqrt(
        drawn_chance @ (_shares(drawn @ seen.pools.count @ into) - _shares(rivals[0] @ seen.pools.count @ into)) ** 2
    )
    # Where thick and thin pixels hold different phases, the shares hang on the thin rest and on the response.
    by_depth = _shares(found @ (seen.pools.count * seen.pools.stretch**0.5) @ into)
    moved_by = _moved(evidence, best, scale, hidden_steps)
    by_offset = (
        _shares(by_phase(np.array([members]), moved_by @ weights)[0] @ seen.pools.count @ into + amounts @ into) - share
    )
    error = np.sqrt(spread**2 + by_offset**2 + (share - pooled) ** 2 + (by_depth - pooled) ** 2)
    absent = ~present & (into.sum(axis=0) == 1)
    error[absent] = np.maximum(error, _hidden(evidence, best, scale, units, n_phases))[absent]

    holds = np.array([np.isin(np.arange(n_phases), place[list(h.members)]) for h in hypotheses])
    offsets_ev = np.array([h.offset_ev for h in hypotheses])
    is_slope = np.array(members) == evidence.slope
    return Findings(
        seen.pools,
        present=present,
        departures=departures,
        mixtures=np.array(mixtures).reshape(-1, n_references),
        weights=found,
        group=group,
        share=share,
        share_error=error.clip(_LEAST_SHARE) * into.any(axis=0),
        doubt=chance @ (holds != present),
        shift_ev=shift_ev,
        offset_ev=best.offset_ev,
        offset_error_ev=float(
            np.sqrt(
                chance
                @ ((offsets_ev - best.offset_ev) ** 2 + (tuning_error**2 + hidden_steps**2) * references.step_ev**2)
            )
        ),
        blur_ev=references.width_of(best.blur),
        gain=evidence.gain,
        falloff=evidence.falloff,
        error_scale=scale,
        slope=float(
            np.sqrt(np.sum(weights[is_slope] ** 2) / weights.shape[1]) * np.ptp(evidence.extras[0]) / np.ptp(energy_ev)
        ),
        frame_noise=seen.frame_noise,
    )


def _shares(amounts: Floats) -> Floats:
    return np.asarray(amounts / (amounts.sum(axis=-1, keepdims=True) + 1e-300))


def _nearest(references: Floats, spectrum: Floats, evidence: Evidence) -> tuple[Floats, Floats]:
    """Return the mixture of references and the background that are nearest to a spectrum."""
    level, root = evidence.level, evidence.seen.frame_noise**-0.25
    *mixture, above, below = nnls(np.vstack([references, level, -level]) * root, spectrum * root)
    return np.array(mixture), (above - below) * level


def _learn_spectra(evidence: Evidence, best: Hypothesis, scale: float) -> tuple[Floats, Floats]:
    """Return the members' (member, frame) spectra as the pools show them, and their (member, pool) weights."""
    references, energy_ev = evidence.references, evidence.seen.pools.energy_ev
    # The frames' gains belong in the spectra, so here they are part of the references' error.
    whole = Evidence(
        evidence.seen, references, evidence.options, best.offset_ev, 0.0, evidence.falloff, every_mode=True
    )
    whole.flicker, members = evidence.flicker, sorted(best.members)
    plain, _, blurred = references.at(energy_ev, best.offset_ev)
    spectra = np.vstack([plain + best.blur * blurred, evidence.extras])[members]
    modes, phases = (spectra @ whole.project.T)[None], np.array(members) != evidence.slope
    variance, metric, learned = scale**2 * whole.error + evidence.flicker, whole.metric(scale), modes
    for weight in (metric, 1.0):
        errors = whole.share(modes, inverse(learned * weight @ learned.mT) @ (learned * weight)).errors(variance)
        learned = modes + errors
    back = np.linalg.pinv(whole.project).T
    spectra = spectra + errors[0] @ back * phases[:, None]
    modes = spectra @ whole.project.T
    order = np.argsort(~phases, kind="stable")  # the slope last, where it may be negative
    weights = np.empty((len(members), len(whole.by_pool)))
    weights[order] = solve_nonnegative(
        modes[order] @ modes[order].T, modes[order] @ whole.data, n_free=int((~phases).sum())
    )
    return spectra, weights


def _draw(
    evidence: Evidence, hypotheses: Sequence[Hypothesis], chance: Floats, scale: float
) -> tuple[Verdict, Ints, Floats]:
    """Draw from the posterior: return the verdict, each draw's hypothesis, and the (draw, member, pool) weights."""
    verdict, rng = evidence.judge(hypotheses, scale), np.random.default_rng(0)
    counts = np.ceil(_DRAWS * chance).astype(int).clip(1)
    which = np.arange(len(chance)).repeat(counts)
    _, (spectra, moved, blurred) = evidence.spectra(hypotheses)
    metric = evidence.metric(scale)
    regress = (inverse(spectra * metric @ spectra.mT) @ (spectra * metric))[which]
    # A reference that is off towards another hands that one some of its weight.
    tuning = rng.normal(size=(len(which), 2, 1, 1)) * verdict.tuning_error[which, :, None, None]
    off = tuning[:, 0] * moved[which] + tuning[:, 1] * blurred[which]
    off += rng.normal(size=off.shape) * np.sqrt(scale**2 * evidence.error + 1 / evidence.strength)
    off += rng.normal(size=(len(off), 1, off.shape[2])) * np.sqrt(evidence.flicker)
    is_phase = ((verdict.rows != evidence.slope) & (verdict.rows < evidence.n_candidates))[which, :, None]
    weights = verdict.weights[which] * is_phase
    weights = ((weights + regress @ off.mT @ weights) * is_phase).clip(0)
    total = (verdict.weights[which] * is_phase).sum(axis=1, keepdims=True).clip(0)
    weights *= total / (weights.sum(axis=1, keepdims=True) + 1e-300)
    return verdict, which, weights


def _moved(evidence: Evidence, best: Hypothesis, scale: float, steps: float) -> Floats:
    """Return the (1, member, member) weight that an offset would hand from each member to each other."""
    _, (spectra, moved, _) = evidence.spectra([best])
    weighted = spectra * evidence.metric(scale)
    return np.asarray(steps * inverse(weighted @ spectra.mT) @ weighted @ moved.mT)


def _hidden(evidence: Evidence, best: Hypothesis, scale: float, units: Floats, n_phases: int) -> Floats:
    """Return, for each absent reference, the standard deviation about zero of the share that it could have."""
    absent = [reference for reference in range(evidence.n_references) if reference not in best.members]
    hidden, scale = np.zeros(n_phases), max(scale, _LEAST_SCALE)
    if absent:
        verdict = evidence.judge([best._replace(members=best.members | {reference}) for reference in absent], scale)
        each, row = np.arange(len(absent)), np.argmax(verdict.rows == np.array(absent)[:, None], axis=1)
        amounts = verdict.weights @ evidence.seen.pools.count * (verdict.rows != evidence.slope)
        shares = amounts / np.abs(amounts.sum(axis=1, keepdims=True)).clip(1e-300)
        variance = (
            inverse(verdict.spectra * evidence.metric(scale) @ verdict.spectra.mT)[each, row, row] / evidence.strength
        )
        share = shares[each, row].clip(0) / 1.645 + np.sqrt(variance.clip(0) / evidence.options.priors.phases)
        hidden[absent] = share * units[sorted(best.members - {evidence.slope})].mean() / units[absent]
    return hidden.clip(0, 1 / 1.645)

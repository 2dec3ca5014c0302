"""Choose the next energy from what the scan has shown so far."""

from collections.abc import Sequence

import numpy as np

from ..data import Advice, Floats, InputError, Mask, PhaseMaps, Request, Snapshot
from ..lcf.model import Findings, PhaseModel, learned_model
from ..solver import nnls
from .optimal import choose

CERTAIN_ENOUGH = 0.01  # the share of pixels expected to have the wrong dominant phase
_SETTLED_DOUBT = 0.01
_PATCH_PIXELS = 5  # how many pixels' counts the pooled fit gives one pixel
_GRAIN_PIXELS = 50  # the smallest pool in which a rare phase should still be detected
_MIN_CHI_SQUARE = 25.0  # the chi-square by which such a pool must misfit the phases already seen
_SPREAD = 0.3  # the prior standard deviation of a present phase's share
_OTHERS_SPREAD = 0.1  # how far other phases' shares may move to mimic a rival; little, since none can go below zero
_LEAST_RIVAL_WEIGHT = 0.2  # in the design, of an absent reference that no evidence points to
_SPARE_FRAMES = 4  # beyond the fitted terms: for the offset, the blur, the response and a check of the fit
_MAX_RIVALS = 12
_ERROR_MODES = 12  # smooth shapes of the references' error, which close energies share


def next_energy(snapshot: Snapshot, candidates_ev: Sequence[float], remaining: int) -> Advice:
    """Advise an adaptive scan, which may take `remaining` more frames among `candidates_ev`.

    The remaining energies are designed together, and the most informative is advised. The design weighs two needs:
    to measure the phases seen in each pixel, and to expose in a pool any reference that is not yet ruled out.
    """
    lcf, learned = snapshot.lcf, snapshot.model(PhaseModel)
    if lcf is None or learned is None or (findings := learned.findings) is None:
        raise InputError("no phase has shown yet to adapt to; an adaptive scan needs references")
    model, known_ev = learned_model(learned.references, findings), snapshot.options.offset_ev or 0.0
    taken = snapshot.energy_ev[model.library.covers(snapshot.energy_ev - known_ev)]
    offered = np.unique(candidates_ev)
    # A read-back energy is near the candidate that was asked for, and seldom equal to it.
    free = np.delete(offered, [np.abs(offered - energy).argmin() for energy in _among(taken, offered)])
    free = free[model.library.covers(free - known_ev)]
    if not free.size:
        return Advice(None, "every candidate energy is measured")
    energy_ev = np.concatenate([taken, free])
    noise = _pixel_noise(model, findings, energy_ev)
    hidden = _hidden(model, energy_ev, noise, len(taken))
    open_questions = hidden | (findings.doubt > _SETTLED_DOUBT)
    can_stop = not lcf.provisional and len(taken) >= model.used.sum() + _SPARE_FRAMES
    if can_stop and not open_questions.any() and (wrong := expected_wrong(lcf)) <= CERTAIN_ENOUGH:
        return Advice(None, f"certain enough: about {wrong:.1%} of pixels in doubt, and other references ruled out")

    best = _design(model, findings, energy_ev, noise, len(taken), min(remaining, len(free)), hidden)
    names = np.array(model.names)
    reason = f"best separates {', '.join(names[model.present])}"
    if (rivals := names[open_questions & ~model.present]).size:
        reason += f"; not yet ruled out: {', '.join(rivals[:6])}{' and others' if rivals.size > 6 else ''}"
    return Advice(Request(float(energy_ev[best])), reason)


def expected_wrong(lcf: PhaseMaps) -> float:
    """Estimate the share of the pixels with signal whose two leading phases are in the wrong order."""
    from scipy.special import ndtr

    pixels = np.flatnonzero(lcf.dominant >= 0)
    if not pixels.size or lcf.present.sum() < 2:
        return float(not pixels.size)
    pixels = pixels[:: pixels.size // 20_000 + 1]
    weights, sigma = (maps.reshape(len(maps), -1)[:, pixels][lcf.present] for maps in (lcf.weights, lcf.uncertainty))
    leading = np.argsort(weights, axis=0)[-2:]
    second, first = np.take_along_axis(weights, leading, axis=0)
    return float(ndtr((second - first) / (np.take_along_axis(sigma, leading, axis=0).sum(axis=0) + 1e-30)).mean())


def _among(taken: Floats, offered: Floats) -> Floats:
    """Return the taken energies that stand for an offered one."""
    if offered.size < 2:
        return taken[np.isin(taken, offered)]
    return np.asarray(taken[np.abs(taken[:, None] - offered).min(axis=1) < 0.4 * np.diff(offered).min()])


def _pixel_noise(model: PhaseModel, findings: Findings, energy_ev: Floats) -> Floats:
    """Predict the variance of a typical pixel at each energy, per unit of thickness squared."""
    pools, thickness = findings.pools, findings.weights.sum(axis=0)
    shares = pools.size * (thickness > 0) / (pools.size @ (thickness > 0) + 1e-300)
    mixture = findings.weights @ shares
    measured = pools.variance @ shares / (mixture.sum() ** 2 + 1e-300)
    # Noise follows absorbance, whichever the signal, so the measured frames show how.
    level = mixture @ model.basis(pools.energy_ev)[: len(mixture)]
    order = level.argsort()
    wanted = mixture @ model.basis(energy_ev)[: len(mixture)]
    return np.asarray(np.interp(wanted, level[order], measured[order]))


def _hidden(model: PhaseModel, energy_ev: Floats, noise: Floats, n_taken: int) -> Mask:
    """Return the absent references whose grains would pass for the present ones now, but not with every energy."""

    def visible(frames: slice) -> Mask:
        covariance = np.diag(noise[frames] / _GRAIN_PIXELS) + _error(model, energy_ev[frames])
        white = np.linalg.solve(np.linalg.cholesky(covariance), model.basis(energy_ev[frames]).T).T
        n = len(model.present)
        seen, spectra = np.vstack([white[model.used], -white[n:]]), white[:n].T / _sizes(model)
        return np.asarray(np.sum((spectra - seen.T @ nnls(seen, spectra)) ** 2, axis=0) > _MIN_CHI_SQUARE)

    return visible(slice(None)) & ~visible(slice(n_taken))


def _design(
    model: PhaseModel, findings: Findings, energy_ev: Floats, noise: Floats, n_taken: int, n: int, hidden: Mask
) -> int:
    """Return the index of the best energy, over one scenario for a pixel and one for each close rival."""
    references, size = model.references, model.references.sizes.mean()
    given = np.append(model.library.group_of(), -1 - np.arange(len(findings.mixtures)))
    absent = np.flatnonzero(~np.isin(given, given[model.present]))
    rivals = absent[np.argsort(-(findings.doubt + 0.05 * hidden)[absent], kind="stable")[:_MAX_RIVALS]]
    spectra = model.basis(energy_ev)[: len(model.present)] / _sizes(model)[:, None]
    seen = spectra[model.present]
    # The offset and the blur, by what they would do to the specimen's mean spectrum.
    mixture = findings.weights @ findings.pools.size
    mixture = mixture[: len(references.sizes)] + mixture[len(references.sizes) :] @ findings.mixtures
    moved = size * mixture / (mixture.sum() + 1e-300) @ references.at(energy_ev, model.offset_ev)[1:] * [[1.0], [0.5]]
    background = np.sqrt(np.mean(seen**2)) * model.basis(energy_ev)[len(model.present) :]
    values, vectors = np.linalg.eigh(_error(model, energy_ev))
    values = values.clip(0)
    errors = (vectors * np.sqrt(values))[:, -_ERROR_MODES:].T
    rough = (vectors[:, :-_ERROR_MODES] ** 2) @ values[:-_ERROR_MODES] + (findings.gain * seen.mean(axis=0)) ** 2
    basis = np.vstack([spectra[rivals], seen, moved, background, errors])

    n_rivals, n_seen = len(rivals), len(seen)
    prior = np.ones((1 + n_rivals, len(basis)))
    prior[:, :n_rivals] = np.eye(1 + n_rivals, n_rivals, k=-1)
    prior[0, n_rivals : n_rivals + n_seen] = _SPREAD**2
    prior[1:, n_rivals : n_rivals + n_seen] = _OTHERS_SPREAD**2
    goal = np.zeros_like(prior)
    goal[1:, :n_rivals] = np.diag((_LEAST_RIVAL_WEIGHT * (1 + hidden) + findings.doubt)[rivals])
    variance = rough + noise / np.array([_PATCH_PIXELS] + [_GRAIN_PIXELS] * n_rivals)[:, None]
    diagonal = np.eye(len(basis))
    goals, own = goal[:, None] * diagonal, slice(n_rivals, n_rivals + n_seen)
    goals[0, own, own] = given[model.present, None] == given[model.present]
    return int(choose(basis, variance, prior[:, None] * diagonal, goals, n, range(n_taken))[0])


def _sizes(model: PhaseModel) -> Floats:
    """Return each phase's size against a typical reference's."""
    sizes = model.references.sizes / model.references.sizes.mean()
    return np.append(sizes, np.ones(len(model.present) - len(sizes)))


def _error(model: PhaseModel, energy_ev: Floats) -> Floats:
    scale = model.references.sizes.mean() * (model.findings.error_scale if model.findings else 1)
    return np.asarray(scale**2 * model.references.error(energy_ev, model.offset_ev))

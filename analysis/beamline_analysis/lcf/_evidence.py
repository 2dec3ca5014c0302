"""Score hypotheses about which spectra a specimen is made of, against its pools of like pixels.

    pools = (references at the offset and blur + each one's error)' @ weights + a background for each + noise

Pools have so many counts that the errors matter more than the noise. All pools that hold a phase share its error, so
that is integrated out: twenty pools of one phase do not argue twenty times for another reference that happens to
correct it, while one pool of a rare phase is heard. A cost is minus twice a log probability.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..data import AnalysisOptions, Floats, Ints
from ..engine.pools import cost_of_directions, pool_whitener, separate
from ..solver import nnls
from ._glance import MAX_OFFSET_EV, Glance
from .model import background_terms
from .references import References

SCALES = 2.0 ** np.array([-7, -3, -2, -1.5, -1, -0.5, 0, 0.5, 1])  # of the priors' errors, which each is tried at
# Neither noise nor errors are quite Gaussian, so a likelihood counts as its square root. Prior odds count in full.
TEMPER = 2.0
_ROUGHLY = 4.0
_EXACT = 30.0  # the prior cost of references with next to no error, such as those taken from the stack itself
_VARIATIONS = 2.0 ** np.arange(-6, 4)  # likewise, of a phase's variation from place to place
_USUAL_VARIATION = 0.25  # of the references' errors
_ROUGHEST = 2.0  # times the noise, in each mode
_MAX_VARIATIONS = 4
_MAX_MODES = 20  # more would count the same smooth error many times over
_OWN_ERROR = 0.15  # of the priors' errors, which each pool has to itself
_MAX_UNKNOWN = 6
_SPREAD = 0.3  # the prior standard deviation of a phase's share
_MOST_NEGATIVE = 0.05  # the share below zero that an error in the references can explain


class Hypothesis(NamedTuple):
    """Some candidates, on a beamline whose energy is or is not `shifted` from the library's."""

    members: frozenset[int]
    shifted: bool
    offset_ev: float = 0.0
    blur: float = 0.0


@dataclass(frozen=True, eq=False)
class Verdict:
    """The evidence for some hypotheses. Arrays have a row for each member in rising order, padded with zeros.

    Attributes
    ----------
    hypotheses : list of Hypothesis
        With their offset and blur improved by one step.
    cost : (hypothesis,) array
    fixed_cost : (hypothesis,) array
        The part that is the same under any noise, and so must be left out to compare two noise models.
    scale : (hypothesis,) array
        The likeliest scale of the references' errors.
    tuning_error : (hypothesis, 2) array
        The standard deviations of the offset, in steps, and of the blur.
    rows : (hypothesis, member) int array
    spectra, learned : (hypothesis, member, mode) array
        Without and with the errors that the pools show.
    weights : (hypothesis, member, pool) array
        They may be a little negative.
    """

    hypotheses: list[Hypothesis]
    cost: Floats
    fixed_cost: Floats
    scale: Floats
    tuning_error: Floats
    rows: Ints
    spectra: Floats
    learned: Floats
    weights: Floats


class _Shared(NamedTuple):
    """A residual, split by the directions in which the weights vary over the pools."""

    power: Floats  # (hypothesis, direction): the summed square of the fitted spectra along each, over the noise
    reach: Floats  # (hypothesis, member, direction): how far each member's weight truly varies along each
    along: Floats  # (hypothesis, direction, mode): the residual that goes with each
    rest: Floats  # (hypothesis, mode, pool): what no error in a reference could explain
    mean: Floats  # (hypothesis, mode): the whole residual, averaged over the material

    @property
    def strength(self) -> Floats:
        return np.asarray(np.sum(self.reach**2, axis=1)[..., None])

    def errors(self, variance: Floats) -> Floats:
        """Return the (hypothesis, member, mode) likeliest errors, given their prior (mode,) variance."""
        return np.asarray(self.reach @ (self.along * variance / (1 + variance * self.strength)))


class Evidence:
    """The pools in modes: combinations of frames in which the noise and the references' error are both independent.

    The candidates are the references, a sloping background, and then the spectra of some foreign pools.

    Attributes
    ----------
    gain : float
        The standard deviation of the frames' gains.
    falloff : float
        The power of the energy by which the background falls.
    level : (frame,) array
        That background.
    project : (mode, frame) array
        Takes it off, and leaves the modes.
    data : (mode, pool) array
    error : (mode,) array
        The variance of a reference's error, at the priors' scale.
    extras : (candidate, frame) array
        The spectra of the candidates after the references.
    """

    def __init__(
        self,
        seen: Glance,
        references: References,
        options: AnalysisOptions,
        near_ev: float,
        gain: float,
        falloff: float,
        every_mode: bool = False,
    ) -> None:
        self.seen, self.references, self.options = seen, references, options
        self.gain, self.falloff = gain, falloff
        pools, thickness = seen.pools, seen.thickness
        by_frame, noise = separate(pools.noise)
        self.level = background_terms(references.library, pools.energy_ev, falloff)[0]
        level = np.linalg.qr((self.level / np.sqrt(by_frame))[:, None], "complete").Q[:, 1:].T / np.sqrt(by_frame)
        values, vectors = np.linalg.eigh(level @ references.error(pools.energy_ev, near_ev) @ level.T)
        kept = slice(None, None if every_mode else -1 - _MAX_MODES, -1)
        values = values[kept].clip(1e-12 * values.max() + 1e-100)
        by_mode, self.by_pool = separate(noise + _OWN_ERROR**2 * np.outer(values, thickness**2))
        self.project: Floats = vectors[:, kept].T @ level / np.sqrt(by_mode)[:, None]
        self.data, self.error = self.project @ pools.spectra, values / by_mode

        # A frame's gain and what drift leaves are shared by the pools, as the references' errors are.
        weight, drift = np.mean(self.project**2, axis=0), options.priors.drift_px * pools.slopes
        self.mix = pool_whitener(self.by_pool, np.array([*drift, gain * pools.spectra]), weight)
        self._average = np.linalg.solve(self.mix, pools.size / (thickness @ pools.size))
        self.flicker = float(weight @ (gain * pools.spectra @ thickness / (thickness @ thickness)) ** 2)
        self._noise_cost = len(noise) * np.log(by_mode).sum() - 2 * len(by_mode) * np.log(self.mix.diagonal()).sum()
        self.strength = float(np.sum(thickness**2 / self.by_pool)) / options.priors.phases  # of a typical phase

        self.n_references = self.slope = len(references.sizes)
        foreign = self._extreme_pools()
        unknown = pools.spectra[:, foreign].T / thickness[foreign, None]
        # The slope may be off as a reference may, since no real background is straight.
        self.extras: Floats = np.vstack([references.ramp(pools.energy_ev), unknown])
        self.n_candidates = self.n_references + len(self.extras)
        self._extras = np.vstack([self.extras @ self.project.T, np.zeros(len(values))])
        self._prices = self._price(foreign, near_ev)
        # The more references a specimen is known to hold, the less surprising one more is: a beta-binomial prior.
        held, rare = np.arange(self.n_references), max(self.n_references / options.priors.phases - 1, 0.3)
        odds = np.maximum((self.n_references - held - 1 + rare) / (held + 1), np.sqrt(rare))
        self._set_prices = 2 * TEMPER * np.append(0, np.cumsum(np.log(odds)))
        self.may_slope = references.shows_slope(pools.energy_ev, near_ev)
        self._scale_cost = np.minimum((np.log(SCALES) / options.priors.error_spread) ** 2, _EXACT)
        # One curve undoes a response only roughly, which leaves an error of its own.
        least = min(_ROUGHLY * (np.average(pools.stretch, weights=thickness**2 * pools.size) - 1), 0.7)
        self._scale_cost[least > SCALES] = _EXACT

    def judge(self, hypotheses: Sequence[Hypothesis], scale: float | Floats) -> Verdict:
        """Score all hypotheses at once. `scale` is a guess at that of the references' errors, for all or for each."""
        rows, (spectra, *changes) = self.spectra(hypotheses)
        # Weights that trust the references, then the errors that those show, and weights that allow for them.
        scale = np.reshape(scale, (-1, 1, 1))
        metric = self.metric(scale)
        regress = inverse(spectra * metric @ spectra.mT) @ (spectra * metric)
        learned = spectra + self.share(spectra, regress).errors(scale**2 * self.error)
        sharp = inverse(learned @ learned.mT)
        weights, shared = sharp @ learned @ self.data, self.share(spectra, sharp @ learned)

        damped = 1 / (1 + SCALES[:, None, None] ** 2 * self.error * shared.strength[:, None])
        cost = np.sum(damped * shared.along[:, None] ** 2 - np.log(damped), axis=(2, 3)) + self._cost_of_the_rest(
            shared
        )
        # What other weights can mimic tells nothing of the offset and the blur.
        change = np.array(changes)
        change = (shared.reach.mT @ (change - change @ regress.mT @ spectra)).transpose(1, 0, 2, 3)
        tuning_cost, tuned, tuning_error = self._tune(hypotheses, change, shared, damped)
        fixed_cost = cost_of_directions(shared.power, len(self.by_pool)).sum(axis=1)
        cost += (
            tuning_cost
            + self._scale_cost
            + self._prices[rows].sum(axis=1)
            + self._cost_of_mixing(rows, spectra, shared.power)
        )
        cost += self._set_prices[np.count_nonzero(rows < self.n_references, axis=1), None]
        cost += (fixed_cost + self._cost_of_the_impossible(rows, weights, sharp) + self._noise_cost)[:, None]

        each, best = np.arange(len(rows)), cost.argmin(axis=1)
        step_ev = self.references.step_ev
        better = [
            h._replace(offset_ev=round(offset * step_ev, 3), blur=round(blur, 3))
            for h, (offset, blur) in zip(hypotheses, tuned[each, best].tolist(), strict=True)
        ]
        return Verdict(
            better,
            cost[each, best],
            fixed_cost,
            SCALES[best],
            tuning_error[each, best],
            rows,
            spectra,
            learned,
            weights,
        )

    def metric(self, scale: float | Floats) -> Floats:
        """Return the weight of each mode in a fit of references whose errors have this scale."""
        return np.asarray(1 / (1 + (scale**2 * self.error + self.flicker) * self.strength))

    def spectra(self, hypotheses: Sequence[Hypothesis]) -> tuple[Ints, Floats]:
        """Return the members, and (3, hypothesis, member, mode): their spectra, and what a shift and a blur add."""
        width = max(len(h.members) for h in hypotheses)
        rows = np.array([sorted(h.members) + [self.n_candidates] * (width - len(h.members)) for h in hypotheses])
        offsets_ev, which = np.unique([h.offset_ev for h in hypotheses], return_inverse=True)
        energy_ev, is_reference = self.seen.pools.energy_ev, rows < self.n_references
        if len(offsets_ev) * self.n_references < rows.size:
            parts = (self.references.at(energy_ev, offsets_ev) @ self.project.T)[:, which[:, None], rows * is_reference]
        else:
            parts = self.references.at(energy_ev, offsets_ev[which], rows * is_reference) @ self.project.T
        parts *= is_reference[..., None]
        parts[0] += np.array([h.blur for h in hypotheses])[:, None, None] * parts[2]
        parts[0][~is_reference] = self._extras[rows[~is_reference] - self.n_references]
        return rows, parts

    def share(self, spectra: Floats, regress: Floats) -> _Shared:
        """Split what is left of the pools by the weights that (hypothesis, member, mode) `regress` makes of them."""
        white, n_pools = self.data @ self.mix, len(self.by_pool)
        residual = white - spectra.mT @ (regress @ white)
        # In coordinates where the weights' noise is even, what varies beyond it is real. Weights that vary only by
        # noise, as those of an even mixture do, show nothing of the errors.
        noise, axes = np.linalg.eigh(regress @ regress.mT)
        noise = np.sqrt(noise.clip(1e-14 * noise[:, -1:] + 1e-200))[:, None]
        even = (axes / noise).mT @ regress @ white
        power, ways = np.linalg.eigh(even @ even.mT)
        power = power.clip(1e-14 * power[:, -1:] + 1e-9)
        real = axes * noise @ ways * np.sqrt((power - n_pools).clip(0))[:, None]
        turn = np.linalg.eigh(real.mT @ real)[1]
        unit = (ways / np.sqrt(power)[:, None] @ turn).mT @ even
        along = unit @ residual.mT
        return _Shared(power, real @ turn, along, residual - along.mT @ unit, residual @ self._average)

    def _cost_of_the_rest(self, shared: _Shared) -> Floats:
        """Return its (hypothesis, scale) cost as noise, or as a phase's variation from place to place.

        A crystal's spectrum changes with its orientation, in ways that no reference shows. That is seldom as much
        as the references are off, so it cannot stand in for a phase where the others fit well.
        """
        rest = shared.rest
        power, ways = np.linalg.eigh(rest @ rest.mT)
        as_noise, power, ways = power.sum(axis=1), power[:, None, -_MAX_VARIATIONS:], ways[..., -_MAX_VARIATIONS:]
        variance = _VARIATIONS[:, None] ** 2 * self.error * self.strength * self.options.priors.phases
        varied = np.log1p(variance).sum(axis=1)[:, None] + (1 / (1 + variance)) @ ways**2 * power
        usual = _USUAL_VARIATION * SCALES[:, None].clip(None, 1)
        unusual = TEMPER * (np.log(_VARIATIONS / usual).clip(0) / self.options.priors.error_spread) ** 2
        varied = (varied[:, None] + unusual[..., None]).min(axis=2)
        # What the instrument leaves is weak too, but rough.
        rough = np.minimum(power / ways.shape[1], _ROUGHEST * len(self.by_pool)).clip(1)
        varied = np.minimum(varied, ways.shape[1] * np.log(rough) + power / rough)
        saved = power - cost_of_directions(power, len(self.by_pool)) - varied
        # A variation averages out. What it adds to the mean misfit is an error in the references.
        added = shared.mean**2 - (shared.mean - rest @ self._average) ** 2
        biased = added @ (1 / (SCALES[:, None] ** 2 * self.error + self.flicker + self._average @ self._average)).T
        return np.asarray(as_noise[:, None] - saved.clip(0).sum(axis=2) + biased.clip(0))

    def _tune(
        self, hypotheses: Sequence[Hypothesis], change: Floats, shared: _Shared, damped: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Take a Newton step on the offset and the blur: return its cost, where it ends, and their errors."""
        n, options, step_ev = len(hypotheses), self.options, self.references.step_ev
        damped = damped.reshape(n, len(SCALES), -1)
        slope = damped @ (change * shared.along[:, None]).reshape(n, 2, -1).mT
        squares = change[:, :, None] * change[:, None]
        curvature = (damped @ squares.reshape(n, 4, -1).mT).reshape(*slope.shape, 2)

        shifted = np.array([h.shifted for h in hypotheses])[:, None]
        held = 1e-4  # the spread of a term that the user has fixed
        still = max(options.priors.shift_steps / 2, held) if options.offset_ev is None else held
        blur = 2 * options.priors.blur if options.blur_ev is None else held
        precision = np.where(shifted[..., None], [0.4 * MAX_OFFSET_EV / step_ev, blur], [still, blur]) ** -2.0
        centre = np.array([(options.offset_ev or 0) / step_ev, self.references.blur_of(options.blur_ev or 0)])
        now = np.array([(h.offset_ev / step_ev, h.blur) for h in hypotheses])[:, None] - centre
        occam = np.log(precision).sum(axis=-1)
        precision[..., 1] *= np.where(now[..., 1] < 0, (2 * options.priors.blur / options.priors.sharpening) ** 2, 1)
        whole = curvature + precision[..., None] * np.eye(2)
        step = np.linalg.solve(whole, (slope - precision * now)[..., None])[..., 0]
        step /= np.maximum(np.abs(step).max(axis=-1, keepdims=True), 1)  # as far as the straight line holds
        cost = np.sum(step * ((curvature @ step[..., None])[..., 0] - 2 * slope) + precision * (now + step) ** 2, -1)
        cost += np.log(np.linalg.det(whole)) - occam + 2 * np.log(options.priors.offset_odds) * shifted
        return cost, centre + now + step, np.sqrt(np.linalg.inv(whole).diagonal(0, -2, -1))

    def _cost_of_mixing(self, rows: Ints, spectra: Floats, power: Floats) -> Floats:
        """Return the (hypothesis, scale) cost of saying which mixture each direction of the pools is."""
        real = (rows < self.n_candidates)[..., None]
        contrast = (spectra - spectra.sum(axis=1, keepdims=True) / real.sum(axis=1, keepdims=True)) * real
        by_error, by_noise = (
            np.linalg.eigvalsh(contrast * metric @ contrast.mT).clip(1e-30)[:, None]
            for metric in (1 / (self.error + 1e-3 / self.strength), 1 / (1 / self.strength + self.flicker))
        )
        n_directions = np.sum(power / (power + 4 * len(self.by_pool)), axis=1, keepdims=True)
        return np.asarray(n_directions * np.log1p(_SPREAD**2 / (SCALES[:, None] ** 2 / by_error + 1 / by_noise)).sum(2))

    def _cost_of_the_impossible(self, rows: Ints, weights: Floats, sharp: Floats) -> Floats:
        """Return the cost of phases that some pool holds less than nothing of, and of a negative background."""
        pools, thickness, is_slope = self.seen.pools, self.seen.thickness, (rows == self.slope)[..., None]
        noise = sharp.diagonal(0, 1, 2)[..., None] / np.sum(self.mix**2, axis=1)
        lack = (weights * ~is_slope).clip(None, 0) ** 2 / ((_MOST_NEGATIVE * thickness) ** 2 + noise)
        rise = np.sum(weights * is_slope, axis=1) * np.ptp(self.extras[0])
        excess = (np.abs(rise) - np.where(rise < 0, pools.spectra[0], pools.spectra.min(axis=0)).clip(0)).clip(0) ** 2
        excess /= (
            (_MOST_NEGATIVE * thickness) ** 2 + np.sum(noise * is_slope, axis=1) * np.ptp(self.extras[0]) ** 2 + 1e-300
        )
        overall = (weights * ~is_slope).clip(None, 0) @ pools.size / (thickness @ pools.size)
        return np.asarray(
            4 * np.log1p(lack.max(axis=2) / 4).sum(axis=1)
            + excess.max(axis=1)
            + np.sum((2 * overall / _MOST_NEGATIVE) ** 2, axis=1)
        )

    def _extreme_pools(self) -> Ints:
        """Return the largest foreign pool, and then those that lie farthest from mixtures of the ones before."""
        seen = self.seen
        if not (foreign := np.flatnonzero(seen.suspect)).size:
            return foreign
        shapes = self.data / seen.thickness
        material, noise = seen.pools.size * seen.thickness, len(shapes) * self.by_pool / seen.thickness**2
        rest = (shapes.T - np.average(shapes, axis=1, weights=material)).T[:, foreign]
        chosen = [material[foreign].argmax()]
        for _ in range(min(_MAX_UNKNOWN - 1, foreign.size)):
            power = np.sum(rest**2, axis=0)
            chosen.append((power - 4 * noise[foreign]).argmax())
            axis = rest[:, chosen[-1]] / np.sqrt(power[chosen[-1]] + 1e-300)
            rest = rest - np.outer(axis, (axis @ rest).clip(0))
        return np.asarray(foreign[list(dict.fromkeys(chosen))])

    def _price(self, foreign: Ints, near_ev: float) -> Floats:
        """Return the (candidate, scale) prior cost of each candidate that is no reference, and 0 for padding."""
        priors, seen = self.options.priors, self.seen
        prices = np.zeros((self.n_candidates + 1, len(SCALES)))
        prices[self.slope : -1] = 2 * TEMPER * np.log(priors.unknown_odds)
        library = self.references.at(seen.pools.energy_ev, near_ev)[0] @ self.project.T
        # An unknown phase fits its own pool exactly, so it pays as a reference with a far larger error would.
        for row, pool in enumerate(foreign.tolist(), 1):
            if row == 1 and seen.is_foreign:
                continue  # unless most of the specimen is foreign, and the only question is what else it holds
            noise = self.by_pool[pool] / seen.thickness[pool] ** 2 + self.flicker
            wide = (2 * SCALES[-1] * np.array([[1], [2], [4]])) ** 2 * self.error + noise
            mixture = nnls(library / np.sqrt(wide[0]), self._extras[row] / np.sqrt(wide[0]))
            far = np.min(np.sum((self._extras[row] - mixture @ library) ** 2 / wide + np.log(wide), axis=1))
            prices[self.slope + row] += far - np.log(SCALES[:, None] ** 2 * self.error + noise).sum(axis=1)
        return prices


def inverse(grams: Floats) -> Floats:
    """Invert Gram matrices that padding, or references that are alike, may have made singular."""
    return np.linalg.inv(grams + (1e-10 * np.trace(grams, 0, 1, 2) + 1e-100)[:, None, None] * np.eye(grams.shape[1]))

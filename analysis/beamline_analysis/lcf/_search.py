"""Find which references are present, and the energy offset, from pools of like pixels."""

from dataclasses import replace
from itertools import product

import numpy as np

from ..data.arrays import Floats, Mask
from ..data.library import Library
from ._evidence import MAX_OFFSET_STEPS, OFFSET_STEP_EV, Evidence, Hypothesis
from ._pools import Pools
from .model import Findings, PhaseModel
from .tolerance import error_covariance, reference_sizes

_MIN_FRAMES_FOR_OFFSET = 5
_MIN_FRAMES_FOR_SLOPE = 5
_COARSE_STEPS = 5
_RIVAL_COST = 3.0
_MIN_UNEXPLAINED_PIXELS = 5


def learn_phases(pools: Pools, library: Library, previous: PhaseModel | None = None) -> PhaseModel:
    """Search for the likeliest references, offset and background, going on from `previous` if given."""
    evidence, search = Evidence(pools, library), _Moves(len(library.names), len(pools.energy_ev))
    everything = frozenset(range(len(library.names)))
    closest = _closest(evidence, [Hypothesis(everything, steps, search.may_slope) for steps in search.offsets])
    closest = _closest(evidence, [closest, *search.shifted(closest, (-3, -2, -1, 1, 2, 3))])
    evidence.allow_for(evidence.fit([closest]))

    starts = {_main_references(evidence, closest._replace(offset_steps=steps)) for steps in (0, closest.offset_steps)}
    if previous is not None and previous.findings is not None:
        before = frozenset(np.flatnonzero(previous.present).tolist())
        starts.add(Hypothesis(before, round(previous.offset_ev / OFFSET_STEP_EV), previous.slope and search.may_slope))
    ends = [_descend(evidence, search, start) for start in sorted(starts, key=lambda h: (h[1:], sorted(h.references)))]
    best = ends[int(evidence.costs(ends).argmin())]
    present = np.isin(np.arange(len(library.names)), list(best.references))
    model = PhaseModel(library, present, best.slope, round(best.offset_steps * OFFSET_STEP_EV, 6))
    return replace(model, findings=_findings(evidence, search, pools, best, model))


class _Moves:
    """The hypotheses that some number of frames can test."""

    def __init__(self, n_references: int, n_frames: int) -> None:
        self.everything = frozenset(range(n_references))
        self.may_slope = n_frames >= _MIN_FRAMES_FOR_SLOPE
        self._reach = MAX_OFFSET_STEPS if n_frames >= _MIN_FRAMES_FOR_OFFSET else 0
        self.offsets = sorted(range(-self._reach, self._reach + 1, _COARSE_STEPS), key=abs)

    def near(self, here: Hypothesis) -> list[Hypothesis]:
        """Return `here`, and those that drop a reference or change the offset or the background."""
        dropped = [here._replace(references=here.references - {out}) for out in here.references]
        moves = [here, *self.shifted(here, (-10, -5, -3, -2, -1, 1, 2, 3, 5, 10))]
        if self.may_slope:
            moves.append(here._replace(slope=not here.slope))
        return moves + [move for move in dropped if move.references]

    def far(self, here: Hypothesis) -> list[Hypothesis]:
        """Return `here`, and those that add or swap a reference."""
        changes = product([None, *here.references], self.everything - here.references)
        return [here, *(here._replace(references=here.references - {out} | {into}) for out, into in changes)]

    def shifted(self, here: Hypothesis, steps: tuple[int, ...]) -> list[Hypothesis]:
        offsets = (here.offset_steps + step for step in steps)
        return [here._replace(offset_steps=offset) for offset in offsets if abs(offset) <= self._reach]

    def retuned(self, moves: list[Hypothesis]) -> list[Hypothesis]:
        """Return `moves`, also at slightly different offsets."""
        return [*moves, *(shifted for move in moves for shifted in self.shifted(move, (-4, -2, 2, 4)))]


def _closest(evidence: Evidence, hypotheses: list[Hypothesis]) -> Hypothesis:
    """Return the one that fits most pools best, however badly it fits a few."""
    misfit = np.mean(evidence.fit(hypotheses).residual ** 2, axis=1) + evidence.tolerance(0.1)
    return hypotheses[int(np.log(misfit).sum(axis=1).argmin())]


def _main_references(evidence: Evidence, everything: Hypothesis) -> Hypothesis:
    """Keep the references that lead some pool when all are offered."""
    leaders = evidence.fit([everything]).weights[0].argmax(axis=0)
    return Hypothesis(frozenset(leaders.tolist()), everything.offset_steps, slope=False)


def _neighbours(evidence: Evidence, search: _Moves, here: Hypothesis) -> list[Hypothesis]:
    """Return every single change, and the most promising ones at other offsets too."""
    moves = search.near(here) + search.far(here)
    changed = [moves[index] for index in evidence.costs(moves).argsort() if moves[index].references != here.references]
    return moves + search.retuned(changed[:6])


def _descend(evidence: Evidence, search: _Moves, here: Hypothesis) -> Hypothesis:
    while True:
        moves = _neighbours(evidence, search, here)
        if (best := moves[int(evidence.costs(moves).argmin())]) == here:
            return here
        here = best


def _findings(evidence: Evidence, search: _Moves, pools: Pools, best: Hypothesis, model: PhaseModel) -> Findings:
    moves = _neighbours(evidence, search, best)
    margins = evidence.costs(moves) - evidence.costs([best])
    doubt, rivals = np.zeros(len(search.everything)), {}
    for index in margins.argsort()[::-1]:  # the closest call comes last, and stands
        gone, new = best.references - moves[index].references, moves[index].references - best.references
        doubt[list(gone | new)] = 1 / (1 + np.exp(min(margins[index] / 2, 50)))
        if gone and new and margins[index] < _RIVAL_COST:
            rivals[min(gone)] = min(new)
    weights = evidence.library_weights(best, evidence.fit([best]))
    anything = Hypothesis(search.everything, best.offset_steps, search.may_slope)
    return Findings(
        pools,
        present=model.present,
        weights=weights,
        offset_ev=model.offset_ev,
        unexplained=_unexplained(evidence, anything, ~pools.faint) & (pools.size >= _MIN_UNEXPLAINED_PIXELS),
        library_error=_library_error(model, pools, weights),
        doubt=doubt,
        rivals=tuple(sorted(rivals.items())),
    )


def _unexplained(evidence: Evidence, anything: Hypothesis, clear: Mask) -> Mask:
    """Return the `clear` pools that misfit the whole library by more than noise and imperfect references allow."""
    fits = evidence.fit([anything])
    weights, residual = fits.weights[0], fits.residual[0] / np.sqrt(evidence.tolerance(evidence.explicable))
    residual *= clear
    misfit = np.sum(residual**2, axis=0)
    spare = (len(residual) - 2 - np.count_nonzero(weights, axis=0)).clip(1)
    limit = spare + 3 * np.sqrt(2 * spare) + 4
    # At low counts, uneven noise alone can pass the limit.
    suspects = np.flatnonzero(misfit > limit).tolist()
    plain = [pool for pool in suspects if evidence.exact_misfit(anything, pool) > limit[pool]]
    # Pools that misfit in the same way, and more than half as much, hold the same foreign phase.
    return np.asarray((residual[:, plain].T @ residual > 0.6 * misfit[plain, None]).any(axis=0))


def _library_error(model: PhaseModel, pools: Pools, weights: Floats) -> float:
    """Compare the pools' misfit with what the allowed error would leave.

    The misfit is not whitened: it is the smooth part of an error that moves the weights, and whitening hides that part.
    """
    basis = model.basis(pools.energy_ev)[model.used]
    left = np.eye(basis.shape[1]) - np.linalg.pinv(basis) @ basis
    allowed = left @ error_covariance(model.library, pools.energy_ev) @ left
    expected = np.trace(allowed) * (reference_sizes(model.library) @ weights) ** 2
    if np.trace(left) < 0.5 or not expected.any():
        return 1.0
    noise = left.diagonal() @ pools.variance / pools.size
    excess = np.sum((left @ pools.spectra) ** 2, axis=0) - noise
    trust = expected / (noise + expected + 1e-300) ** 2
    seen = np.trace(allowed) ** 2 / np.sum(allowed**2) * np.max(trust * expected)  # degrees of freedom
    # One more is prior belief, so that too few energies do not pass for perfect references.
    return float(np.sqrt((max(trust @ excess / (trust @ expected), 0) * seen + 1) / (seen + 1)))

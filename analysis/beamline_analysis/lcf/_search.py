"""Search for the likeliest phases, offset and blur, and keep every close rival that is met on the way."""

from dataclasses import replace
from functools import cache
from itertools import product
from operator import itemgetter

import numpy as np

from ..data import AnalysisOptions, Floats
from ..engine.pools import Pools
from ._evidence import SCALES, Evidence, Hypothesis
from ._glance import Glance, glance
from ._posterior import describe
from .model import Findings
from .references import References

_GAINS = (0.0, 0.004, 0.008, 0.016, 0.03)  # standard deviations from frame to frame
_FALLOFF = 2.7  # the power of the energy by which absorption falls between edges
_DEMANDED = 4.0  # the fall in cost that it must earn
_STARTS = 3  # offsets
_CLOSE = 16.0  # in cost, within which a move's offset and blur are followed to their best
_RETUNED = 6, 40  # the fewest and the most such moves
_LEAST_SCALE = 0.35  # for finding weights: how a reference is off along other references does not show in the misfit


def find_phases(pools: Pools, references: References, options: AnalysisOptions, before: Findings | None) -> Findings:
    """Return what the pools say, going on from the findings `before` if there are any."""
    search = _search(pools, references, options, before)
    best = search.ranked()[0][0]
    members = [member for member in best.members if member < len(references.sizes)]
    shifts_ev = [best.offset_ev] if best.shifted else [references.step_ev, -references.step_ev]
    # A change of valence shifts an edge as an offset does. Where the library holds that change, it is the chemistry.
    mimics = {member: other for member in members if (other := references.mimic(member, shifts_ev)) is not None}
    if options.offset_ev is None and members and {*mimics, *mimics.values()} >= set(members):
        # A solid solution is sharper than the mixture of its end members that stands for it.
        rigid = replace(options.priors, shift_steps=0.0, sharpening=3 * options.priors.sharpening)
        search = _search(
            pools, References(references.library, rigid), replace(options, offset_ev=0.0, priors=rigid), None
        )
        return describe(search.evidence, *search.ranked(), hidden_steps=2 * options.priors.shift_steps)
    return describe(search.evidence, *search.ranked())


def _search(pools: Pools, references: References, options: AnalysisOptions, before: Findings | None) -> "_Search":
    seen = glance(pools, references, options.offset_ev)
    gains = _GAINS if options.gains else _GAINS[:1]
    gain, falloff = gains[len(gains) // 2], before.falloff if before else 0.0
    search = _Search(Evidence(seen, references, options, seen.offsets_ev[0], gain, falloff))
    starts = _starts(search.evidence, seen)
    if before is not None and (known := frozenset(np.flatnonzero(before.present[: len(references.sizes)]).tolist())):
        starts[_STARTS:] = [
            starts[-1]._replace(
                members=known, offset_ev=before.offset_ev if starts[-1].shifted else starts[-1].offset_ev
            )
        ]
    ends = list(dict.fromkeys(search.descend(start) for start in starts))
    best = min(ends, key=search.cost)

    # The errors depend on the offset and the gains, which are known only now. Unknown candidates keep their numbers.
    scale = search.scale(best)

    @cache
    def tried(gain: float, falloff: float) -> tuple[float, Evidence]:
        evidence = Evidence(seen, references, options, best.offset_ev, gain, falloff)
        verdict = evidence.judge([best], scale)
        return float(verdict.cost[0] - verdict.fixed_cost[0]), evidence

    # The matrix around a phase absorbs less as the energy rises. An error in I0 does not, so the data decide.
    falloff = _FALLOFF if tried(gain, _FALLOFF)[0] < tried(gain, 0.0)[0] - _DEMANDED else 0.0
    search = _Search(min((tried(gain, falloff) for gain in gains), key=itemgetter(0))[1])
    for end in {end[:2]: end for end in ends}.values():
        search.descend(end, scale)
    if search.ranked()[2] == SCALES[-1]:
        # A poor set needs large errors, and under those a better set is given poor weights. So look again without them.
        again = _Search(search.evidence, most_scale=_LEAST_SCALE)
        if again.cost(again.descend(search.ranked()[0][0])) < search.ranked()[1][0] - _CLOSE:
            return again
    return search


def _starts(evidence: Evidence, seen: Glance) -> list[Hypothesis]:
    """Return the references that lead the pools with no offset, and then at the few likeliest offsets."""
    options, most = evidence.options, min(len(evidence.data), 5)
    blur = evidence.references.blur_of(options.blur_ev or 0)

    def leading(index: int, shifted: bool, count: int = most) -> Hypothesis:
        votes = np.bincount(seen.weights[index].argmax(axis=0), minlength=evidence.n_references)
        members = [int(member) for member in np.argsort(-votes, kind="stable")[:count] if votes[member]]
        return Hypothesis(frozenset(members), shifted, float(seen.offsets_ev[index]), blur)

    starts = [leading(int(np.abs(seen.offsets_ev - (options.offset_ev or 0)).argmin()), False)]
    if len(seen.offsets_ev) > 1:
        verdict = evidence.judge(
            [leading(at, True, n) for at, n in product(range(len(seen.offsets_ev)), (1, most))], 1.0
        )
        for start in (leading(0, True), *(verdict.hypotheses[index] for index in verdict.cost.argsort())):
            apart = (abs(start.offset_ev - other.offset_ev) > 1.5 * evidence.references.step_ev for other in starts[1:])
            if len(starts) <= _STARTS and all(apart):
                starts.append(start)
    return starts


class _Search:
    """Steepest descent by adding, dropping and swapping candidates."""

    def __init__(self, evidence: Evidence, most_scale: float = np.inf) -> None:
        self.evidence, self._most_scale = evidence, most_scale
        self._met: dict[tuple[frozenset[int], bool], tuple[float, float, Hypothesis]] = {}
        self._left: set[tuple[frozenset[int], bool]] = set()

    def cost(self, hypothesis: Hypothesis) -> float:
        return self._met[hypothesis[:2]][0]

    def scale(self, hypothesis: Hypothesis) -> float:
        return float(np.clip(self._met[hypothesis[:2]][1], _LEAST_SCALE, self._most_scale))

    def ranked(self) -> tuple[list[Hypothesis], Floats, float]:
        """Return the hypotheses that were followed to their best, by rising cost; the costs; and the best's scale."""
        costs, _, hypotheses = zip(*sorted(self._met.values(), key=lambda item: item[0]), strict=True)
        return list(hypotheses), np.array(costs), self.scale(hypotheses[0])

    def descend(self, here: Hypothesis, scale: float = 1.0) -> Hypothesis:
        here = self._retune([here._replace(members=self._completed(here.members))], scale)[0]
        while here[:2] not in self._left:
            self._left.add(here[:2])
            verdict = self.evidence.judge(self._moves(here), scale := self.scale(here))
            close = np.count_nonzero(verdict.cost < verdict.cost.min() + _CLOSE)
            likeliest = [verdict.hypotheses[at] for at in verdict.cost.argsort()[: np.clip(close, *_RETUNED)]]
            here = min(self._retune([here, *likeliest], min(scale, 1.0)), key=self.cost)
        return here

    def _moves(self, here: Hypothesis) -> list[Hypothesis]:
        evidence, members = self.evidence, here.members
        absent = [candidate for candidate in range(evidence.n_candidates) if candidate not in members]
        absent = [candidate for candidate in absent if candidate != evidence.slope or evidence.may_slope]
        sets = [members - {out} | {into} for out, into in product([-1, *members], absent)]
        sets += [members - {out} for out in members]
        sets = [m for m in sets if m - {evidence.slope} and len(m) <= len(evidence.data) and self._completed(m) == m]
        return [here, *(here._replace(members=m) for m in sets)]

    def _completed(self, members: frozenset[int]) -> frozenset[int]:
        """Add an unknown phase if there is none, and the whole library fits little of the specimen."""
        evidence = self.evidence
        lacks = evidence.seen.is_foreign and max(members) <= evidence.slope < evidence.n_candidates - 1
        return members | {evidence.slope + 1} if lacks else members

    def _retune(self, hypotheses: list[Hypothesis], scale: float | Floats) -> list[Hypothesis]:
        """Follow the offset and the blur, since a cost that one step foretells is too hopeful."""
        for _ in range(2):
            verdict = self.evidence.judge(hypotheses, scale)
            hypotheses, scale = verdict.hypotheses, verdict.scale.clip(_LEAST_SCALE, self._most_scale)
        for item in zip(verdict.cost.tolist(), verdict.scale.tolist(), hypotheses, strict=True):
            known = self._met.get(item[2][:2])
            if (
                known is None
                or item[0] < known[0]
                or abs(item[2].offset_ev - known[2].offset_ev) < self.evidence.references.step_ev
            ):
                self._met[item[2][:2]] = item
        return [self._met[hypothesis[:2]][2] for hypothesis in hypotheses]

"""Linear combination fitting as a stage: run the chosen fit, and name what the blocks return."""

from functools import partial

import numpy as np

from ..data import AnalysisOptions, Floats, Ints, Library, Mask, PhaseMaps
from ..engine.blocks import BlockMaps
from ..engine.stage import Output, Pass, Prepared
from ..solver.compiled import map_threads
from ._composition import composition_of, labels_of, upper_limits_of
from ._job import PhaseJob
from ._trust import is_determined, phase_caveats, phase_notes, unexplained_pixels
from .fit import Fit, fit_named
from .model import PhaseModel


class PhaseStage:
    """Makes the phase maps of one stack."""

    def __init__(self, library: Library, options: AnalysisOptions) -> None:
        self._library, self._options, self._kind = library, options, fit_named(options.fit)
        self._kind.check(library)
        self._live = (self._kind if self._kind.is_live else Fit)(library, options)
        self._dominant: Ints | None = None

    def learn(self, stack: Prepared) -> Output | Pass:
        """Learn a model, once the library covers a plane."""
        if stack.subset is None:
            return Output()
        if not self._library.covers(energy_ev := stack.energy_ev - (self._options.offset_ev or 0)).any():
            if stack.final:
                self._library.sample(energy_ev)  # raises: this is the wrong library
            return Output()
        fit = self._kind(self._library, self._options) if stack.final else self._live
        model, job = fit.learn(stack, stack.subset)

        def review(made: BlockMaps) -> Output | Pass:
            if second := fit.review(stack, model, job, made):
                return Pass(second[1], partial(self._conclude, stack, *second))
            return self._conclude(stack, model, job, made)

        return Pass(job, review)

    def _conclude(self, stack: Prepared, model: PhaseModel, job: PhaseJob, made: BlockMaps) -> Output:
        maps, fitted_ev = made.maps, stack.energy_ev[job.covered]
        basis = np.full((len(model.used), len(job.covered)), np.nan)
        basis[:, job.covered] = model.basis(fitted_ev)
        composition, errors = composition_of(model, maps["weights"], bool((maps["dominant"] >= 0).any()))
        maps["weights"] = _among_all(maps["weights"], model.present, maps["thickness"], np.zeros(len(errors)))
        maps["uncertainty"] = _among_all(maps["uncertainty"], model.present, maps["thickness"], errors)
        maps["unexplained"] = unexplained_pixels(model, maps, fitted_ev)
        maps["dominant"] = np.append(np.flatnonzero(model.present), -1).astype(np.int16)[maps["dominant"]]
        # A frame that the phases were not chosen by could show one that they lack.
        learned_ev = model.findings.pools.energy_ev if model.findings and model.is_learned else fitted_ev
        lcf = PhaseMaps(
            phases=model.names,
            present=model.present,
            basis=basis,
            offset_ev=model.offset_ev,
            method=self._options.fit if stack.final or self._kind.is_live else "nnls",
            provisional=not is_determined(model, learned_ev),
            group=model.group,
            labels=labels_of(model),
            composition=composition,
            upper_limits=upper_limits_of(model),
            **maps,
        )
        change, self._dominant = None if stack.final else _change(self._dominant, lcf.dominant), lcf.dominant
        caveats = tuple(phase_caveats(lcf, model, stack.final))
        return Output({"lcf": lcf, "change": change}, (model,), caveats, tuple(phase_notes(lcf, model)))


def _change(before: Ints | None, after: Ints) -> float | None:
    if before is None or before.shape != after.shape:
        return None
    with_signal = np.count_nonzero((before >= 0) | (after >= 0))
    return float(np.count_nonzero(before != after) / with_signal) if with_signal else None


def _among_all(maps: Floats, present: Mask, thickness: Floats, share: Floats) -> Floats:
    """Give the absent references maps too: their `share` of the thickness, and NaN where masked."""
    if present.all():
        return maps
    every = np.zeros((len(present), *thickness.shape), np.float32)  # which costs nothing until it is written to
    every.reshape(len(every), -1)[:, np.flatnonzero(np.isnan(thickness))] = np.nan
    map_threads(lambda item: np.copyto(every[item[0]], item[1]), zip(np.flatnonzero(present), maps, strict=True))
    map_threads(
        lambda row: np.multiply(thickness, np.float32(share[row]), out=every[row]), np.flatnonzero(share * ~present)
    )
    return every

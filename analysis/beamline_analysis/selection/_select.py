"""Choose the energies to measure."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data import Floats, InputError, Ints, Library, find_edge
from ._predictions import CountAdvice, Ensemble, Noise
from ._ranking import RANKED_METHODS
from ._selector import Selector
from ._training import Training

_ANCHORS = 3
_MOST_ADVISED = 26  # the paper's longest list


@dataclass(frozen=True, eq=False)
class Selection:
    """The energies to measure, and how they were chosen.

    Attributes
    ----------
    energy_ev : (frame,) array
        Rising.
    method : str
    candidates_ev : (candidate,) array
        The full scan that the selection replaces: rising, distinct and within the library's range.
    anchors_ev, forced_ev : arrays
        Those of `energy_ev` that were kept for normalisation, and on request.
    left_out_ev : array
        Candidates outside the library's range.
    warnings : tuple of str
    settings : mapping
        What else it takes to repeat the choice, as plain values.
    """

    energy_ev: Floats
    method: str
    candidates_ev: Floats
    anchors_ev: Floats
    forced_ev: Floats
    left_out_ev: Floats
    warnings: tuple[str, ...]
    settings: Mapping[str, Any]

    def to_json(self) -> dict[str, Any]:
        """Return the selection as plain values, for run metadata."""
        plain = {name: value.tolist() if name.endswith("_ev") else value for name, value in asdict(self).items()}
        return {**plain, "warnings": list(self.warnings)}


def select_energies(
    library: Library | None,
    n: int = 16,
    method: str = "rfe",
    candidates: ArrayLike | None = None,
    *,
    forced: ArrayLike = (),
    seed: int = 0,
    noise: Noise | None = None,
    training: Training | None = None,
) -> Selection:
    """Choose the `n` energies that best tell the references apart.

    Parameters
    ----------
    library : Library or None
        "uniform" and "random" do without one, given candidates.
    n : int
        Every energy counts: anchors and forced ones too.
    method : {"rfe", "forest", "tree", "linear", "random", "uniform", "optimal", "edge"}
        "edge" serves a map of the edge position instead, and needs only one reference.
    candidates : (candidate,) array, optional
        Energies in eV to choose from, in any order. By default a conventional scan of the library's edge.
    forced : array
        Energies in eV that are always measured, whether they are candidates or not.
    seed : int
    noise : Noise, optional
        The count rate that "optimal" designs for.
    training : Training, optional
        How "rfe", "forest", "tree" and "linear" learn.
    """
    selector = Selector.build(library, method, candidates, forced, seed, noise, training)
    return _selection(selector, selector.pick(n))


def fewest_energies(
    library: Library,
    target_error: float,
    method: str = "optimal",
    candidates: ArrayLike | None = None,
    *,
    forced: ArrayLike = (),
    seed: int = 0,
    noise: Noise | None = None,
    training: Training | None = None,
) -> Selection:
    """Choose the fewest energies whose predicted `rms_error` is at most `target_error`.

    The target is a share of a typical pixel's total weight, such as 0.05. The rest is as for `select_energies`.
    """
    if not 0 < target_error < 1:
        raise InputError(f"target error is {target_error:g}; give a share between 0 and 1, such as 0.05")
    selector = Selector.build(library, method, candidates, forced, seed, noise, training)
    low, high = selector.fewest, selector.candidates_ev.size
    if (best := selector.design.predict(range(high)).rms_error) > target_error:
        raise InputError(
            f"even all {high} energies leave an error of {best:.3g} at {selector.noise.counts:g} counts, above the "
            f"target of {target_error:g}; raise the counts or the target, or leave out similar references"
        )

    def meets(n: int) -> bool:
        return selector.design.predict(selector.pick(n)).rms_error <= target_error

    while low < high:  # a bisection that tries short lists first, since they are the quickest to design
        middle = min(2 * low, (low + high) // 2)
        low, high = (low, middle) if meets(middle) else (middle + 1, high)
    selection = _selection(selector, selector.pick(high))
    return replace(selection, settings={**selection.settings, "target_error": target_error})


def advise_count(
    library: Library,
    method: str = "rfe",
    candidates: ArrayLike | None = None,
    *,
    forced: ArrayLike = (),
    seed: int = 0,
    noise: Noise | None = None,
    training: Training | None = None,
) -> CountAdvice:
    """Return the library's degrees of freedom, and the predicted error against the number of energies.

    The parameters are those of `select_energies`.
    """
    selector = Selector.build(library, method, candidates, forced, seed, noise, training)
    size, freedom = selector.candidates_ev.size, len(selector.components.loadings)
    recommended = min(max(freedom + 1 + _ANCHORS, selector.fewest), size)
    counts = np.arange(selector.fewest, min(max(_MOST_ADVISED, recommended), size) + 1)
    return CountAdvice(
        method=method,
        explained_variance=selector.components.explained_variance,
        degrees_of_freedom=freedom,
        n_energies=counts,
        error=np.array([selector.design.predict(selector.pick(int(n))).rms_error for n in counts]),
        n_candidates=size,
        full_error=selector.design.predict(range(size)).rms_error,
        recommended=recommended,
        noise=selector.design.noise,
    )


def rank_ensemble(
    library: Library,
    method: str = "rfe",
    candidates: ArrayLike | None = None,
    *,
    repeats: int = 10,
    seed: int = 0,
    training: Training | None = None,
) -> Ensemble:
    """Rank the candidates on `repeats` training sets, to show how stable each rank is.

    Closed-form RFE needs no training set, so here it is trained on each of them, as in the paper.
    """
    if method not in RANKED_METHODS:
        raise InputError(f"{method} ranks no energies; choose from {', '.join(RANKED_METHODS)}")
    if not 1 <= repeats <= 1000:
        raise InputError(f"repeats is {repeats}; give a number from 1 to 1000")
    selector = Selector.build(library, method, candidates, (), seed, None, training)
    if not len(selector.components.loadings):
        raise InputError("ranking needs references that differ; give two or more")
    if method == "rfe" and selector.training.estimator is None:
        from sklearn.linear_model import LinearRegression

        selector = replace(selector, training=replace(selector.training, estimator=LinearRegression()))
    ranks = [np.argsort(replace(selector, seed=(seed + repeat) % 2**32).ranking) + 1 for repeat in range(repeats)]
    return Ensemble(method, selector.candidates_ev, np.array(ranks))


def _selection(selector: Selector, chosen: Ints) -> Selection:
    grid = selector.candidates_ev
    settings = {"seed": selector.seed, "noise": asdict(selector.noise), "training": selector.training.to_json()}
    return Selection(
        energy_ev=grid[chosen],
        method=selector.method,
        candidates_ev=grid,
        anchors_ev=grid[selector.anchors],
        forced_ev=grid[selector.forced],
        left_out_ev=selector.left_out_ev,
        warnings=() if selector.library is None else tuple(_warnings(selector, selector.library, chosen)),
        settings=settings,
    )


def _warnings(selector: Selector, library: Library, chosen: Ints) -> Iterator[str]:
    if count := selector.left_out_ev.size:
        yield (
            f"{count} of {count + selector.candidates_ev.size} candidates lie outside the references' range, "
            f"{library.energy_ev[0]:g} to {library.energy_ev[-1]:g} eV, and were left out"
        )
    energy_ev = selector.candidates_ev[chosen]
    edge = find_edge(library.energy_ev, library.spectra)
    if energy_ev[0] > edge.onset_ev:
        yield f"no energy lies below the edge, so spectra cannot be normalised; add one below {edge.onset_ev:.1f} eV"
    if energy_ev[-1] < edge.past_ev:
        yield f"no energy lies past the edge, so spectra cannot be normalised; add one above {edge.past_ev:.1f} eV"
    # The fit also has to find the pixel's thickness and a background.
    if selector.method != "edge" and len(chosen) < (needed := len(selector.components.loadings) + 2):
        yield (
            f"{len(chosen)} energies cannot fit a library with {needed - 2} degrees of freedom; "
            f"ask for {needed} or more, or leave out references"
        )


def listed_energies(energy_ev: ArrayLike, candidates: ArrayLike | None = None) -> Selection:
    """Return energies as they are given, order and repeats included, beside the full scan that they replace."""
    energy_ev, none = np.array(energy_ev, dtype=float), np.empty(0)
    return Selection(
        energy_ev, "list", np.unique(energy_ev if candidates is None else candidates), none, none, none, (), {}
    )

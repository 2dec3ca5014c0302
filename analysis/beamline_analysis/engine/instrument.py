"""Find the instrument's response and the gain of each row from the stack alone, so that every stage can use them.

A specimen's spectra vary along a few directions. A response that flattens thick pixels adds more, and so does a gain.
The right correction is the one that leaves the fewest.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ..data import AnalysisOptions, Array, Floats, Instrument, Ints, Response, Signal
from ..prepare.planes import Plane
from .pools import Pools, Sorting, cost_of_directions, pool_whitener, separate, sort_pixels
from .subset import PixelSubset, subset_pixels

MOST_SATURATED = 0.9  # the share of the way to saturation that the strongest pool may have come
_MOST_STRAY = 0.2  # no working microscope has more, so a bend that needs more is the specimen's own
_SHORT_SCAN, _GROWN = 24, 1.2  # frames, and the factor by which a longer scan must grow
_TRIALS = 13
_THICKER = 2.0
_FEWEST_FRAMES = 5
_DEMANDED = 20.0  # the fall in chi-square that a term must earn
_OWN_ERROR = 0.003  # of a pool's spectrum: variations too small to be a direction of their own
_LEAST_FLICKER = 0.002
_LEAST_SHOWN = 0.25  # the share of a gain that must lie outside the specimen's spectra
_REAL = 4.0  # times the power of noise, which marks a direction as the specimen's


class Correction:
    """Keeps the instrument of one stack, and the planes that undo it. Both are revised as frames arrive."""

    def __init__(self, options: AnalysisOptions) -> None:
        self.instrument, self._options, self._learned_at = Instrument(), options, 0
        self._planes: dict[Plane, Plane] = {}

    def apply(
        self, planes: list[Plane], subset: PixelSubset | None, noise_scale: float, signal: Signal, final: bool
    ) -> tuple[list[Plane], PixelSubset | None, bool]:
        """Return the planes and the subset without the instrument's effects, and whether those were learned again."""
        if subset is None:
            return planes, subset, True
        rows = subset_pixels(planes[0].image.shape) // planes[0].image.shape[1]
        # A revision remakes every sum, so in a long scan revisions grow rarer and the mean cost of a frame stays level.
        if revise := len(planes) <= _SHORT_SCAN or len(planes) > _GROWN * self._learned_at:
            energy_ev, wanted = np.array([plane.energy_ev for plane in planes]), final and self._options.gains
            found = _find(energy_ev, subset, rows if wanted else None, noise_scale, signal, self._options)
            if found.response != self.instrument.response or found.row_gain is not None:
                self.instrument, self._planes = found, {}
            self._learned_at = len(planes)
        if not self.instrument.response and self.instrument.row_gain is None:
            return planes, subset, revise
        self._planes = {
            plane: self._planes.get(plane) or self._undoing(plane, frame, subset.around[frame])
            for frame, plane in enumerate(planes)
        }
        return list(self._planes.values()), corrected(subset, self.instrument, rows), revise

    def _undoing(self, plane: Plane, frame: int, readings: Floats) -> Plane:
        response, readings = self.instrument.response, np.nan_to_num(readings).clip(0)
        typical = np.array(readings @ readings / (readings.sum() + 1e-30))  # the pixel that a typical photon came from
        stretch, true = float(response.stretch(typical)), float(response.undo(typical))
        # The noise law is applied to corrected readings, so it lacks the stretch and overstates the counts.
        overstated = {
            "constant": 0.0,
            "linear": np.log((true + 1e-30) / (typical + 1e-30)),
            "exponential": true - typical,
        }
        growth = float((2 * np.log(stretch) - overstated[plane.law]) / true) if true > 0 else 0.0
        correct = partial(_correct_rows, self.instrument, frame)
        return replace(plane, correct=correct, growth=growth, variance=plane.variance * stretch**2)


def _correct_rows(instrument: Instrument, frame: int, image: Array, rows: slice) -> Floats:
    return instrument.image(image, frame, rows)


def _find(
    energy_ev: Floats,
    subset: PixelSubset,
    rows: Ints | None,
    noise_scale: float,
    signal: Signal,
    options: AnalysisOptions,
) -> Instrument:
    """Fit the terms that the options leave open. `rows` are those of the subset's pixels, if gains are wanted."""
    frames, pixels = subset.complete
    usable, none = subset.take(frames, pixels), Instrument(additive=signal == "transmission")
    if options.response and none.additive:
        none = replace(none, response=Response(stray=options.response))
    if options.response == 0 and rows is None:
        return none
    if (sorting := sort_pixels(usable, noise_scale, options.seed)) is None:
        return none
    pools = Pools.of(energy_ev[frames], usable, noise_scale, sorting)
    top = float(pools.spectra.max())

    def saturated(share: float) -> Response:
        return Response(stray=share * float(np.exp(-top))) if none.additive else Response(bend=share / top)

    found = none
    if options.response and not none.additive and top > 0:
        found = replace(none, response=saturated(options.response))
    elif options.response is None and frames.sum() >= _FEWEST_FRAMES and top > 0 and _varies_in_thickness(pools):
        shares = np.linspace(0, MOST_SATURATED, _TRIALS)
        power = np.array([_power(pools, saturated(share), options.priors.drift_px) for share in shares.tolist()])
        size = max(pools.spectra.shape)
        each = cost_of_directions(power, size)
        # The first direction is the mean spectrum, whose strength is no misfit.
        costs = each[:, 1:].sum(axis=1)
        if _is_demanded(power, each, int(costs.argmin()), size, may_be_sparse=not none.additive):
            response = saturated(round(_least(shares, costs), 3))
            found = replace(none, response=response) if response.stray <= _MOST_STRAY else none
    if rows is not None and frames.sum() >= _FEWEST_FRAMES:
        gain = _row_gain(usable, rows[pixels], noise_scale, pools, sorting, found.additive)
        if gain is not None:
            every = np.zeros((len(frames), rows.max() + 1), np.float32)
            every[frames, : gain.shape[1]] = gain
            found = replace(found, row_gain=every)
    return found


def corrected(subset: PixelSubset, instrument: Instrument, rows: Ints) -> PixelSubset:
    """Return a subset, whose pixels lie in these `rows`, without the instrument's effects."""
    response = instrument.response
    if not response and instrument.row_gain is None:
        return subset
    stretch = response.stretch(subset.around)  # whose noise is not the pixel's own
    return PixelSubset(
        instrument.correct(subset.values, None if instrument.row_gain is None else instrument.row_gain[:, rows]),
        response.undo(subset.around),
        subset.variance * stretch**2,
        subset.slope_y * stretch,
        subset.slope_x * stretch,
    )


def instrument_notes(instrument: Instrument, subset: PixelSubset) -> Iterator[str]:
    """Say what was undone, given the subset as measured."""
    if stray := instrument.response.stray:
        yield f"Stray light: {stray:.1%} of the beam passes unabsorbed. The maps allow for it."
    elif instrument.response:
        top = np.nanquantile(np.fmax.reduce(subset.around), 0.999)
        lost = 1 - top / instrument.response.undo(np.array(top))
        yield f"Self-absorption or dead time takes {lost:.0%} off the strongest signal. The maps allow for it."
    if instrument.row_gain is not None:
        yield f"The gain flickers by {instrument.row_gain.std():.1%} from row to row. The maps allow for it."


def _varies_in_thickness(pools: Pools) -> bool:
    """Return whether the pools differ enough for a response to show. In an even film it is part of the spectrum."""
    heights = np.ptp(pools.spectra, axis=0)
    return bool(heights.max() > _THICKER * np.quantile(heights, 0.1))


def _power(pools: Pools, response: Response, drift_px: float) -> Floats:
    """Return the summed square of the corrected pools along each direction, over the noise."""
    stretch = response.stretch(pools.spectra)
    spectra = response.undo(pools.spectra)
    by_frame, by_pool = separate(pools.noise * stretch**2 + (_OWN_ERROR * spectra.std(axis=0)) ** 2)
    white = (spectra - np.average(spectra, axis=0, weights=1 / by_frame)) / np.sqrt(by_frame)[:, None]
    white = white @ pool_whitener(by_pool, drift_px * pools.slopes * stretch, 1 / by_frame / len(by_frame))
    return np.asarray(np.linalg.svd(white, compute_uv=False) ** 2)


def _is_demanded(power: Floats, costs: Floats, best: int, size: int, may_be_sparse: bool) -> bool:
    """Return whether the `best` of some responses is real, from their (response, direction) power and costs.

    Any bend changes the strength of real directions a little. A true one takes one away, or weakens many, or
    quietens the rest.
    """
    fall, saved = np.max(power[0] / power[best].clip(size)), costs[0] - costs[best]
    # Sparse counts grow a little quieter with every further bend, which shrinks the peaks of their noise.
    if may_be_sparse and best == len(power) - 1 and fall < np.sqrt(_REAL):
        return False
    quiet = power[best] < 2 * _REAL * size
    return bool(fall > _REAL or saved[1:].sum() > size or saved @ quiet > _DEMANDED)


def _least(places: Floats, costs: Floats) -> float:
    """Return the place of the least cost, between the evenly spaced `places`."""
    best = int(costs.argmin())
    if not 0 < best < len(costs) - 1:
        return float(places[best])
    below, middle, above = costs[best - 1 : best + 2]
    return float(places[best] + (places[1] - places[0]) * (below - above) / (2 * (below + above - 2 * middle)))


def _row_gain(
    subset: PixelSubset, rows: Ints, noise_scale: float, pools: Pools, sorting: Sorting, additive: bool
) -> Floats | None:
    """Return the (frame, y) log gains, if the rows differ by more than noise.

    Only what no spectrum of the specimen could mimic counts, so a thin layer of another phase is never flattened.
    """
    by_frame, by_pool = separate(pools.noise + (_OWN_ERROR * pools.spectra.std(axis=0)) ** 2)
    root = (by_frame**-0.5)[:, None]
    axes, sizes, _ = np.linalg.svd(pools.spectra * root / np.sqrt(by_pool), full_matrices=False)
    axes = np.linalg.qr(np.hstack([root, axes[:, sizes**2 > _REAL * max(pools.noise.shape)]])).Q
    left = (subset.values * root - axes @ (axes.T @ (subset.values * root))) / root
    share = np.tile(1 - np.sum(axes**2, axis=1, keepdims=True), len(rows))  # of a gain, which shows in what is left
    if additive and (empty := ~sorting.members.any(axis=1)).any():  # with no specimen, all but a constant shows
        left[:, empty] = subset.values[:, empty] - subset.values[:, empty].mean(axis=1, keepdims=True)
        left[:, empty] -= left[:, empty].mean(axis=0)
        share[:, empty] = 1
    effect = -np.ones_like(left) if additive else subset.around
    variance = np.outer(by_frame := subset.variance.mean(axis=1), subset.variance.mean(axis=0) / by_frame.mean())
    weight = effect / (noise_scale * (variance + 0.05 * variance.mean()) + 1e-30)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    parts = weight * left, (weight * left) ** 2, weight * effect * share, weight * effect
    pull, by_chance, shown, whole = (np.add.reduceat(part, starts, axis=1, dtype=float) for part in parts)
    if share.mean() < _LEAST_SHOWN or not (telling := shown > np.median(shown)).any():
        return None
    # The median, since the rows of a grain that fits badly are few, and flicker is in all. It is 0.455 for noise.
    excess = np.median(pull[telling] ** 2 / (by_chance[telling] + 1e-300)) / 0.455 - 1
    flicker = excess * np.median(by_chance[telling] / shown[telling] ** 2)
    if excess < 1 or flicker < _LEAST_FLICKER**2:
        return None
    gain = np.zeros((len(left), rows.max() + 1))
    gain[:, rows[starts]] = pull / (whole + 1 / flicker)
    return gain

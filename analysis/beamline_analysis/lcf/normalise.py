"""Normalise spectra of a few energies, alike for data and references.

The references alone decide where the pre-edge, the edge and the post-edge lie. That makes flattening one linear
map for all pixels, so a mixture of references flattens to the same mixture of their flattened spectra.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from ..data import Floats, InputError, Ints, Mask, find_edge
from ..solver import solve_nonnegative

_POST_EDGE_STEPS = 26  # from the middle of the edge: the paper's 7150 eV for iron
_HIGHEST_PRE_EDGE = 0.3  # as a share of the references' peak
_WHITE_LINE = 2.0  # a peak of more edge jumps than this tells the thickness better than the jump does
_MOST_NOISE_GAIN = 8.0  # lines that are extrapolated too far multiply the noise by more than this
_SIGNIFICANT = 3.0  # standard deviations
_ROUNDING = 1e-6  # of float32 data


@dataclass(frozen=True, eq=False)
class Normaliser:
    """The normalisation of spectra on one set of energies.

    Attributes
    ----------
    flatten : (frame, frame) array
        Takes off the pre-edge line, and past the edge position the slope of the post-edge line.
    jump : (frame,) array
        Gives the edge jump: the gap between the two lines at the edge position.
    rise : (frame,) array
        Gives the height of the shape that all references share, which is the steadiest sign of an edge.
    references : (reference, frame) array
        Normalised.
    reference_jumps : (reference,) array
    """

    flatten: Floats
    jump: Floats
    rise: Floats
    references: Floats
    reference_jumps: Floats

    @classmethod
    def build(cls, energy_ev: Floats, references: Floats) -> Self | None:
        """Return the fullest normalisation that the rising `energy_ev` support, if any."""
        mean = references.mean(axis=0)
        if mean.size < 2 or not (np.diff(mean) > 0).any():
            return None
        edge = find_edge(energy_ev, references)
        below = (energy_ev <= edge.onset_ev) | (np.arange(mean.size) == mean[energy_ev <= edge.middle_ev].argmin())
        peak, shared = np.ptp(mean), _shared_shape(references)
        rise = shared * peak / (shared @ mean)
        post = energy_ev >= min(edge.middle_ev + _POST_EDGE_STEPS * edge.step_ev, energy_ev[-1])
        steps = [
            (flatten, jump)
            for flatten, jump in _line_fits(energy_ev, below, post, int(mean.argmax()))
            if np.linalg.norm(jump) * peak <= _MOST_NOISE_GAIN * (jump @ mean)
        ]
        if peak > _WHITE_LINE * (mean[post].mean() - mean[below].mean()):
            steps = []
        by_shape = (np.eye(mean.size) - below / below.sum(), rise)
        for flatten, jump in (*steps, by_shape):
            if ((jumps := references @ jump) > 0).all():
                return cls(flatten, jump, rise, references @ flatten.T / jumps[:, None], jumps)
        return None

    def apply(self, data: Floats) -> tuple[Floats, Floats]:
        """Return finite `data` (frame, pixel) normalised, and its edge jumps: NaN and zero where there is no edge."""
        jumps = self.jump @ data
        jumps = np.where(self.has_edge(data) & (jumps > _ROUNDING * np.abs(data).max(axis=0)), jumps, 0)
        return self.flatten @ data / np.where(jumps > 0, jumps, np.nan), jumps

    def has_edge(self, data: Floats) -> Mask:
        """Return which pixels rise by more than their noise, judged by their scatter about the references' shapes."""
        frames = len(data)
        shapes = np.linalg.svd(self.references - self.references.mean(axis=1, keepdims=True), full_matrices=False)[2]
        shapes = shapes[: max(1, (frames - 1) // 2)]
        flat = self.flatten @ data
        flat -= flat.mean(axis=0)
        scatter = np.linalg.norm(flat - shapes.T @ (shapes @ flat), axis=0) / np.sqrt(max(1, frames - 1 - len(shapes)))
        noise = np.maximum(scatter, _ROUNDING * np.abs(data).max(axis=0))
        return np.asarray(self.rise @ data > _SIGNIFICANT * np.linalg.norm(self.rise) * noise)


def _shared_shape(references: Floats) -> Floats:
    """Return the zero-mean shape whose least correlation with any reference is highest."""
    shapes = references - references.mean(axis=1, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    gram = shapes @ shapes.T + _ROUNDING * np.eye(len(shapes))
    return np.asarray(solve_nonnegative(gram, np.ones((len(shapes), 1)))[:, 0] @ shapes)


def _line_fits(energy_ev: Floats, below: Mask, post: Mask, position: int) -> Iterator[tuple[Floats, Floats]]:
    """Yield `flatten` and `jump` with both lines sloped, then with either level, then with both."""
    for pre_degree, post_degree in product((1, 0), repeat=2):
        subtract = np.eye(energy_ev.size) - _fitted_line(energy_ev, below, pre_degree)
        line = _fitted_line(energy_ev, post, post_degree) @ subtract
        past = np.arange(energy_ev.size)[:, None] > position
        yield subtract - past * (line - line[position]), line[position]


def _fitted_line(energy_ev: Floats, region: Mask, degree: int) -> Floats:
    """Return the matrix that turns a spectrum into the line through its `region`, which is level for one energy."""
    powers = np.vander(energy_ev - energy_ev[region].mean(), degree + 1)
    return np.asarray(powers @ np.linalg.pinv(powers * region[:, None]))


def require_normaliser(energy_ev: Floats, references: Floats) -> Normaliser:
    """Return the normaliser for rising `energy_ev` and `references` (reference, frame), or say why there is none."""
    if references.ndim != 2 or references.shape[1] != energy_ev.size or (np.diff(energy_ev) < 0).any():
        raise InputError(
            f"references have shape {references.shape} for {energy_ev.size} energies; "
            "give (reference, frame), by rising energy"
        )
    normaliser, mean = Normaliser.build(energy_ev, references), references.mean(axis=0)
    if normaliser is None or mean[: mean.argmax()].min(initial=np.inf) > _HIGHEST_PRE_EDGE * mean.max():
        fault = "miss the pre-edge or the edge of the references"
    elif energy_ev[-1] < find_edge(energy_ev, references).past_ev:
        fault = "end before the edge does"
    else:
        return normaliser
    raise InputError(
        f"the {energy_ev.size} energies from {energy_ev[0]:g} to {energy_ev[-1]:g} eV {fault}, so they cannot be "
        "normalised; measure both sides of the edge, or use the nnls fit"
    )


def by_frames(data: Floats) -> Iterator[tuple[Mask, Ints]]:
    """Group the pixels of `data` (frame, pixel) by which frames are finite, and yield those frames and pixels."""
    valid = np.isfinite(data)
    whole = valid.all(axis=0)
    if whole.any():
        yield np.ones(len(data), dtype=bool), np.flatnonzero(whole)
    if (rest := np.flatnonzero(~whole)).size:
        rest = rest[np.lexsort(np.packbits(valid[:, rest], axis=0))]
        starts = np.flatnonzero((valid[:, rest[1:]] != valid[:, rest[:-1]]).any(axis=0)) + 1
        for pixels in np.split(rest, starts):
            yield valid[:, pixels[0]], pixels


def normalisers(energy_ev: Floats, references: Floats, data: Floats) -> Iterator[tuple[Normaliser, Mask, Ints]]:
    """Yield a normaliser, its frames and its pixels, for all pixels of `data` that have frames enough."""
    whole = require_normaliser(energy_ev, references)
    if data.ndim != 2 or len(data) != energy_ev.size:
        raise InputError(f"data has shape {data.shape} for {energy_ev.size} energies; give (frame, pixel)")
    for frames, pixels in by_frames(data):
        if normaliser := whole if frames.all() else Normaliser.build(energy_ev[frames], references[:, frames]):
            yield normaliser, frames, pixels


def normalise(energy_ev: Floats, references: Floats, data: Floats) -> tuple[Floats, Floats]:
    """Normalise spectra to a level pre-edge, a level post-edge and a unit edge jump.

    Parameters
    ----------
    energy_ev : (frame,) array
        Rising.
    references : (reference, frame) array
        They place the edge. Pass them as `data` too, to normalise them alike.
    data : (frame, pixel) array
        Absorbance, NaN where masked.

    Returns
    -------
    spectra : (frame, pixel) array
        NaN where masked, and at pixels without an edge jump.
    jumps : (pixel,) array
        Zero without an edge jump, and NaN at pixels with too few frames to tell.
    """
    spectra, jumps = np.full(data.shape, np.nan), np.full(data.shape[1:], np.nan)
    for normaliser, frames, pixels in normalisers(energy_ev, references, data):
        block = np.flatnonzero(frames)[:, None], pixels
        spectra[block], jumps[pixels] = normaliser.apply(data[block])
    return spectra, jumps

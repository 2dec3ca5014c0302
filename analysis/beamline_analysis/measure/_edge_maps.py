"""Edges at every pixel. One pixel's spectrum is too noisy to read, so it is first reduced to the stack's own shapes.

Every energy then tells on the edge, as in a fit of a shifted reference, but a mixture still reads as what it is.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..data import Floats, Library, Mask
from ..engine.blocks import Block, BlockMaps
from ..engine.stage import Prepared
from ..engine.subset import PixelSubset, within
from ..prepare.planes import Plane
from ._curve import Curve
from ._variance import Excess, variance_of
from .edges import DETECTED, Edges, read_edges

_MOST_SHAPES = 12
_LEARNED_FROM = 8192  # pixels
_SPECIMEN = 3.0  # standard deviations of a pixel's own jump, or of its likeness to the mean spectrum
_BY_CHANCE = 0.01  # of the pixels: several times the share that noise takes so far
_ODD = 5.0  # standard deviations of chi-square, beyond which a pixel is not of the stack's shapes
_LEAST_NOISE = 1e-4  # of the typical spectrum's range
_VAGUE = 5.0**2  # times the variance of an edge in a pixel that has every frame


@dataclass(frozen=True, eq=False)
class EdgeJob:
    """Measure the edge of every pixel of a block, or of every `stride`-th along both axes.

    Attributes
    ----------
    frames : (plane,) bool array
        Those that are used.
    curve : Curve
    noise : (frame,) array
        The standard deviation of a reading, in a pixel whose mean has the variance `typical`.
    shapes : (shape, frame) array
        Orthonormal, in units of the noise.
    kept : (shape,) array
        The share of each that is kept: less than all, for one that is mostly noise.
    spectrum : (frame,) array
        The mean of the pixels that were learned from.
    excess : Excess
    misfit_limit : float
        The chi-square beyond which a pixel is read as it is.
    """

    frames: Mask
    curve: Curve
    noise: Floats
    typical: float
    shapes: Floats
    kept: Floats
    spectrum: Floats
    excess: Excess
    misfit_limit: float = np.inf
    stride: int = 1

    @classmethod
    def learn(cls, stack: Prepared, subset: PixelSubset, library: Library | None) -> Self | None:
        """Learn the shapes of the pixels that have an edge, or return None if the energies span none."""
        frames, pixels = subset.complete
        pixels = (
            pixels & (np.arange(pixels.size) % (pixels.sum() // _LEARNED_FROM + 1) == 0) if not stack.final else pixels
        )
        values, variance = (within(part, frames, pixels) for part in (subset.values, subset.variance))
        if not values.size or not (
            curve := Curve.of(stack.energy_ev[frames], values.mean(axis=1, dtype=float), library)
        ):
            return None
        plane = stack.planes[np.flatnonzero(frames)[-1]]
        excess = Excess.learn(values, stack.noise_scale * variance, plane)
        variance = variance * excess(values)
        jumps = _clarity(curve.weights[-1], values, stack.noise_scale * variance)
        # The shapes would make any ripple of the mean spectrum look sure, so single pixels must show the jump too.
        shown = jumps.max() > 2 * _SPECIMEN or np.sum(jumps > _SPECIMEN) > _BY_CHANCE * jumps.size + _SPECIMEN
        if not (shown or stack.final):
            return None
        # Pixels that were chosen by their jump would share the noise that raised it, and teach that to the shapes.
        mean, trend = values.mean(axis=1, dtype=float), np.vander(stack.energy_ev[frames] - curve.grid_ev[0], 2)
        features = mean - trend @ np.linalg.lstsq(trend, mean)[0]
        specimen = _clarity(features, values, stack.noise_scale * variance) > _SPECIMEN
        if specimen.sum() > len(values):  # or else the signal is too weak to tell them by
            values, variance = values.compress(specimen, axis=1), variance.compress(specimen, axis=1)
        least = _LEAST_NOISE * np.ptp(values.mean(axis=1))
        noise = np.sqrt(stack.noise_scale * variance.mean(axis=1, dtype=float).clip(0) + least**2)
        white = values / noise[:, None]
        power, axes = np.linalg.eigh(white @ white.T / white.shape[1])
        power = power[::-1] / (1 + np.sqrt(len(white) / white.shape[1])) ** 2  # over the most that noise reaches
        count = int(np.clip(np.count_nonzero(power > 1), 1, _MOST_SHAPES))
        level = values.mean(axis=0)
        typical = float((variance_of(level, plane) * excess(level)).mean())
        kept = 1 - power[:count].clip(1.01) ** -2
        job = cls(frames, curve, noise, typical, axes.T[::-1][:count], kept, values.mean(axis=1), excess)
        free = max(len(white) - count, 1)
        some = values[:, :: values.shape[1] // 1024 + 1]
        usual = max(
            float(np.median(job._misfit(some, job._amounts(some)) / job._scale(some.mean(axis=0), plane))), free
        )
        limit = usual * (1 + _ODD * np.sqrt(2 / free) + _ODD**2 / 2 / free)
        return replace(job, misfit_limit=limit if shown else -np.inf)

    def __call__(self, block: Block) -> BlockMaps:
        """Return the block's maps, named as the fields of `Edges`."""
        planes, step = [plane for plane, used in zip(block.planes, self.frames, strict=True) if used], self.stride
        images = np.array([block.own(block.read(plane))[::step, ::step] for plane in planes], np.float32)
        maps = self.measure(images.reshape(len(images), -1), planes[-1]).reshape(-1, *images.shape[1:])
        if step == 1:
            return BlockMaps(dict(zip(Edges._fields, maps, strict=True)))
        height = block.inner.stop - block.inner.start
        maps = maps[::2].repeat(step, axis=2)[..., : block.width].repeat(step, axis=1)[:, :height]
        return BlockMaps(dict(zip(Edges._fields[::2], maps, strict=True)))

    def measure(self, values: Floats, plane: Plane) -> Floats:
        """Return the fields of `Edges` for (frame, pixel) values, whose noise follows the law of `plane`."""
        level, amounts = values.mean(axis=0), self._amounts(values)
        scale = self._scale(level, plane)
        odd = np.flatnonzero(self._misfit(values, amounts) > self.misfit_limit * scale)
        reduced = Curve(self.curve.grid_ev, self.curve.weights * self.noise @ self.shapes.T * self.kept)
        if (gaps := np.flatnonzero(np.isnan(level))).size:
            amounts[:, gaps], level, growth = self._bridge(values[:, gaps], reduced)
            scale[gaps] = self._scale(level, plane) * growth
        found = read_edges(reduced, amounts, np.eye(len(amounts)), scale)
        # A faint pixel's jump may stand out only because its noise was taken from its mean.
        faint = np.setdiff1d(np.flatnonzero(found[4] < DETECTED * np.linalg.norm(reduced.weights[-1])), gaps)
        if faint.size:
            own = np.maximum(scale[faint], self._jump_scale(reduced.weights[-1] @ self.shapes, values[:, faint], plane))
            found[:, faint] = read_edges(reduced, amounts[:, faint], np.eye(len(amounts)), own)
        if odd.size:
            own = np.maximum(scale[odd], self._jump_scale(self.curve.weights[-1] * self.noise, values[:, odd], plane))
            found[:, odd] = read_edges(self.curve, values[:, odd], np.diag(self.noise**2), own)
        return found

    def _amounts(self, values: Floats) -> Floats:
        return np.asarray((self.shapes / self.noise).astype(np.float32) @ values)

    def _variance(self, values: Floats, plane: Plane) -> Floats:
        return variance_of(values, plane) * self.excess(values)

    def _scale(self, level: Floats, plane: Plane) -> Floats:
        return self._variance(level, plane) / np.float32(self.typical)

    def _jump_scale(self, jump: Floats, values: Floats, plane: Plane) -> Floats:
        """Return the variance of each pixel's jump over the usual one, from its own readings.

        `jump` weighs the frames in units of their noise. The pixel's mean would not do: in fluorescence, an empty pixel
        is as noisy below the edge as a thick one.
        """
        parts = jump**2
        # A reading that is low by chance makes a jump, and must not make it look sure as well.
        likely = np.maximum(values, np.minimum(values.mean(axis=0), self.spectrum[:, None]))
        own = self._variance(likely.ravel(), plane).reshape(values.shape)
        return np.asarray(parts / parts.sum() / self._variance(self.spectrum, plane) @ own)

    def _misfit(self, values: Floats, amounts: Floats) -> Floats:
        whole = np.einsum("fp,fp,f->p", values, values, (self.noise**-2).astype(np.float32))
        return np.asarray(whole - (1 - (1 - self.kept) ** 2).astype(np.float32) @ amounts**2)

    def _bridge(self, values: Floats, reduced: Curve) -> tuple[Floats, Floats, Floats]:
        """Return the amounts and the level of pixels that lack frames, and how much their variance grows."""
        lost, size = np.isnan(values), len(self.shapes)
        _, first, kind = np.unique(_keys(lost), return_index=True, return_inverse=True)
        products = (self.shapes[:, None] * self.shapes).reshape(size**2, -1)
        grams = np.diag(1 / self.kept + 1e-9) - (products @ lost[:, first]).T.reshape(-1, size, size)
        inverse = np.linalg.inv(grams)
        amounts = np.einsum("pij,jp->ip", inverse[kind], self._amounts(np.where(lost, 0, values)))
        # What decides the edge: the curve where the stack's mean passes half of its jump.
        above = (reduced.weights[:-1] - reduced.weights[-1] / 2) / self.kept
        deciding = above[np.abs(above[:, 0]).argmin()]
        growth = (inverse @ deciding @ deciding + 1e-30) / (deciding**2 @ self.kept + 1e-30)
        growth = np.where((growth < _VAGUE) & (lost[:, first].mean(axis=0) <= 0.5), growth, np.nan)
        return amounts / self.kept[:, None], (self.shapes * self.noise).mean(axis=1) @ amounts, growth[kind]


def _clarity(weights: Floats, values: Floats, variance: Floats) -> Floats:
    """Return a weighted sum of each of the (frame, pixel) spectra, in standard deviations of its noise."""
    weights = (weights / (np.abs(weights).max() or 1)).astype(np.float32)
    return np.asarray(weights @ values / np.sqrt((weights**2 @ variance).clip(0) + 1e-30))


def _keys(lost: Mask) -> np.ndarray:
    """Return one value for each pixel of a (frame, pixel) mask, equal where they lack the same frames."""
    packed = np.ascontiguousarray(np.packbits(lost, axis=0).T)
    return packed.view(f"V{packed.shape[1]}").ravel()

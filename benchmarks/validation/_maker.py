"""Make a simulated fluorescence stack with a known answer from phase maps and spectra, and score labels on it.

The stack is harder than the fitting model: every spectrum is off its reference by 1% and 0.3 eV, there is a flat
background, and twelve grains of 3 x 3 pixels hold one more phase.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from numpy.typing import ArrayLike
from scipy.ndimage import binary_erosion, gaussian_filter1d
from scipy.optimize import nnls

from beamline_analysis import Library, Snapshot, Stack
from beamline_analysis.data.arrays import Array, Floats, Ints, Mask

COUNTS = 300  # above the edge, in the median particle pixel
_GRAINS = 12


class Score(NamedTuple):
    """The percentage of particle pixels with the wrong phase, and how the small grains fared."""

    wrong_percent: float
    grains_found: int
    false_grain_pixels: int


@dataclass(frozen=True)
class Twin:
    """A simulated stack and its truth."""

    library: Library
    stack: Stack
    maps: Mapping[str, Floats]  # in counts above the edge, without the grains
    particle: Mask
    rare: str  # the grains' phase
    grains: Ints  # (grain, 2) centres
    grain_free: Mask

    @property
    def phase(self) -> Array:
        """The (y, x) names of the dominant phase."""
        return np.asarray(np.array(list(self.maps))[np.argmax(list(self.maps.values()), axis=0)])

    def at(self, energy_ev: ArrayLike) -> Stack:
        """Return the frames nearest to these energies."""
        frames = np.abs(self.stack.energy_ev[:, None] - np.asarray(energy_ev)).argmin(axis=0)
        return replace(self.stack, energy_ev=self.stack.energy_ev[frames], data=self.stack.data[frames])

    def baseline_labels(self, energy_ev: ArrayLike) -> Array:
        """Name each pixel's phase by SciPy's NNLS on every reference and a constant."""
        stack = self.at(energy_ev)
        basis = np.vstack([self.library.sample(stack.energy_ev), np.ones(len(stack.data))]).T
        best = [nnls(basis, pixel)[0][:-1].argmax() for pixel in stack.data.reshape(len(basis), -1).T]
        return np.array(self.library.names)[best].reshape(self.particle.shape)

    def score_labels(self, labels: Array) -> Score:
        """Score an image of phase names."""
        wrong, rare = (labels != self.phase)[self.particle].mean(), labels == self.rare
        return Score(round(100 * float(wrong), 2), int(rare[*self.grains.T].sum()), int(rare[self.grain_free].sum()))

    def score(self, snapshot: Snapshot) -> Score:
        """Score a fit's dominant phases. A group counts as the true phase in it that has the most pixels."""
        lcf = snapshot.lcf
        assert lcf is not None
        area = [np.sum(self.particle & (self.phase == name)) + (name == self.rare) for name in lcf.phases]
        names = [lcf.phases[np.where(lcf.group == number, area, -1).argmax()] for number in lcf.group]
        return self.score_labels(np.array([*names, "none"])[lcf.dominant])


def resample(grid_ev: Floats, spectra: Floats, energy_ev: Floats) -> Floats:
    """Interpolate (spectrum, energy) values, holding the last value past either end of the grid."""
    return np.array([np.interp(energy_ev, grid_ev, spectrum) for spectrum in spectra])


def make_twin(
    library: Library, energy_ev: Floats, maps: Mapping[str, Floats], thinnest: float, rare: str, seed: int
) -> Twin:
    """Return a twin of `maps`, whose particles are the pixels with a summed weight above `thinnest`."""
    rng = np.random.default_rng(seed)
    total = np.sum(list(maps.values()), axis=0)
    particle = total > thinnest
    median = np.median(total[particle])

    empty = binary_erosion(total < thinnest / 4, iterations=5)[::8, ::8]
    grains = rng.permutation(np.argwhere(empty) * 8)[:_GRAINS]
    grain_map = np.zeros_like(total)
    for y, x in grains:
        grain_map[y - 1 : y + 2, x - 1 : x + 2] = median

    present = [library.names.index(name) for name in (*maps, rare)]
    ripple = gaussian_filter1d(rng.normal(size=(len(present), len(energy_ev))), 3, axis=1)
    ripple *= 0.01 / ripple.std(axis=1, keepdims=True)
    spectra = (resample(library.energy_ev, library.spectra[present], energy_ev + 0.3) * (1 + ripple)).clip(0)
    expected = COUNTS * (np.tensordot(spectra.T, [*maps.values(), grain_map], 1) / median + 0.02)
    return Twin(
        library,
        Stack(energy_ev.round(2), rng.poisson(expected).astype(np.float32), signal="fluorescence"),
        {name: COUNTS * image / median for name, image in maps.items()},
        particle,
        rare,
        grains,
        ~particle & binary_erosion(grain_map == 0, iterations=2),
    )


def write_replay(folder: Path, stack: Stack, library: Library) -> list[str | Path]:
    """Write a stack and its references as a user would have them, and return the options that replay them."""
    images, energies, references = (folder / name for name in ("stack.tiff", "energies.txt", "references.txt"))
    folder.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(images, stack.data)
    np.savetxt(energies, stack.energy_ev, fmt="%.2f")
    header = ",".join(["energy", *library.names])
    np.savetxt(references, np.c_[library.energy_ev, library.spectra.T], delimiter=",", header=header, comments="")
    return ["--replay", images, "--stack-energies", energies, "--references", references]

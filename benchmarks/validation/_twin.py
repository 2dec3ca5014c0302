"""The simulated twin as bare arrays, to score and draw the feature selection paper's fits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tifffile
from matplotlib import colormaps
from matplotlib.patches import Patch

from beamline_analysis import nnls
from beamline_analysis.data.arrays import Floats, Ints, Mask

from . import _paper
from ._paper import FOLDER, library
from ._scans import twin
from ._show import PRIVATE, new_figure

SEEDS = range(3)
ENERGY_EV: Floats = _paper.scanned_ev()
PAPER_EV: Floats = ENERGY_EV[np.abs(ENERGY_EV[:, None] - _paper.PAPER_EV).argmin(axis=0)]


@dataclass(frozen=True)
class Labelled:
    """Counts (energy, y, x), each pixel's true reference, and which pixels are particles."""

    counts: Floats
    phase: Ints
    particle: Mask

    def at(self, energy_ev: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the energies, references and frames that a fit takes."""
        return energy_ev, library().sample(energy_ev), self.counts[np.searchsorted(ENERGY_EV, energy_ev)]

    def nnls_labels(self, energy_ev: Floats) -> Ints:
        """Label each pixel by NNLS on every reference and a constant."""
        _, references, frames = self.at(energy_ev)
        return nnls(np.vstack([references, np.ones(energy_ev.size)]), frames)[:-1].argmax(axis=0)

    def differing(self, labels: Ints, other: Ints | None = None) -> float:
        """Return the percentage of particle pixels where `labels` differ from `other`, by default the truth."""
        return float(100 * (labels != (self.phase if other is None else other))[self.particle].mean())


def make(seed: int) -> Labelled:
    """Return the paper's twin with its truth."""
    simulated = twin("paper", seed)
    return Labelled(simulated.stack.data, np.vectorize(library().names.index)(simulated.phase), simulated.particle)


def channels() -> dict[str, Floats]:
    """Return the measured XRF maps that go with the twin."""
    return {name: tifffile.imread(FOLDER / f"SUM_maps_XRF_{name}_K.tiff")[5:] for name in ("Cr", "P", "S")}


def draw_maps(name: str, known: Labelled, maps: Mapping[str, Ints]) -> None:
    """Draw the truth and each label image, outside version control."""
    maps = {"Truth": known.phase, **maps}
    figure, colours = new_figure(2.8 * len(maps), 3.8), colormaps["Paired"]
    for axes, (title, labels) in zip(figure.subplots(1, len(maps)), maps.items(), strict=True):
        axes.imshow(np.where(known.particle[..., None], colours(labels), 1))
        axes.set(title=title, xticks=[], yticks=[])
    handles = [Patch(color=colours(index), label=phase) for index, phase in enumerate(library().names)]
    figure.legend(handles=handles, loc="outside lower center", ncols=6, frameon=False)
    figure.suptitle("Simulated twin")
    PRIVATE.mkdir(parents=True, exist_ok=True)
    figure.savefig(PRIVATE / name)

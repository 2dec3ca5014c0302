"""The two-material wedge of Mak et al., Figs. 1 to 3: cluster analysis gives negative thickness, and NNMA none."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from beamline_analysis.components import cluster, nnma
from beamline_analysis.data.arrays import Floats

SHAPE = (40, 100)
NOISE = 0.01
ENERGY_EV = np.linspace(283, 292, 46)


@dataclass(frozen=True, eq=False)
class Answer:
    """Spectra (material, energy) and maps (material, y, x), with material A first."""

    spectra: Floats
    maps: Floats


def analyse() -> tuple[Floats, dict[str, Answer]]:
    """Return the simulated optical density, and the truth beside what each method makes of it."""
    spectra = 0.05 + np.exp(-(((ENERGY_EV - np.array([[285.2], [288.4]])) / 0.6) ** 2))
    share = np.broadcast_to(np.linspace(1, 0, SHAPE[1]), SHAPE)
    truth = Answer(spectra, np.array([share, 1 - share]))
    data = np.tensordot(spectra.T, truth.maps, 1) + np.random.default_rng(0).normal(0, NOISE, (ENERGY_EV.size, *SHAPE))
    clusters = cluster(data, 2)
    factors = nnma(data, 2, cluster_spectra=clusters.spectra)
    order = np.argsort(-clusters.maps[:, 0, 0])
    return data, {
        "Truth": truth,
        "Cluster analysis": Answer(clusters.spectra[order], clusters.maps[order]),
        "NNMA": Answer(factors.spectra[order], factors.maps[order]),
    }


def run(out: Path) -> str:
    """Draw wedge.png into `out`, and return a Markdown table of its figures."""
    data, answers = analyse()
    _draw(answers, out / "wedge.png")
    lines = [
        "| Simulated wedge | Negative pixels | Lowest thickness | Largest spectrum error | Misfit (rms) |",
        "|---|---|---|---|---|",
    ]
    for name, answer in answers.items():
        negative = (answer.maps < 0).any(axis=0).mean()
        error = np.abs(_to_peak(answer.spectra) - _to_peak(answers["Truth"].spectra)).max()
        misfit = np.sqrt(np.mean((data - np.tensordot(answer.spectra.T, answer.maps, 1)) ** 2))
        lines.append(f"| {name} | {negative:.0%} | {answer.maps.min():.2f} | {error:.0%} of the peak | {misfit:.4f} |")
    return "\n".join(lines)


def _to_peak(spectra: Floats) -> Floats:
    return spectra / spectra.max(axis=1, keepdims=True)


def _draw(answers: dict[str, Answer], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6.5), layout="constrained")
    figure.suptitle("Two-material wedge (simulated); negative thickness is red")
    grid = figure.subplots(len(answers), 4, sharex="col")
    colours = colormaps["gray"].with_extremes(under="tab:red")
    for (name, answer), (spectra, *images, profile) in zip(answers.items(), grid, strict=True):
        for material, spectrum, image, axes in zip("AB", answer.spectra, answer.maps, images, strict=True):
            spectra.plot(ENERGY_EV, spectrum, label=material)
            axes.imshow(image, cmap=colours, vmin=0, vmax=answer.maps.max(), aspect="auto")
            axes.set(title=f"Thickness of {material}", yticks=[])
            profile.plot(image.mean(axis=0))
        spectra.set(title=name, ylabel="Optical density", ylim=(0, 1.1))
        profile.axhline(0, color="black", linewidth=0.5)
        profile.set(title="Mean along y", ylim=(-0.6, 1.6))
    grid[0, 0].legend()
    for axes, label in zip(grid[-1], ["Energy (eV)", *["x (pixel)"] * 3], strict=True):
        axes.set_xlabel(label)
    figure.savefig(path, dpi=110)

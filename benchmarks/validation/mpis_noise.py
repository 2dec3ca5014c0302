"""MPIS at 10% noise, with and without XRF and position, on the simulated twin (Fig. 6)."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from beamline_analysis.lcf.mpis import fit_mpis

from . import _twin
from ._paper import library
from ._show import grouped_bars, new_figure, table

_NOISE = 0.1
_POSITION = 0.5
_MEASURES = ("Wrong, of all particles", "Wrong, of hematite", "Wrong, of steel", "One taken for the other")


def run(out: Path) -> str:
    """Count how many hematite and steel pixels each set of coordinates gets wrong."""
    xrf = _twin.channels()
    cases = {
        "16 energies": (_twin.PAPER_EV, {}, 0.0),
        "16, XRF": (_twin.PAPER_EV, xrf, 0.0),
        "16, XRF, position": (_twin.PAPER_EV, xrf, _POSITION),
        "All, XRF, position": (_twin.ENERGY_EV, xrf, _POSITION),
    }
    hematite, steel = (library().names.index(name) for name in ("Hematite_NP", "StainlessSteelNP"))
    scores: dict[str, list[list[float]]] = {name: [] for name in cases}
    for seed in _twin.SEEDS:
        twin = _twin.make(seed)
        twin = replace(twin, counts=np.random.default_rng(seed).normal(twin.counts, _NOISE * twin.counts))
        maps = {
            name: fit_mpis(*twin.at(energy_ev), channels=channels, position=position).weights.argmax(axis=0)
            for name, (energy_ev, channels, position) in cases.items()
        }
        for name, labels in maps.items():
            of_hematite, of_steel = (labels[twin.particle & (twin.phase == phase)] for phase in (hematite, steel))
            swapped = np.concatenate([of_hematite == steel, of_steel == hematite])
            shares = (of_hematite != hematite, of_steel != steel, swapped)
            scores[name].append([twin.differing(labels), *(100 * share.mean() for share in shares)])
    _twin.draw_maps("mpis-noise.png", twin, maps)

    figure = new_figure()
    axes = figure.subplots()
    grouped_bars(axes, [measure.replace(", ", ",\n").replace(" for", "\nfor") for measure in _MEASURES], scores, "%")
    axes.set_title(f"Simulated twin with {_NOISE:.0%} more noise, three seeds")
    figure.savefig(out / "mpis-noise.png")
    rows = [[name, *(f"{value:.1f}%" for value in np.mean(values, axis=0))] for name, values in scores.items()]
    return table(["Coordinates", *_MEASURES], rows)

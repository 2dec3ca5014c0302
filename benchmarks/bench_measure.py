"""Regions and time series of a simulated field of particles."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from beamline_analysis import AnalysisOptions, Library, Snapshot, Stack, analyze
from beamline_analysis.measure.particles import find_particles
from beamline_analysis.measure.series import SeriesTracker
from beamline_analysis.measure.table import measure

from .harness import Row, best_time, peak_mb

_ENERGY_EV = 8340.0 + np.array([-35, -15, -5, -3, -1, 1, 3, 5, 7, 9, 11, 14, 20, 30, 50, 90])
_CELL_PX = 20.48


def _result(side: int) -> Snapshot:
    """Analyse spheres of any size and of any mixture of two phases, one in each cell of a grid."""
    rng, x = np.random.default_rng(0), np.arange(-40, 100, 0.25)
    spectra = [(1 + np.tanh((x - at) / 3)) / 2 + 0.6 * np.exp(-(((x - 6 - 2 * at) / 3) ** 2)) for at in (0, 3)]
    library = Library(("empty", "full"), 8340 + x, np.array(spectra))
    cell, within = np.divmod(np.arange(side), _CELL_PX)
    radius, share = rng.uniform(0, 1, (2, int(cell[-1]) + 1, int(cell[-1]) + 1))[:, *np.ix_(*[cell.astype(int)] * 2)]
    squares = np.add.outer(*[(within - _CELL_PX / 2) ** 2] * 2)
    thickness = 0.6 * np.sqrt(np.clip(1 - squares / (4 + 4 * radius) ** 2, 0, None))
    images = [
        np.float32(thickness * (empty + share * (full - empty)) + rng.normal(0, 0.02, thickness.shape))
        for empty, full in library.sample(_ENERGY_EV).T
    ]
    return analyze(
        Stack(_ENERGY_EV, np.array(images), "absorbance"), library, AnalysisOptions(components=0, align=False)
    )


def run(side: int = 2048, n_stacks: int = 100) -> Iterator[Row]:
    """Time the particles of one result, and follow them through copies of it."""
    result = _result(side)
    result = replace(result, images=list(result.images))
    size = f"{len(find_particles(result)):,} particles, {len(_ENERGY_EV)} x {side} x {side}"

    def particles() -> object:
        return measure(result, find_particles(result))

    yield Row(f"Find and measure {size}", best_time(particles, 3), peak_mb(particles))

    def follow() -> None:
        tracker = SeriesTracker()
        for number in range(n_stacks):
            tracker.add(result, 60.0 * number)

    start, memory_mb = time.perf_counter(), peak_mb(follow)
    result_mb = sum(array.nbytes for array in (*result.images, *(one.values for one in result.maps.values()))) / 1e6
    note = f"while memory is traced; beside the one result that is read at a time, of {result_mb:.0f} MB"
    yield Row(
        f"A stack of a series of {n_stacks}, {size}", (time.perf_counter() - start) / n_stacks, memory_mb, note=note
    )

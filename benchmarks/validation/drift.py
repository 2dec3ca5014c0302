"""Drift that is added to a stack, and found again."""

from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from beamline_analysis import read_stack
from beamline_analysis.data.arrays import Floats, Mask
from beamline_analysis.registration import DriftTracker, register
from benchmarks.measurements import DATA

from . import _twin

DRIFT_PX = 10


def _live(images: Floats, energy_ev: Floats) -> Floats:
    tracker = DriftTracker()
    for key, image in enumerate(images):
        tracker.locate(key, image)
    return np.array(list(tracker.shifts.values()))


def _peer(images: Floats, energy_ev: Floats) -> Floats:
    """Correlate each frame with the one that has the most contrast."""
    centred = images - images.mean(axis=(1, 2), keepdims=True)
    best = centred[centred.std(axis=(1, 2)).argmax()]
    shifts = np.array(
        [phase_cross_correlation(best, one, upsample_factor=50, normalization=None)[0] for one in centred]
    )
    return np.asarray(shifts - shifts[0])


METHODS: dict[str, Callable[[Floats, Floats], Floats]] = {"final": register, "live": _live, "scikit-image": _peer}


def _stacks() -> Iterator[tuple[str, Floats, Floats, Mask]]:
    """Yield names, energies, images, and which frames are scored."""
    stxm = read_stack(DATA / "fe-l-stxm" / "71214078.hdr")
    yield "Fe L-edge STXM", stxm.energy_ev, -np.log(stxm.data), stxm.energy_ev > 0
    yield "Twin (simulated)", _twin.ENERGY_EV, _twin.make(0).counts, _twin.ENERGY_EV > 7110
    nano = read_stack(DATA / "fe-k-nanoxanes" / "test_stack.tiff", DATA / "fe-k-nanoxanes" / "test_energy.txt")
    yield "Fe K-edge nano-XANES", nano.energy_ev, nano.data, nano.energy_ev > 0
    yield "The same, above 7120 eV", nano.energy_ev, nano.data, nano.energy_ev > 7120


def _paths(count: int) -> Iterator[Floats]:
    """Yield a random walk, a steady drift and a few jumps."""
    rng = np.random.default_rng(0)
    jumps = np.arange(count)[:, None] % (count // 3) == 0
    for steps in (
        rng.normal(size=(count, 2)),
        np.tile(rng.normal(size=2), (count, 1)),
        rng.normal(size=(count, 2)) * jumps,
    ):
        path = steps.cumsum(0) - steps[0]
        yield path * DRIFT_PX / np.abs(path).max()


def _worst_errors(images: Floats, energy_ev: Floats, scored: Mask) -> Floats:
    """Return each method's largest RMS error, about the mean, over the paths with edges filled and cropped."""
    errors = []
    for path in _paths(len(images)):
        filled = np.array([ndimage.shift(one, at, mode="nearest") for one, at in zip(images, path, strict=True)])
        cropped = filled[:, DRIFT_PX:-DRIFT_PX, DRIFT_PX:-DRIFT_PX]
        for moved, method in product((filled, cropped), METHODS.values()):
            errors.append(np.sqrt((method(moved, energy_ev) + path)[scored].var(axis=0).sum()))
    return np.asarray(np.reshape(errors, (-1, len(METHODS))).max(axis=0))


def run(out: Path) -> str:
    """Return the table of docs/drift.md. There is no figure."""
    columns = [f"{what}: {method}" for what in ("Error", "None added") for method in METHODS]
    lines = ["| Stack | Energies | " + " | ".join(columns) + " |", "|---" * (2 + len(columns)) + "|"]
    for name, *whole in _stacks():
        for count in (len(whole[0]), 8):
            energy_ev, images, scored = (part[np.linspace(0, len(part) - 1, count).astype(int)] for part in whole)
            largest = [np.linalg.norm(method(images, energy_ev), axis=1).max() for method in METHODS.values()]
            cells = " | ".join(f"{value:.2f}" for value in (*_worst_errors(images, energy_ev, scored), *largest))
            lines.append(f"| {name} | {count} | {cells} |")
    return "\n".join(lines)

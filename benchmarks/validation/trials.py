"""Material put in the wrong phase, on simulated specimens with the faults of measured ones.

Each trial is the feature selection paper's maps times measured spectra, with one thing changed. Self-absorption and the
offset are sized from `fe-k-thick`; the other sizes are plausible guesses.

Misplaced is the share of the material that is in the wrong phase, with pixels counted by their true thickness. Invented
is the share given to references that the specimen does not hold. Names is the mean size of the groups that hold a true
phase: 1 leaves no doubt. A group counts as the largest true phase in it, and a phase named "unknown..." as the true
phase that the library lacks.
"""

import argparse
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.ndimage import gaussian_filter, gaussian_filter1d, shift

from beamline_analysis import Library, Stack
from beamline_analysis.data.arrays import Floats, Mask
from benchmarks.measurements import DATA, fetch

from . import _paper
from ._command import SCANS, Phases, parse_cases, run_command
from ._maker import resample, write_replay
from ._show import table

_CHARGE_EV = 2.5
_FINE_EV = 0.05


@dataclass(frozen=True)
class Trial:
    """What a simulated specimen holds, and how its measurement is at fault."""

    phases: tuple[str, ...] = _paper.PHASES
    layout: str = "grains"  # or "blend": smooth mixtures; or "dilute": the last phase is 7% of every pixel
    absent: str = ""  # a phase that the library lacks
    counts: float = 3000  # above the edge in the median particle pixel; the incident beam, in transmission
    depth: float = 0  # self-absorption: attenuation lengths in the thickest pixels, above the edge
    offset_ev: float = 0.3
    blur_ev: float = 0  # this beamline's resolution, beyond that of the references
    tilt: float = 0  # of each reference's normalisation, over 100 eV
    flicker: float = 0  # of the gain, from frame to frame and from row to row
    drift_px: float = 0  # over the whole stack
    stray: float | None = None  # transmission, with this share of the beam that passes unabsorbed
    charge: float | None = None  # a solid solution, this far between two nickel references 2.5 eV apart


_REAL = Trial(depth=1.5, offset_ev=4.0, blur_ev=0.8, tilt=0.02, flicker=0.01, drift_px=1.5)
TRIALS = {
    "plain": Trial(),
    "dim": Trial(counts=300),
    "thick": Trial(depth=1.5),
    "foreign": Trial(offset_ev=4.0, blur_ev=0.8, tilt=0.02),
    "shaky": Trial(flicker=0.01, drift_px=1.5),
    "stray": Trial(stray=0.06, counts=30000),
    "dilute": Trial(phases=(*_paper.PHASES, _paper.RARE), layout="dilute"),
    "blend": Trial(phases=("LiFe(II)PO4", "Fe(III)PO4", "Fe3P", "Pyrite", "Magnetite"), layout="blend"),
    "charge": Trial(phases=("discharged", "charged"), charge=0.3, offset_ev=0, stray=0, counts=5000),
    "missing": Trial(absent="Pyrite"),
    "single": replace(_REAL, phases=("Hematite_NP",), layout="blend"),
    "real": _REAL,
}


@dataclass(frozen=True)
class Simulation:
    """A trial's stack, the references on offer, and the true (phase, y, x) thickness."""

    trial: Trial
    stack: Stack
    library: Library
    maps: Floats
    particle: Mask

    def score(self, found: Phases) -> tuple[float, float, float]:
        """Return the percentages misplaced and invented, and the mean number of names for a true phase."""
        maps, weights = self.maps[:, self.particle], found.weights[:, self.particle]
        names = np.array([(self.trial.absent or name) if name.startswith("unknown") else name for name in found.names])
        shares = weights / weights.sum(axis=0).clip(1e-30)
        placed, sizes, taken = np.zeros_like(maps), [], np.zeros(len(names), bool)
        for index in np.argsort(-maps.sum(axis=1)):
            members = np.isin(found.groups, found.groups[names == self.trial.phases[index]]) & ~taken
            if members.any():
                placed[index], taken = shares[members].sum(axis=0), taken | members
                sizes.append(len(set(names[members])))
        total = maps.sum(axis=0)
        misplaced = 1 - np.minimum(placed * total, maps).sum() / total.sum()
        invented = shares[~taken].sum(axis=0) @ total / total.sum()
        return 100 * float(misplaced), 100 * float(invented), float(np.mean(sizes or [0]))


def _nickel() -> tuple[Library, Floats]:
    """Return a library of LiNiO2 and the same shifted up, and a full scan's energies."""
    folder = DATA / "ni-k-references"
    grid_ev, spectrum = np.loadtxt(folder / "ref_LiNiO2.txt").T * [[1000], [1]]
    spectra = np.array([spectrum, np.interp(grid_ev - _CHARGE_EV, grid_ev, spectrum)])
    return Library(("discharged", "charged"), grid_ev, spectra), 1000 * np.loadtxt(folder / "Ni_eng_list.txt")


def _true_maps(trial: Trial, rng: np.random.Generator) -> tuple[Floats, Mask]:
    """Return (phase, y, x) thickness, 1 in the median particle pixel, and the particle mask."""
    maps = _paper.phase_maps()
    total = maps.sum(axis=0)
    if trial.charge is not None:
        maps = np.array([(1 - trial.charge) * total, trial.charge * total])
    elif trial.layout == "blend":
        fields = gaussian_filter(rng.normal(size=(len(trial.phases), *total.shape)), (0, 6, 6))
        shares = np.exp(fields / fields.std())
        maps = total * shares / shares.sum(axis=0)
    elif trial.layout == "dilute":
        maps = np.array([*0.93 * maps, 0.07 * total])
    particle = total > _paper.THINNEST
    return maps / np.median(total[particle]), particle


def _true_spectra(trial: Trial, library: Library, energy_ev: Floats, rng: np.random.Generator) -> Floats:
    """Return the (phase, energy) spectra as this beamline sees them."""
    fine_ev = np.arange(library.energy_ev[0], library.energy_ev[-1], _FINE_EV)
    spectra = resample(library.energy_ev, library.spectra[list(map(library.names.index, trial.phases))], fine_ev)
    if trial.charge is not None:
        spectra[:] = np.interp(fine_ev - trial.charge * _CHARGE_EV, fine_ev, spectra[0])
    spectra = gaussian_filter1d(spectra, max(trial.blur_ev / _FINE_EV, 1e-3), axis=1)
    spectra = resample(fine_ev, spectra, energy_ev - trial.offset_ev)
    ripple = gaussian_filter1d(rng.normal(size=spectra.shape), 3, axis=1)
    slope = trial.tilt * rng.normal(size=(len(spectra), 1)) * (energy_ev - np.median(energy_ev)) / 100
    return np.asarray(spectra * (1 + 0.01 * ripple / ripple.std(axis=1, keepdims=True) + slope)).clip(0)


def simulate(trial: Trial, seed: int) -> Simulation:
    """Return a trial's counts and truth."""
    rng = np.random.default_rng(seed)
    library, energy_ev = (_paper.library(), _paper.scanned_ev()) if trial.charge is None else _nickel()
    maps, particle = _true_maps(trial, rng)
    absorbance, total = np.tensordot(_true_spectra(trial, library, energy_ev, rng).T, maps, 1), maps.sum(axis=0)
    thickest = np.quantile(total[particle], 0.99)
    if trial.stray is None:
        # The beam is spent on the way in, and the fluorescence (0.4 of an edge step) on the way out.
        lengths = (trial.depth * (absorbance + 0.4 * total) / (1.4 * thickest)).clip(1e-9)
        signal = absorbance * -np.expm1(-lengths) / lengths + 0.02
    else:
        signal = trial.stray + (1 - trial.stray) * np.exp(-1.7 * (absorbance + 0.15 * total) / thickest)
    path = np.linspace(-0.5, 0.5, len(energy_ev))[:, None] * trial.drift_px * [0.6, 0.8]
    signal = np.array([shift(image, step, order=3, mode="nearest") for image, step in zip(signal, path, strict=True)])
    gain = 1 + trial.flicker * (rng.normal(size=(len(energy_ev), 1, 1)) + rng.normal(size=(*signal.shape[:2], 1)))
    counts = rng.poisson(trial.counts * (signal * gain).clip(0)).astype(np.float32)
    stack = Stack(energy_ev, counts, signal="fluorescence" if trial.stray is None else "transmission")
    offered = library.pick([name for name in library.names if name != trial.absent])
    return Simulation(trial, stack, offered, maps, particle)


def replayed(name: str, seed: int, options: Sequence[str]) -> tuple[float, ...]:
    """Replay a trial through the command line, with these options of the scan. Return its score and its readings."""
    made = simulate(TRIALS[name], seed)
    with TemporaryDirectory() as folder:
        replay = write_replay(Path(folder), made.stack, made.library)
        found = run_command("scan", *replay, "--signal", str(made.stack.signal), *options)
    return *made.score(found), found.readings


def tabulate(names: Iterable[str], seed: int = 0, options: Sequence[str] = ()) -> str:
    """Score some trials with one seed."""
    rows = [[f"`{name}`", *(f"{value:.1f}" for value in replayed(name, seed, options))] for name in names]
    return table(["Trial (simulated)", "Misplaced (%)", "Invented (%)", "Names", "Readings (%)"], rows)


def run(out: Path) -> str:
    """Tabulate misplaced, invented and names for every trial, as the mean of seeds 0 to 2."""

    def cell(name: str, options: Sequence[str]) -> str:
        scores = np.mean([replayed(name, seed, options) for seed in range(3)], axis=0)
        return " / ".join(f"{value:.1f}" for value in scores[:3])

    return table(["Trial", *SCANS], [[f"`{name}`", *(cell(name, scan) for scan in SCANS.values())] for name in TRIALS])


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.validation.trials", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parse_cases(parser, TRIALS)
    fetch()
    print(tabulate(arguments.cases, arguments.seed, arguments.options))

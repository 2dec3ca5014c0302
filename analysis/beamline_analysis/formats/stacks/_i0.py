"""The incident beam against energy, from a table or an STXM point scan."""

import re
from pathlib import Path

from ...data import I0Spectrum, InputError
from .._shared.guard import reading
from .._shared.table import read_table
from .._shared.units import to_ev
from ..spectra._references import Spectrum
from ._sdf import point_scan

_KHZ_PER_PREFIX = {"": 1e-3, "k": 1.0, "m": 1e3}


def read_i0(path: str | Path) -> I0Spectrum:
    """Read the incident beam against energy, in counts or kHz. Energies are sorted and repeats averaged."""
    path, detector = Path(path), None
    if path.suffix.lower() == ".hdr":
        with reading(path, "STXM header"):
            path, detector = point_scan(path)
    with reading(path, "I0 spectrum"):
        table = read_table(path)
        energy = table.energy_column or 0
        others = [index for index in range(table.values.shape[1]) if index != energy]
        labels = table.labels or ("",) * table.values.shape[1]
        named = [index for index in others if re.match(r"(?i)i(0|o|zero)(?![a-z])", labels[index])]
        if detector is not None:
            named = others[detector : detector + 1]
        if len(others) != 1 and not named:
            raise InputError(f"has {len(others) + 1} columns and none is labelled 'i0'; give two: energy and I0")
        column = (named or others)[0]
        beam = Spectrum("I0", to_ev(table.values[:, energy], labels[energy]), table.values[:, column])
        if beam.values.min() <= 0:
            worst = beam.values.argmin()
            raise InputError(f"I0 is {beam.values[worst]:g} at {beam.energy_ev[worst]:g} eV; give positive values")
        energy_ev, label = tuple(beam.energy_ev.tolist()), labels[column].lower()
        if rate := re.search(r"(?<![a-z])([km]?)(hz|cps|(counts|cts)\s*(/|per)\s*s)", label):
            return I0Spectrum(energy_ev, tuple((beam.values * _KHZ_PER_PREFIX[rate[1]]).tolist()), "kHz")
        counted = re.search(r"counts(?!\s*(/|per))", label)
        return I0Spectrum(energy_ev, tuple(beam.values.tolist()), "counts" if counted else None)

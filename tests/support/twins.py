"""The simulator's iron specimen, with spectra that are off their references and small grains of one more phase."""

from functools import cache

from beamline_analysis import select_energies
from beamline_sim.builtin import iron
from benchmarks.validation._maker import make_twin


@cache
def iron_twin(seed=0):
    specimen = iron()
    # The phases of the feature selection paper's specimen: LiFePO4, pyrite, steel and hematite.
    maps = {"iron metal" if name == "FePO4" else name: image for name, image in specimen.maps.items()}
    return make_twin(specimen.library, specimen.energy_ev, maps, 0.15, "FePO4", seed)


def sixteen_ev(twin):
    """Return the 16 energies that RFE picks."""
    return select_energies(twin.library, 16, "rfe", twin.stack.energy_ev).energy_ev

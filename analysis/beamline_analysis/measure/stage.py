"""The maps that need no library, as stages: those of the edge, and the comparison of two energies."""

from dataclasses import replace
from functools import partial
from math import ceil, prod, sqrt

import numpy as np

from ..data import AnalysisOptions, Caveat, Library, Map
from ..engine.blocks import Block, BlockMaps
from ..engine.stage import Output, Pass, Prepared
from ..engine.subset import within
from ._edge_maps import EdgeJob
from ._variance import Excess, variance_of

_LIVE_PIXELS = 400**2  # more than a view shows of a small map
_CLEAR = 3.0  # standard deviations by which a ratio's denominator must pass zero
_NEAR_EV = 1.0  # how far beyond the scan's ends an energy may be asked for
# The path, label and unit of each field of `Edges`.
_EDGE_MAPS = {
    "edge_ev": ("edge_ev", "Edge position", "eV"),
    "edge_error_ev": ("edge_error_ev", "Error of the edge position", "eV"),
    "white_line_ev": ("white_line_ev", "White line", "eV"),
    "white_line_error_ev": ("white_line_error_ev", "Error of the white line", "eV"),
    "jump": ("edge_jump", "Edge jump", "signal"),
    "jump_error": ("edge_jump_error", "Error of the edge jump", "signal"),
}


class EdgeStage:
    """Maps the edge position, white line and edge jump, once the energies span an edge."""

    def __init__(self, library: Library | None, options: AnalysisOptions) -> None:
        self._library, self._wanted = library and library.shifted(options.offset_ev or 0.0), options.edge_maps

    def learn(self, stack: Prepared) -> Output | Pass:
        """Learn the shapes of the stack's spectra."""
        if not self._wanted or stack.subset is None or not (job := EdgeJob.learn(stack, stack.subset, self._library)):
            return Output()
        stride = 1 if stack.final else ceil(sqrt(prod(stack.planes[0].image.shape) / _LIVE_PIXELS))
        return Pass(replace(job, stride=stride), _name_edges)


def _name_edges(made: BlockMaps) -> Output:
    maps = {}
    for field, values in made.maps.items():
        name, label, unit = _EDGE_MAPS[field]
        maps[f"maps/{name}"] = Map(values, label, unit, tile="error" not in name)
    return Output(maps=maps)


class PairStage:
    """Maps the difference and the ratio of two energies: those of the options, or the only two of a stack."""

    def __init__(self, options: AnalysisOptions) -> None:
        self._pair_ev = options.compare_ev

    def learn(self, stack: Prepared) -> Output | Pass:
        """Find the two frames."""
        energy_ev = stack.energy_ev
        if stack.subset is None or not (self._pair_ev or len(energy_ev) == 2):
            return Output()
        wanted_ev = np.array(self._pair_ev or energy_ev[::-1])
        first, second = np.abs(energy_ev - wanted_ev[:, None]).argmin(axis=1).tolist()
        if first == second or wanted_ev.min() < energy_ev[0] - _NEAR_EV or wanted_ev.max() > energy_ev[-1] + _NEAR_EV:
            message = (
                f"No two frames lie at {wanted_ev[0]:g} and {wanted_ev[1]:g} eV, so they are not compared; "
                f"choose among the energies from {energy_ev[0]:g} to {energy_ev[-1]:g} eV."
            )
            return Output(caveats=(Caveat("compare", message),) * stack.final)
        values, variance = (
            within(part, *stack.subset.complete) for part in (stack.subset.values, stack.subset.variance)
        )
        excess = Excess.learn(values, stack.noise_scale * variance, stack.planes[first])
        job = partial(_compare, first, second, stack.noise_scale, excess)
        return Pass(job, partial(_name_pair, f"{energy_ev[first]:.1f}", f"{energy_ev[second]:.1f} eV"))


def _compare(first: int, second: int, noise_scale: float, excess: Excess, block: Block) -> BlockMaps:
    planes = block.planes[first], block.planes[second]
    one, other = (block.read(plane) for plane in planes)
    of_one, of_other = (
        noise_scale * variance_of(values, plane) * excess(values)
        for values, plane in zip((one, other), planes, strict=True)
    )
    divisor = np.where(other > _CLEAR * np.sqrt(of_other), other, np.nan)
    maps = {
        "difference": one - other,
        "difference_error": np.sqrt(of_one + of_other),
        "ratio": one / divisor,
        "ratio_error": np.sqrt(of_one + of_other * (one / divisor) ** 2) / divisor,
    }
    maps["difference_error"][np.isnan(maps["difference"])] = np.nan
    return BlockMaps({name: block.own(values.astype(np.float32)) for name, values in maps.items()})


def _name_pair(first: str, second: str, made: BlockMaps) -> Output:
    maps = {}
    for name, sign, unit in (("difference", "-", "signal"), ("ratio", "/", "")):
        maps[f"maps/{name}"] = Map(made.maps[name], f"{first} {sign} {second}", unit, tile=True)
        maps[f"maps/{name}_error"] = Map(made.maps[f"{name}_error"], f"Error of {first} {sign} {second}", unit)
    return Output(maps=maps)

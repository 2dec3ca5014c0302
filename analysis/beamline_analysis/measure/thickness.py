"""From weights to thickness in nm: a reference's edge step is set against that of its material in Chantler's tables."""

import re
from dataclasses import replace

import numpy as np

from ..data import Caveat, Floats, InputError, Library, Material, Snapshot, find_edge

_NEAR_EV = 30.0  # how far chemistry and calibration may have moved an edge from the table's
_BELOW_EV = 20.0  # where the table is clear of the edge
_LEAST_REACH_EV, _LEAST_REACH_STEPS = 20.0, 40  # above the edge, to be past the white lines
_SOFT_REACH_EV = 50.0
_FALL = -2.7  # the power of the energy with which absorption falls between edges
_FLATTENED_EV = 2000.0  # above it, references are normalised with a level post-edge
_HEAVIEST = 92  # of the table's elements
_NM_PER_CM = 1e7


def nm_per_weight(library: Library) -> Floats:
    """Return the (reference,) thickness in nm at which each material absorbs like its reference; NaN without one."""
    return np.array(
        [
            _thickness_nm(name, library.energy_ev, spectrum, library.materials[name])
            if name in library.materials
            else np.nan
            for name, spectrum in zip(library.names, library.spectra, strict=True)
        ]
    )


def with_thickness(snapshot: Snapshot, scale_nm: Floats) -> Snapshot:
    """Give a snapshot's phases the scale that `nm_per_weight` found, if its images are optical density."""
    if (lcf := snapshot.lcf) is None or np.isnan(scale_nm).all():
        return snapshot
    if not snapshot.options.is_optical_density(snapshot.signal):
        remedy = "; if it is optical density, give --signal absorbance" if snapshot.signal == "absorbance" else ""
        message = f"There is no thickness in nm, since the data is {snapshot.signal} on an unknown scale{remedy}."
        return replace(snapshot, caveats=(*snapshot.caveats, Caveat("units", message)))
    scale_nm = np.append(scale_nm, [np.nan] * (len(lcf.phases) - len(scale_nm)))  # for the unknown phases
    given = [(name, each) for name, each in zip(lcf.phases, scale_nm, strict=True) if np.isfinite(each)]
    note = f"A weight of 1 is {', '.join(f'{each:,.4g} nm of {name}' for name, each in given)}."
    return replace(snapshot, lcf=replace(lcf, nm_per_weight=scale_nm), notes=(*snapshot.notes, note))


def _thickness_nm(name: str, energy_ev: Floats, spectrum: Floats, material: Material) -> float:
    import xraydb

    edge = find_edge(energy_ev, spectrum[None])
    element, share, edge_ev = _absorber(name, material.formula, edge.middle_ev)
    reach_ev = min(energy_ev[-1] - edge.middle_ev, max(edge.width_ev, _SOFT_REACH_EV))
    if reach_ev < (least_ev := max(_LEAST_REACH_EV, _LEAST_REACH_STEPS * edge.step_ev)):
        raise InputError(
            f"the references end {reach_ev:.0f} eV above the edge of {name!r}, too soon to show the step that gives "
            f"its thickness; give ones that reach {least_ev:g} eV above it"
        )
    # The level that a reference starts at tells how much background it has kept, and that falls like any other.
    before_ev = np.linspace(energy_ev[0], edge.onset_ev, 32)
    after_ev = edge.middle_ev + reach_ev * np.linspace(2 / 3, 1, 32)
    background = np.median(np.interp(before_ev, energy_ev, spectrum) / before_ev**_FALL) * after_ev**_FALL
    step = np.median(np.interp(after_ev, energy_ev, spectrum) - background)
    if not step > 0:
        raise InputError(f"reference {name!r} has no edge step to give its thickness; leave out its formula")

    below_ev, above_ev = min(edge_ev, edge.middle_ev) - _BELOW_EV, float(after_ev.mean())
    below, above = xraydb.mu_chantler(element, np.array([below_ev, above_ev]), photo=True)
    tabulated = above - below * (above_ev / below_ev) ** _FALL
    if edge_ev > _FLATTENED_EV:
        tabulated *= (edge_ev / above_ev) ** _FALL
    return float(step * _NM_PER_CM / (tabulated * share * material.density_g_cm3))


def _absorber(name: str, formula: str, middle_ev: float) -> tuple[str, float, float]:
    """Return the element whose edge lies there, its share of the mass, and the energy at which that edge begins."""
    import xraydb

    try:
        atoms = {element: count for element, count in xraydb.chemparse(formula).items() if count > 0}
    except ValueError:
        atoms = {}
    # The 4.7 in FeSO4.7H2O would pass for a number of oxygen atoms.
    if not atoms or re.search(r"\.\d*H2O", formula) or max(map(xraydb.atomic_number, atoms)) > _HEAVIEST:
        raise InputError(f"the formula of {name!r} is {formula!r}; write it like Fe2O3, Li0.5NiO2 or FeSO4(H2O)7")
    near = [
        (abs(edge.energy - middle_ev), element, edge.energy)
        for element in atoms
        for edge in xraydb.xray_edges(element).values()
        if abs(edge.energy - middle_ev) < _NEAR_EV
    ]
    if not near:
        raise InputError(f"{formula} has no edge near that of {name!r}, at {middle_ev:.0f} eV; check the formula")
    absorber = min(near)[1]
    masses = {element: count * xraydb.atomic_mass(element) for element, count in atoms.items()}
    lowest_ev = min(energy_ev for _, element, energy_ev in near if element == absorber)
    return absorber, masses[absorber] / sum(masses.values()), lowest_ev

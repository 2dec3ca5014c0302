"""A library of reference spectra."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats, Ints, Mask
from .errors import InputError

# A read-back energy a hair outside the library counts as its end point: this share of the library's span.
_END_TOLERANCE = 0.003
_DENSEST_G_CM3 = 23.0


class Material(NamedTuple):
    """What a reference is made of, such as ``Material("Fe2O3", 5.26)``."""

    formula: str
    density_g_cm3: float


@dataclass(frozen=True, eq=False)
class Library:
    """Reference spectra on one rising energy grid.

    Attributes
    ----------
    names : tuple of str
    energy_ev : (energy,) array
    spectra : (reference, energy) array
        Normalised to a unit edge step, or on an absolute scale.
    notes : tuple of str
        What was done to the spectra on reading, for the user.
    groups : mapping of str to sequence of str
        References that count as one phase, under a name such as "Fe(II)".
    materials : mapping of str to Material
        The formula and density of some references, which turn their weights in transmission into nm.
    """

    names: tuple[str, ...]
    energy_ev: Floats
    spectra: Floats
    notes: tuple[str, ...] = ()
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    materials: Mapping[str, Material] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "names", tuple(self.names))
        object.__setattr__(self, "energy_ev", np.array(self.energy_ev, dtype=float))
        object.__setattr__(self, "spectra", np.array(self.spectra, dtype=float))
        expected = (len(self.names), self.energy_ev.size)
        if self.spectra.shape != expected or not self.names:
            raise InputError(f"spectra have shape {self.spectra.shape}; expected (reference, energy) = {expected}")
        if repeated := sorted({name for name in self.names if self.names.count(name) > 1}):
            raise InputError(f"more than one reference is named {repeated[0]!r}; give each its own name")
        if self.energy_ev.size < 2 or not np.all(np.diff(self.energy_ev) > 0):
            raise InputError("a library needs two or more energies, in rising order and without repeats")
        if not np.isfinite(self.spectra).all():
            name = self.names[np.argmin(np.isfinite(self.spectra).all(axis=1))]
            raise InputError(f"reference {name!r} holds NaN or infinity; remove those points")
        object.__setattr__(self, "groups", {name: tuple(members) for name, members in self.groups.items() if members})
        grouped = [self.names[self._index(member)] for members in self.groups.values() for member in members]
        if twice := sorted({name for name in grouped if grouped.count(name) > 1}):
            raise InputError(f"reference {twice[0]!r} is in more than one group; put it in one")
        if taken := [name for name in self.groups if name in self.names and name not in self.groups[name]]:
            raise InputError(f"group {taken[0]!r} has the name of a reference outside it; give it another")
        materials = {self.names[self._index(name)]: Material(*given) for name, given in self.materials.items()}
        object.__setattr__(self, "materials", materials)
        for name, (_, density) in materials.items():
            if not 0 < density <= _DENSEST_G_CM3:
                raise InputError(f"the density of {name!r} is {density:g}; give it in g/cm3, up to {_DENSEST_G_CM3:g}")

    def group_of(self) -> Ints:
        """Return, for each reference, the index of the first in its group: its own if it is in none."""
        group = np.arange(len(self.names))
        for members in self.groups.values():
            indices = [self._index(member) for member in members]
            group[indices] = min(indices)
        return group

    def shifted(self, offset_ev: float = 0.0, each_ev: Mapping[str, float] | None = None) -> Self:
        """Return the library moved up by `offset_ev`, as that beamline sees it, and each named reference further."""
        spectra = self.spectra.copy()
        for name, shift_ev in (each_ev or {}).items():
            if not abs(shift_ev) < np.ptp(self.energy_ev):
                raise InputError(f"the shift of {name!r} is {shift_ev:g} eV; give less than the references' range")
            row = self._index(name)
            spectra[row] = np.interp(self.energy_ev - shift_ev, self.energy_ev, spectra[row])
        notes = (f"Moved {name} by {shift_ev:+g} eV." for name, shift_ev in (each_ev or {}).items())
        return replace(self, energy_ev=self.energy_ev + offset_ev, spectra=spectra, notes=(*self.notes, *notes))

    def joined(self, other: "Library") -> Self:
        """Return the library with another's references after its own, over the energies that both cover."""
        low, high = max(self.energy_ev[0], other.energy_ev[0]), min(self.energy_ev[-1], other.energy_ev[-1])
        if low >= high:
            raise InputError(f"reference {other.names[0]!r} shares no energy with the others; give those of one edge")
        grid = np.union1d(self.energy_ev, other.energy_ev)
        grid = grid[(grid >= low) & (grid <= high)]
        grid = grid[np.diff(grid, prepend=-np.inf) > 1e-6]
        spectra = np.vstack([self.sample(grid), other.sample(grid)])
        notes = (*self.notes, *other.notes)
        return replace(self, names=(*self.names, *other.names), energy_ev=grid, spectra=spectra, notes=notes)

    def covers(self, energy_ev: ArrayLike) -> Mask:
        """Return which energies lie within the library's range."""
        low, high = self.energy_ev[[0, -1]]
        slack = _END_TOLERANCE * (high - low)
        energy_ev = np.asarray(energy_ev, dtype=float)
        return np.asarray((energy_ev >= low - slack) & (energy_ev <= high + slack))

    def sample(self, energy_ev: ArrayLike, offset_ev: float | Floats = 0.0) -> Floats:
        """Interpolate the spectra to (reference, energy), and refuse energies that the library does not cover.

        `offset_ev` is how much higher the beamline reads than the library. It holds the end values over the few
        eV that it uncovers, so that the set of fitted energies does not depend on it. An array of offsets gives
        (reference, offset, energy).
        """
        energy_ev = np.atleast_1d(np.asarray(energy_ev, dtype=float))
        if not (covered := self.covers(energy_ev)).all():
            raise InputError(
                f"{energy_ev[~covered][0]:g} eV is outside the references' range, {self.energy_ev[0]:g} to "
                f"{self.energy_ev[-1]:g} eV; leave it out or give wider references"
            )
        wanted_ev = energy_ev - np.asarray(offset_ev)[..., None]
        position = np.interp(wanted_ev, self.energy_ev, np.arange(self.energy_ev.size))
        below = np.minimum(position.astype(int), self.energy_ev.size - 2)
        lower, upper = self.spectra.take(below, axis=1), self.spectra.take(below + 1, axis=1)
        return np.asarray(lower + (position - below) * (upper - lower))

    def pick(self, names: Sequence[str]) -> Self:
        """Return a library of the named references alone, in that order."""
        groups = {group: [name for name in members if name in names] for group, members in self.groups.items()}
        materials = {name: material for name, material in self.materials.items() if name in names}
        spectra = self.spectra[list(map(self._index, names))]
        return replace(self, names=tuple(names), spectra=spectra, groups=groups, materials=materials)

    def _index(self, name: str) -> int:
        if name not in self.names:
            nearest = get_close_matches(name, self.names) or self.names
            raise InputError(f"no reference is named {name!r}; choose from {', '.join(nearest)}")
        return self.names.index(name)

    def to_json(self) -> dict[str, Any]:
        """Return the library as plain lists, for run metadata."""
        plain = {"names": list(self.names), "energy_ev": self.energy_ev.tolist(), "spectra": self.spectra.tolist()}
        named: dict[str, Mapping[str, Sequence[Any]]] = {"groups": self.groups, "materials": self.materials}
        return plain | {key: [[name, *rest] for name, rest in each.items()] for key, each in named.items() if each}

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        """Rebuild a library from `to_json`."""
        groups = {name: members for name, *members in value.get("groups", ())}
        materials = {name: Material(*material) for name, *material in value.get("materials", ())}
        energy_ev, spectra = np.array(value["energy_ev"]), np.array(value["spectra"])
        return cls(tuple(value["names"]), energy_ev, spectra, groups=groups, materials=materials)

"""The one rule for what a file leaves open: take the only reading that fits and say so; never pick among several."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...data import Floats, InputError
from .._shared.units import s_per, um_per

Choice = str | int | None
Notes = tuple[str, ...]


def choose(options: Sequence[str], wanted: Choice, kind: str, fitting: Sequence[str]) -> tuple[str, Notes]:
    """Return the channel or region that is `wanted`, by name or by number from 0, or else the only `fitting` one."""
    listed = ", ".join(options[:30]) + ", ..." * (len(options) > 30)
    if wanted is not None:
        keys = {str(n): option for n, option in enumerate(options)} | {option.lower(): option for option in options}
        if str(wanted).lower() not in keys:
            raise InputError(f"has no {kind} {wanted!r}; choose from {listed}")
        fitting = [str(wanted) if wanted in options else keys[str(wanted).lower()]]
    if len(options) == 1:
        return options[0], ()
    if len(fitting) != 1:
        raise InputError(f"does not tell which {kind} to read; choose from {listed} (--detector)")
    return fitting[0], (f"Read {kind} {fitting[0]}, of {listed}.",)


class Quantity(NamedTuple):
    """Numbers with the unit that the file states, if any, and the units that the format's writers use."""

    values: Floats
    unit: str = ""
    usual: tuple[str, ...] = ("um",)


# What converts each to um or s, and the range that X-ray microscopes work in.
_QUANTITIES: Mapping[str, tuple[Callable[[str], float | None], float, float]] = {
    "pixel size": (um_per, 0.004, 80.0),
    "dwell": (s_per, 2e-5, 1.0),
}


def settle(value: float, quantity: Quantity, kind: str) -> tuple[float | None, Notes]:
    """Return a pixel size in um or a dwell in s. Without a unit, it has the only usual one in which it is plausible."""
    per, low, high = _QUANTITIES[kind]
    if quantity.unit:
        scale = per(quantity.unit)
        if scale or quantity.unit.lower().startswith("pixel"):
            return scale and float(f"{value * scale:.7g}"), ()
        return None, (f"Left out the {kind}, whose unit {quantity.unit!r} is not known.",)
    fitting = [unit for unit in quantity.usual if low <= value * (per(unit) or np.nan) <= high]
    if len(fitting) != 1:
        return None, (f"Left out the {kind}, since the file gives {value:.4g} with no unit.",)
    settled, _ = settle(value, quantity._replace(unit=fitting[0]), kind)
    return settled, (f"The file gives the {kind} no unit; took it as {fitting[0]}.",)

"""Files' units, converted to eV, um and s."""

import re

import numpy as np
from numpy.typing import ArrayLike

from ...data import Floats, InputError

_LOWEST_EV, _HIGHEST_EV = 10, 200_000
# A Latin-1 micro sign is read as U+FFFD, and ImageJ writes one as an escape.
_MICRO = ("u", "µ", "μ", "\ufffd", "\\u00b5", "micro")
_UM_PER_PREFIX = {"n": 1e-3, "nano": 1e-3, **dict.fromkeys(_MICRO, 1.0), "m": 1e3, "milli": 1e3, "": 1e6}


def to_ev(values: ArrayLike, label: str = "") -> Floats:
    """Return energies in eV. The unit is the one in `label`, or else the one in which they are an X-ray scan."""
    if re.search(r"(?i)angle|theta|\bdeg|wavelength", label):
        raise InputError(f"has {label!r} in place of the energy; convert it to eV or keV")
    energy = np.array(values, dtype=float)
    if energy.ndim != 1 or not energy.size:
        raise InputError(f"the energies have shape {energy.shape}; give a list of one or more")
    if not np.isfinite(energy).all():
        raise InputError(f"energy number {np.argmin(np.isfinite(energy)) + 1} is missing; give a number")
    low, high = energy.min(), energy.max()
    stated = re.search(r"(?<![a-z])k?ev(?![a-z])", label.lower())
    # Between 40 and 150 lie both soft edges in eV and hard ones in keV, but a scan spans many eV and few keV.
    in_kev = stated[0] == "kev" if stated else high < 40 or (high < 150 and high - low < 3)
    if in_kev:
        energy = np.round(energy * 1000, 9)
    if energy.min() < _LOWEST_EV or energy.max() > _HIGHEST_EV or high > 100 * low:
        raise InputError(
            f"the energies run from {low:g} to {high:g}, which is no X-ray scan in {'keV' if in_kev else 'eV'}; "
            "give them all in eV or all in keV"
        )
    return energy


def um_per(unit: str) -> float | None:
    """Return the length of a unit in um, or None if it is not a length."""
    length = re.fullmatch(r"(.*?)(m|meters?|metres?|(?<=micro)ns?)", unit.strip().lower())
    return _UM_PER_PREFIX.get(length[1]) if length else None


def s_per(unit: str) -> float | None:
    """Return the length of a unit in s, or None if it is not a time."""
    time = re.fullmatch(r"(.*?)(s|secs?|seconds?)", unit.strip().lower())
    return _UM_PER_PREFIX[time[1]] / 1e6 if time and time[1] in _UM_PER_PREFIX else None

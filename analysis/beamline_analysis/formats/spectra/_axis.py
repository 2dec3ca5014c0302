"""The energies of a scan, from a column of energies or of monochromator angles."""

import re

import numpy as np

from ...data import Floats, InputError
from .._shared.units import to_ev

ANGLE = re.compile(r"(?!.*(2|two)[ _-]?th).*(angle|theta|bragg(?!.?energ))", re.IGNORECASE)
_D_SPACING = re.compile(r"(?<![\w.])(?:mono\.)?d(?:[ _-]?spac\w*)?\b[^\n:=\d]{0,12}[:=]\s*(\d\.\d+)", re.IGNORECASE)
_HC_EV_ANGSTROM = 12398.41984


def scan_ev(values: Floats, label: str = "", header: str = "") -> Floats:
    """Return a scan's energies in eV. Angles are converted with the d-spacing in `header`, in angstrom."""
    if ANGLE.match(label := label.partition("||")[0]):
        if not (spacing := _D_SPACING.search(header)):
            raise InputError(
                f"has {label.strip()!r} in place of the energy, and no d-spacing in its header; "
                "convert it in --columns, as in '12398.42/(2*3.1355*sin(col1)), ln(i0/it)'"
            )
        degrees = np.degrees(values) if re.search(r"(?i)\brad", label) else values
        if not ((degrees > 0) & (degrees < 90)).all():
            raise InputError(f"has {label.strip()!r} outside 0 to 90 degrees; convert it to energy in --columns")
        return np.asarray(_HC_EV_ANGSTROM / (2 * float(spacing[1]) * np.sin(np.radians(degrees))))
    if values.size > 1 and not np.ptp(values):
        raise InputError(f"every energy is {values[0]:g}; give a scan")
    if 0 < (stray := np.flatnonzero(values <= 0)).size <= values.size // 10:
        raise InputError(f"point {stray[0] + 1} is a stray one, at {values[stray[0]]:g} eV; remove it")
    return to_ev(values, label)

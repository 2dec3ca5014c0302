"""An EPICS beamline, described in a TOML file."""

from pathlib import Path

import beamline_plans

from ._schema import parse_beamline, read_toml

__all__ = ["parse_beamline", "read_beamline", "read_toml"]


def read_beamline(path: str | Path) -> "beamline_plans.Beamline":
    """Read a beamline file and connect to its PVs. Nothing moves.

    Examples
    --------
    ``b = read_beamline("ours.toml"); RE(energy_stack(b.detectors, b.mono, energies, setup=b.setup))``
    """
    description = parse_beamline(path)
    from ._devices import connect

    return connect(description)

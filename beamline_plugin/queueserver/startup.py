"""A start-up module for the queue server: `start-re-manager --startup-module beamline_plugin.queueserver.startup`.

Environment variables set it up, and docs/beamline-file.md lists them. The server reads each plan's annotations, so
they must not be postponed, and it offers every public generator function here to its clients.
"""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, Literal

from bluesky import RunEngine

import beamline_plans as _plans
from beamline_analysis import InputError, Library, read_library, select_energies
from beamline_sim import SimBeamline
from beamline_sim.builtin import BUILT_IN

from .. import LiveAnalysis, open_catalog
from ..beamline_file import read_beamline
from ..simulated import simulated_beamline

_Plan = Generator[Any, Any, str]


def _connect() -> tuple[_plans.Beamline, Library | None]:
    name, references = os.environ.get("BEAMLINE_PLUGIN_BEAMLINE"), os.environ.get("BEAMLINE_PLUGIN_REFERENCES")
    if not name:
        raise InputError(f"set BEAMLINE_PLUGIN_BEAMLINE to a beamline file, or to {' or '.join(BUILT_IN)} to simulate")
    columns = list(filter(str.strip, os.environ.get("BEAMLINE_PLUGIN_COLUMNS", "").split(";")))
    library = read_library(*references.split(os.pathsep), columns=columns) if references else None
    if name not in BUILT_IN:
        return read_beamline(name), library
    sim = SimBeamline(name)
    return simulated_beamline(sim), library or sim.library


_beamline, _library = _connect()
_devices = _beamline.detectors, _beamline.mono
_catalog = open_catalog(os.environ.get("BEAMLINE_PLUGIN_CATALOG", "catalog"))
_live = LiveAnalysis(_library, out=Path(os.environ.get("BEAMLINE_PLUGIN_OUT", "results")), catalog=_catalog)

RE = RunEngine()
RE.subscribe(_catalog.writer)
RE.subscribe(_live)


def _options(md: dict[str, Any] | None) -> dict[str, Any]:
    return {"setup": _beamline.setup, "md": {"title": _beamline.name, **_live.md, **(md or {})}}


def energy_stack(energies_ev: list[float], md: dict[str, Any] | None = None) -> _Plan:
    """Take one image at each of these energies, in eV."""
    return (yield from _plans.energy_stack(*_devices, energies_ev, **_options(md)))


def selected_stack(
    n_energies: int = 16,
    method: Literal["rfe", "optimal", "uniform", "adaptive", "survey"] = "rfe",
    md: dict[str, Any] | None = None,
) -> _Plan:
    """Take images at `n_energies` of the beamline's energies, chosen by `method`."""
    candidates_ev = _beamline.candidates_ev
    if method == "survey":
        return (yield from _plans.survey_stack(*_devices, candidates_ev, n_energies, _live, **_options(md)))
    selection = select_energies(_library, n_energies, method.replace("adaptive", "optimal"), candidates_ev or None)
    if method == "adaptive":
        return (yield from _plans.adaptive_stack(*_devices, selection, _live, **_options(md)))
    return (yield from _plans.energy_stack(*_devices, selection, **_options(md)))


def resume_stack(uid: str, md: dict[str, Any] | None = None) -> _Plan:
    """Take the frames that an interrupted stack lacks, and the rest of its time series."""
    progress = _catalog.to_resume(uid).progress()
    return (yield from _plans.resume_stack(*_devices, progress, _live, **_options(md)))

"""Statuses built by hand, whose every pixel is known."""

from dataclasses import replace

import numpy as np

from beamline_analysis.data.library import Library
from beamline_analysis.data.options import AnalysisOptions
from beamline_analysis.data.results import ComponentMaps, PhaseMaps
from beamline_analysis.data.snapshot import Snapshot
from beamline_plugin.status import Status

PLANNED_EV = tuple(np.linspace(7100, 7160, 16).tolist())


def make_library(names):
    energy_ev = np.linspace(7090, 7170, 81)
    edges = np.linspace(7115, 7130, len(names))[:, None]
    return Library(names, energy_ev, 1 / (1 + np.exp(edges - energy_ev)) + np.exp(-((energy_ev - edges - 5) ** 2) / 20))


def make_snapshot(names=("pyrite", "hematite"), present=(0, 1), shape=(30, 40), n_frames=16, **changes):
    """Upright stripes of the `present` phases, thickest at the top. Row 0 is empty and pixel (1, 0) masked."""
    library, present = make_library(names), list(present)
    energy_ev = np.array(PLANNED_EV[:n_frames])
    basis = library.sample(energy_ev).astype(np.float32)
    dominant = np.tile(np.array(present)[np.arange(shape[1]) * len(present) // shape[1]], (shape[0], 1))
    thickness = np.tile(np.linspace(0, 1, shape[0], dtype=np.float32)[:, None], shape[1])
    dominant[0] = dominant[1, 0] = -1
    thickness[1, 0] = np.nan
    weights = np.array([thickness * (dominant == index) for index in range(len(names))])
    images = np.tensordot(basis.T, weights, 1)
    lcf = PhaseMaps(
        phases=library.names,
        present=np.isin(np.arange(len(names)), present),
        weights=weights,
        uncertainty=0.05 * weights,
        dominant=dominant,
        thickness=thickness,
        residual=0.01 * thickness,
        chi_square=np.ones(shape),
        unexplained=np.zeros(shape, bool),
        background=np.zeros((0, *shape)),
        basis=basis,
        offset_ev=0.0,
        method="nnls",
        provisional=n_frames < 4,
    )
    nnma = ComponentMaps(tuple(f"component {n + 1}" for n in range(len(present))), basis[present], weights[present])
    values = {
        "energy_ev": energy_ev,
        "images": images,
        "shift_px": np.linspace((0, 0), (3, 4), n_frames),
        "newest": n_frames - 1,
        "signal": "fluorescence",
        "pixel_um": (0.1, 0.1),
        "mean_spectrum": np.nanmean(images, axis=(1, 2)),
        "masked_fraction": 1 / thickness.size,
        "library": library,
        "options": AnalysisOptions(),
        "lcf": lcf,
        "nnma": nnma,
        "change": 0.02,
        "final": n_frames == 16,
    }
    return Snapshot(**{**values, **changes})


def make_status(snapshot, **changes):
    done = len(snapshot.energy_ev)
    values = {
        "uid": "0f8c2a51-7d3e-4b69-9a14-5e6f7a8b9c0d",
        "title": "stripes (simulated)",
        "state": "finished" if snapshot.final else "running",
        "snapshot": snapshot,
        "method": "rfe",
        "measured_ev": PLANNED_EV[:done],
        "coming_ev": PLANNED_EV[done + 1 :],
        "current_ev": PLANNED_EV[done] if done < 16 else None,
        "n_planned": 16,
        "n_full": 80,
        "measured_fraction": done / 80,
        "elapsed_s": 600.0 * done,
        "remaining_s": 600.0 * (16 - done),
        "saved_s": 600.0 * 64,
    }
    return Status(**{**values, **changes})


def make_mixture(share, names=("pyrite", "hematite"), **changes):
    """The two-phase snapshot with this `share`, a number or one for each column, of the second phase in its pixels."""
    snapshot = make_snapshot(names)
    lcf = snapshot.lcf
    weights = np.array([(1 - share) * lcf.thickness, share * lcf.thickness], np.float32)
    dominant = np.where(lcf.dominant >= 0, np.nan_to_num(weights).argmax(axis=0), -1)
    lcf = replace(lcf, **{"weights": weights, "dominant": dominant, "composition": {}, **changes})
    return replace(snapshot, lcf=lcf, images=np.tensordot(lcf.basis.T, weights, 1))

"""The simulator as a beamline that the plans can drive."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Literal, get_args

import numpy as np

import beamline_plans as plans
from beamline_analysis.data import InputError, Stack
from beamline_sim import SimBeamline
from beamline_sim.sources import SIGNAL, View

Mode = Literal["scanner", "fly", "raster", "camera"]

_EXPECTED_FRAMES = 16


def simulated_beamline(sim: SimBeamline, image: Mode = "scanner") -> plans.Beamline:
    """Return a simulator's devices with its shutter, beam check, clock and overheads.

    Parameters
    ----------
    sim : SimBeamline
    image : {"scanner", "fly", "raster", "camera"}
        How an image is taken. "scanner" is the quickest to simulate, and "fly" previews each row.

    Examples
    --------
    ``b = simulated_beamline(SimBeamline("fe")); RE(energy_stack(b.detectors, b.mono, energies, setup=b.setup))``

    The plan's ``md={"title": b.name}`` heads the views with the specimen's name, and says that it is simulated.
    """
    if image not in get_args(Mode):
        raise InputError(f"image is {image!r}; choose from {', '.join(get_args(Mode))}")
    grid = plans.Grid(sim.y, sim.x, sim.shape, sim.pixel_um, is_calibrated=sim.source.hints["pixel_um"] is not None)
    fly = plans.FlyRows(grid, sim.dwell_s, velocity=sim.x.velocity, n_points=sim.row_detector.n_points)
    detector, stub = {
        "scanner": (sim.detector, plans.Scanner(sim.detector.window)),
        "fly": (sim.row_detector, fly),
        "raster": (sim.point_detector, plans.PointRaster(grid, sim.dwell_s, snake=True)),
        "camera": (sim.camera, plans.FlatFieldCamera(sim.coarse_x, 0.0, 2 * sim.shape[1] * sim.pixel_um[1])),
    }[image]
    beam = plans.BeamCheck(sim.ring_current, minimum=10.0, recover_s=600.0, poll_s=30.0)
    timing = plans.Timing(
        mono_ev_per_s=sim.mono.velocity.get(),
        mono_settle_s=sim.mono.settle_s,
        stage_um_per_s=sim.x.velocity.get(),
        stage_settle_s=sim.x.settle_s,
        shutter_s=sim.shutter.travel_s,
        readout_s=sim.readout_s,
    )
    setup = plans.Setup(image=stub, shutter=plans.Shutter(sim.shutter), beam=beam, clock=sim.clock)
    return plans.Beamline(sim.name, [detector], sim.mono, setup, tuple(sim.candidates_ev.tolist()), timing)


def expected_stack(sim: SimBeamline, energy_ev: Sequence[float]) -> Stack:
    """Return what a scanning detector would read at some of these energies. The simulator is left as it is."""
    source = deepcopy(sim.source) if sim.specimen else sim.source  # a specimen's noise would move on
    some_ev = np.array(energy_ev[:: -(-len(energy_ev) // _EXPECTED_FRAMES)])
    rows, columns = (np.arange(n, dtype=float) for n in sim.shape)
    images = [source.measure(View(ev, rows, columns, np.zeros(2), np.ones_like(rows)))[SIGNAL] for ev in some_ev]
    return Stack(some_ev, np.array(images), signal=source.hints["signal"], dwell_s=source.hints["dwell_s"])

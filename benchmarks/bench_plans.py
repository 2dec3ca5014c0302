"""What taking an image costs the RunEngine, beside Bluesky's own grid scan on the same simulated devices."""

from collections.abc import Iterator

import bluesky.plans as bp
from bluesky import RunEngine

from beamline_plans import FlyRows, Grid, PointRaster, Setup, energy_stack
from beamline_sim import SimBeamline

from .harness import Row, best_time

SHAPE = (24, 32)


def run() -> Iterator[Row]:
    """Time one small image with each stub that moves the stage."""
    engine, sim = RunEngine(context_managers=[]), SimBeamline("carbon")
    grid = Grid(sim.y, sim.x, SHAPE, sim.pixel_um)
    y_um, x_um = grid.positions_um(None)
    axes = (sim.y, 0.0, y_um[-1], SHAPE[0], sim.x, 0.0, x_um[-1], SHAPE[1])
    stock_s = best_time(lambda: engine(bp.grid_scan([sim.point_detector], *axes)), repeats=2)

    def time_stub(detector: object, setup: Setup) -> float:
        return best_time(lambda: engine(energy_stack([detector], sim.mono, [290.0], setup=setup)), repeats=2)

    size = f"{SHAPE[0]} x {SHAPE[1]}"
    raster_s = time_stub(sim.point_detector, Setup(image=PointRaster(grid, sim.dwell_s)))
    yield Row(f"point raster, {size}", raster_s, peer="bluesky grid_scan", peer_seconds=stock_s, note="not stored")
    fly = FlyRows(grid, sim.dwell_s, velocity=sim.x.velocity, n_points=sim.row_detector.n_points)
    yield Row(f"fly scan, {size}", time_stub(sim.row_detector, Setup(image=fly)), note="with row previews")

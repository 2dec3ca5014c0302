"""Keep your own scan code: a stock grid scan as the image, your energy move, and a hook. Runs on the simulator."""

import bluesky.plan_stubs as bps
import bluesky.plans as bp
from bluesky import RunEngine

from beamline_plans import BeamCheck, Setup, Shutter, ZonePlate, energy_stack
from beamline_sim import SimBeamline

sim = SimBeamline("fe")


def move_energy(energy_ev):
    """Move the monochromator. An undulator gap would move here too."""
    yield from bps.mv(sim.mono, energy_ev)


def log_ring_current(shot):
    """Add a stream to the stack's run before each image."""
    yield from bps.trigger_and_read([sim.ring_current], name="ring")


def my_map(shot):
    """Take one image, in a run of its own."""
    yield from bp.grid_scan([sim.point_detector], sim.y, 1.0, 3.0, 4, sim.x, 1.0, 4.0, 6)


setup = Setup(
    image=my_map,
    move_energy=move_energy,
    before_image=[log_ring_current],
    zone_plate=ZonePlate(sim.zone_plate, energy_ev=7100, position=0, focal_length=40_000),
    shutter=Shutter(sim.shutter),
    beam=BeamCheck(sim.ring_current, minimum=10),
    backlash_ev=5,
)
plan = energy_stack([sim.point_detector], sim.mono, [7100, 7127, 7180], signal="fluorescence", setup=setup)

if __name__ == "__main__":
    stack, *images = RunEngine()(plan)
    print(f"stack {stack} holds {len(images)} image runs")

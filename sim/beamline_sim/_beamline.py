"""The simulated beamline."""

import numpy as np
from ophyd import Signal

from beamline_analysis.data import Array, InputError, Library, Stack

from ._detectors import CameraDetector, ImageDetector, PointDetector, RowDetector
from ._faults import Faults, Gain
from ._motors import SimClock, SimMotor, SimShutter
from ._specimen import Specimen
from .builtin import BUILT_IN
from .sources import Replayed, Simulated, Source, View

# A replayed stack that does not give these is timed and positioned with them. They do not enter its run.
_DWELL_S, _PIXEL_UM = 0.01, (1.0, 1.0)
_STAGE_LIMITS_UM = (-1e5, 1e5)
_MONO_MARGIN_EV = 50.0


class SimBeamline:
    """A beamline of ophyd devices that runs on simulated time.

    Parameters
    ----------
    specimen : {"fe", "carbon"}, Specimen or Stack
        A Stack is replayed as measured: no noise is added, and only its own energies can be taken.
    faults : Faults, optional
    speed : float, optional
        Run this many times faster than real time, for watching. By default nothing waits.
    seed : int
        Of the counting noise. The same seed and the same scan give the same counts.

    Attributes
    ----------
    name : str
    specimen : Specimen or None
        The truth; None in a replay.
    library : Library or None
    candidates_ev : (energy,) array
        The energies of the full scan.
    mono, y, x, coarse_y, coarse_x, zone_plate : SimMotor
        In eV and um. `y` and `x` scan, from the first pixel at 0; the coarse stage moves the field of view.
    shutter, ring_current : Signal
    detector : ImageDetector
        Gives the whole image on one trigger, with the I0 monitor and the channels if there are any.
    row_detector, point_detector, camera
        For a fly scan, a point raster, and full-field images.
    clock : SimClock

    Examples
    --------
    ``sim = SimBeamline("fe"); RE(energy_stack([sim.detector], sim.mono, sim.candidates_ev[::5]))``

    `beamline_plugin.simulated.simulated_beamline(sim)` adds the shutter, the beam check and the simulated clock.
    """

    readout_s = 0.05

    def __init__(
        self,
        specimen: str | Specimen | Stack = "fe",
        *,
        faults: Faults | None = None,
        speed: float | None = None,
        seed: int = 0,
    ) -> None:
        if isinstance(specimen, str):
            if specimen not in BUILT_IN:
                raise InputError(f"there is no simulated specimen {specimen!r}; choose from {', '.join(BUILT_IN)}")
            specimen = BUILT_IN[specimen]()
        if speed is not None and not speed > 0:
            raise InputError(f"speed is {speed}; give a positive number")
        self.faults = faults or Faults()
        self.random = np.random.default_rng([seed, 1])
        self._gain = Gain(self.faults, seed)
        self.specimen = specimen if isinstance(specimen, Specimen) else None
        self.library: Library | None = self.specimen.library if self.specimen else None
        self.name = f"{self.specimen.name} (simulated)" if self.specimen else "replay"
        self.source: Source = (
            Simulated(specimen, self.faults, seed) if isinstance(specimen, Specimen) else Replayed(specimen)
        )
        self.candidates_ev = self.source.energy_ev
        self.shape: tuple[int, int] = self.source.hints["shape"]
        self.pixel_um: tuple[float, float] = self.source.hints["pixel_um"] or _PIXEL_UM
        self.dwell_s: float = self.source.hints["dwell_s"] or _DWELL_S

        self.clock = clock = SimClock(speed, self._tick)
        self.ring_current = Signal(name="ring_current", value=self.faults.ring_current_ma(0.0))
        self.shutter = SimShutter("shutter", clock, travel_s=0.2)
        low, high = float(self.candidates_ev.min()), float(self.candidates_ev.max())
        self.mono = SimMotor("mono", clock, (max(low - _MONO_MARGIN_EV, 0), high + _MONO_MARGIN_EV), 10.0, 4.0)
        self.mono.readback.put(low)
        self.mono.stuck_after = self.faults.stuck_after
        self.mono.on_check = self.source.index if isinstance(self.source, Replayed) else None
        self.y, self.x, self.coarse_y, self.coarse_x, self.zone_plate = (
            SimMotor(name, clock, _STAGE_LIMITS_UM, velocity=100.0, settle_s=0.01)
            for name in ("y", "x", "coarse_y", "coarse_x", "zone_plate")
        )
        self.detector = ImageDetector("detector", self)
        self.row_detector = RowDetector("row_detector", self)
        self.point_detector = PointDetector("point_detector", self)
        self.camera = CameraDetector("camera", self)

    def view(self, rows: Array, columns: Array, row_s: float) -> View:
        """Return the state in which these pixels are measured, if they begin now and each row takes `row_s`."""
        now = self.clock.now()
        times_s = now + np.arange(len(rows)) * row_s
        beam = np.array([self.faults.beam(time_s) for time_s in times_s]) * self.shutter.get()
        gain = self._gain.of_rows(self.mono.position, rows, times_s)
        drift_um = np.array(self.faults.drift_um_per_h) * now / 3600
        shift_px = (drift_um - (self.coarse_y.position, self.coarse_x.position)) / self.pixel_um
        return View(self.mono.position, np.asarray(rows, float), np.asarray(columns, float), shift_px, beam, gain)

    def _tick(self, before_s: float, now_s: float) -> None:
        """Update the ring current, passing through each dump so that a subscriber sees it."""
        dumps = [start for start, _ in self.faults.beam_dumps if before_s < start < now_s]
        for time_s in (*dumps, now_s):
            if (current_ma := self.faults.ring_current_ma(time_s)) != self.ring_current.get():
                self.ring_current.put(current_ma)

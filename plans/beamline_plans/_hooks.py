"""Hooks that are ready to use."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

import bluesky.plan_stubs as bps
import numpy as np
from bluesky.utils import MsgGenerator

from beamline_analysis.data import Floats

from ._loop.advice import ask
from ._steps.moves import move
from .imaging.shot import Shot

logger = logging.getLogger(__name__)


@dataclass
class Recentre:
    """An `after_image` hook that follows the specimen as it drifts. If the analysis fails, nothing moves.

    Attributes
    ----------
    drift_um : callable
        `LiveAnalysis.drift_um`: a future of the specimen's (y, x) in the newest frame, relative to the first.
    limit_um : float
        A larger drift in one frame is taken for a mistake, and ignored.
    motors : (y, x) Movable and Readable, optional
        Motors that the image stub does not move. Without them, the raster's grid is shifted.
    um_per_unit : (float, float)
        How far the field of view moves for each motor's unit; negative if the specimen moves that way instead.
    timeout_s : float
        How long to wait for the analysis.
    """

    drift_um: Callable[[], Future[tuple[float, float]]]
    limit_um: float
    motors: tuple[Any, Any] | None = None
    um_per_unit: tuple[float, float] = (1.0, 1.0)
    timeout_s: float = 30.0
    # A hook that is cut by a pause runs again, and must not add the same drift twice.
    _goal: tuple[Shot, Floats] | None = field(default=None, init=False, repr=False)

    def __call__(self, shot: Shot) -> MsgGenerator[None]:
        """Measure the drift, and move by it."""
        if shot.region is not None:
            return
        if self._goal is None or self._goal[0] is not shot:
            drift = yield from ask(self.drift_um, self.timeout_s)
            if isinstance(drift, str) or not np.hypot(*drift) <= self.limit_um:
                why = f"the analysis {drift}" if isinstance(drift, str) else f"{np.hypot(*drift):g} um is too far"
                logger.warning("not re-centring after %g eV: %s", shot.energy_ev, why)
                return
            self._goal = shot, (yield from self._moved(shot, np.array(drift)))
        if self.motors is None:
            shot.offset_um[:] = self._goal[1]
        for motor, position in zip(self.motors or (), self._goal[1].tolist(), strict=False):
            yield from move(motor, position, shot.timeout_s)

    def _moved(self, shot: Shot, drift_um: Floats) -> MsgGenerator[Floats]:
        if self.motors is None:
            return shot.offset_um + drift_um
        y = yield from bps.rd(self.motors[0])
        x = yield from bps.rd(self.motors[1])
        return np.asarray([y, x] + drift_um / self.um_per_unit)

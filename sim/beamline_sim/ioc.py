"""The simulated beamline as an EPICS IOC, on loopback. examples/sim-ioc.toml describes it."""

import asyncio
import logging
import os
from typing import Any

import numpy as np
from caproto import ChannelDouble, ChannelFloat, ChannelInteger
from caproto.server import PVGroup, pvproperty, run

from beamline_analysis.data import InputError

from ._beamline import SimBeamline
from ._motors import Done, SimMotor

PREFIX = "SIM:"
_LOOPBACK = "127.0.0.1"
_RUN_UP_S = 0.1


async def _finished(status: Done) -> None:
    loop, done = asyncio.get_running_loop(), asyncio.Event()
    status.add_callback(lambda _: loop.call_soon_threadsafe(done.set))
    await done.wait()


class _Motor(PVGroup):  # type: ignore[misc]
    """A motor record that, unlike caproto's example, keeps to its limits."""

    record = pvproperty(name="", value=0.0, record="motor", precision=4)

    def __init__(self, motor: SimMotor, unit: str) -> None:
        super().__init__(prefix=PREFIX + motor.name)
        self._motor, self._unit = motor, unit

    @record.startup  # type: ignore[untyped-decorator]
    async def _start(self, record: Any, async_lib: Any) -> None:
        fields, (low, high) = record.field_inst, self._motor.limits
        await record.write(self._motor.position, verify_value=False, lower_ctrl_limit=low, upper_ctrl_limit=high)
        await record.write_metadata(units=self._unit)
        await fields.seconds_to_velocity.write(_RUN_UP_S)
        await fields.user_low_limit.write(low)
        await fields.user_high_limit.write(high)
        await fields.velocity.write(self._motor.velocity.get())
        await fields.user_readback_value.write(self._motor.position)
        await fields.done_moving_to_value.write(1)

    @record.putter  # type: ignore[untyped-decorator]
    async def _move(self, record: Any, position: float) -> None:
        fields = record.field_inst
        self._motor.velocity.put(fields.velocity.value)
        status = self._motor.set(position)
        await fields.done_moving_to_value.write(0)
        await fields.motor_is_moving.write(1)
        await _finished(status)
        await fields.user_readback_value.write(position)
        await fields.motor_is_moving.write(0)
        await fields.done_moving_to_value.write(1)


class _Action(ChannelInteger):  # type: ignore[misc]
    """A PV whose put completes when the action that it starts has."""

    def __init__(self, act: Any, value: int = 0) -> None:
        super().__init__(value=value)
        self._act = act

    async def verify_value(self, value: int) -> int:
        await self._act(value)
        return value


def _detector(name: str, detector: Any, size: int) -> dict[str, Any]:
    hints = detector.image_hints
    keys = [key for key in (hints["image_key"], hints["i0_key"], *hints["channel_keys"].values()) if key]
    channels = {key: ChannelFloat(value=np.zeros(size, np.float32), max_length=size) for key in keys}

    exposures: set[asyncio.Task[None]] = set()

    async def acquire(start: int) -> None:
        """Expose, or on a put of 0 end the exposure without an image."""
        for exposure in exposures:
            exposure.cancel()
        if start:
            exposures.add(exposure := asyncio.create_task(expose()))
            exposure.add_done_callback(exposures.discard)
            await asyncio.wait([exposure])
        elif hasattr(detector, "pause"):
            detector.pause()

    async def expose() -> None:
        await _finished(detector.trigger())
        for key, reading in detector.read().items():
            await channels[key].write(np.ravel(reading["value"]).astype(np.float32))

    return {f"{PREFIX}{name}:{key}": pv for key, pv in {**channels, "acquire": _Action(acquire)}.items()}


def _database(sim: SimBeamline) -> dict[str, Any]:
    shutter_status = ChannelInteger(value=sim.shutter.get())

    async def move_shutter(value: int) -> None:
        await _finished(sim.shutter.set(value))
        await shutter_status.write(value)

    database = {
        f"{PREFIX}ring_current": ChannelDouble(value=sim.ring_current.get()),
        f"{PREFIX}shutter": _Action(move_shutter, sim.shutter.get()),
        f"{PREFIX}shutter:status": shutter_status,
        f"{PREFIX}row:n_points": _Action(lambda value: _finished(sim.row_detector.n_points.set(value)), 1),
        **_detector("scan", sim.detector, sim.shape[0] * sim.shape[1]),
        **_detector("row", sim.row_detector, 4096),
        **_detector("point", sim.point_detector, 1),
    }
    for motor in (sim.mono, sim.y, sim.x, sim.zone_plate):
        database.update(_Motor(motor, "eV" if motor is sim.mono else "um").pvdb)
    return database


def serve(specimen: str = "fe", port: int = 5064, speed: float | None = None) -> None:
    """Serve the simulated beamline over Channel Access, on loopback only, until interrupted.

    Parameters
    ----------
    specimen : {"fe", "carbon"}
    port : int
    speed : float, optional
        How many times faster than real time to run. By default nothing waits.
    """
    if not 5000 < port < 65536:
        raise InputError(f"port is {port}; Channel Access needs one from 5001 to 65535")
    sim = SimBeamline(specimen, speed=speed)
    os.environ.update(
        EPICS_CA_SERVER_PORT=str(port),
        EPICS_CAS_SERVER_PORT=str(port),
        EPICS_CAS_AUTO_BEACON_ADDR_LIST="NO",
        EPICS_CAS_BEACON_ADDR_LIST=_LOOPBACK,
    )
    # With no repeater on this machine every beacon fails, harmlessly.
    logging.getLogger("caproto.ctx").addFilter(lambda record: "beacon" not in str(record.msg))

    async def announce(async_lib: Any) -> None:
        print(f"Serving {sim.name} as {PREFIX}* on {_LOOPBACK}:{port}", flush=True)

    run(_database(sim), interfaces=[_LOOPBACK], startup_hook=announce)

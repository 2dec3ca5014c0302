"""A detector whose trigger ends only when the data of that very exposure has been read."""

import logging
import re
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ._channels import Channel, Connector, DeviceError, Job
from ._readings import DataPV, Mark
from ._schema import DetectorTable, ImageTable

logger = logging.getLogger(__name__)

_DRAIN_S = 1.0  # for the last image of an acquisition that was stopped to reach its PV
_POSTING_S = 0.02  # between a counter and the values that are posted with it
# The triggers of areaDetector, the scaler record and the sscan record, which are 1 for as long as they acquire.
_SHOWS_BUSY = re.compile(r"(Acquire|\.CNT|\.EXSC)$")


def channel_key(name: str) -> str:
    return f"channel_{name}"


class Detector:
    """A trigger PV, and the PVs that then get the data.

    The completion of the put proves little. areaDetector's comes before its plugins have the image, and at once if
    it was already acquiring. So the detector is first brought to rest, and each PV must change after the trigger.
    """

    name = "detector"
    parent = None

    def __init__(self, make: Connector, table: DetectorTable, image: ImageTable) -> None:
        trigger, self._table, self._image = table.trigger, table, image
        self._trigger = make.channel("detector.trigger", trigger)
        self._trigger_type = make.field(trigger, "RTYP")
        self._busy = make.channel("detector.busy", table.busy) if table.busy else make.optional(f"{trigger}_RBV")
        self._stop = make.channel("detector.stop", table.stop) if table.stop else None
        self._mode, self._queued = make.sibling(trigger, "ImageMode"), make.sibling(trigger, "NumQueuedArrays")
        named = {key: (key, pv) for key in ("image", "i0") if (pv := getattr(table, key))}
        named |= {channel_key(name): (f"channels.{name}", pv) for name, pv in table.channels.items()}
        self._data = {key: DataPV(make, place, pv, table, image) for key, (place, pv) in named.items()}
        self._patience_s = make.patience_s
        self._signs_of_life: list[Channel] = []
        self._readings: dict[str, Any] = {}
        self._job, self._completed = Job(), threading.Event()
        self._completed.set()
        self._is_exposing = self._was_stopped = False
        self._live_mode: int | None = None

    def check(self) -> None:
        """Once connected, find what shows that it is acquiring."""
        is_busy_record = self._trigger_type and self._trigger_type.get() == "busy"
        shows_busy = is_busy_record or _SHOWS_BUSY.search(self._trigger.name)
        if not (shows_busy or self._table.busy):
            self._busy.exists = False  # The read-back of any other trigger may stay at 1.
        self._signs_of_life = [channel for channel in (self._busy, shows_busy and self._trigger) if channel]

    def stage(self) -> list[Any]:
        """End a live view, in which an exposure would never complete."""
        if self._image.mode != "fly" and self._mode and self._mode.state() == "Continuous":
            self._come_to_rest()
            self._live_mode = self._mode.get()
            self._mode.put(self._mode.states().index("Single")).wait(self._patience_s)
        return [self]

    def unstage(self) -> list[Any]:
        self.pause()
        mode, self._live_mode = self._live_mode, None
        if mode is not None:
            self._try("be put back in Continuous mode", lambda: self._mode.put(mode))
        return [self]

    def trigger(self) -> Any:
        # All before this returns, since a fly scan's motor starts next.
        self._come_to_rest()
        marks = {data: data.mark() for data in self._data.values() if data.key not in self._table.unchecked}
        self._completed = completed = self._trigger.put(1)
        self._is_exposing = True
        if self._image.mode == "fly" and self._busy:
            self._await(lambda: self._busy.get() or completed.is_set(), f"{self._busy.name} did not show it armed")
        self._job = Job(lambda job: self._collect(job, completed, marks))
        return self._job.status

    def stop(self, *, success: bool = False) -> None:
        """End the exposure, if there is one."""
        self._job.cancel()
        if self._is_exposing:
            self._halt()

    def pause(self) -> None:
        self._try("be stopped", self.stop)

    def resume(self) -> None:
        """Do nothing: the plan triggers again."""

    def read(self) -> dict[str, Any]:
        return self._readings or self._fetch()

    def describe(self) -> dict[str, Any]:
        values = {key: np.asarray(reading["value"]) for key, reading in self.read().items()}
        return {
            key: {
                "source": f"PV:{self._data[key].channel.name}",
                "dtype": "array" if value.ndim else "number",
                "shape": list(value.shape),
                "dtype_numpy": value.dtype.str,
            }
            for key, value in values.items()
        }

    def _collect(self, job: Job, completed: threading.Event, marks: dict[DataPV, Mark]) -> None:
        job.wait(completed)
        self._trigger.sound()
        # A put may also complete as the count begins.
        late_s = self._patience_s + self._counting_s
        job.until(lambda: not ((self._busy and self._busy.get()) or (self._queued and self._queued.get())))
        for data, mark in marks.items():
            if not job.until(lambda: data.is_stamped(mark) or data.is_counted(mark), late_s):  # noqa: B023
                raise DeviceError(
                    f"{data.channel.name} had no new value {late_s:g} s after the trigger: its plugin may be disabled, "
                    "or the file may need detector.counter or detector.unchecked"
                )
            job.until(lambda: data.is_stamped(mark), _POSTING_S)  # noqa: B023
        readings = self._fetch()

        def keep() -> None:
            self._readings, self._is_exposing = readings, False

        job.unless_cancelled(keep)

    @property
    def _counting_s(self) -> float:
        image = self._image
        return image.exposure_s or (image.dwell_s or 0) * (image.shape[1] if image.mode == "fly" else 1)

    def _fetch(self) -> dict[str, Any]:
        return {key: {"value": data.read(), "timestamp": time.time()} for key, data in self._data.items()}

    def _is_acquiring(self) -> bool:
        return any(channel.get() for channel in self._signs_of_life)

    def _halt(self) -> None:
        self._is_exposing, self._was_stopped = False, True
        self._stop.put(1) if self._stop else self._trigger.put(0)

    def _come_to_rest(self) -> None:
        """Stop any acquisition, and let its images pass, so that none of them is taken for the next."""
        if self._is_acquiring():
            self._halt()
        if self._was_stopped:
            fault = f"{self._trigger.name} was acquiring, and did not stop"
            self._await(lambda: self._completed.is_set() and not self._is_acquiring(), fault)
            threading.Event().wait(_DRAIN_S)
            self._was_stopped = False
        if self._queued:
            self._await(lambda: not self._queued.get(), f"{self._queued.name} did not fall to 0")

    def _await(self, condition: Callable[[], object], fault: str) -> None:
        if not Job().until(condition, self._patience_s):
            raise DeviceError(f"{fault} in {self._patience_s:g} s")

    def _try(self, what: str, action: Callable[[], object]) -> None:
        """Act where an error would end the RunEngine's own clean-up."""
        try:
            action()
        except OSError as error:
            logger.error("the detector could not %s: %s", what, error)

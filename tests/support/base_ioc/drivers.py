"""What the simulated hardware does, after motorRecord.cc of the motor module and NDPluginStdArrays.cpp of ADCore."""

import threading
import time

import numpy as np

from .records import Record, get, put

_TICK_S = 0.02
_moves = {}  # the newest of each motor


def _later(delay_s, action, *arguments):
    timer = threading.Timer(delay_s, action, arguments)
    timer.daemon = True
    timer.start()


class Busy(Record):
    """A put that reaches it completes only when it is 0 again."""

    fields, processing = {"VAL": "SHORT"}, ("VAL",)

    def process(self):
        if not self["VAL"]:
            self.complete()


class Move:
    """An even ramp up to the speed, and down from it."""

    def __init__(self, start, end, speed, ramp_s):
        self.start, self.end, self.began = start, end, time.monotonic()
        self.duration_s = abs(end - start) / speed + ramp_s
        self._times = np.linspace(0, self.duration_s, 2001)
        speeds = np.clip(np.minimum(self._times, self.duration_s - self._times) / (ramp_s + 1e-9), 0, 1) + 1e-9
        self._shares = np.r_[0, np.cumsum(speeds[1:] + speeds[:-1])]

    def position(self, time_s):
        return self.start + (self.end - self.start) * np.interp(time_s, self._times, self._shares / self._shares[-1])


class Motor(Record):
    """VELO is clamped without an error. DMOV pulses at every move, and rises wherever the motor stops.

    JAM is not a motor record's: it is a position that the stage cannot pass.
    """

    fields = {  # noqa: RUF012
        **dict.fromkeys("VAL RBV OFF VELO VBAS VMAX ACCL HLM LLM RDBD JAM".split(), "DOUBLE"),  # noqa: SIM905
        **dict.fromkeys("DIR FOFF SET MOVN DMOV HLS LLS TDIR STOP HOMF HOMR".split(), "SHORT"),  # noqa: SIM905
        "EGU": "STRING",
    }
    processing, specials = ("VAL", "STOP"), ("VAL", "VELO")
    move = None

    def special(self, field):
        if field == "VELO":
            self["VELO"] = min(max(self["VELO"], self["VBAS"]), self["VMAX"] or np.inf)
            return
        end = min(self["VAL"], self["JAM"] or np.inf)
        self.move = _moves[self.name] = Move(self["RBV"], end, self["VELO"], self["ACCL"])
        self["DMOV"], self["MOVN"] = 0, 1
        _later(_TICK_S, put, f"{self.name}.PROC", 1)

    def process(self):
        if move := self.move:
            elapsed_s = time.monotonic() - move.began
            self["RBV"] = move.position(elapsed_s)
            if self["STOP"] or elapsed_s > move.duration_s:
                self.move, self["VAL"], self["MOVN"], self["DMOV"] = None, self["RBV"], 0, 1
            elif elapsed_s > _TICK_S:
                _later(_TICK_S, put, f"{self.name}.PROC", 1)
        self["STOP"] = 0
        if not self.move:
            self.complete()


class Driver(Record):
    """An areaDetector driver, named for its role, which is told of each put to Acquire.

    The camera's pixels are the energy in eV at the start of the exposure if the shutter was open, and otherwise 0;
    its last pixel is all ones in binary. The row detector's bins are where the stage was, as 100 y + x + 50.
    """

    fields, processing = {"VAL": "SHORT"}, ("VAL",)
    is_on, turn = False, 0

    def process(self):
        if self.is_on != (is_on := bool(self["VAL"])):
            self.is_on, self.turn = is_on, self.turn + 1
            _later(0, self._acquire, self.turn, _moves.get(self._pv("x"))) if is_on else _later(0, self._rest)
        self.complete()

    def _pv(self, name):
        return f"{self.name.partition(':')[0]}:{name}"

    def _rest(self):
        if not self.is_on:
            put(self._pv("cam:AcquireBusy"), 0)

    def _acquire(self, turn, last_move):
        while self.turn == turn:
            flies = get(self._pv("flies"))
            values = self._row(turn, last_move) if flies else self._image()
            if self.turn != turn:
                return
            _later(get(self._pv("lag")), self._post, "row" if flies else "image1", values)
            if get(self._pv("cam:ImageMode")) == 0:
                put(self._pv("cam:Acquire"), 0)
                return

    def _image(self):
        level = get(self._pv("energy:RBV")) * get(self._pv("shutter:Pos-Sts"))
        put(self._pv("cam:TimeRemaining_RBV"), exposure_s := get(self._pv("cam:AcquireTime")))
        time.sleep(exposure_s)
        return [*[round(level)] * 5, -1]

    def _row(self, turn, last_move):
        while self.turn == turn and (move := _moves[self._pv("x")]) is last_move:
            time.sleep(_TICK_S)
        while self.turn == turn and not get(self._pv("x.DMOV")):
            time.sleep(_TICK_S)
        if self.turn != turn:
            return []
        n_bins = int(get(self._pv("n_points")) + get(self._pv("extra_bins")))
        centres, bin_s = np.arange(n_bins) + 0.5, get(self._pv("bin_time"))
        x = move.position(centres * bin_s) if bin_s else move.start + (move.end - move.start) * centres / n_bins
        return 100 * get(self._pv("y.RBV")) + x + 50

    def _post(self, plugin, values):
        """The counter follows the array."""
        if get(self._pv("image1:EnableCallbacks")):
            put(self._pv(f"{plugin}:ArrayData"), values)
            put(counter := self._pv(f"{plugin}:ArrayCounter_RBV"), get(counter) + 1)
            if get(total := self._pv("Stats1:Total_RBV")) != values[0]:  # asyn posts a number only if it changed
                put(total, values[0])
            put(self._pv("Stats1:ArrayCounter_RBV"), get(counter))

"""What our plans write into a run, and how to read it back. docs/plans.md describes it for other programs.

A user's image plan may open runs of its own, nested in ours. The start document of each then holds, under
INNER_KEY, the `run` (our uid), `frame_number` and `requested_ev` that it was opened for. When the image is done, our
frame event follows with no image in it, and its IMAGE_RUN is the uid of the inner run that holds the image, under
`image_key` and in that run's own layout. An inner run that no frame event names was cut short or served to align.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from beamline_analysis.data import InputError, Signal

from .sums import Sum

FORMAT_VERSION = 2
# A run that has none of these is written as version 1, which every reader knows.
_SINCE_2 = ("sums", "region", "origin_um", "usual_speed")
# Read-backs that differ by less than this share of the energy, 0.14 eV at the Fe K edge, are of one setting.
SAME_ENERGY = 2e-5
START_KEY = "energy_stack"
INNER_KEY = "energy_stack_frame"
SERIES_KEY = "series"
SERIES_TIME_KEY = "series_time"
PACE_KEY = "energy_stack_pace"

# One event per frame. A partial frame holds only the rows and columns in its event.
FRAME_STREAM = "primary"
PARTIAL_STREAM = "survey"
# One event per finished row, for views. It is not stored.
PREVIEW_STREAM = "preview"
# One event per choice of an adaptive plan.
DECISION_STREAM = "decisions"
# One event when a wait for beam begins, changes or ends, and a sign of life every BEAM_REPORT_S in between.
BEAM_STREAM = "beam_waits"
BEAM_REPORT_S = 60.0

# Data keys that the plans add to frame events.
FRAME_NUMBER = "frame_number"  # the frame's place in the stack, from 0 in each stream; a retake repeats it
REQUESTED_EV = "requested_ev"
READBACK_EV = "readback_ev"
BEAM_OK = "beam_ok"  # 0 for a spoiled frame, which is stored and not analysed
ELAPSED_S = "elapsed_s"  # beamline time since the run began, which a simulator runs faster than the clock
IMAGE_RUN = "image_run"  # only when the image is in an inner run
REGION_ROWS = "survey_rows"
REGION_COLUMNS = "survey_columns"

# Data keys of preview events, which also hold FRAME_NUMBER and REQUESTED_EV.
ROW_NUMBER = "row_number"
ROW_VALUES = "row_values"

# Data keys of decision events, which also hold FRAME_NUMBER.
DECISION_EV = "decision_ev"  # 0 for a decision to stop
DECISION_REASON = "decision_reason"

# The data key of beam events, which also hold ELAPSED_S.
BEAM_STATE = "beam_state"
BeamState = Literal["lost", "recovering", "ready"]


@dataclass(frozen=True)
class StackMetadata:
    """The description of a stack in its start document.

    Attributes
    ----------
    stack_id : str
        Shared by a run and the runs that resume it.
    image_key : str
        The data key of the (y, x) image, whose y and x rise. NaN marks pixels that were not scanned.
    energies_ev : list of float
        The whole stack's planned energies, in order; an adaptive plan may depart from them.
    signal : {"transmission", "fluorescence", "absorbance"}, optional
    i0_key, flat_key, dark_key : str, optional
        Data keys of the monitor (a number or an image), and of a camera's flat and dark images.
    channel_keys : dict
        Data keys of other images, by channel name.
    shape : (int, int), optional
    pixel_um : (float, float), optional
    dwell_s : float, optional
    selection : dict, optional
        How the energies were chosen: at least `method` and `candidates_ev`, the full scan that they replace.
    resumes : str, optional
        The uid of the run that this one continues.
    strategy : {"fixed", "adaptive", "survey"}
        Unless it is "fixed", `energies_ev` is the fallback list, and its length is the budget. A survey first takes
        a partial frame at each of the selection's `candidates_ev`.
    sums : dict of str to Sum
        How to add up each image whose key is not a detector's own, unless the event already holds it.
    region : dict, optional
        For one of several regions: its `name`, the `group` that they share, and each motor's `position`.
    origin_um : (float, float), optional
        Where the stage is at a raster's first pixel.
    usual_speed : float, optional
        Of a fly scan's fast motor when it is not sweeping, in its own units.
    """

    stack_id: str
    image_key: str
    energies_ev: list[float]
    signal: Signal | None = None
    i0_key: str | None = None
    flat_key: str | None = None
    dark_key: str | None = None
    channel_keys: dict[str, str] = field(default_factory=dict)
    shape: tuple[int, int] | None = None
    pixel_um: tuple[float, float] | None = None
    dwell_s: float | None = None
    selection: dict[str, Any] | None = None
    resumes: str | None = None
    strategy: Literal["fixed", "adaptive", "survey"] = "fixed"
    sums: dict[str, Sum] = field(default_factory=dict)
    region: dict[str, Any] | None = None
    origin_um: tuple[float, float] | None = None
    usual_speed: float | None = None

    def to_start(self) -> dict[str, Any]:
        """Return the entry for a start document."""
        fields = {name: value for name, value in asdict(self).items() if value or name not in _SINCE_2}
        return {START_KEY: {"format_version": FORMAT_VERSION if fields.keys() & _SINCE_2 else 1, **fields}}

    @classmethod
    def from_start(cls, start: Mapping[str, Any]) -> Self | None:
        """Read a start document, or return None if one of our plans did not write it."""
        if START_KEY not in start:
            return None
        fields = dict(start[START_KEY])
        if (version := fields.pop("format_version")) > FORMAT_VERSION:
            raise InputError(f"run {start['uid']} has format version {version}; upgrade beamline-plugin to read it")
        pairs = {name: tuple(fields[name]) for name in ("shape", "pixel_um", "origin_um") if fields.get(name)}
        sums = {key: Sum(**total) for key, total in fields.get("sums", {}).items()}
        return cls(**{**fields, **pairs, "sums": sums})


@dataclass(frozen=True)
class Series:
    """A stack's place in a time series.

    Attributes
    ----------
    id : str
    index : int
        From 0.
    repeats : int
    period_s : float
        From the start of one stack to the start of the next.
    """

    id: str
    index: int
    repeats: int
    period_s: float = 0.0

    @property
    def n_later(self) -> int:
        """The number of stacks after this one."""
        return self.repeats - self.index - 1

    def to_start(self) -> dict[str, Any]:
        """Return the entry for a start document."""
        return {SERIES_KEY: asdict(self)}

    @classmethod
    def from_start(cls, start: Mapping[str, Any]) -> Self | None:
        """Read a start document, or return None if it is in no series. Users' metadata may have the same key."""
        try:
            return cls(**start[SERIES_KEY])
        except (KeyError, TypeError):
            return None


def started_at(start: Mapping[str, Any]) -> float:
    """Return the Unix time of a stack's first run. In a time series it is by the beamline's clock, as the period is."""
    return float(start.get(SERIES_TIME_KEY, start["time"]) if Series.from_start(start) else start["time"])


@dataclass(frozen=True)
class Pace:
    """How long a run's frames should take, so that the time left is known before the first has ended.

    Attributes
    ----------
    frame_s, partial_s : float
        Beamline time for a whole frame and for one of a survey, or 0 if it is not known.
    speed : float
        How many times faster than the clock on the wall beamline time passes, as in a simulator.
    """

    frame_s: float = 0.0
    partial_s: float = 0.0
    speed: float = 1.0

    def to_start(self) -> dict[str, Any]:
        """Return the entry for a start document."""
        return {PACE_KEY: asdict(self)}

    @classmethod
    def from_start(cls, start: Mapping[str, Any]) -> Self:
        """Read a start document, which need not have the entry."""
        return cls(**start.get(PACE_KEY, {}))


@dataclass(frozen=True)
class Progress:
    """How far an interrupted stack came.

    Attributes
    ----------
    uid : str
        Its latest run.
    stack : StackMetadata
        From that run's start document.
    frames, partial_frames : mapping of int to float
        The requested energy of each good frame by its number, over all the stack's runs.
    series : Series, optional
    began : float
        When the stack's first run began, in Unix time.
    ahead_s : float
        How far the beamline's clock was ahead of that, as a simulator's is.
    """

    uid: str
    stack: StackMetadata
    frames: Mapping[int, float] = field(default_factory=dict)
    partial_frames: Mapping[int, float] = field(default_factory=dict)
    series: Series | None = None
    began: float = 0.0
    ahead_s: float = 0.0

"""Where another scan's documents keep their images and energies, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from difflib import get_close_matches
from typing import Any, Literal, Self, get_type_hints

from beamline_analysis.data import InputError, Signal

from .wire import Document

_START = "start."

PRESETS: dict[str, dict[str, Any]] = {
    "hxn": {
        "energy": "baseline.energy",
        "energy_unit": "keV",
        "shape": "start.shape",
        "shape_order": "xy",
        "signal": "fluorescence",
    },
    "srx": {
        "event": "row",
        "stream": "stream0",
        "energy": "start.scan.energy",
        "energy_unit": "keV",
        "shape": "start.scan.shape",
        "shape_order": "xy",
        "snake": "start.scan.snake",
        "signal": "fluorescence",
    },
    "pystxm": {
        "event": "pixel",
        "energy": "baseline.energy",
        "shape": "start.shape",
        "snake": "start.snaking.1",
        "y_key": "start.motors.0",
        "x_key": "start.motors.1",
        "signal": "transmission",
    },
    "lightfall": {
        "run": "stack",
        "event": "row",
        "energy": "start.stxm.energies",
        "shape": "start.stxm.shape",
        "signal": "transmission",
    },
    "fxi": {
        "run": "stack",
        "energy": "start.eng_list",
        "energy_unit": "keV",
        "dark_stream": "dark",
        "flat_stream": "flat",
        "signal": "transmission",
    },
}


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How to read the runs of a scan that is not one of our plans.

    A *path* is ``"start.a.b"`` for ``start["a"]["b"]``, where a number indexes a list. A *source* is a path, or
    ``"stream.key"`` for the newest reading of a data key.

    Attributes
    ----------
    image_key : str
        The data key of the signal.
    energy : source
        The requested energy. A path may hold a list, with one energy for each image of the run.
    run : {"energy", "stack"}
        Whether a run holds one image or all of them.
    event : {"image", "row", "pixel"}
        What an event holds. An image may be flat, or several exposures to average.
    stream : str
    readback : source, optional
        The energy to fit at, if it is not the requested one.
    energy_unit : {"eV", "keV"}
    shape : path, optional
        Its last two numbers are the image's size, in `shape_order`. Only (y, x) images can do without.
    shape_order : {"yx", "xy"}
    snake : bool or path
        Whether every second row runs backwards. Coordinates overrule it.
    x_key, y_key : str, optional
        Data keys of the coordinates, in `length_unit`, or paths that hold those keys.
    length_unit : {"um", "mm", "nm"}
    signal : {"transmission", "fluorescence", "absorbance"}, optional
    i0_key : str, optional
    channel_keys : dict
        Data keys of other images, by channel name.
    bins : (int, int), optional
        If the signal is a spectrum per pixel and detector element: the first bin to sum, and the one after the last.
    dark_stream, flat_stream : str, optional
        Streams that hold a camera's dark and flat images under `image_key`. The n-th flat belongs to the n-th image.
    match : dict
        Values by path. Runs that differ, such as alignment scans, are ignored.
    stack_id : path, optional
        What the runs of one stack have in common.
    planned : path, optional
        The list of the stack's energies, if a run holds one image. The stack ends when it has that many.

    Examples
    --------
    >>> Layout.preset("srx", image_key="fluor", i0_key="i0", match={"start.scan.type": "XRF_FLY"}).stream
    'stream0'
    """

    image_key: str
    energy: str
    run: Literal["energy", "stack"] = "energy"
    event: Literal["image", "row", "pixel"] = "image"
    stream: str = "primary"
    readback: str | None = None
    energy_unit: Literal["eV", "keV"] = "eV"
    shape: str | None = None
    shape_order: Literal["yx", "xy"] = "yx"
    snake: bool | str = False
    x_key: str | None = None
    y_key: str | None = None
    length_unit: Literal["um", "mm", "nm"] = "um"
    signal: Signal | None = None
    i0_key: str | None = None
    channel_keys: dict[str, str] = field(default_factory=dict)
    bins: tuple[int, int] | None = None
    dark_stream: str | None = None
    flat_stream: str | None = None
    match: dict[str, Any] = field(default_factory=dict)
    stack_id: str | None = None
    planned: str | None = None

    def __post_init__(self) -> None:
        from pydantic import TypeAdapter, ValidationError

        for name, kind in get_type_hints(type(self)).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, TypeAdapter(kind).validate_python(value))
            except ValidationError as error:
                raise InputError(f"layout.{name} is {value!r}; {error.errors()[0]['msg'].lower()}") from None
        paths = [(name, getattr(self, name)) for name in ("shape", "snake", "stack_id", "planned")]
        for name, path in [*paths, *(("match", path) for path in self.match)]:
            if isinstance(path, str) and not is_path(path):
                raise InputError(f"layout.{name} has {path!r}; give a path in the start document, as 'start.scan.x'")
        for name in ("energy", "readback"):
            if (source := getattr(self, name)) is not None and "." not in source:
                raise InputError(f"layout.{name} is {source!r}; give 'start.key' or 'stream.key'")
        if self.shape is None and self.event != "image":
            raise InputError(f"layout.shape is missing; an event that holds a {self.event} needs it")
        if self.bins and not 0 <= self.bins[0] < self.bins[1]:
            raise InputError(f"layout.bins is {self.bins}; give the first bin and the one after the last")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """Return a site's layout, "hxn", "srx", "pystxm", "lightfall" or "fxi", with `image_key` and any changes."""
        return cls.from_table({"preset": name, **changes})

    @classmethod
    def from_table(cls, table: Mapping[str, Any]) -> Self:
        """Build a layout from a TOML table or from `to_json`. The key `preset` names one to start from."""
        values = dict(table)
        if (preset := values.pop("preset", None)) is not None:
            if str(preset) not in PRESETS:
                raise InputError(f"layout.preset is {preset!r}; choose from {', '.join(PRESETS)}")
            values = PRESETS[preset] | values
        known = [item.name for item in fields(cls)]
        for key in values:
            if key not in known:
                raise InputError(f"layout.{key} is unknown; use {', '.join(get_close_matches(key, known) or known)}")
        for key in ("image_key", "energy"):
            if key not in values:
                raise InputError(f"layout.{key} is missing; say where the documents keep it")
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """Return the layout as plain values, for run metadata."""
        return asdict(self)

    def accepts(self, start: Document) -> bool:
        """Return whether a run may hold images: it matches, and has a shape of two or more dimensions."""
        if any(look_up(start, path) != _as_lists(value) for path, value in self.match.items()):
            return False
        return self.shape is None or self.image_shape(start) is not None

    def image_shape(self, start: Document) -> tuple[int, int] | None:
        """Return (ny, nx), or None if the run does not say."""
        shape = look_up(start, self.shape)
        if not isinstance(shape, list) or len(shape) < 2 or min(shape[-2:]) < 2:
            return None
        first, second = map(int, shape[-2:])
        return (first, second) if self.shape_order == "yx" else (second, first)

    def to_ev(self, energy: float) -> float:
        """Convert an energy, without the rounding error that would tell 7.1123 keV from 7112.3 eV."""
        return round(float(energy) * (1000 if self.energy_unit == "keV" else 1), 6)


def is_path(source: str) -> bool:
    """Return whether a source lies in the start document."""
    return source.startswith(_START)


def look_up(start: Document, path: str | None) -> Any:
    """Return the value at a path, with sequences as lists, or None if there is none."""
    if path is None:
        return None
    value: Any = start
    try:
        for part in path.removeprefix(_START).split("."):
            value = value[part if isinstance(value, Mapping) else int(part)]
    except (LookupError, TypeError, ValueError):
        return None
    return _as_lists(value)


def _as_lists(value: Any) -> Any:
    """Make a live value equal to its stored self, which has lists for tuples and arrays."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_as_lists(item) for item in value]
    return value

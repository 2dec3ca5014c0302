"""Where another scan's documents keep their images and energies, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from difflib import get_close_matches
from typing import Any, Literal, Self, get_type_hints

from beamline_analysis.data import InputError, Signal
from beamline_plans.sums import Named, name_images

from .wire import Document

_START = "start."
_Keys = str | tuple[str, ...]
_Bins = tuple[int, int] | tuple[tuple[int, int], ...]

PRESETS: dict[str, dict[str, Any]] = {
    "hxn": {
        "energy": "baseline.energy",
        "energy_unit": "keV",
        "shape": "start.shape",
        "shape_order": "xy",
        "extent": "start.scan.scan_input",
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
        "extent": "start.scan.scan_input",
        "signal": "fluorescence",
    },
    "grid_scan": {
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
        "match": {"start.num_pos": None},  # Its scans of several positions have more images than energies.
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
    image_key : str or list of str
        The data key of the signal, or several to add. For the run of an image plan, leave it and `energy` out to
        use the keys in the plan's `Fields`.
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
        Data keys of other images, by channel name. A list of keys is added up.
    bins : (int, int) or list of them, optional
        If the signal is a spectrum per pixel and detector element: the first bin to sum, and the one after the last.
    channel_bins : dict
        Other windows of those spectra, by channel name.
    dead_time_key : str or list of str, optional
        The data key of a factor that multiplies the counts, or one for each image key or element.
    dark_stream, flat_stream : str, optional
        Streams that hold a camera's dark and flat images under `image_key`. The n-th flat belongs to the n-th image.
    match : dict
        Values by path. Runs that differ, such as alignment scans, are ignored.
    stack_id : path, optional
        What the runs of one stack have in common.
    planned : path, optional
        The list of the stack's energies, if a run holds one image. The stack ends when it has that many.
    region : source, optional
        The name or number of an image's place. Each place is a stack. Without it, positions tell them apart.
    extent : path, optional
        A list that begins with the fast axis's first and last position and its count, and then the slow axis's.

    Examples
    --------
    >>> Layout.preset("srx", image_key="fluor", i0_key="i0", match={"start.scan.type": "XRF_FLY"}).stream
    'stream0'
    """

    image_key: _Keys | None = None
    energy: str = ""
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
    channel_keys: dict[str, _Keys] = field(default_factory=dict)
    bins: _Bins | None = None
    channel_bins: dict[str, _Bins] = field(default_factory=dict)
    dead_time_key: _Keys | None = None
    dark_stream: str | None = None
    flat_stream: str | None = None
    match: dict[str, Any] = field(default_factory=dict)
    stack_id: str | None = None
    planned: str | None = None
    region: str | None = None
    extent: str | None = None

    def __post_init__(self) -> None:
        from pydantic import TypeAdapter, ValidationError

        for name, kind in get_type_hints(type(self)).items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, TypeAdapter(kind).validate_python(value))
            except ValidationError as error:
                raise InputError(f"layout.{name} is {value!r}; {error.errors()[0]['msg'].lower()}") from None
        paths = [(name, getattr(self, name)) for name in ("shape", "snake", "stack_id", "planned", "extent")]
        for name, path in [*paths, *(("match", path) for path in self.match)]:
            if isinstance(path, str) and not is_path(path):
                raise InputError(f"layout.{name} has {path!r}; give a path in the start document, as 'start.scan.x'")
        if self.image_key is not None and not self.energy:
            raise InputError("layout.energy is missing; say where the documents keep it")
        for name in ("energy", "readback", "region"):
            if (source := getattr(self, name)) and "." not in source:
                raise InputError(f"layout.{name} is {source!r}; give 'start.key' or 'stream.key'")
        if self.shape is None and self.event != "image":
            raise InputError(f"layout.shape is missing; an event that holds a {self.event} needs it")
        if self.image_key is None and (self.bins or self.channel_keys or self.channel_bins or self.dead_time_key):
            raise InputError("layout.image_key is missing; name the detector's keys all here, or all in `Fields`")
        try:
            _ = self.named
        except InputError as error:
            raise InputError(f"layout.{error}") from None

    @property
    def named(self) -> Named:
        """The key of each image, and how to add up those that are sums."""
        return name_images(self.image_key or "", self.channel_keys, self.bins, self.channel_bins, self.dead_time_key)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """Return a site's layout, "hxn", "srx", "lightfall" or "fxi", or "grid_scan", with any changes."""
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
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        """Return the layout as plain values, for run metadata."""
        return asdict(self)

    def accepts(self, start: Document) -> bool:
        """Return whether a run may hold images: it matches, and has a shape of two or more dimensions."""
        return not self.refusal(start)

    def refusal(self, start: Document) -> str:
        """Return why a run cannot hold images, or nothing if it may."""
        for path, value in self.match.items():
            if (found := look_up(start, path)) != _as_lists(value):
                return f"it has {found!r:.60} at {path!r}, where the layout's `match` has {value!r}"
        if self.shape is not None and self.image_shape(start) is None:
            return f"it has no shape of two dimensions at {self.shape!r}"
        return ""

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

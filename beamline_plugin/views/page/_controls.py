"""The options that a browser may set. None of them is a path."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from beamline_analysis.data import FITS, AnalysisOptions, InputError, Signal, Snapshot


@dataclass(frozen=True)
class Control:
    """How a field of `AnalysisOptions` is shown. `found` gives what the analysis made of it when it was left blank."""

    label: str
    kind: Literal["number", "count", "switch", "choice"]
    found: Callable[[Snapshot], str] = lambda snapshot: ""
    choices: Mapping[str, str] = field(default_factory=dict)
    needs_references: bool = False

    def read(self, value: object) -> Any:
        """Return the option's value, given the browser's."""
        if self.kind == "switch":
            return bool(value)
        if not (text := str(value).strip()) or self.kind == "choice":
            return text or None
        try:
            number = float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            number = math.nan
        # Few would mean 65.535 by "65,535".
        is_ambiguous = len(text.rpartition(",")[2]) == 3 and "," in text and abs(number) >= 1
        if not math.isfinite(number) or is_ambiguous or (self.kind == "count" and not number.is_integer()):
            wanted = "a whole number" if self.kind == "count" else "a number such as 1.5"
            raise InputError(f"{self.label} is {text[:40]!r}; give {wanted}, or leave it blank")
        return int(number) if self.kind == "count" else number


CONTROLS = {
    "fit": Control("Fit", "choice", choices={name: label for name, (label, _) in FITS.items()}, needs_references=True),
    "offset_ev": Control(
        "Offset (eV)", "number", lambda s: f"found: {s.lcf.offset_ev:.2f}" if s.lcf else "", needs_references=True
    ),
    "blur_ev": Control("Blur (eV)", "number", lambda s: "fitted", needs_references=True),
    "response": Control("Stray light or saturation (0 is off)", "number", lambda s: "fitted"),
    "gains": Control("Allow for a flickering gain", "switch"),
    "align": Control("Correct drift", "switch"),
    "saturation": Control("Mask readings from", "number", lambda s: "none"),
    "dark": Control("Dark counts", "number", lambda s: "as measured"),
    "signal": Control("Signal", "choice", choices={"": "as measured", **{name: name for name in get_args(Signal)}}),
    "components": Control(
        "NNMA components (0 is off)", "count", lambda s: f"found: {len(s.nnma.names)}" if s.nnma else ""
    ),
    "edge_maps": Control("Map the edge", "switch"),
}


class FrameButton(NamedTuple):
    """A frame, or a range of them, and the request that drops or restores it."""

    label: str
    is_dropped: bool
    request: dict[str, Any]


def frame_buttons(snapshot: Snapshot, options: AnalysisOptions) -> list[FrameButton]:
    """Return the frames in use and those that `options` drop, by energy."""
    buttons = {
        energy_ev: FrameButton(f"{energy_ev:.2f}", False, {"do": "drop", "energy_ev": energy_ev})
        for energy_ev in snapshot.energy_ev.round(3).tolist()
    }
    for dropped in options.drop_ev:
        ends = dropped if isinstance(dropped, tuple) else (dropped,)
        label = "\N{EN DASH}".join(f"{end:.2f}" for end in ends)
        buttons[ends[0]] = FrameButton(label, True, {"do": "restore", "dropped": dropped})
    return [buttons[energy_ev] for energy_ev in sorted(buttons)]

"""The choices that shape an analysis, as one value that a run can store. It needs no NumPy, for `--help`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self, get_args

from .box import Box
from .errors import InputError
from .priors import Priors

Signal = Literal["transmission", "fluorescence", "absorbance"]

# Each fit's label and class. The classes load on use, since they take a second to import.
FITS = {
    "pooled": ("pooled", "beamline_analysis.lcf._pooled:PooledFit"),
    "nnls": ("NNLS", "beamline_analysis.lcf.fit:Fit"),
    "lasso": ("LASSO", "beamline_analysis.lcf.lasso:LassoFit"),
    "mpis": ("MPIS", "beamline_analysis.lcf.mpis:MpisFit"),
}
MAX_COMPONENTS = 32


@dataclass(frozen=True)
class I0Spectrum:
    """The incident beam against rising energy, measured apart from the stack.

    With no `unit`, the stack's brightest pixels decide between counts and kHz.
    """

    energy_ev: tuple[float, ...]
    values: tuple[float, ...]
    unit: Literal["counts", "kHz"] | None = None


@dataclass(frozen=True)
class AnalysisOptions:
    """How to turn frames into maps.

    Attributes
    ----------
    signal : {"transmission", "fluorescence", "absorbance"}, optional
        Overrides what the frames say.
    i0 : I0Spectrum, optional
        Overrides flat frames, a monitor and the empty region, which are otherwise tried in that order.
    saturation : float, optional
        Readings at or above it are masked. The largest value of an integer type always is.
    align : bool
        Whether to correct drift.
    align_channel : str, optional
        The channel that drift is measured on, instead of the signal.
    fit : {"pooled", "nnls", "lasso", "mpis"}
        "lasso" and "mpis" run when the scan ends, and show "nnls" until then.
    offset_ev : float, optional
        How much higher the beamline reads than the library. The pooled fit finds it by default.
    blur_ev : float, optional
        The standard deviation by which the beamline's resolution is worse than the library's. Likewise.
    response : float, optional
        In transmission, the share of the beam that passes unabsorbed. Otherwise, how far the strongest signal has
        come towards saturation, from 0 to 0.9. It is found from the stack by default, and 0 turns it off.
    gains : bool
        Whether to allow for a gain that flickers from frame to frame and from row to row.
    priors : Priors
    mpis_position : float
        The weight of a pixel's position among the MPIS coordinates; 0 leaves it out.
    components : int, optional
        The number of NNMA components. The final result chooses it by default, and 0 turns NNMA off.
    sparseness, similarity : float
        The weights of NNMA's regularisers, on data scaled to order one.
    nnma_start : {"clusters", "references", "random"}
        Where the final NNMA starts from.
    seed : int
    edge_maps : bool
        Whether to map the edge position, white line and edge jump.
    compare_ev : (float, float), optional
        Map the first of these energies less the second, and over it. A stack of two energies always is.
    crop : Box, optional
        The part of the field to map, as anything that `Box.of` takes. Drift and I0 still come from the whole field.
    drop_ev : sequence of float or (float, float)
        Leave out the frames at these energies, and those in these ranges.
    dark : float, optional
        What a pixel reads without the beam. It takes the place of the frames' own dark images.
    i0_region : Box, optional
        An empty part of the whole field, which gives I0 in transmission. It overrides `i0`.
    """

    signal: Signal | None = None
    i0: I0Spectrum | None = None
    saturation: float | None = None
    align: bool = True
    align_channel: str | None = None
    fit: str = "pooled"
    mpis_position: float = 0.0
    components: int | None = None
    sparseness: float = 0.0
    similarity: float = 10.0
    nnma_start: Literal["clusters", "references", "random"] = "clusters"
    seed: int = 0
    offset_ev: float | None = None
    blur_ev: float | None = None
    response: float | None = None
    gains: bool = True
    priors: Priors = field(default_factory=Priors)
    edge_maps: bool = True
    compare_ev: tuple[float, float] | None = None
    crop: Box | None = None
    drop_ev: tuple[float | tuple[float, float], ...] = ()
    dark: float | None = None
    i0_region: Box | None = None

    def __post_init__(self) -> None:
        choices = {
            "signal": (*get_args(Signal), None),
            "fit": tuple(FITS),
            "nnma_start": ("clusters", "references", "random"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                raise InputError(f"{name} is {value!r}; choose from {', '.join(filter(None, allowed))}")
        if self.components is not None and not 0 <= self.components <= MAX_COMPONENTS:
            raise InputError(f"components is {self.components}; give a number from 0 to {MAX_COMPONENTS}")
        for name in ("sparseness", "similarity", "mpis_position", "seed", "dark"):
            if not 0 <= ((value := getattr(self, name)) or 0) < float("inf"):
                raise InputError(f"{name} is {value}; give zero or a positive number")
        for name, (low, high) in {"offset_ev": (-1000, 1000), "blur_ev": (-10, 10), "response": (0, 0.9)}.items():
            if not low <= ((value := getattr(self, name)) or 0) <= high:
                raise InputError(f"{name} is {value}; give a number from {low} to {high}")
        if self.compare_ev is not None:
            object.__setattr__(self, "compare_ev", pair := tuple(map(float, self.compare_ev)))
            if len(pair) != 2 or pair[0] == pair[1] or not all(0 < energy < float("inf") for energy in pair):
                raise InputError(f"compare_ev is {pair}; give two different energies in eV")
        for name in ("crop", "i0_region"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, Box.of(value, name))
        object.__setattr__(self, "drop_ev", _energies(self.drop_ev))

    def is_optical_density(self, signal: Signal) -> bool:
        """Say whether a signal's absorbance is optical density. Processed data is so only on the user's word."""
        return signal == "transmission" or self.signal == "absorbance"

    def check_field(self, shape: tuple[int, ...]) -> None:
        """Refuse a crop or an I0 region that reaches beyond images of this (y, x) shape."""
        for name, box in (("the crop", self.crop), ("the I0 region", self.i0_region)):
            if box:
                box.check(shape, name)

    def to_json(self) -> dict[str, Any]:
        """Return the options as plain values, for run metadata."""
        return asdict(self)

    @classmethod
    def from_json(cls, value: Mapping[str, Any]) -> Self:
        """Rebuild options from `to_json`."""
        i0 = value.get("i0")
        i0 = i0 and I0Spectrum(tuple(i0["energy_ev"]), tuple(i0["values"]), i0["unit"])
        return cls(**{**value, "i0": i0, "priors": Priors(**value.get("priors", {}))})


def _energies(given: Any) -> tuple[float | tuple[float, float], ...]:
    """Return energies and ranges as plain numbers, from whatever JSON or NumPy has made of them."""
    error = InputError(f"drop_ev is {given!r}; give a list of energies in eV, or of (low, high) ranges")
    try:
        listed = [[float(end) for end in (each if isinstance(each, list | tuple) else [each])] for each in given]
    except (TypeError, ValueError):
        raise error from None
    if isinstance(given, str) or not all(0 < len(ends) <= 2 and 0 < ends[0] <= ends[-1] < 1e6 for ends in listed):
        raise error
    return tuple(ends[0] if len(ends) == 1 else (ends[0], ends[1]) for ends in listed)

"""What the pipeline asks of a stage of the analysis, such as LCF, NNMA or the survey."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ..data import Array, Caveat, Floats, Instrument, Map
from ..prepare.planes import Plane
from .blocks import BlockJob, BlockMaps
from .subset import PixelSubset


@dataclass(frozen=True, eq=False)
class Prepared:
    """The stack as every stage sees it.

    Attributes
    ----------
    energy_ev : (plane,) array
    planes, partial : list of Plane
        Of the whole images, and of the frames that cover only a region, by rising energy.
    subset : PixelSubset, optional
        None until a whole image has a valid reading.
    noise_scale : float
        The factor that the subset's variance lacks.
    instrument : Instrument
        What has been undone in the subset, and is in what a block reads.
    revise : bool
        False while a long scan has grown too little for what was learned to be worth learning again.
    channels : callable
        Returns the registered mean of each other channel, by name.
    final : bool
        Whether this is the last pass, whose result must not depend on earlier ones.
    """

    energy_ev: Floats
    planes: list[Plane]
    partial: list[Plane]
    subset: PixelSubset | None
    noise_scale: float
    instrument: Instrument
    revise: bool
    channels: Callable[[], Mapping[str, Array]]
    final: bool


@dataclass(frozen=True, eq=False)
class Output:
    """What a stage adds to a `Snapshot`. `fields` are that class's, by name, and `maps` any others, by path."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    models: tuple[object, ...] = ()
    caveats: tuple[Caveat, ...] = ()
    notes: tuple[str, ...] = ()
    maps: Mapping[str, Map] = field(default_factory=dict)


class Pass(NamedTuple):
    """A job for every block, and what to do with its maps: conclude, or ask for another pass."""

    job: BlockJob
    then: Callable[[BlockMaps], "Output | Pass"]


class Stage(Protocol):
    """One kind of analysis of a stack. It may keep what it learned from one live snapshot to the next."""

    def learn(self, stack: Prepared) -> Output | Pass:
        """Learn from the pixel subset, and return the pass that makes the maps, or the output if none is needed."""

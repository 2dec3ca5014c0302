"""A named map. Writers and views loop over these, so a new one needs no change to them."""

from collections.abc import Iterator
from dataclasses import dataclass

from .arrays import Array


@dataclass(frozen=True, eq=False)
class Map:
    """One quantity at every pixel.

    Attributes
    ----------
    values : (y, x) or (layer, y, x) array
    label, unit : str
        The unit "signal" stands for that of the stack's absorbance.
    axis : str
        What the layers are, such as "phase"; empty for a single image.
    layers : tuple of str
        Their names.
    stem : str
        How the names of its exported files begin, if not with the map's own name.
    tile : bool
        Whether the views show it as a small picture of its own.
    """

    values: Array
    label: str
    unit: str = ""
    axis: str = ""
    layers: tuple[str, ...] = ()
    stem: str = ""
    tile: bool = False

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of all its axes."""
        return (self.axis, "y", "x") if self.axis else ("y", "x")

    def images(self) -> Iterator[tuple[str, Array]]:
        """Yield each (y, x) layer with its name, which is empty for a single image."""
        return zip(self.layers, self.values, strict=True) if self.axis else iter([("", self.values)])

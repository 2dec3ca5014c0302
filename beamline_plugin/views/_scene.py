"""What the maps of a snapshot look like, whichever toolkit draws them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from beamline_analysis.data import Array, CompletedStack, ComponentMaps, Floats, PhaseMaps, Snapshot

from ..status import Status
from . import captions
from ._colours import GREYS, HEAT, NO_SIGNAL, OTHER, PALETTE
from ._images import Detail, Field, blend, bounds, brightest, shrink, stipple, thin, tint
from ._legend import Key, is_unknown, phase_keys

MAP_PIXELS = 700
TILE_PIXELS = 300
# The legend shows a blend once two phases overlap as much as an even mixture in this share of the material.
_MIXED = 0.05


@dataclass(frozen=True, eq=False)
class Tile:
    """A small map, whose `ramp` of colours runs from `low` to `high`."""

    title: str
    picture: Array
    ramp: tuple[str, ...]
    low: float
    high: float
    unit: str = ""
    detail: Detail | None = None

    @property
    def ends(self) -> tuple[str, str]:
        """The labels of the ramp's two ends."""
        # An energy's first figures are alike at both.
        low, high = (f"{end:.1f}" if self.unit == "eV" else captions.number(end) for end in (self.low, self.high))
        return low, f"{high} {self.unit}".rstrip()


@dataclass(frozen=True, eq=False)
class Scene:
    """The large map, its legend, and the small maps by subject. The legend's shares are of the `whole`."""

    field: Field
    title: str
    picture: Array
    legend: tuple[Key, ...] = ()
    provisional: bool = False
    phases: tuple[Tile, ...] = ()
    components: tuple[Tile, ...] = ()
    checks: tuple[Tile, ...] = ()
    whole: str = "material"
    detail: Detail | None = None

    @property
    def legend_title(self) -> str:
        """What the legend's figures are, if it has any."""
        return f"share of the {self.whole}" if any(key.share is not None for key in self.legend) else ""


class _Phases(NamedTuple):
    """Reduced maps of a fit. The `amounts` are the `weights` where there is signal."""

    thickness: Floats
    labels: Array
    weights: dict[int, Floats]
    amounts: list[Floats]
    unexplained: Array


def compose(snapshot: Snapshot | None, limit: int = MAP_PIXELS) -> Scene | None:
    """Colour a snapshot's maps, the large one reduced to `limit` pixels a side, if it has an image yet."""
    if snapshot is None or not len(snapshot.images):
        return None
    if (lcf := snapshot.lcf) and lcf.provisional and lcf.dominant.max() < 0:
        # Below the edge, an image says more than an empty map.
        scene = image_scene(snapshot, snapshot.newest, "No phases yet: ")
    elif lcf:
        scene = _phase_scene(lcf, snapshot.pixel_um, limit)
    elif snapshot.nnma:
        scene = _component_scene(snapshot.nnma, snapshot.pixel_um, limit)
    else:
        scene = image_scene(snapshot, snapshot.newest)
    if not scene.picture[..., 3].all():
        scene = replace(scene, legend=(*scene.legend, Key("masked", None)))
    checks = [*_map_tiles(snapshot), *([_completed_tile(snapshot.completed)] if snapshot.completed else [])]
    return replace(scene, components=_component_tiles(snapshot), checks=tuple(checks))


def _map_tiles(snapshot: Snapshot) -> Iterator[Tile]:
    """Yield a picture of each map that asks for one. A map of every phase shows that of each pixel's dominant one."""
    for named in (named for named in snapshot.maps.values() if named.tile):
        images = named.images()
        if named.axis == "phase" and (lcf := snapshot.lcf):
            leading = np.take_along_axis(named.values, lcf.dominant[None], 0)[0]
            images = iter([("", np.where(lcf.dominant >= 0, leading, 0 * lcf.thickness))])  # NaN where masked
        for layer, image in images:
            title = f"{named.label}: {captions.plain(layer)}" if layer else named.label
            from_zero = named.unit != "eV" and not np.fmin.reduce(image, axis=None) < 0
            tile = _tile(title, image, HEAT, reach=0 if from_zero else None)
            yield replace(tile, unit="eV") if named.unit == "eV" else tile


def preview_scene(status: Status) -> Scene | None:
    """Return the image being taken as the large map, for the time before the first snapshot."""
    if status.preview is None:
        return None
    tile = _tile("", status.preview, limit=MAP_PIXELS)
    return Scene(Field(status.preview.shape, status.pixel_um), "Newest image", tile.picture, detail=tile.detail)


def newest_tile(status: Status) -> Tile | None:
    """Return the image being taken or, failing that, the last one analysed."""
    if status.preview is not None:
        return _tile("Newest image", status.preview)
    if (snapshot := status.snapshot) and len(snapshot.images):
        return _tile(f"Image at {snapshot.energy_ev[snapshot.newest]:.1f} eV", snapshot.images[snapshot.newest])
    return None


def component_keys(snapshot: Snapshot) -> list[Key]:
    """Return the name and colour of each NNMA component that is shown."""
    names = component_names(snapshot.nnma) if snapshot.nnma else []
    return list(map(Key, names, component_colours(snapshot)))


def component_colours(snapshot: Snapshot) -> Sequence[str | None]:
    """Return a colour for each NNMA component that is shown: none beside phases, since those own the colours."""
    count = min(len(snapshot.nnma.names), len(PALETTE)) if snapshot.nnma else 0
    return [None] * count if snapshot.lcf else PALETTE[:count]


def _tile(
    title: str,
    image: Array,
    ramp: tuple[str, ...] = GREYS,
    *,
    reach: float | None = None,
    limit: int = TILE_PIXELS,
    reduced: Array | None = None,
) -> Tile:
    """Scale an image to its own range or, given `reach`, from zero to at least that. A `reduced` copy saves time."""
    small = shrink(image if reduced is None else reduced, limit)
    low, high = bounds(small)
    if reach is not None:
        low, high = 0.0, max(high, reach)
    detail = Detail(image.shape, limit, lambda box: tint(shrink(image[box], limit), ramp, low, high))
    return Tile(title, tint(small, ramp, low, high), ramp, low, high, detail=detail)


def image_scene(snapshot: Snapshot, index: int, prefix: str = "") -> Scene:
    """Return one of a snapshot's images as the large map."""
    image = snapshot.images[index]
    title = f"{prefix}{captions.signal_label(snapshot)} at {snapshot.energy_ev[index]:.1f} eV"
    tile = _tile(title, image, limit=MAP_PIXELS)
    legend = tuple(map(Key, tile.ends, tile.ramp))
    return Scene(
        Field(image.shape, snapshot.pixel_um), title[0].upper() + title[1:], tile.picture, legend, detail=tile.detail
    )


def _phase_scene(lcf: PhaseMaps, pixel_um: tuple[float, float] | None, limit: int) -> Scene:
    keys = phase_keys(lcf)
    colours = [key.colour or OTHER for key in keys.values()]
    whole = {leader: lcf.weight(leader) for leader in keys if leader >= 0}
    # A phase that the library lacks has a colour and a name, which say more than dots.
    is_named = np.array([*(not is_unknown(name) for name in lcf.phases), True])

    def reduce(box: tuple[slice, slice]) -> _Phases:
        thickness, labels = shrink(lcf.thickness[box], limit), thin(lcf.dominant[box], limit)
        weights = {leader: shrink(weight[box], limit) for leader, weight in whole.items()}
        if -1 in keys:
            weights[-1] = thickness - sum(weights.values())
        amounts = [np.where(labels >= 0, weight, 0) for weight in weights.values()]
        return _Phases(thickness, labels, weights, amounts, thin(lcf.unexplained[box], limit) & is_named[labels])

    def paint(part: _Phases) -> Array:
        picture = blend(part.amounts, colours, part.thickness, full=full)
        return stipple(picture, part.unexplained, MAP_PIXELS) if part.unexplained.any() else picture

    small = reduce(np.s_[:, :])
    full = brightest(small.thickness, small.labels >= 0)
    legend = [*keys.values(), *_mixture_key(small.amounts, colours)]
    if (np.isfinite(small.thickness) & (small.labels < 0)).any():
        legend.append(Key("no signal", NO_SIGNAL))
    if small.unexplained.any():
        legend.append(Key("unexplained", None, pattern="dotted"))
    # A trace of a phase is scaled against the specimen, so that its noise does not look like a map.
    reach = 0.25 * bounds(small.thickness)[1]
    phases = [
        _in_nm(
            _tile(key.name, whole[leader], (NO_SIGNAL, colour), reach=reach, reduced=small.weights[leader]), lcf, leader
        )
        for (leader, key), colour in zip(keys.items(), colours, strict=True)
        if leader >= 0
    ]
    field = Field(lcf.dominant.shape, pixel_um)
    title = "Phase map" if (small.labels >= 0).any() else "Phase map: no signal"
    detail = Detail(field.shape, limit, lambda box: paint(reduce(box)))
    return Scene(field, title, paint(small), tuple(legend), lcf.provisional, tuple(phases), detail=detail)


def _in_nm(tile: Tile, lcf: PhaseMaps, leader: int) -> Tile:
    """Return a phase's tile as a thickness, if that is known."""
    if (thickness_nm := lcf.weight_nm(leader)) is None or lcf.nm_per_weight is None:
        return tile
    return replace(_tile(tile.title, thickness_nm, tile.ramp, reach=tile.high * lcf.nm_per_weight[leader]), unit="nm")


def _mixture_key(amounts: Sequence[Floats], colours: Sequence[str]) -> list[Key]:
    """Return the colours between the two phases that mix most, if any do."""
    if len(amounts) < 2:
        return []
    held = np.nan_to_num([thin(amount, 100).ravel() for amount in amounts])
    overlap = np.triu(np.minimum(held[:, None], held).sum(axis=2), 1)
    first, second = np.unravel_index(overlap.argmax(), overlap.shape)
    return [Key("mixed", colours[first], blend=colours[second])] if 2 * overlap.max() > _MIXED * held.sum() else []


def _component_scene(nnma: ComponentMaps, pixel_um: tuple[float, float] | None, limit: int) -> Scene:
    def reduce(box: tuple[slice, slice]) -> list[Floats]:
        return [shrink(image[box], limit) * row.mean() for image, row in zip(nnma.maps, nnma.spectra, strict=True)]

    def paint(amounts: list[Floats]) -> Array:
        # NNMA does not say which pixels are empty, so thin ones fade to black rather than colour the noise.
        return blend(amounts, colours, np.sum(amounts, axis=0), dimmest=0, full=full)

    parts = reduce(np.s_[:, :])
    full = brightest(total := np.sum(parts, axis=0), total > 0)
    colours = [*PALETTE, *[OTHER] * len(parts)][: len(parts)]
    legend = list(map(Key, component_names(nnma), PALETTE))
    if len(nnma.names) > len(PALETTE):
        legend.append(Key(f"{len(nnma.names) - len(PALETTE)} more", OTHER))
    legend += _mixture_key(parts, colours)
    field = Field(nnma.maps.shape[1:], pixel_um)
    detail = Detail(field.shape, limit, lambda box: paint(reduce(box)))
    return Scene(field, "NNMA components", paint(parts), tuple(legend), detail=detail)


def component_names(nnma: ComponentMaps) -> list[str]:
    """Number the components as their spectra are, and keep a name only where it says more."""
    names = (f"NNMA {number}: {captions.plain(name)}" for number, name in enumerate(nnma.names, 1))
    return [re.sub(r"^(NNMA (\d+)): [Cc]omponent \2\b", r"\1", name) for name in names]


def _component_tiles(snapshot: Snapshot) -> tuple[Tile, ...]:
    if not (nnma := snapshot.nnma):
        return ()
    return tuple(
        _tile(key.name, image, (NO_SIGNAL, key.colour) if key.colour else GREYS, reach=0)
        for key, image in zip(component_keys(snapshot), nnma.maps, strict=False)
    )


def completed_mean(completed: CompletedStack) -> Floats:
    """Return the (energy,) mean spectrum of a completed stack."""
    means = np.array([shrink(image, 1).item() for image in completed.maps])
    return np.asarray(means @ completed.spectra)


def _completed_tile(completed: CompletedStack) -> Tile:
    peak = int(np.nan_to_num(completed_mean(completed)).argmax())
    image = np.tensordot(completed.spectra[:, peak], [shrink(image, TILE_PIXELS) for image in completed.maps], 1)
    return _tile(f"Estimate, {completed.energy_ev[peak]:.1f} eV", image)

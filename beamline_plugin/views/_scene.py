"""What the maps of a snapshot look like, whichever toolkit draws them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import numpy as np

from beamline_analysis.data import Array, CompletedStack, ComponentMaps, Floats, PhaseMaps, Snapshot

from ..status import Status
from . import captions
from ._colours import GREYS, HEAT, NO_SIGNAL, OTHER, PALETTE, assign_colours
from ._images import Field, bounds, paint, shrink, stipple, thin, tint

MAP_PIXELS = 700
TILE_PIXELS = 300


@dataclass(frozen=True, eq=False)
class Tile:
    """A small map, whose `ramp` of colours runs from `low` to `high`."""

    title: str
    picture: Array
    ramp: tuple[str, ...]
    low: float
    high: float


@dataclass(frozen=True)
class Key:
    """A line of the legend. Without a colour it shows its `pattern`, and only phases have a share."""

    name: str
    colour: str | None
    share: float | None = None
    pattern: Literal["masked", "dotted"] = "masked"


@dataclass(frozen=True, eq=False)
class Scene:
    """The large map, its legend, and the small maps by subject."""

    field: Field
    title: str
    picture: Array
    legend: tuple[Key, ...] = ()
    provisional: bool = False
    phases: tuple[Tile, ...] = ()
    components: tuple[Tile, ...] = ()
    checks: tuple[Tile, ...] = ()


def compose(snapshot: Snapshot | None) -> Scene | None:
    """Reduce and colour a snapshot's maps, or return None if it has no image yet."""
    if snapshot is None or not len(snapshot.images):
        return None
    if (lcf := snapshot.lcf) and lcf.provisional and lcf.dominant.max() < 0:
        scene = _image_scene(snapshot, "No phases yet: ")  # Below the edge, an image says more than an empty map.
    elif lcf:
        scene = _phase_scene(lcf, snapshot.pixel_um)
    elif snapshot.nnma:
        scene = _component_scene(snapshot.nnma, snapshot.pixel_um)
    else:
        scene = _image_scene(snapshot)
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
            yield _tile(title, image, HEAT, reach=0 if from_zero else None)


def preview_scene(status: Status) -> Scene | None:
    """Return the image being taken as the large map, for the time before the first snapshot."""
    if status.preview is None:
        return None
    picture = _tile("", status.preview, limit=MAP_PIXELS).picture
    return Scene(Field(status.preview.shape, status.pixel_um), "Newest image", picture)


def newest_tile(status: Status) -> Tile | None:
    """Return the image being taken or, failing that, the last one analysed."""
    if status.preview is not None:
        return _tile("Newest image", status.preview)
    if (snapshot := status.snapshot) and len(snapshot.images):
        return _tile(f"Image at {snapshot.energy_ev[snapshot.newest]:.1f} eV", snapshot.images[snapshot.newest])
    return None


def phase_keys(lcf: PhaseMaps) -> dict[str, Key]:
    """Return the legend of the phases that have a colour, largest first, and under "" that of all the others."""
    if not any((shares := lcf.shares()).values()):
        return {}  # A fit to noise names no phase, and uses up no colour.
    amounts = np.nansum(lcf.weights[:, :: 1 + len(lcf.dominant) // 64], axis=(1, 2))
    leaders = sorted(set(lcf.group[lcf.present].tolist()))
    ranks = {lcf.phases[index]: (shares[lcf.phases[index]], amounts[index]) for index in leaders}
    library = tuple(name for name in lcf.phases if not re.fullmatch(r"unknown \d+", name))  # which come and go
    colours = assign_colours(library, sorted(ranks, key=ranks.__getitem__, reverse=True))
    labels = dict(zip(lcf.phases, map(captions.plain, lcf.labels), strict=True))
    keys = {name: Key(labels[name], colour, shares[name]) for name, colour in colours.items()}
    if others := [share for name, share in shares.items() if share and name not in keys]:
        keys[""] = Key(f"{len(others)} more", OTHER, sum(others))
    return keys


def component_colours(snapshot: Snapshot) -> Sequence[str | None]:
    """Return a colour for each NNMA component that is shown: none beside phases, since those own the colours."""
    count = min(len(snapshot.nnma.names), len(PALETTE)) if snapshot.nnma else 0
    return [None] * count if snapshot.lcf else PALETTE[:count]


def _tile(
    title: str, image: Array, ramp: tuple[str, ...] = GREYS, *, reach: float | None = None, limit: int = TILE_PIXELS
) -> Tile:
    """Scale an image to its own range or, given `reach`, from zero to at least that."""
    image = shrink(image, limit)
    low, high = bounds(image)
    if reach is not None:
        low, high = 0.0, max(high, reach)
    return Tile(title, tint(image, ramp, low, high), ramp, low, high)


def _image_scene(snapshot: Snapshot, prefix: str = "") -> Scene:
    image = snapshot.images[snapshot.newest]
    title = f"{prefix}{captions.signal_label(snapshot)} at {snapshot.energy_ev[snapshot.newest]:.1f} eV"
    picture = _tile(title, image, limit=MAP_PIXELS).picture
    return Scene(Field(image.shape, snapshot.pixel_um), title[0].upper() + title[1:], picture)


def _phase_scene(lcf: PhaseMaps, pixel_um: tuple[float, float] | None) -> Scene:
    keys = phase_keys(lcf)
    colours = [keys[name].colour or OTHER if name in keys else OTHER for name in lcf.phases]
    thickness, labels = shrink(lcf.thickness, MAP_PIXELS), thin(lcf.dominant, MAP_PIXELS)
    legend = list(keys.values())
    if (np.isfinite(thickness) & (labels < 0)).any():
        legend.append(Key("no signal", NO_SIGNAL))
    picture = paint(labels, [*colours, NO_SIGNAL], thickness)
    if (unexplained := thin(lcf.unexplained, MAP_PIXELS)).any():
        picture = stipple(picture, unexplained, MAP_PIXELS)
        legend.append(Key("unexplained", None, pattern="dotted"))
    # A trace of a phase is scaled against the specimen, so that its noise does not look like a map.
    reach = 0.25 * bounds(thickness)[1]
    shown = [lcf.phases.index(name) for name in keys if name]
    weights = {
        i: reduce(np.add, (lcf.weights[n] for n in np.flatnonzero(lcf.present & (lcf.group == i)))) for i in shown
    }
    phases = [_tile(keys[lcf.phases[i]].name, weights[i], (NO_SIGNAL, colours[i]), reach=reach) for i in shown]
    field = Field(lcf.dominant.shape, pixel_um)
    title = "Phase map" if (labels >= 0).any() else "Phase map: no signal"
    return Scene(field, title, picture, tuple(legend), lcf.provisional, tuple(phases))


def _component_scene(nnma: ComponentMaps, pixel_um: tuple[float, float] | None) -> Scene:
    parts = np.array(
        [shrink(image, MAP_PIXELS) * row.mean() for image, row in zip(nnma.maps, nnma.spectra, strict=True)]
    )
    thickness = parts.sum(axis=0)
    labels = np.where(thickness > 0, np.minimum(np.nan_to_num(parts).argmax(axis=0), len(PALETTE)), -1)
    legend = [Key(name, colour) for name, colour in zip(_component_names(nnma), PALETTE, strict=False)]
    if len(nnma.names) > len(PALETTE):
        legend.append(Key(f"{len(nnma.names) - len(PALETTE)} more", OTHER))
    # NNMA does not say which pixels are empty, so thin ones fade to black rather than colour the noise.
    picture = paint(labels, [*PALETTE, OTHER, NO_SIGNAL], thickness, dimmest=0)
    return Scene(Field(nnma.maps.shape[1:], pixel_um), "Strongest NNMA component", picture, tuple(legend))


def _component_names(nnma: ComponentMaps) -> list[str]:
    """Number the components as their spectra are, and keep a name only where it says more."""
    names = (f"NNMA {number}: {captions.plain(name)}" for number, name in enumerate(nnma.names, 1))
    return [re.sub(r"^(NNMA (\d+)): [Cc]omponent \2\b", r"\1", name) for name in names]


def _component_tiles(snapshot: Snapshot) -> tuple[Tile, ...]:
    if not (nnma := snapshot.nnma):
        return ()
    return tuple(
        _tile(name, image, (NO_SIGNAL, colour) if colour else GREYS, reach=0)
        for name, image, colour in zip(_component_names(nnma), nnma.maps, component_colours(snapshot), strict=False)
    )


def completed_mean(completed: CompletedStack) -> Floats:
    """Return the (energy,) mean spectrum of a completed stack."""
    means = np.array([shrink(image, 1).item() for image in completed.maps])
    return np.asarray(means @ completed.spectra)


def _completed_tile(completed: CompletedStack) -> Tile:
    peak = int(np.nan_to_num(completed_mean(completed)).argmax())
    image = np.tensordot(completed.spectra[:, peak], [shrink(image, TILE_PIXELS) for image in completed.maps], 1)
    return _tile(f"Estimate, {completed.energy_ev[peak]:.1f} eV", image)

"""The panels that a result offers, and the words that ask for them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from beamline_analysis.data import Array, Floats, InputError, Map, PhaseMaps, Snapshot

from ...status import Status
from .. import captions
from .._charts import Chart, component_chart, mean_chart, reference_chart
from .._colours import GREYS, HEAT, NO_SIGNAL, VIRIDIS
from .._fits import fit_charts
from .._images import bounds, overlay, shrink, tint
from .._legend import Key, every_key
from .._scene import component_names, compose
from ..names import brief

_MOST_PIXELS = 2100  # along a side: 600 to the inch across a journal's column
_COMPOSITES = {"rgb": ("#FF0000", "#00FF00", "#0000FF"), "cmy": ("#00FFFF", "#FF00FF", "#FFFF00")}


class Bar(NamedTuple):
    """A colour bar: its `ramp` runs from `low` to `high`."""

    label: str
    ramp: tuple[str, ...]
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Picture:
    """A map, with the colour bars or the legend that explain it."""

    title: str
    picture: Array
    bars: Sequence[Bar] = ()
    legend: Sequence[Key] = ()


@dataclass(frozen=True, eq=False)
class Shares:
    """A bar for each phase's share of the material."""

    title: str
    keys: Sequence[Key]


Panel = Picture | Chart | Shares


class _Layer(NamedTuple):
    """A phase or a component. Its `label` is what a user can choose it by."""

    name: str
    label: str
    ramp: tuple[str, ...]
    image: Floats


class Panels:
    """Makes the panels of one snapshot from words such as "phases", "fraction:hematite" or "rgb:1,3,2"."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, lcf = snapshot, snapshot.lcf
        self._keys = every_key(lcf) if lcf else {}
        self._unsure = " (provisional)" if lcf and lcf.provisional else ""
        # Kinds that take a choice after a colon, and those that do not.
        self._chosen: dict[str, Callable[[str], Sequence[Panel]]] = {"image": self._image}
        self._whole: dict[str, Callable[[], Panel | None]] = {"mean": partial(mean_chart, snapshot)}
        for place, named in snapshot.maps.items():
            if len(named.values) and place not in ("lcf/weights", "lcf/dominant") and not place.endswith("/maps"):
                self._chosen[place.rpartition("/")[2]] = partial(self._named, named)
        if lcf and self._keys:
            self._chosen |= {"weight": self._weights, "fraction": partial(self._fractions, lcf)}
            self._whole["composition"] = lambda: Shares(f"Composition{self._unsure}", list(self._keys.values()))
        if snapshot.nnma:
            self._chosen["component"] = lambda choice: self._amounts(self._components, choice, "NNMA weight")
            self._whole["nnma"] = partial(component_chart, snapshot)
        if snapshot.library:
            self._whole["references"] = partial(reference_chart, Status(snapshot=snapshot))
        if self._keys or snapshot.nnma:
            self._chosen |= {kind: partial(self._composite, colours) for kind, colours in _COMPOSITES.items()}
            self._whole |= {kind: partial(self._fit, kind) for kind in ("fit", "spectra")}
            self._whole["phases"] = self._blended

    def kinds(self) -> list[str]:
        """Return every kind of panel that this result has."""
        return sorted([*self._chosen, *(kind for kind, make in self._whole.items() if make())])

    def usual(self) -> list[str]:
        """Return the panels of a figure for which none were chosen."""
        if self._keys:
            return ["phases", "weight", "fit"]
        if len(self._snapshot.energy_ev) == 2 and "maps/difference" in self._snapshot.maps:
            return ["difference", "ratio"]
        return ["phases", "component", "nnma"] if self._snapshot.nnma else ["image", "mean"]

    def make(self, word: str) -> Sequence[Panel]:
        """Return the panels that a word asks for."""
        kind, _, choice = (part.strip() for part in word.partition(":"))
        if make := self._chosen.get(kind.lower()):
            return make(choice)
        if (whole := self._whole.get(kind.lower())) is None or (panel := whole()) is None:
            raise InputError(f"this result has no panel {kind!r}; choose from {', '.join(self.kinds())}")
        if choice:
            raise InputError(f"the panel {kind!r} takes no choice; leave out {f':{choice}'!r}")
        return [panel]

    @cached_property
    def _phases(self) -> list[_Layer]:
        lcf = self._snapshot.lcf
        return [
            _Layer(key.name, key.label, (NO_SIGNAL, key.colour or GREYS[1]), shrink(lcf.weight(leader), _MOST_PIXELS))
            for leader, key in self._keys.items()
            if lcf
        ]

    @cached_property
    def _components(self) -> list[_Layer]:
        if (nnma := self._snapshot.nnma) is None:
            return []
        named = zip(component_names(nnma), nnma.maps, strict=True)
        return [_Layer(name, name, GREYS, shrink(image, _MOST_PIXELS)) for name, image in named]

    @cached_property
    def _fits(self) -> dict[str, Chart]:
        return fit_charts(self._snapshot)

    def _fit(self, kind: str) -> Chart | None:
        return self._fits.get(kind)

    def _blended(self) -> Picture | None:
        scene = compose(self._snapshot if self._keys else replace(self._snapshot, lcf=None), _MOST_PIXELS)
        return Picture(scene.title + self._unsure, scene.picture, legend=scene.legend) if scene else None

    def _weights(self, choice: str) -> list[Picture]:
        lcf = self._snapshot.lcf
        in_nm = [image for leader in self._keys if lcf and (image := lcf.weight_nm(leader)) is not None]
        if len(in_nm) < len(self._keys):
            return self._amounts(self._phases, choice, self._unit(self._snapshot.maps["lcf/weights"]))
        layers = [one._replace(image=shrink(nm, _MOST_PIXELS)) for one, nm in zip(self._phases, in_nm, strict=True)]
        return self._amounts(layers, choice, "thickness (nm)")

    def _amounts(self, layers: Sequence[_Layer], choice: str, unit: str) -> list[Picture]:
        return [_picture(layer.name, layer.image, _from_zero(unit, layer)) for layer in _choose(layers, choice)]

    def _fractions(self, lcf: PhaseMaps, choice: str) -> list[Picture]:
        thickness = shrink(np.where(lcf.dominant >= 0, lcf.thickness, np.nan), _MOST_PIXELS)
        thickness[thickness <= 0] = np.nan
        bar = Bar("fraction of the material", VIRIDIS, 0, 1)
        return [_picture(layer.name, layer.image / thickness, bar) for layer in _choose(self._phases, choice)]

    def _composite(self, colours: Sequence[str], choice: str) -> list[Picture]:
        """Give each of up to three layers one colour's light, on a scale of its own."""
        layers = self._phases or self._components
        words = [word.strip() for word in choice.split(",")] if choice else []
        if len(words) > len(colours):
            raise InputError(f"a composite has three colours, but {choice!r} names {len(words)}; give up to three")
        chosen = [_choose(layers, word)[0] if word else None for word in words] or layers
        used = [layer._replace(ramp=(NO_SIGNAL, hue)) for layer, hue in zip(chosen, colours, strict=False) if layer]
        if not used:
            raise InputError(f"the composite {choice!r} names nothing; give up to three names or numbers")
        bars = [_from_zero(layer.name, layer) for layer in used]
        pictures = [tint(layer.image, *bar[1:]) for layer, bar in zip(used, bars, strict=True)]
        return [Picture(f"Composite{self._unsure}", overlay(pictures), bars)]

    def _image(self, choice: str) -> list[Picture]:
        snapshot, energy_ev = self._snapshot, self._snapshot.energy_ev
        frame = int(np.nan_to_num(snapshot.mean_spectrum).argmax())
        if choice:
            try:
                wanted_ev = float(choice.lower().removesuffix("ev"))
            except ValueError:
                wanted_ev = math.nan
            if not energy_ev[0] - 1 <= wanted_ev <= energy_ev[-1] + 1:
                raise InputError(
                    f"no image is at {choice!r}; give an energy from {energy_ev[0]:g} to {energy_ev[-1]:g} eV"
                )
            frame = int(np.abs(energy_ev - wanted_ev).argmin())
        image = shrink(snapshot.images[frame], _MOST_PIXELS)
        return [
            _picture(f"{energy_ev[frame]:.1f} eV", image, Bar(captions.signal_label(snapshot), GREYS, *bounds(image)))
        ]

    def _named(self, named: Map, choice: str) -> list[Picture]:
        images = list(named.images())
        if named.axis == "phase":  # In the order of the other panels, so that a number means the same phase.
            images = [(key.label, named.values[leader]) for leader, key in self._keys.items()]
        layers = [_Layer(brief(name), name or named.label, HEAT, image) for name, image in images]
        pictures = []
        for layer in _choose(layers, choice):
            image, label = shrink(layer.image, _MOST_PIXELS), self._unit(named) or named.label
            if named.axis == "phase":  # whose name needs the whole title
                title, label = layer.name, named.label.lower()
            else:
                title = f"{named.label}: {layer.name}" if layer.name else named.label
            pictures.append(_picture(title, image, Bar(label, HEAT, *bounds(image))))
        return pictures

    def _unit(self, named: Map) -> str:
        known = {"signal": captions.signal_label(self._snapshot), "reference": "weight"}
        return known.get(named.unit, named.unit)


def _picture(title: str, image: Floats, bar: Bar) -> Picture:
    return Picture(title, tint(image, bar.ramp, bar.low, bar.high), [bar])


def _from_zero(label: str, layer: _Layer) -> Bar:
    return Bar(label, layer.ramp, 0.0, bounds(layer.image)[1])


def _choose(layers: Sequence[_Layer], choice: str) -> Sequence[_Layer]:
    """Return all the layers, or the one with this name, this number from 1, or this part of a name."""
    return [layers[find([layer.label for layer in layers], choice)]] if choice else layers


def find(labels: Sequence[str], choice: str) -> int:
    """Return the index of the label that is `choice`, has it as a member, has that number from 1, or holds it."""
    wanted, folded = choice.casefold(), [label.casefold() for label in labels]
    for matches in (
        [label == choice for label in labels],
        [wanted in (label, *label.split(" or ")) for label in folded],
        [wanted == str(number) for number in range(1, len(labels) + 1)],
        [wanted in label and not wanted.isdigit() for label in folded],
    ):
        if sum(matches) == 1:
            return matches.index(True)
    listed = "; ".join(f"{number} {captions.plain(label)}" for number, label in enumerate(labels, 1))
    fault = "matches more than one" if any(matches) else "matches none"
    raise InputError(f"{choice!r} {fault} of those in the result; give a name or a number from: {listed}")

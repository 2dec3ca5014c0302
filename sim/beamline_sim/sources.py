"""What the detectors see: a simulated specimen with counting noise, or a measured stack as it is."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from beamline_analysis.data import Array, Floats, InputError, Stack

from ._faults import Faults
from ._specimen import Specimen

SIGNAL, I0 = "image", "i0"

_MONITOR_COUNTS = 2e6  # in fluorescence, where the monitor's noise should not matter
_SCATTER = 0.02  # the fluorescence background, as a share of a unit weight's counts
_HOT = 50.0  # a hot pixel's reading, likewise
_DARK_COUNTS = 100
_OUTGOING = 0.4  # the attenuation of the fluorescence on its way out, in edge steps
_FWHM_SIGMAS = 2.3548
_REPLAY_TOLERANCE_EV = 0.01


@dataclass(frozen=True)
class View:
    """Which pixels are measured, and in what state the beamline is.

    Attributes
    ----------
    energy_ev : float
        As the monochromator reads.
    rows, columns : (y,), (x,) arrays
        In pixels of the field.
    shift_px : (2,) array
        Where the specimen is, relative to where it began.
    beam : (y,) array
        The incident beam during each row, as a share of the full beam.
    gain : (y,) array, optional
        The detector's gain during each row, which the monitor does not share.
    """

    energy_ev: float
    rows: Floats
    columns: Floats
    shift_px: Floats
    beam: Floats
    gain: Floats = field(default_factory=lambda: np.ones(1))


class Source(Protocol):
    """Gives images by key: SIGNAL, perhaps I0, and each channel's name."""

    energy_ev: Floats
    hints: dict[str, Any]

    def measure(self, view: View) -> dict[str, Array]:
        """Return (y, x) images."""


def _hints(shape: tuple[int, ...], has_i0: bool, channels: Any, **others: Any) -> dict[str, Any]:
    keys = {
        name: f"channel_{index}" if not name.isidentifier() else f"channel_{name}"
        for index, name in enumerate(channels)
    }
    return {"image_key": SIGNAL, "i0_key": I0 if has_i0 else None, "channel_keys": keys, "shape": shape, **others}


class Simulated:
    """Poisson counts from a specimen."""

    def __init__(self, specimen: Specimen, faults: Faults, seed: int) -> None:
        self._specimen, self._faults = specimen, faults
        self._random = np.random.default_rng(seed)
        self._library = specimen.library.pick(list(specimen.maps))
        self._maps = np.array([*specimen.maps.values(), *specimen.channels.values()])
        self._defects = self._random.random(specimen.shape)
        self.energy_ev = np.array(self._library.energy_ev if specimen.energy_ev is None else specimen.energy_ev, float)
        self.hints = _hints(
            specimen.shape,
            specimen.monitor,
            specimen.channels,
            signal=specimen.signal,
            pixel_um=(specimen.pixel_um, specimen.pixel_um),
            dwell_s=specimen.dwell_s,
        )

    def measure(self, view: View) -> dict[str, Array]:
        """Return the signal, the monitor and the channels of a scanning microscope."""
        specimen = self._specimen
        absorbance, thickness, channels = self._look(view)
        flux = np.broadcast_to(self._flux(view), absorbance.shape)
        if specimen.signal == "fluorescence":
            signal, monitor = self._emitted(absorbance, thickness) + _SCATTER, _MONITOR_COUNTS
        else:
            signal, monitor = self._transmitted(absorbance), specimen.counts
        arriving = specimen.counts * signal * flux * view.gain[:, None]
        expected: dict[str, Floats] = {SIGNAL: arriving / (1 + arriving / specimen.dwell_s * self._faults.dead_time_s)}
        if specimen.monitor:
            expected[I0] = flux * monitor
        expected.update(zip(self.hints["channel_keys"].values(), flux * view.gain[:, None] * channels, strict=True))
        images = {key: np.asarray(self._random.poisson(mean), np.float32) for key, mean in expected.items()}
        self._spoil(images[SIGNAL], view, _HOT * specimen.counts)
        return images

    def photograph(self, view: View) -> Array:
        """Return a full-field camera's image, with uneven light and a dark level."""
        n_rows, n_columns = self._specimen.shape
        light = np.exp(-((view.rows[:, None] / n_rows - 0.45) ** 2) - (view.columns / n_columns - 0.55) ** 2)
        light *= self._flux(view) * view.gain[:, None]
        expected = 10 * self._specimen.counts * light * self._transmitted(self._look(view)[0])
        top = np.iinfo(np.uint16).max
        image = np.minimum(self._random.poisson(expected + _DARK_COUNTS), top).astype(np.uint16)
        self._spoil(image, view, top)
        return image

    def _flux(self, view: View) -> Floats:
        # The optics pass a fifth less at the top of the scan than at the bottom.
        low, high = self._library.energy_ev[[0, -1]]
        return np.asarray(view.beam[:, None] * np.interp(view.energy_ev, (low, high), (1.1, 0.9)))

    def _emitted(self, absorbance: Floats, thickness: Floats) -> Floats:
        """Return the fluorescence of a slab, whose depths get less of the beam and send less of their light out."""
        from scipy.special import exprel

        lengths = self._faults.self_absorption * (absorbance + _OUTGOING * thickness) / (1 + _OUTGOING)
        return np.asarray(absorbance * exprel(-lengths))

    def _transmitted(self, absorbance: Floats) -> Floats:
        return self._faults.stray_light + (1 - self._faults.stray_light) * np.exp(-absorbance)

    def _look(self, view: View) -> tuple[Floats, Floats, Floats]:
        """Return the absorbance, the summed weights and the channels' maps. Past the maps' edges there is nothing."""
        maps = _interpolate(self._maps, view.rows - view.shift_px[0], axis=1)
        maps = _interpolate(maps, view.columns - view.shift_px[1], axis=2)
        true_ev = view.energy_ev - self._faults.energy_offset_ev
        sigmas = np.linspace(-4, 4, 161) if self._faults.resolution_ev else np.zeros(1)
        band_ev, shares = true_ev + sigmas * self._faults.resolution_ev / _FWHM_SIGMAS, np.exp(-(sigmas**2) / 2)
        spectrum = [
            np.interp(band_ev, self._library.energy_ev, row) @ shares / shares.sum() for row in self._library.spectra
        ]
        weights, channels = np.split(maps, [len(spectrum)])
        return np.tensordot(spectrum, weights, 1).clip(0), weights.sum(axis=0), channels

    def _spoil(self, image: Array, view: View, hot: float) -> None:
        defects = self._defects[_nearest(view, self._specimen.shape)]
        image[defects < self._faults.dead_pixels] = 0
        image[defects > 1 - self._faults.hot_pixels] = hot


class Replayed:
    """The pixels of a measured stack, with no noise added."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self.energy_ev = np.unique(stack.energy_ev)
        self._camera = {key: images for key in ("flat", "dark") if (images := getattr(stack, key)) is not None}
        self.hints = _hints(
            tuple(stack.data.shape[1:]),
            stack.i0 is not None,
            stack.channels,
            signal=stack.signal,
            pixel_um=stack.pixel_um,
            dwell_s=stack.dwell_s,
            **{f"{key}_key": key for key in self._camera},
        )

    def index(self, energy_ev: float) -> int:
        """Return the stack's first frame at an energy, or raise InputError."""
        index = int(np.argmin(np.abs(self._stack.energy_ev - energy_ev)))
        if abs((nearest := self._stack.energy_ev[index]) - energy_ev) > _REPLAY_TOLERANCE_EV:
            raise InputError(f"the stack has no frame at {energy_ev:g} eV, and its nearest is {nearest:g} eV")
        return index

    def measure(self, view: View) -> dict[str, Array]:
        """Return the pixels asked for, with those of the stack's flat and dark images."""
        stack, index = self._stack, self.index(view.energy_ev)
        pixels = _nearest(view, self.hints["shape"])
        images = {SIGNAL: np.asarray(stack.data[index])[pixels]}
        if stack.i0 is not None:
            images[I0] = np.broadcast_to(np.asarray(stack.i0[index], dtype=float), self.hints["shape"])[pixels]
        channels = {self.hints["channel_keys"][name]: channel for name, channel in stack.channels.items()}
        for key, others in (channels | self._camera).items():
            images[key] = np.asarray(others if others.ndim == 2 else others[index])[pixels]
        return images


def _nearest(view: View, shape: tuple[int, int]) -> tuple[Array, ...]:
    rows, columns = (
        np.rint(at).astype(int).clip(0, n - 1) for at, n in zip((view.rows, view.columns), shape, strict=True)
    )
    return np.ix_(rows, columns)


def _interpolate(maps: Floats, at: Floats, axis: int) -> Floats:
    """Sample (map, y, x) linearly along one axis, with zeros outside."""
    below = np.floor(at).astype(int)
    result = np.zeros(())
    for index, share in ((below, 1 - (at - below)), (below + 1, at - below)):
        weight = share * ((index >= 0) & (index < maps.shape[axis]))
        result = result + maps.take(index, axis, mode="clip") * (weight[:, None] if axis == 1 else weight)
    return result

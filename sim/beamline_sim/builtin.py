"""The built-in specimens, drawn by code from a fixed seed."""

from collections.abc import Callable

import numpy as np

from beamline_analysis.data import Floats

from ._specimen import Specimen
from ._spectra import carbon_library, iron_library


class _Canvas:
    def __init__(self, shape: tuple[int, int], seed: int) -> None:
        self.shape = shape
        self.random = np.random.default_rng(seed)
        self._y, self._x = np.indices(shape)

    def texture(self, size: float) -> Floats:
        """Return smooth noise of unit spread, whose features are about `size` pixels wide."""
        frequency = np.hypot(np.fft.fftfreq(self.shape[0])[:, None], np.fft.rfftfreq(self.shape[1]))
        spectrum = np.fft.rfft2(self.random.normal(size=self.shape)) * np.exp(-((np.pi * size * frequency) ** 2))
        noise = np.fft.irfft2(spectrum, self.shape)
        return np.asarray(noise / noise.std())

    def radius(self, y: float, x: float, size: float, stretch: float = 1, turn: float = 0, facets: int = 0) -> Floats:
        """Return each pixel's distance from a particle's centre, as a share of the way to its outline."""
        place = (self._x - x + 1j * (self._y - y)) * np.exp(-1j * np.radians(turn))
        place = (place.real / stretch + 1j * place.imag) / size
        if facets:
            normals = 2 * np.pi * (np.arange(facets) + self.random.uniform(-0.12, 0.12, facets)) / facets
            depths = [np.clip((place * np.exp(-1j * normal)).real, 0, None) for normal in normals]
            return np.asarray(np.sum(np.power(depths, 14), axis=0) ** (1 / 14))
        lobes = sum(
            self.random.uniform(0, 0.2 / n) * np.cos(n * np.angle(place) + self.random.uniform(0, 7))
            for n in range(2, 7)
        )
        return np.asarray(np.abs(place) / (1 + lobes))


def _dome(radius: Floats, flatness: float = 2) -> Floats:
    """Return the thickness of a particle: a sphere's at a flatness of 2, and a plate's as it grows."""
    return np.asarray(np.sqrt(1 - np.minimum(radius, 1) ** flatness))


def _ramp(value: Floats, width: float) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(value / width))


def iron() -> Specimen:
    """Return `fe`: part-charged LiFePO4 plates, and pyrite crystals that weather to hematite, at the Fe K edge."""
    canvas = _Canvas((132, 176), seed=4)
    lithiated, charged, pyrite, hematite = maps = np.zeros((4, *canvas.shape))
    size: float
    # Plates lose their lithium from the outside in: y, x, size, stretch, turn, thickness, size of the core.
    plates = [
        (40, 44, 20, 1.6, -24, 1.25, 0.76),
        (96, 118, 17, 1.9, 18, 1.05, 0.6),
        (19, 103, 9, 1.8, 12, 0.8, 1.3),
        (113, 62, 9, 1.7, -38, 0.85, 0.2),
        (66, 159, 8, 1.7, 76, 0.8, 0.75),
    ]
    for y, x, size, stretch, turn, thickness, core in plates:
        radius = canvas.radius(y, x, size, stretch, turn, facets=6)
        body = thickness * _dome(radius, 4) * (1 + 0.09 * canvas.texture(5))
        share = _ramp(core - radius + 0.11 * canvas.texture(7), 0.09)
        lithiated += body * share
        charged += body * (1 - share)
    for y, x, size, turn, thickness, core in [
        (88, 27, 17, 22, 1.4, 0.8),
        (32, 146, 15, -14, 1.25, 0.72),
        (57, 108, 9, 40, 1.0, 1.4),
    ]:
        radius = canvas.radius(y, x, size, 1.1, turn, facets=4 if size != 15 else 5)
        body = thickness * _dome(radius, 3) * (1 + 0.07 * canvas.texture(4))
        share = _ramp(core - radius + 0.08 * canvas.texture(5), 0.07)
        pyrite += body * share
        hematite += body * (1 - share)
    for y, x, size in [(78, 68, 8), (70, 79, 6), (84, 60, 4.5), (117, 163, 7), (109, 168, 4)]:
        hematite += 0.8 * _dome(canvas.radius(y, x, size)) * (1 + 0.13 * canvas.texture(3))
    for index in range(60):
        y, x = canvas.random.uniform(5, np.array(canvas.shape) - 5)
        size = canvas.random.uniform(1.6, 3.6)
        if not maps.sum(axis=0)[canvas.radius(y, x, size + 3) < 1].any():
            maps[index % 4] += (0.45 + 0.12 * size) * _dome(canvas.radius(y, x, size, 1.25, 47 * index))
    return Specimen(
        iron_library(),
        {"LiFePO4": lithiated, "FePO4": charged, "pyrite": pyrite, "hematite": hematite},
        energy_ev=np.r_[7090:7110:4, 7110:7150:1, 7150:7168:1.5, 7168:7201:2].astype(float),
        pixel_um=0.05,
        dwell_s=0.04,
        channels={"P": 60 * (lithiated + charged), "S": 150 * pyrite},
        name="fe",
    )


def carbon() -> Specimen:
    """Return `carbon`: cells with lipid droplets in a film of polysaccharide, beside beads, at the C K edge."""
    canvas = _Canvas((90, 120), seed=2)
    film = 0.3 * _dome(canvas.radius(47, 50, 29, 1.35, 15), 4) * (1 + 0.15 * canvas.texture(8))
    protein, lipid, beads = np.zeros((3, *canvas.shape))
    for y, x, turn in [(33, 36, 25), (57, 44, -15), (44, 68, 70)]:
        cell = _dome(canvas.radius(y, x, 7, 2.1, turn))
        along = 6 * np.exp(1j * np.radians(turn))
        droplet = _dome(canvas.radius(y + along.imag, x + along.real, 3.6))
        protein += 0.55 * cell * (1 - 0.85 * droplet)
        lipid += 0.55 * droplet
        film *= 1 - 0.8 * cell
    for y, x, size in [(18, 98, 6), (29, 106, 4), (73, 101, 5)]:
        beads += 0.075 * size * _dome(np.hypot(*(np.indices(canvas.shape) - np.array([y, x])[:, None, None])) / size)
    return Specimen(
        carbon_library(),
        {"protein": protein, "lipid": lipid, "polysaccharide": film, "polystyrene": beads},
        signal="transmission",
        counts=2000.0,
        energy_ev=np.r_[280:284:0.5, 284:292:0.1, 292:304:0.5, 304:321:2].round(2),
        pixel_um=0.04,
        dwell_s=0.002,
        monitor=False,
        name="carbon",
    )


BUILT_IN: dict[str, Callable[[], Specimen]] = {"fe": iron, "carbon": carbon}

"""Simulated frames of any size."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from beamline_analysis import Frame, Library, select_energies
from beamline_analysis.data.frames import FrameKey
from beamline_sim import SimBeamline

_DRIFT_PX = np.array([3.0, -5.0])


def simulated_frames(side: int, n_frames: int) -> tuple[Library, Iterator[Frame]]:
    """Return the `fe` specimen's library, and Poisson counts of it stretched to `side` pixels and drifting."""
    specimen = SimBeamline("fe").specimen
    assert specimen is not None
    library = specimen.library.pick(list(specimen.maps))
    zoom = side / np.array(specimen.shape)
    maps = np.array([ndimage.zoom(image, zoom, order=1) for image in specimen.maps.values()], np.float32)
    energies = select_energies(specimen.library, 16).energy_ev
    if n_frames != len(energies):
        energies = np.linspace(energies[0], energies[-1], n_frames)

    def frames() -> Iterator[Frame]:
        rng = np.random.default_rng(0)
        for number, energy_ev in enumerate(energies.tolist()):
            image = np.tensordot(library.sample(energy_ev)[:, 0].clip(0).astype(np.float32), maps, 1)
            image = ndimage.shift(image, _DRIFT_PX * number / n_frames, order=1, mode="nearest")
            counts = rng.poisson(specimen.counts * (image + 0.02)).astype(np.float32)
            yield Frame(FrameKey("simulated", "primary", number), energy_ev, energy_ev, counts, "fluorescence")

    return specimen.library, frames()

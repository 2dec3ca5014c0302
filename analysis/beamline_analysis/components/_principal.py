"""Principal component analysis, and the knee of its eigenvalues."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..data import Floats
from ..noise import frame_noise
from ._pixels import check_count, flatten

# Eigenvalues below this share of the first are rounding error, even in float32 data.
_FLOOR = 1e-13
# With no more energies than this, the chord is so steep that it passes under weak components.
_SHORT_SCAN = 32
_PIXELS_TO_TELL_NOISE = 10  # for each energy
_ABOVE_NOISE = 2.0
_SMOOTH = 0.5  # the correlation between neighbouring energies at which signal and jitter are equal


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """A stack's orthonormal spectra, strongest first.

    Attributes
    ----------
    eigenvalues : (energy,) array
        Of ``D D'``, falling.
    knee : int
        How many of them stand above the noise.
    spectra : (component, energy) array
    maps : (component, ...) array
    """

    eigenvalues: Floats
    knee: int
    spectra: Floats
    maps: Floats


def pca(data: ArrayLike, components: int | None = None) -> PrincipalComponents:
    """Find the principal components of a stack. The mean is not removed, so the first is close to the mean spectrum.

    Parameters
    ----------
    data : (energy, ...) array
        A NaN is replaced by the mean spectrum scaled to its pixel. A pixel with no finite value has NaN in the maps.
    components : int, optional
        How many spectra and maps to return. The default is the knee.
    """
    if components is not None:
        check_count(components, "components")
    pixels = flatten(data)
    values = pixels.filled()
    eigenvalues, spectra = eigenspectra(values)
    knee = find_knee(values, eigenvalues)
    spectra = spectra[: components or knee]
    return PrincipalComponents(eigenvalues, knee, pixels.as_spectra(spectra), pixels.as_images(spectra @ values))


def eigenspectra(values: Floats) -> tuple[Floats, Floats]:
    """Return the falling eigenvalues of (energy, pixel) `values`, and their spectra, each with a positive sum."""
    eigenvalues, vectors = np.linalg.eigh(values @ values.T)
    vectors *= np.where(vectors.sum(axis=0) < 0, -1, 1)
    n_nonzero = min(values.shape)
    return np.maximum(eigenvalues[::-1][:n_nonzero], 0), vectors.T[::-1][:n_nonzero]


def find_knee(values: Floats, eigenvalues: Floats) -> int:
    """Count the `eigenvalues` of `values` before the one that lies furthest below their chord, on a logarithmic scale.

    In a short scan, also count those after it that stand clear of the noise. In a long one, leave out the last ones
    if they are no spectra.
    """
    if not eigenvalues[0] > 0:
        return 1
    # The last is repeated, so that it too can be the knee.
    curve = np.log(np.maximum(np.append(eigenvalues, eigenvalues[-1]) / eigenvalues[0], _FLOOR))
    knee = max(1, int(np.argmax(np.linspace(curve[0], curve[-1], curve.size) - curve)))
    if len(values) > _SHORT_SCAN:
        return _count_spectra(eigenspectra(values)[1][:knee])
    return max(knee, _count_above_noise(values)) if len(values) <= values.shape[1] / _PIXELS_TO_TELL_NOISE else knee


def _count_spectra(vectors: Floats) -> int:
    """Count (component, energy) unit vectors up to the last that is smooth from one energy to the next.

    Jitter of the stage or the beam is far above the counting noise, but it is new in each frame. That tells it from
    chemistry only if the energies are close enough for the leading components to be smooth.
    """
    smooth = np.sum(vectors[:, 1:] * vectors[:, :-1], axis=1) > _SMOOTH
    return int(np.flatnonzero(smooth)[-1]) + 1 if smooth[:2].all() else len(vectors)


def _count_above_noise(values: Floats) -> int:
    """Count the large eigenvalues once each energy is divided by its noise, which is far lower before an edge."""
    gram = values @ values.T
    weights = frame_noise(gram) ** -0.5
    largest_of_noise = (1 + np.sqrt(len(values) / values.shape[1])) ** 2  # by Marchenko and Pastur
    return int((np.linalg.eigvalsh(gram * np.outer(weights, weights)) > _ABOVE_NOISE * largest_of_noise).sum())

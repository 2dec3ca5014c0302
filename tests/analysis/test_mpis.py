import sys

import numpy as np
import pytest

from beamline_analysis import InputError, select_energies
from beamline_analysis.lcf.mpis import fit_mpis, require_umap
from support.edges import edge_library
from support.twins import iron_twin, sixteen_ev

# One process compiles UMAP for them all.
pytestmark = [pytest.mark.xdist_group("umap"), pytest.mark.slow]


def stripes(edge_ev=7120, width_ev=1, white_line=0.6, shape=(20, 40)):
    """Return energies, references, and the weights of three stripes beside an empty one."""
    library = edge_library(edge_ev, width_ev, white_line=white_line)
    energy_ev = select_energies(library).energy_ev
    weights = np.zeros((4, *shape))
    for phase in range(3):
        weights[phase, :, phase * shape[1] // 4 : (phase + 1) * shape[1] // 4] = np.linspace(1, 2, shape[0])[:, None]
    return energy_ev, library.sample(energy_ev), weights


@pytest.fixture
def sixteen():
    """The simulated twin at 16 energies: the arguments of a fit, the names and the twin."""
    twin = iron_twin()
    stack = twin.at(sixteen_ev(twin))
    return (stack.energy_ev, twin.library.sample(stack.energy_ev), stack.data), np.array(twin.library.names), twin


def test_sixteen_energies_mislabel_at_most_five_percent_of_the_twin(sixteen):
    arguments, names, twin = sixteen
    result = fit_mpis(*arguments)
    score = twin.score_labels(np.where(result.labels < 0, "none", names[result.weights.argmax(axis=0)]))
    assert score.wrong_percent <= 5
    assert score.grains_found >= 10
    assert result.embedding.shape == (4000, 2)


def test_xrf_and_position_keep_hematite_and_steel_apart_at_ten_percent_noise(sixteen):
    (energy_ev, references, counts), names, twin = sixteen
    noisy = np.random.default_rng(0).normal(counts, 0.1 * counts)
    elements = {"Cr": "iron metal", "P": "LiFePO4", "S": "pyrite"}
    xrf = {name: np.random.default_rng(1).poisson(0.2 * twin.maps[phase] + 1) for name, phase in elements.items()}

    def found(**extra):
        labels = names[fit_mpis(energy_ev, references, noisy, **extra).weights.argmax(axis=0)]
        pair = ("iron metal", "hematite")
        return np.array([[np.mean(labels[twin.particle & (twin.phase == a)] == b) for b in pair] for a in pair])

    helped = found(channels=xrf, position=0.5)
    assert helped[0, 1] + helped[1, 0] < 0.05
    assert helped[0, 0] > max(0.9, found()[0, 0])


@pytest.mark.parametrize("edge", [(7120, 1, 0.6), (708, 0.25, 12)])
def test_thickness_is_recovered_around_masked_frames_and_repeats_for_a_seed(edge):
    energy_ev, references, truth = stripes(*edge)
    rng = np.random.default_rng(0)
    data = np.tensordot(references.T, truth, 1) + rng.normal(0.3, 0.03, (16, 20, 40))
    data[rng.random(data.shape) < 0.01] = data[0, :2] = data[:, 5, 7] = np.nan
    truth[:, 5, 7] = np.nan
    channels = {"blank": np.zeros((20, 40)), "unread": np.full((20, 40), np.nan)}
    result, again = (fit_mpis(energy_ev, references, data, channels=channels, seed=3) for _ in range(2))
    np.testing.assert_allclose(result.weights, truth, atol=0.2)
    assert (result.labels[:, 30:] == -1).mean() > 0.9
    np.testing.assert_array_equal(result.weights, again.weights)


@pytest.mark.parametrize(("shape", "scale"), [((3, 8), 1), ((20, 40), 1), ((20, 40), 0)])
def test_tiny_noise_free_and_empty_images_are_fitted(shape, scale):
    energy_ev, references, truth = stripes(shape=shape)
    result = fit_mpis(energy_ev, references, np.tensordot(references.T, scale * truth, 1))
    np.testing.assert_allclose(result.weights, scale * truth, atol=0.01)


def test_a_channel_of_another_shape_is_refused():
    energy_ev, references, _ = stripes()
    with pytest.raises(InputError, match=r"'Cr' has shape \(5, 4\)"):
        fit_mpis(energy_ev, references, np.ones((16, 4, 5)), channels={"Cr": np.ones((5, 4))})


def test_a_missing_umap_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(InputError, match="beamline-plugin with its `mpis` extra"):
        require_umap()

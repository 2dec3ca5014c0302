import numpy as np
import pytest
from scipy.optimize import minimize

from beamline_analysis import InputError, select_energies
from beamline_analysis.lcf.lasso import fit_lasso, fractions, lasso_coefficients
from beamline_analysis.lcf.normalise import normalise
from beamline_analysis.selection._training import mixtures
from support.edges import edge_library

ENERGY_EV = np.array([7085, 7105, 7118, 7121, 7124, 7126, 7129, 7131, 7136, 7141, 7160, 7180, 7215.0])
REFERENCES = edge_library().sample(ENERGY_EV)


def test_a_sloping_background_and_the_thickness_are_normalised_away():
    thickness = np.array([0.2, 1, 3, 40])
    data = REFERENCES.T * thickness + 2 - 0.003 * (ENERGY_EV[:, None] - 7000)
    spectra, jumps = normalise(ENERGY_EV, REFERENCES, data)
    np.testing.assert_allclose(spectra, REFERENCES.T, atol=1e-3)
    np.testing.assert_allclose(jumps, thickness, rtol=1e-3)


def test_a_sloping_post_edge_is_flattened():
    sloping = REFERENCES.T * (1 - 0.002 * (ENERGY_EV[:, None] - 7130).clip(0))
    spectra, _ = normalise(ENERGY_EV, REFERENCES, sloping)
    np.testing.assert_allclose(spectra[-3:], 1, atol=1e-3)


def test_pixels_without_an_edge_jump_are_masked():
    rng = np.random.default_rng(0)
    plain = [np.zeros(13), np.full(13, 0.7), -REFERENCES[0], 8000 - ENERGY_EV, ENERGY_EV / 7000]
    spectra, jumps = normalise(ENERGY_EV, REFERENCES, np.array(plain).T)
    assert np.isnan(spectra).all()
    assert not jumps.any()
    noise = rng.normal(1, 0.05, (13, 2000))
    assert (normalise(ENERGY_EV, REFERENCES, noise)[1] > 0).mean() < 0.03
    assert (normalise(ENERGY_EV, REFERENCES, noise + REFERENCES[:1].T)[1] > 0).all()


def test_lasso_keeps_the_shape_of_an_image():
    thickness = np.arange(1.0, 7).reshape(2, 3)
    weights = fit_lasso(ENERGY_EV, REFERENCES, np.multiply.outer(REFERENCES[1], thickness))
    np.testing.assert_allclose(weights[1], thickness, rtol=0.01)


def test_lasso_reaches_the_minimum_of_the_papers_cost():
    rng = np.random.default_rng(0)
    spectra = REFERENCES.T @ mixtures(4, 10).T + rng.normal(0, 0.05, (13, 10))
    for ours, spectrum in zip(lasso_coefficients(REFERENCES, spectra).T, spectra.T, strict=True):

        def cost(c, spectrum=spectrum):
            return np.sum((c @ REFERENCES - spectrum) ** 2) / 2 + 0.0006 * c.sum() + 10 * (c.sum() - 1) ** 2

        theirs = minimize(cost, np.full(4, 0.25), method="SLSQP", bounds=[(0, None)] * 4, tol=1e-12)
        np.testing.assert_allclose(ours, theirs.x, atol=1e-4)


@pytest.mark.parametrize(("edge_ev", "width_ev", "white_line"), [(7120, 1, 0.6), (708, 0.25, 12), (285, 0.2, 3)])
def test_weights_are_thickness_in_the_units_of_the_references(edge_ev, width_ev, white_line):
    library = edge_library(edge_ev, width_ev, white_line=white_line)
    energy_ev = select_energies(library).energy_ev
    references = library.sample(energy_ev) * np.array([[0.01], [0.02], [0.01], [0.03]])
    truth = mixtures(4, 50, dropout=0.5).T * np.linspace(5, 100, 50)
    weights = fit_lasso(energy_ev, references, references.T @ truth + 0.4)
    np.testing.assert_allclose(weights / truth.sum(axis=0), fractions(truth), atol=0.01)


def test_any_one_masked_frame_leaves_a_pixel_its_others():
    truth = np.array([[0.5], [0], [1.5], [0]])
    data = np.tile(REFERENCES.T @ truth, 16).astype(np.float32)
    data[np.arange(13), np.arange(13)] = np.nan
    data[:, 14], data[:, 15] = np.nan, 0.3
    weights = fit_lasso(ENERGY_EV, REFERENCES, data)
    np.testing.assert_allclose(weights[:, :14], np.tile(truth, 14), atol=0.01)
    np.testing.assert_allclose(fractions(weights)[:, 13:].sum(axis=0), [1, np.nan, 0])


def test_blocks_of_pixels_give_the_result_of_the_whole():
    rng = np.random.default_rng(0)
    data = REFERENCES.T @ rng.random((4, 300)) ** 8 + rng.normal(0, 0.05, (13, 300))
    data[rng.random(data.shape) < 0.1] = np.nan
    blocks = [fit_lasso(ENERGY_EV, REFERENCES, block) for block in np.split(data, [0, 1, 120], axis=1)]
    np.testing.assert_allclose(np.hstack(blocks), fit_lasso(ENERGY_EV, REFERENCES, data), atol=1e-9)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (slice(5, None), "miss the pre-edge"),
        (slice(5), "end before"),
        (slice(1), "miss"),
        (slice(None, None, -1), "rising"),
    ],
)
def test_energies_that_cannot_normalise_are_refused(frames, message):
    with pytest.raises(InputError, match=message):
        fit_lasso(ENERGY_EV[frames], REFERENCES[:, frames], REFERENCES.T[frames])

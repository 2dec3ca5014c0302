"""Edge positions, white lines and jumps of single spectra, against shapes whose answer is known."""

import numpy as np
import pytest

from beamline_analysis import InputError
from beamline_analysis.measure.edges import measure_edges

X = np.r_[-60:-12:4, -12:30:1, 30:200:6].astype(float)


def spectrum(x):
    """A step that is half done at 0, with a white line at 12."""
    return (1 + np.tanh(x / 2.5)) / 2 + 0.7 * np.exp(-(((x - 12) / 4) ** 2))


@pytest.mark.parametrize(("edge_ev", "width_ev"), [(7120, 1), (530, 0.25)])
def test_neither_background_nor_thickness_moves_the_edge(edge_ev, width_ev):
    shift, jump = np.array([[-2, 0, 1.3], [0.4, 3, 0]]), np.array([[0.1, 1, 40], [2, 0.5, 0]])
    x = X[:, None, None]
    found = measure_edges(edge_ev + width_ev * X, jump * spectrum(x - shift) + 3 - 0.001 * jump * x)
    shift[jump == 0] = jump[jump == 0] = np.nan
    np.testing.assert_allclose((found.edge_ev - edge_ev) / width_ev, shift, atol=0.06)
    np.testing.assert_allclose((found.white_line_ev - edge_ev) / width_ev, shift + 12, atol=0.06)
    np.testing.assert_allclose(found.jump, jump, rtol=0.02)


def test_errors_are_the_scatter_of_repeats_and_lost_frames_are_bridged():
    noisy = spectrum(X)[:, None] + np.random.default_rng(0).normal(0, 0.01, (len(X), 500))
    noisy[[3, 40], :100] = np.nan
    found = measure_edges(7120 + X, noisy, 0.01**2)
    for values, errors in zip(found[::2], found[1::2], strict=True):
        assert values.std() == pytest.approx(errors.mean(), rel=0.2)


def test_no_edge_is_nan():
    noise = np.random.default_rng(0).normal(0, 0.01, (len(X), 50))
    assert np.isnan(measure_edges(7120 + X, noise, 0.01**2)).all()
    assert np.isnan(measure_edges(7120 + X[X < 3], spectrum(X[X < 3]))).all()
    assert np.isnan(measure_edges(7120 + X, np.full(len(X), np.nan))).all()
    with pytest.raises(InputError, match="energy first"):
        measure_edges(7120 + X, noise.T)

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given, settings
from hypothesis import strategies as st

from beamline_analysis import InputError, nnls
from beamline_analysis.solver import masked_grams, solve_nonnegative
from beamline_analysis.solver.compiled import kernel


@st.composite
def problems(
    draw,
):
    """A basis (reference, energy) with the faults of real libraries, and data (energy, pixel)."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    size = draw(st.integers(1, 16) | st.integers(1, 70))
    n_energies = draw(st.integers(1, 20) | st.integers(1, 100))
    basis = {
        "signed": rng.normal(size=(size, n_energies)),
        "positive": rng.random((size, n_energies)),
        "similar": rng.random(n_energies) + 0.003 * rng.normal(size=(size, n_energies)),
        "low rank": rng.random((size, 3)) @ rng.random((3, n_energies)),
        "integer": rng.integers(-1, 3, (size, n_energies)).astype(float),
    }[draw(st.sampled_from(["signed", "positive", "similar", "low rank", "integer"]))]
    if draw(st.booleans()):
        basis[rng.integers(size)] = basis[rng.integers(size)]
    if draw(st.booleans()):
        basis[rng.integers(size)] = 0
    n_pixels = 80 if size <= 16 and draw(st.integers(0, 3)) else 6  # many pixels and few take different routes
    data = basis.T @ (rng.random((size, n_pixels)) * (rng.random((size, n_pixels)) < 0.4))
    data += draw(st.sampled_from([0, 1e-3, 1])) * rng.normal(size=data.shape)
    if draw(st.booleans()):
        basis *= 10.0 ** rng.integers(-8, 9, (size, 1))
        data *= 10.0 ** rng.integers(-12, 13, n_pixels)
    return basis, data


def least_residual(basis, spectrum):
    """SciPy's residual. A trace of ridge keeps it from fitting rounding error with vast weights."""
    norms = np.linalg.norm(basis, axis=1, keepdims=True)
    unit = basis / np.where(norms > 0, norms, 1)
    ridged = np.vstack([unit.T, 1e-10 * np.eye(len(unit))])
    weights = scipy.optimize.nnls(ridged, np.r_[spectrum, np.zeros(len(unit))], maxiter=10_000)[0]
    return np.linalg.norm(weights @ unit - spectrum)


def assert_least_residual(basis, data, weights, equivalent_basis):
    expected = np.array([least_residual(equivalent_basis, spectrum) for spectrum in data.T])
    residual = np.linalg.norm(basis.T @ weights - data, axis=0)
    assert np.all(np.abs(residual - expected) <= 1e-7 * np.linalg.norm(data, axis=0))


@settings(max_examples=200)
@given(problems())
def test_nnls_reaches_scipys_residual(problem):
    basis, data = problem
    weights = nnls(basis, data)
    assert weights.min() >= 0
    assert_least_residual(basis, data, weights, basis)


@settings(max_examples=100)
@given(problems(), st.integers(0, 4), st.booleans())
def test_a_free_variable_is_a_pair_of_opposite_references(problem, n_free, warm):
    basis, data = problem
    n_bound = max(len(basis) - n_free, 0)
    start = np.random.default_rng(0).normal(size=(len(basis), data.shape[1])) if warm else None
    weights = solve_nonnegative(basis @ basis.T, basis @ data, n_free=len(basis) - n_bound, start=start)
    assert np.all(weights[:n_bound] >= 0)
    assert_least_residual(basis, data, weights, np.vstack([basis, -basis[n_bound:]]))


@settings(max_examples=100)
@given(problems(), st.sampled_from([1e-4, 0.01, 0.5]))
def test_a_penalty_outside_the_range_of_a_singular_gram_meets_the_optimality_conditions(problem, share):
    basis, data = problem
    gram, linear = basis @ basis.T, basis @ data
    linear -= share * np.median(np.abs(linear), axis=0)
    weights = solve_nonnegative(gram, linear)
    gradient = gram @ weights - linear
    slack = 1e-8 * np.outer(np.linalg.norm(basis, axis=1), np.linalg.norm(data, axis=0))
    assert weights.min() >= 0
    assert np.all(gradient >= -slack)
    assert np.all((weights == 0) | (gradient <= slack))


@pytest.mark.parametrize("repeats", [1, 100])
def test_a_pixel_with_no_frames_gives_zero_and_one_with_nan_gives_nan(repeats):
    linear = np.tile([[1.0, 0, np.nan, -np.inf, 3], [-2, 0, 1, 1, -1]], repeats)
    grams = np.array([np.eye(2), np.zeros((2, 2))])
    start = np.full_like(linear, np.nan)
    weights = solve_nonnegative(grams, linear, group=np.tile([0, 1, 0, 0, 0], repeats), n_free=1, start=start)
    np.testing.assert_allclose(weights, np.tile([[1, 0, np.nan, np.nan, 3], [-2, 0, np.nan, np.nan, -1]], repeats))


@pytest.mark.parametrize("n_energies", [9, 70])
def test_a_masked_value_costs_a_pixel_only_that_energy(n_energies):
    rng = np.random.default_rng(0)
    basis, data = rng.random((4, n_energies)), rng.random((n_energies, 7, 30)).astype(np.float32)
    data[rng.random(data.shape) < 0.1] = np.nan
    data[-1, 2] = np.inf
    data[:, 0, 0] = np.nan
    weights = nnls(basis, data)
    assert np.isnan(weights[:, 0, 0]).all()
    for y, x in list(np.ndindex(7, 30))[1:]:
        valid = np.isfinite(data[:, y, x])
        expected = scipy.optimize.nnls(basis[:, valid].T, data[valid, y, x])[0]
        np.testing.assert_allclose(weights[:, y, x], expected, atol=1e-9)


@given(st.integers(1, 140), st.integers(0, 600), st.sampled_from([0, 0.002, 0.5, 1]))
def test_masked_grams_has_one_group_for_each_pattern(n_frames, n_pixels, share):
    rng = np.random.default_rng(0)
    basis, weights = rng.normal(size=(3, n_frames)), rng.random(n_frames)
    valid = rng.random((n_frames, n_pixels)) >= share
    grams, group = masked_grams(basis, weights, valid)
    np.testing.assert_allclose(grams[group], np.einsum("if,jf,f,fp->pij", basis, basis, weights, valid), atol=1e-11)
    assert len(grams) == len({(True,) * n_frames, *map(tuple, valid.T)})


@pytest.mark.parametrize("n_energies", [3, 16])
def test_a_pixel_does_not_depend_on_its_neighbours_or_on_the_blocks(n_energies):
    rng = np.random.default_rng(0)
    basis, data = rng.random((7, n_energies)), rng.random((n_energies, 70_001))
    order = rng.permutation(data.shape[1])
    np.testing.assert_allclose(nnls(basis, data[:, order]), nnls(basis, data)[:, order], atol=1e-8)


def test_shapes_follow_the_data():
    assert nnls(np.eye(3)[:2], [1, 2, 3]).tolist() == [1, 2]
    assert nnls(np.eye(3)[:2], np.ones((3, 0, 4))).shape == (2, 0, 4)


def test_bad_input_is_refused():
    with pytest.raises(InputError, match=r"\(2, 3\) and data \(4, 5\)"):
        nnls(np.ones((2, 3)), np.ones((4, 5)))
    with pytest.raises(InputError, match="NaN"):
        nnls([[np.nan]], [1])
    with pytest.raises(ValueError, match="index below 1"):
        solve_nonnegative(np.eye(2), np.ones((2, 1)), group=np.array([1]))


def test_a_kernel_runs_where_numba_has_no_folder_for_its_cache(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr("numba.core.caching._CacheLocator.ensure_cache_path", refuse)
    assert kernel(lambda number: number + 1)(1) == 2

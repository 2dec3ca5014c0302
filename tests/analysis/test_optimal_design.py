from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis import InputError, Library, read_library, select_energies
from beamline_analysis.selection import Noise, fewest_energies, predict_error
from beamline_analysis.selection._training import mixtures
from beamline_analysis.selection.optimal import choose, posterior
from beamline_analysis.solver import solve_nonnegative
from beamline_sim.builtin import BUILT_IN
from support.edges import edge_library


def problem(seed, terms=3, candidates=9, scenarios=2):
    rng = np.random.default_rng(seed)
    root, weights = rng.normal(size=(2, terms, terms))
    variance = rng.uniform(0.01, 1, (scenarios, candidates))
    return rng.normal(size=(terms, candidates)), variance, root @ root.T + 0.1 * np.eye(terms), weights @ weights.T


def loss(basis, variance, prior, goal, taken):
    read = basis[:, list(taken)]
    precisions = [np.linalg.inv(prior) + read / each[list(taken)] @ read.T for each in variance]
    return sum(np.trace(goal @ np.linalg.inv(precision)) for precision in precisions)


@given(st.integers(0, 1000), st.lists(st.integers(0, 8), max_size=6))
def test_the_posterior_is_the_textbook_one(seed, taken):
    basis, variance, prior, goal = problem(seed)
    ours = np.trace(goal @ posterior(basis, variance, prior, taken), axis1=1, axis2=2).sum()
    assert ours == pytest.approx(loss(basis, variance, prior, goal, taken))


@given(st.integers(0, 1000), st.integers(1, 4), st.sets(st.integers(0, 8), max_size=3))
def test_no_single_exchange_improves_a_choice(seed, n, taken):
    model = problem(seed)
    chosen = set(choose(*model, n, taken).tolist())
    assert len(chosen - taken) == n
    best = loss(*model, taken | chosen)
    for out in chosen:
        for other in set(range(9)) - taken - chosen:
            assert loss(*model, (taken | chosen | {other}) - {out}) >= best * (1 - 1e-4)


def test_choices_come_close_to_an_exhaustive_search():
    ratios = []
    for model in map(problem, range(20)):
        ratios.append(loss(*model, choose(*model, 3)) / min(loss(*model, each) for each in combinations(range(9), 3)))
    assert np.median(ratios) == pytest.approx(1)
    assert np.mean(ratios) < 1.05


def test_the_best_comes_first_with_a_wide_or_singular_prior():
    basis, variance = np.array([[1.0, 3, 0, 2, 9], [0, 0, 5, 0, 0]]), np.array([1e-8] * 4 + [np.inf])
    assert choose(basis, variance, np.diag([1e4, 0]), np.eye(2), 2).tolist() == [1, 3]
    with pytest.raises(InputError, match="4 candidates that are left"):
        choose(basis, variance, np.eye(2), np.eye(2), 5, taken=[0])


@pytest.mark.parametrize("signal", ["fluorescence", "transmission"])
@pytest.mark.parametrize("counts", [300, 30_000])
@pytest.mark.parametrize("name", ["fe", "xdi/S"])
def test_the_predicted_error_is_that_of_fitting_poisson_counts(request, name, counts, signal):
    library = BUILT_IN[name]().library if name in BUILT_IN else read_library(request.getfixturevalue("data") / name)
    energy_ev = select_energies(library).energy_ev
    truth = mixtures(len(library.names), 4000, dropout=1 - 2 / len(library.names)).T
    references, rng = library.sample(energy_ev), np.random.default_rng(0)
    if signal == "fluorescence":
        expected = (references.T @ truth).clip(0) + 0.05
        absorbance, precision = rng.poisson(counts * expected) / counts, 1 / expected.mean(axis=1)
    else:
        references /= library.spectra.mean(axis=0).max()
        expected = np.exp(-references.T @ truth)
        absorbance, precision = -np.log(rng.poisson(counts * expected).clip(1) / counts), expected.mean(axis=1)
    basis = np.vstack([references, np.ones(16)])
    fitted = solve_nonnegative(basis * precision @ basis.T, basis * precision @ absorbance, n_free=1)[:-1]
    simulated = np.sqrt(np.mean((fitted - truth) ** 2, where=truth > 0))
    assert 1 / 1.5 < predict_error(library, energy_ev, Noise(counts, signal)).rms_error / simulated < 1.5


@pytest.mark.parametrize("name", BUILT_IN)
def test_optimal_leaves_less_error_than_the_other_methods(name):
    library = BUILT_IN[name]().library
    lists = (select_energies(library, 8, method).energy_ev for method in ("optimal", "rfe", "uniform", "random"))
    optimal, *others = (predict_error(library, energy_ev).rms_error for energy_ev in lists)
    assert optimal < min(others)


def test_look_alikes_are_named_until_the_counts_tell_them_apart():
    base = edge_library(count=2)
    near = 1.3 * np.interp(base.energy_ev - 0.05, base.energy_ev, base.spectra[0])
    library = Library((*base.names, "near"), base.energy_ev, np.vstack([base.spectra, near]))
    energy_ev = select_energies(library, 10, "optimal").energy_ev
    (confusion,) = predict_error(library, energy_ev, Noise(1000)).confusions
    assert (confusion.first, confusion.second) == ("phase 0", "near")
    assert predict_error(library, energy_ev, Noise(1e6)).confusions == ()


def test_a_repeated_energy_counts_twice():
    library = edge_library(count=2)
    energy_ev = select_energies(library, 8).energy_ev
    once, four_times = (predict_error(library, np.repeat(energy_ev, repeats)).rms_error for repeats in (1, 4))
    assert once / four_times == pytest.approx(2, rel=0.15)


def test_the_fewest_energies_meet_the_target_and_one_less_does_not():
    library = edge_library()
    selection = fewest_energies(library, 0.04)
    n = selection.energy_ev.size
    assert 4 < n < 26
    shorter = select_energies(library, n - 1, "optimal").energy_ev
    assert predict_error(library, selection.energy_ev).rms_error <= 0.04 < predict_error(library, shorter).rms_error
    assert fewest_energies(library, 0.04, noise=Noise(10_000)).energy_ev.size < n
    assert selection.to_json()["settings"]["target_error"] == 0.04


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda library: fewest_energies(library, 1e-4), "even all .* raise the counts"),
        (lambda library: fewest_energies(library, 5), "between 0 and 1"),
        (lambda library: predict_error(library, []), "holds 0 energies"),
        (lambda library: predict_error(library, [100]), "outside"),
        (lambda library: Noise(0), "counts is 0"),
        (lambda library: Noise(signal="absorbance"), "fluorescence or transmission"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(edge_library())

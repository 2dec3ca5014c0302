import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeRegressor

from beamline_analysis import InputError, Library, read_library, read_stack, select_energies
from beamline_analysis.selection import METHODS, Training, advise_count, rank_ensemble
from beamline_analysis.selection._ranking import rank_energies
from beamline_analysis.selection._training import mixtures, training_set
from beamline_analysis.solver import solve_nonnegative
from beamline_sim.builtin import iron
from benchmarks.validation._paper import PAPER_EV, paper_twin, scanned_ev
from support.edges import edge_library

GRID_EV = np.linspace(7090, 7196, 54)
QUICK = Training(mixtures=60)


@pytest.fixture(scope="module")
def paper(data):
    return read_library(data / "fe-k-phases" / "FeLibNov2021.nor")


def test_rfe_gives_the_published_energies_and_anchors(data, paper):
    published = np.loadtxt(data / "fe-k-phases" / "Indices_RFE.csv", delimiter=",", skiprows=1, dtype=int)[0, 1:]
    selection = select_energies(paper, 10, candidates=GRID_EV)
    np.testing.assert_array_equal(selection.energy_ev, GRID_EV[published])
    assert selection.anchors_ev.tolist() == [7090, 7110, 7196]
    assert selection.warnings == ()


@pytest.mark.parametrize("pca", [True, False])
def test_closed_form_rfe_ranks_as_scikit_learn_does_on_50000_mixtures(pca):
    spectra, training = iron().library.sample(GRID_EV), Training(mixtures=50_000, pca=pca)
    ranking = RFE(LinearRegression(), n_features_to_select=1).fit(*training_set(spectra, training)).ranking_
    np.testing.assert_array_equal(rank_energies(spectra, "rfe", training, 0), np.argsort(ranking))


def test_rfe_imports_neither_scikit_learn_nor_numba_nor_scipy():
    code = (
        "import sys, numpy as np; from beamline_analysis import Library, select_energies; x = np.arange(80.0);"
        "select_energies(Library(('a', 'b'), 7090 + x, np.tanh([x - 30, x - 34])));"
        "print(*{'sklearn', 'numba', 'scipy'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_rfe_is_as_good_on_the_papers_twin_as_the_papers_list(paper):
    ours = select_energies(paper, 16, candidates=scanned_ev()).energy_ev
    wrong = np.zeros(2)
    for twin in map(paper_twin, range(3)):
        wrong += [twin.score_labels(twin.baseline_labels(chosen)).wrong_percent for chosen in (ours, PAPER_EV)]
    assert wrong[0] <= 1.1 * wrong[1]


@pytest.mark.parametrize("method", ["rfe", "optimal"])
def test_sixteen_energies_reproduce_the_maps_of_a_measured_stack_with_two_references(data, method):
    folder = data / "fe-l-stxm"
    library, stack = read_library(folder / "reduced.t", folder / "oxidized.t"), read_stack(folder / "71214078.hdr")
    i0_khz = np.interp(stack.energy_ev, *np.loadtxt(folder / "i0.xsp", comments=["%", "*"]).T[:2])
    density = -np.log(stack.data.reshape(123, -1).clip(1) / (0.433 * i0_khz[:, None]))

    def maps(energy_ev):
        basis = np.vstack([library.sample(energy_ev), np.ones(energy_ev.size)])
        frames = np.searchsorted(stack.energy_ev, energy_ev)
        return solve_nonnegative(basis @ basis.T, basis @ density[frames], n_free=1)[:2]

    chosen = select_energies(library, 16, method, stack.energy_ev).energy_ev
    for few, full in zip(maps(chosen), maps(stack.energy_ev), strict=True):
        assert np.corrcoef(few, full)[0, 1] >= 0.95


@pytest.mark.parametrize(
    ("paths", "edge_ev"),
    [
        (["fe-k-library"], 7122),
        (["xdi/S"], 2472),
        (["ni-k-references/ref_NiO.txt", "ni-k-references/ref_LiNiO2.txt"], 8343),
        (["ni-k-references/ref_NiO.txt"], 8343),
        (["athena/Au foil.nor", "athena/Au hydroxide.nor"], 11919),
    ],
)
def test_defaults_stay_near_the_edge_of_measured_libraries(data, paths, edge_ev):
    library = read_library(*(data / path for path in paths))
    selection = select_energies(library)
    assert np.unique(selection.energy_ev).size == 16
    assert selection.warnings == ()
    assert edge_ev - 60 < selection.candidates_ev[0] < selection.candidates_ev[-1] < edge_ev + 120
    assert np.abs(library.sample(selection.anchors_ev[:2]).mean(axis=0)).max() < 0.1
    assert (np.abs(selection.energy_ev - edge_ev) < 30).sum() >= 8


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("edge_ev", "width_ev", "count"), [(285, 0.2, 3), (2472, 0.5, 1), (20000, 2, 6)])
def test_every_method_gives_distinct_candidates_on_any_edge(method, edge_ev, width_ev, count):
    library, forced = edge_library(edge_ev, width_ev, count), edge_ev + 0.0123
    first, again = (select_energies(library, 12, method, forced=[forced], training=QUICK) for _ in range(2))
    assert first.energy_ev.size == 12
    assert (np.diff(first.energy_ev) > 0).all()
    assert forced in first.energy_ev
    assert np.isin(first.energy_ev, first.candidates_ev).all()
    assert json.loads(json.dumps(first.to_json())) == again.to_json()


def test_a_narrow_library_still_has_candidates_enough():
    library = edge_library(width_ev=0.05)
    assert library.covers(select_energies(library).energy_ev).sum() == 16


def test_identical_references_have_no_freedom_and_are_treated_as_one():
    one = edge_library(count=1)
    twice = Library(("a", "b"), one.energy_ev, np.vstack([one.spectra] * 2))
    assert advise_count(twice).degrees_of_freedom == 0
    assert select_energies(twice).energy_ev.size == 16


def test_candidates_may_be_repeated_disordered_and_outside_the_library():
    library = edge_library()
    untidy = np.random.default_rng(0).permutation([*GRID_EV, *GRID_EV[::3] + 1e-6, 7000, 7500])
    selection = select_energies(library, 9, candidates=untidy)
    np.testing.assert_array_equal(selection.energy_ev, select_energies(library, 9, candidates=GRID_EV).energy_ev)
    np.testing.assert_array_equal(selection.candidates_ev, GRID_EV)
    assert selection.left_out_ev.tolist() == [7000, 7500]
    assert selection.warnings[0].startswith("2 of 56 candidates lie outside")


def test_uniform_and_random_need_no_library():
    uneven = [100, 101, 102, 103, 104, 110, 120]
    assert select_energies(None, 3, "uniform", uneven).energy_ev.tolist() == [100, 110, 120]
    assert select_energies(None, 7, "uniform", uneven).energy_ev.tolist() == uneven
    assert len({tuple(select_energies(None, 5, "random", GRID_EV, seed=seed).energy_ev) for seed in range(4)}) == 4


@pytest.mark.parametrize(
    ("arguments", "warning"),
    [
        ({"candidates": GRID_EV[16:]}, "no energy lies below the edge"),
        ({"n": 8, "candidates": GRID_EV[:18]}, "no energy lies past the edge"),
        ({"n": 4}, "4 energies cannot fit a library with 3 degrees of freedom"),
    ],
)
def test_a_choice_that_cannot_normalise_or_fit_is_warned_of(arguments, warning):
    assert any(warning in text for text in select_energies(edge_library(), **arguments).warnings)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "best"}, "choose from rfe"),
        ({"n": 3}, "ask for 4 or more"),
        ({"n": -1, "method": "uniform"}, "ask for 2 or more"),
        ({"n": 4, "forced": [7120, 7125]}, "ask for 5 or more"),
        ({"n": 55, "candidates": GRID_EV}, "only 54 candidates"),
        ({"candidates": GRID_EV / 1000}, "energies in eV"),
        ({"candidates": []}, "0 distinct"),
        ({"candidates": [7100, np.nan]}, "hold nan"),
        ({"candidates": np.linspace(7090, 7200, 2001)}, "at most 2000"),
        ({"forced": [9000]}, "9000 eV is outside"),
        ({"seed": -1}, "seed is -1"),
        ({"seed": 1.5}, "seed is 1.5"),
        ({"n": "optimal"}, "number of energies is 'optimal'"),
        ({"candidates": "energies.txt"}, "list of numbers"),
        ({"training": Training(estimator=LogisticRegression())}, "scikit-learn regressor"),
        ({"library": None, "candidates": GRID_EV}, "without references"),
        ({"library": Library(("flat",), GRID_EV, np.ones((1, 54)))}, "never rise"),
        ({"training": Training(estimator="ridge")}, "scikit-learn regressor"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        select_energies(**{"library": edge_library(), **arguments})


def test_mixtures_are_sparse_and_sum_to_one():
    fractions = mixtures(40, 2000, dropout=0.8)
    np.testing.assert_allclose(fractions.sum(axis=1), 1)
    assert (fractions == 0).mean() == pytest.approx(0.8, abs=0.01)
    np.testing.assert_allclose(mixtures(2, 100, dropout=0.999).sum(axis=1), 1)


@pytest.mark.parametrize("estimator", [Ridge(1e-3), DecisionTreeRegressor(random_state=0)])
def test_another_estimator_ranks_as_in_scikit_learns_rfe(estimator):
    spectra, training = edge_library().sample(GRID_EV[12:28]), Training(mixtures=100, estimator=estimator)
    ranking = RFE(estimator, n_features_to_select=1).fit(*training_set(spectra, training)).ranking_
    np.testing.assert_array_equal(rank_energies(spectra, "rfe", training, 0)[:5], np.argsort(ranking)[:5])


def test_an_estimator_that_needs_two_features_ranks_them_all():
    spectra, training = edge_library().sample(GRID_EV[12:20]), Training(mixtures=50, estimator=PLSRegression(2))
    assert sorted(rank_energies(spectra, "rfe", training, 0)) == list(range(8))


@pytest.mark.parametrize("estimator", [SVR(kernel="linear"), KNeighborsRegressor()])
def test_estimators_of_one_target_or_without_weights_find_the_telling_energies(estimator):
    spectra = np.ones((3, 6))
    spectra[0, 1] = spectra[1, 4] = 2
    assert set(rank_energies(spectra, "rfe", Training(mixtures=100, estimator=estimator), 0)[:2]) == {1, 4}


def test_an_ensemble_shows_rfe_stable_and_a_tree_not(paper):
    rfe, tree = (rank_ensemble(paper, method, GRID_EV, repeats=3) for method in ("rfe", "tree"))
    assert GRID_EV[rfe.share_in_best(7) == 1].tolist() == [7116, 7118, 7122, 7128, 7134, 7142, 7162]
    assert rfe.rank_spread.mean() < 0.1 < 1 < tree.rank_spread.mean()
    assert sorted(tree.ranks[0]) == list(range(1, 55))


def test_the_advice_finds_the_papers_six_degrees_of_freedom(paper):
    advice = advise_count(paper, candidates=GRID_EV)
    assert (advice.degrees_of_freedom, advice.recommended, advice.n_candidates) == (6, 10, 54)
    assert advice.n_energies.tolist() == list(range(4, 27))
    assert advice.error[0] > advice.error[6] > advice.error[-1] > advice.full_error

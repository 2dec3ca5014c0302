import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, InputError, Library, analyze, nnma, read_library, read_stack
from beamline_analysis.components import (
    ComponentTracker,
    cluster,
    count_components,
    learn_components,
    name_components,
    pca,
    thickness_maps,
)
from beamline_analysis.solver import solve_nonnegative
from beamline_analysis.solver.kmeans import kmeans
from benchmarks.validation import wedge
from support import toy
from support.twins import iron_twin, sixteen_ev

ENERGY_EV = np.linspace(280, 300, 40)
SPECTRA = 0.1 + np.exp(-(((ENERGY_EV - np.array([[284], [288], [292], [296], [299]])) / 1.2) ** 2))
LIBRARY = Library(tuple("abcde"), ENERGY_EV, SPECTRA)


def specimen(count=3, shape=(30, 50), noise=0.01):
    """Simulated optical density (energy, y, x) and its maps, in which many pixels are nearly pure."""
    rng = np.random.default_rng(0)
    maps = rng.gamma(0.3, 1, (count, *shape))
    return np.tensordot(SPECTRA[:count].T, maps, 1) + rng.normal(0, noise, (40, *shape)), maps


def cost(data, spectra, maps, sparseness=0, similarity=0, clusters=0):
    misfit = np.nansum((data - np.tensordot(spectra.T, maps, 1)) ** 2)
    return misfit / 2 + sparseness * np.nansum(maps) + similarity * np.sum((spectra - clusters) ** 2)


def correlation(first, second):
    return np.corrcoef(first.reshape(len(first), -1), second.reshape(len(second), -1))[: len(first), len(first) :]


def maps_of(model, sample):
    return solve_nonnegative(model.spectra @ model.spectra.T, model.spectra @ sample - model.map_penalty)


@pytest.fixture(scope="module")
def stxm(data):
    stack = read_stack(data / "fe-l-stxm" / "71214078.hdr")
    counts = stack.data.reshape(len(stack.data), -1).astype(float)
    i0 = counts[:, counts.mean(axis=0) > np.quantile(counts.mean(axis=0), 0.9)].mean(axis=1)
    return stack.energy_ev, np.log(i0[:, None] / np.maximum(counts, 1))


@pytest.mark.parametrize("start", ["clusters", "random", SPECTRA[:3] + 0.2])
def test_nnma_recovers_known_spectra_and_maps(start):
    data, maps = specimen()
    result = nnma(data, 3, start=start)
    assert result.converged
    assert min(result.spectra.min(), result.maps.min()) >= 0
    assert correlation(SPECTRA[:3], result.spectra).max(axis=1).min() > 0.99
    assert correlation(maps, result.maps).max(axis=1).min() > 0.99
    assert result.cost < cost(data, SPECTRA[:3], maps)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(("sparseness", "similarity"), [(0, 0), (0.5, 10), (0, 10), (0.2, 0)])
def test_the_reported_cost_is_the_papers_and_never_rises(sparseness, similarity, masked):
    data = specimen(noise=0.1)[0]
    if masked:
        data[np.random.default_rng(0).random(data.shape) < 0.02] = np.nan
    result = nnma(data, 3, sparseness=sparseness, similarity=similarity)
    assert result.cost == pytest.approx(
        cost(data, result.spectra, result.maps, sparseness, similarity, result.cluster_spectra)
    )
    assert np.all(np.diff(result.costs) <= 1e-9 * result.cost)
    if not similarity:
        np.testing.assert_allclose(*(np.linalg.norm(rows, axis=1) for rows in (result.spectra, result.cluster_spectra)))


@pytest.mark.parametrize(("sparseness", "similarity"), [(0, 0), (0.5, 10)])
def test_nnma_gets_below_the_papers_multiplicative_rules_on_measured_data(stxm, sparseness, similarity):
    data = np.maximum(stxm[1][::4, ::7], 0)
    spectra = clusters = cluster(data, 4).spectra
    maps = np.random.default_rng(0).random((4, data.shape[1]))
    for _ in range(1000):
        maps = maps * (spectra @ data) / (spectra @ spectra.T @ maps + sparseness + 1e-9)
        spectra = spectra * (maps @ data.T) / (maps @ maps.T @ spectra + 2 * similarity * (spectra - clusters) + 1e-9)
    result = nnma(data, 4, sparseness=sparseness, similarity=similarity, cluster_spectra=clusters)
    assert result.cost <= cost(data, spectra, maps, sparseness, similarity, clusters)


def test_similarity_holds_the_spectra_and_sparseness_empties_the_maps():
    data = specimen()[0]
    clusters = cluster(data, 3).spectra
    np.testing.assert_allclose(nnma(data, 3, similarity=1e8, cluster_spectra=clusters).spectra, clusters, atol=1e-3)
    assert (nnma(data, 3, sparseness=0.5).maps == 0).mean() > 2 * (nnma(data, 3).maps == 0).mean()


@pytest.mark.parametrize("start", [SPECTRA[[0, 0, 0]], SPECTRA[:3] * [[1], [0], [1]], np.zeros((3, 40))])
def test_a_component_that_starts_dead_is_revived(start):
    data, maps = specimen()
    assert nnma(data, 3, start=start).cost < cost(data, SPECTRA[:3], maps)


def test_masked_values_are_left_out_and_never_made_up():
    data, maps = specimen()
    data[:20, :, :25] = np.nan
    data[7], data[:, 3, 4] = np.nan, np.inf
    result = nnma(data, 3)
    assert np.argwhere(np.isnan(result.maps).any(axis=0)).tolist() == [[3, 4]]
    assert np.flatnonzero(np.isnan(result.spectra).any(axis=0)).tolist() == [7]
    assert correlation(maps[..., 25:], result.maps[..., 25:]).max(axis=1).min() > 0.99


@pytest.mark.parametrize("data", [np.zeros((30, 2000)), -np.ones((5, 9)), np.ones((1, 1)), np.ones((50, 2))])
@pytest.mark.parametrize("weights", [{}, {"sparseness": 0.1}, {"sparseness": 0.1, "similarity": 1}])
def test_featureless_data_gives_finite_factors(data, weights):
    options, energy_ev = AnalysisOptions(**weights), np.linspace(280, 300, len(data))
    tracker = ComponentTracker(options, LIBRARY)
    models = [tracker.update(energy_ev, data, 5000) for _ in range(2)]
    for result in [nnma(data, 3, **weights), learn_components(energy_ev, data, 5000, options, LIBRARY), *models]:
        assert np.isfinite(result.spectra).all()
        assert np.isfinite(result.cost)


def test_running_out_of_iterations_is_reported():
    assert not nnma(specimen()[0], 3, start="random", max_iterations=2).converged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"components": 0}, "components is 0"),
        ({"components": 2.5}, "whole number"),
        ({"sparseness": -1}, "sparseness is -1"),
        ({"similarity": np.nan}, "similarity is nan"),
        ({"start": "svd"}, "start is 'svd'"),
        ({"cluster_spectra": np.ones((4, 2))}, r"expected \(component, energy\) = \(2, 4\)"),
        ({"start": np.full((2, 4), np.nan)}, "start holds NaN"),
        ({"data": np.ones(4)}, r"shape \(4,\)"),
        ({"data": np.full((4, 3), np.nan)}, "no finite value"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        nnma(**{"data": np.ones((4, 6)), "components": 2, **arguments})


def test_pca_agrees_with_the_singular_value_decomposition():
    data = specimen()[0]
    result = pca(data)
    left, singular, _ = np.linalg.svd(data.reshape(40, -1), full_matrices=False)
    np.testing.assert_allclose(result.eigenvalues, singular**2, rtol=1e-8)
    np.testing.assert_allclose(np.abs(result.spectra @ left[:, :3]), np.eye(3), atol=1e-8)
    assert np.std(data - np.tensordot(result.spectra.T, result.maps, 1)) < 0.01


@pytest.mark.parametrize("noise", [0, 0.01, 0.2])
@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_number_of_components_is_found(count, noise):
    evidence = count_components(specimen(count, noise=noise)[0])
    assert (evidence.knee, evidence.chosen) == (count, count)
    assert evidence.counts[-1] > count


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_similar_phases_are_counted_in_a_short_scan_with_a_quiet_pre_edge(count):
    rng = np.random.default_rng(0)
    spectra = np.hstack([np.full((count, 3), 0.01), 1 + 0.15 * np.eye(count, 9)])
    counts = rng.poisson(5000 * spectra[rng.integers(count, size=3000)].T * rng.uniform(0.2, 1, 3000))
    assert pca(counts).knee == count_components(counts).chosen == count


def test_a_stages_jitter_is_not_counted_as_components():
    rng, energy = np.random.default_rng(0), np.linspace(-5, 5, 80)[:, None]
    spectra, maps = 1 / (1 + np.exp(np.array([-1, 1]) - energy)), rng.random((2, 2000))
    jitter = 0.02 * spectra[:, :1] * rng.normal(size=(80, 3)) @ rng.normal(size=(3, 2000))
    assert count_components(spectra @ maps + jitter + rng.normal(0, 0.002, jitter.shape)).chosen == 2


def test_kmeans_finds_separate_blobs_and_keeps_the_order_of_its_start():
    rng = np.random.default_rng(0)
    truth, labels = 1e6 + 10 * np.eye(5), rng.choice(5, 900, p=[0.6, 0.2, 0.1, 0.07, 0.03])
    points = truth[labels] + rng.normal(0, 0.3, (900, 5))
    centres, found = kmeans(points, 5)
    np.testing.assert_allclose(centres[found], truth[labels], atol=0.3)
    np.testing.assert_array_equal(kmeans(points, 5, start=truth + 1)[1], labels)
    np.testing.assert_array_equal(kmeans(np.ones((2, 3)), 4)[0], np.ones((4, 3)))


def test_clusters_by_angle_ignore_thickness_and_those_by_distance_do_not():
    rng = np.random.default_rng(0)
    material, thick = rng.random((20, 30)) < 0.3, rng.random((20, 30)) < 0.4
    data = np.moveaxis((1 + SPECTRA)[material.astype(int)], -1, 0) * np.where(thick, 3, 1)
    data += rng.normal(0, 0.01, data.shape)
    np.testing.assert_array_equal(cluster(data, by="angle").labels, material)
    np.testing.assert_array_equal(cluster(data, by="distance").labels, thick)


def test_thickness_maps_and_clusters_skip_masked_values():
    data, maps = specimen(noise=0)
    data -= 0.5 * SPECTRA[0, :, None, None]
    maps[0] -= 0.5
    data[5, :9], data[:, 0, 0], maps[:, 0, 0] = np.nan, np.nan, np.nan
    np.testing.assert_allclose(thickness_maps(SPECTRA[:3], data), maps, atol=1e-9)
    clusters = cluster(data, 3)
    assert np.argwhere(clusters.labels < 0).tolist() == np.argwhere(np.isnan(clusters.error)).tolist() == [[0, 0]]
    misfit = data - np.tensordot(clusters.spectra.T, clusters.maps, 1)
    np.testing.assert_allclose(clusters.error[1:], np.sqrt(np.nanmean(misfit[:, 1:] ** 2, axis=0)))


def test_the_wedge_is_negative_by_cluster_analysis_and_not_by_nnma(tmp_path):
    data, answers = wedge.analyse()
    # The centres lie at a quarter and three quarters, so the outer half of the wedge is beyond them, by up to a half.
    assert cluster(data, 2).negative.any(axis=0).mean() == pytest.approx(0.5, abs=0.02)
    assert answers["Cluster analysis"].maps.min() == pytest.approx(-0.5, abs=0.06)
    assert answers["NNMA"].maps.min() >= 0
    assert correlation(answers["Truth"].spectra, answers["NNMA"].spectra).diagonal().min() > 0.99
    assert "| NNMA | 0% |" in wedge.run(tmp_path)
    assert (tmp_path / "wedge.png").stat().st_size


def test_only_a_good_and_distinct_match_gives_a_name():
    line = 0.3 + 0.01 * (ENERGY_EV - 280)
    spectra = np.array([2 * SPECTRA[1] + line, SPECTRA[0] + SPECTRA[2], SPECTRA[1] + 0.1 * SPECTRA[0], line])
    assert name_components(ENERGY_EV, spectra, LIBRARY) == ("b", "Component 2", "Component 3", "Component 4")
    short = Library(("a", "b"), ENERGY_EV[:25], SPECTRA[:2, :25])
    assert name_components(ENERGY_EV, spectra[:1], short) == ("b",)
    assert name_components(ENERGY_EV[14:18], spectra[:1, 14:18], LIBRARY) == ("Component 1",)
    alike = Library(("b", "nearly b"), ENERGY_EV, [SPECTRA[1], SPECTRA[1] + 0.001 * SPECTRA[3]])
    assert name_components(ENERGY_EV, spectra[2:3], alike) == ("Component 1",)
    with pytest.raises(InputError, match=r"shape \(40, 4\) for 40 energies"):
        name_components(ENERGY_EV, spectra.T, LIBRARY)


@pytest.mark.parametrize("start", ["clusters", "references", "random"])
def test_the_final_model_is_named_repeatable_and_free_of_units(start):
    sample = specimen()[0].reshape(40, -1)
    options = AnalysisOptions(sparseness=0.002, similarity=1, nnma_start=start)
    model, again, scaled = (learn_components(ENERGY_EV, sample * unit, 3000, options, LIBRARY) for unit in (1, 1, 1024))
    assert sorted(model.names) == ["a", "b", "c"]
    np.testing.assert_array_equal(again.spectra, model.spectra)
    np.testing.assert_allclose(maps_of(scaled, 1024 * sample), maps_of(model, sample), atol=1e-6)


def test_a_component_that_sparseness_empties_says_so_and_names_no_phase():
    sample, options = specimen()[0].reshape(40, -1), AnalysisOptions(components=3, sparseness=100)
    live = ComponentTracker(options, LIBRARY).update(ENERGY_EV, sample, 1500)
    for model in (live, learn_components(ENERGY_EV, sample, 1500, options, LIBRARY)):
        assert not maps_of(model, sample).any()
        assert model.names == ("Component 1 (empty)", "Component 2 (empty)", "Component 3 (empty)")


def test_starting_from_references_needs_some():
    with pytest.raises(InputError, match="none cover the scan"):
        learn_components(ENERGY_EV, np.ones((40, 9)), 9, AnalysisOptions(nnma_start="references"), None)


def test_the_default_weights_find_the_twins_phases():
    twin = iron_twin()
    library, stack = twin.library, twin.at(sixteen_ev(twin))
    counts = stack.data.reshape(16, -1)
    model = learn_components(stack.energy_ev, counts[:, ::2], counts.shape[1], AnalysisOptions(), library)
    match = correlation(np.array(list(twin.maps.values())), maps_of(model, counts))
    assert sorted(match.argmax(axis=1)) == [0, 1, 2, 3]
    assert match.max(axis=1).min() > 0.85
    named = {name: list(twin.maps)[phase] for name, phase in zip(model.names, match.argmax(axis=0), strict=True)}
    assert {"LiFePO4", "pyrite"} <= set(named)
    assert all(name == phase for name, phase in named.items() if name in library.names)


def test_the_default_weights_find_both_iron_spectra_in_the_measured_stack(stxm, data):
    energy_ev, density = stxm
    library = read_library(data / "fe-l-stxm" / "reduced.t", data / "fe-l-stxm" / "oxidized.t")
    model = learn_components(energy_ev, density, density.shape[1], AnalysisOptions(), library)
    covered = library.covers(energy_ev)
    match = correlation(library.sample(energy_ev[covered]), model.spectra[:, covered])
    assert model.converged
    assert match.max(axis=1).min() > 0.95
    assert len(set(match.argmax(axis=1))) == 2


@pytest.mark.parametrize(
    "options", [AnalysisOptions(), AnalysisOptions(sparseness=0.02), AnalysisOptions(similarity=0)]
)
@pytest.mark.parametrize("shuffled", [False, True])
def test_the_live_cost_ends_within_one_percent_of_the_batch_one(stxm, options, shuffled):
    energy_ev, density = stxm
    order = np.linspace(0, 122, 16).astype(int)
    order = np.random.default_rng(0).permutation(order) if shuffled else order
    tracker = ComponentTracker(options, None)
    for count in range(1, 17):
        frames = np.sort(order[:count])
        model = tracker.update(energy_ev[frames], density[frames], density.shape[1])
        assert model.spectra.shape == (4, count)
    sample, weights = density[frames], {"sparseness": model.map_penalty, "similarity": options.similarity}
    live = cost(sample, model.spectra, maps_of(model, sample), **weights, clusters=model.cluster_spectra)
    assert model.cost == pytest.approx(live)
    assert live <= 1.01 * nnma(sample, 4, **weights, cluster_spectra=model.cluster_spectra).cost


def test_live_components_keep_their_order_as_energies_values_and_pixels_change():
    data, maps = (array.reshape(len(array), -1) for array in specimen())
    rng = np.random.default_rng(0)
    tracker, order, phases = ComponentTracker(AnalysisOptions(components=3), LIBRARY), rng.permutation(40), set()
    for count in range(1, 41):
        frames, pixels = np.sort(order[:count]), rng.random(1500) < 0.98
        sample = data[frames][:, pixels] * rng.uniform(0.97, 1.03)
        model = tracker.update(ENERGY_EV[frames] + rng.normal(0, 0.01), sample, 1500)
        if count >= 10:
            phases.add(tuple(correlation(maps_of(model, sample), maps[:, pixels]).argmax(axis=1)))
    assert [model.names] == [tuple("abc"[phase] for phase in found) for found in phases]


def test_each_spectrum_is_that_of_the_pixel_that_holds_most_of_it():
    stack = toy.fluorescence()
    found = analyze(stack, options=AnalysisOptions(components=5, align=False, response=0, gains=False)).nnma
    np.testing.assert_allclose(found.maps.max(axis=(1, 2)), 1)
    assert found.spectra.max() == pytest.approx(stack.data.max(), rel=0.3)
    assert np.std(np.tensordot(found.spectra.T, found.maps, 1) - stack.data) < np.sqrt(stack.data.mean())

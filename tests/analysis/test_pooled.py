from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import Analysis, AnalysisOptions, InputError, Library, Stack, analyze
from beamline_analysis.data.priors import Priors
from beamline_analysis.engine.pools import Pools, Sorting
from beamline_analysis.engine.subset import PixelSubset
from beamline_analysis.selection.adaptive import next_energy
from support import toy
from support.twins import iron_twin, sixteen_ev

LIBRARY = toy.library()
OPTIONS = AnalysisOptions(components=0, signal="fluorescence")


def codes(snapshot):
    return [caveat.code for caveat in snapshot.caveats]


@pytest.mark.parametrize("counts", [30, 400, 100_000])
def test_it_finds_the_phases_present_and_beats_the_plain_fit(counts):
    stack, truth = toy.fluorescence(counts=counts), toy.weights()
    pooled, plain = (analyze(stack, LIBRARY, replace(OPTIONS, fit=fit)) for fit in ("pooled", "nnls"))
    assert tuple(np.flatnonzero(pooled.lcf.present)) == toy.PRESENT
    assert codes(pooled) == []
    assert toy.wrong(pooled.lcf, truth) <= toy.wrong(plain.lcf, truth) + 0.001
    assert np.linalg.norm(pooled.lcf.weights - counts * truth) < np.linalg.norm(plain.lcf.weights - counts * truth)
    assert 0.7 < np.mean(pooled.lcf.chi_square[truth.sum(axis=0) > 0.3]) < 1.5


def test_a_specimen_with_no_spatial_order_is_not_blurred():
    truth = np.moveaxis(np.eye(5)[np.random.default_rng(0).choice(toy.PRESENT, (40, 55))], -1, 0)
    snapshot = analyze(toy.fluorescence(truth), LIBRARY, OPTIONS)
    assert tuple(np.flatnonzero(snapshot.lcf.present)) == toy.PRESENT
    assert toy.wrong(snapshot.lcf, truth) < 0.005


def test_one_small_grain_is_found_in_an_image_far_larger_than_the_sample():
    truth = toy.weights((600, 700))
    truth[3, 20:23, 30:33] = 1
    snapshot = analyze(toy.fluorescence(truth, counts=2000), LIBRARY, OPTIONS)
    assert (snapshot.lcf.dominant[20:23, 30:33] == 3).all()
    assert np.count_nonzero(snapshot.lcf.dominant == 3) < 30


def test_a_thin_film_beside_a_thick_particle_keeps_its_phase():
    truth = np.zeros((5, 48, 70))
    truth[4, :, :35], truth[1, :, 35:] = 1, 0.08
    assert (analyze(toy.fluorescence(truth), LIBRARY, OPTIONS).lcf.dominant[:, 37:] == 1).mean() > 0.95


def test_exact_references_show_a_phase_that_is_dilute_everywhere():
    truth = np.array([0, 0.03, 0, 0, 0.97])[:, None, None] * toy.weights().sum(axis=0)
    lcf = analyze(Stack(toy.ENERGY_EV, 1000 * toy.clean(truth)), LIBRARY, OPTIONS).lcf
    np.testing.assert_allclose(lcf.weights, 1000 * truth, atol=1)


@pytest.mark.parametrize("seed", range(6))
def test_few_counts_are_no_missing_phase(seed):
    assert "missing-phase" not in codes(analyze(toy.fluorescence(counts=5, seed=seed), LIBRARY, OPTIONS))


def test_small_grains_with_one_sharp_peak_are_not_taken_for_cosmic_rays():
    peaked = LIBRARY.spectra[4] + 3 * np.exp(-(((LIBRARY.energy_ev - 7112) / 0.8) ** 2))
    library = Library((*LIBRARY.names, "peaked"), LIBRARY.energy_ev, [*LIBRARY.spectra, peaked])
    truth = np.zeros((6, 48, 70))
    truth[5, 10::20, 10::20] = 1
    truth[4] = 1 - truth[5]
    counts = np.random.default_rng(0).poisson(3000 * (np.tensordot(library.sample(toy.ENERGY_EV).T, truth, 1) + 0.02))
    assert toy.wrong(analyze(Stack(toy.ENERGY_EV, counts.astype("f4")), library, OPTIONS).lcf, truth) == 0


def test_a_sloping_background_is_fitted():
    stack = toy.fluorescence()
    stack.data[:] += np.random.default_rng(1).poisson(
        np.linspace(200, 50, 70) * (7180 - toy.ENERGY_EV[:, None, None]) / 90
    )
    lcf = analyze(stack, LIBRARY, OPTIONS).lcf
    assert len(lcf.background) == 2
    assert tuple(np.flatnonzero(lcf.present)) == toy.PRESENT


def test_twin_references_are_flagged():
    twins = Library((*LIBRARY.names, "copy"), LIBRARY.energy_ev, [*LIBRARY.spectra, LIBRARY.spectra[2] * 1.001])
    (caveat,) = analyze(toy.fluorescence(), twins, OPTIONS).caveats
    assert caveat.code == "indistinguishable"
    assert "copy" in caveat.message
    assert "ferrous" in caveat.message


def test_an_adaptive_scan_of_a_clear_specimen_stops_early_with_the_right_map():
    candidates = np.arange(7092.0, 7176)
    frames = {frame.energy_ev: frame for frame in toy.fluorescence(None, candidates, counts=20_000).frames()}
    with Analysis(LIBRARY, OPTIONS) as analysis:
        taken = [7100, 7118, 7128, 7160]
        for energy_ev in taken:
            analysis.add(frames[energy_ev])
        while (advice := next_energy(analysis.snapshot(), candidates, 20 - len(taken))).energy_ev:
            assert advice.energy_ev not in taken
            taken.append(advice.energy_ev)
            analysis.add(frames[advice.energy_ev])
        assert "certain enough" in advice.reason
        assert len(taken) < 12
        assert toy.wrong(analysis.finish().lcf, toy.weights()) < 0.01


def test_a_phase_missing_from_the_library_is_flagged_and_marked():
    twin = iron_twin()
    library = twin.library
    for subset in (twin.stack, twin.at(sixteen_ev(twin))):
        assert codes(analyze(subset, library, OPTIONS)) == []
        snapshot = analyze(subset, library.pick([name for name in library.names if name != "pyrite"]), OPTIONS)
        pyrite = twin.phase == "pyrite"
        assert "missing-phase" in codes(snapshot)
        assert snapshot.lcf.unexplained[twin.particle & pyrite].mean() > 0.9
        assert snapshot.lcf.unexplained[twin.particle & ~pyrite].mean() < 0.1


@pytest.mark.parametrize("offset_ev", [-9, 5])
def test_an_energy_offset_is_found(offset_ev):
    library, stack = iron_twin().library, iron_twin().stack
    snapshot = analyze(replace(stack, energy_ev=stack.energy_ev + offset_ev), library, OPTIONS)
    assert snapshot.lcf.offset_ev == pytest.approx(offset_ev - 0.3, abs=0.15)  # the twin is itself 0.3 eV off
    assert codes(snapshot) == ["offset"]


@pytest.mark.parametrize(("counts", "even"), [(0.2, True), (1, True), (0.2, False), (1, False), (2, False)])
def test_sparse_counts_are_no_saturation(counts, even):
    truth = np.array([0, 0, 0.7, 0, 0.3])[:, None, None] * np.ones((48, 70)) if even else None
    options = replace(OPTIONS, align=False, edge_maps=False)
    assert not analyze(toy.fluorescence(truth, counts=counts), None, options).instrument.response


def test_a_field_without_the_element_has_no_composition():
    assert analyze(toy.fluorescence(np.zeros((5, 20, 20))), LIBRARY, OPTIONS).lcf.composition == {}


def test_an_unknown_phase_does_not_take_the_name_of_a_reference():
    library = Library(("unknown 1", "ferric"), LIBRARY.energy_ev, LIBRARY.spectra[[2, 4]])
    snapshot = analyze(toy.fluorescence(toy.weights((24, 30))), library, OPTIONS)
    assert set(snapshot.lcf.composition) == {"unknown 1", "ferric", "unknown 2"}


def test_unknown_phases_in_one_group_are_told_of_once():
    snapshot = analyze(toy.fluorescence(toy.weights((24, 30))), LIBRARY.pick(["ferrous"]), OPTIONS)
    groups = [label for label in snapshot.lcf.composition if "unknown" in label]
    assert [caveat.code for caveat in snapshot.caveats].count("missing-phase") == len(groups) > 0


def test_a_flat_reference_is_only_a_background():
    library = Library((*LIBRARY.names, "flat"), LIBRARY.energy_ev, [*LIBRARY.spectra, np.ones(len(toy.GRID_EV))])
    snapshot = analyze(toy.fluorescence(toy.weights((24, 30))), library, AnalysisOptions(components=0))
    assert set(snapshot.lcf.composition) == {"metal", "ferrous", "ferric"}


def test_frames_after_a_jump_in_drift_are_learned_from():
    values = np.ones((11, 100), np.float32)
    values[6:, :32] = values[0, 40:] = np.nan
    frames, pixels = PixelSubset(*[values] * 5).complete
    assert frames.tolist() == [False] + [True] * 10
    assert pixels.sum() == 68


@pytest.mark.parametrize("prior", [{"phases": 0}, {"ripple": -1}, {"blur": np.nan}])
def test_an_impossible_prior_is_refused(prior):
    with pytest.raises(InputError, match=next(iter(prior))):
        Priors(**prior)


def test_a_pool_without_a_count_is_not_exact():
    none = np.zeros((2, 3), np.float32)
    sorting = Sorting(np.ones((3, 1), np.float32), np.zeros(1, bool), np.zeros(1))
    assert Pools.of(toy.ENERGY_EV[:2], PixelSubset(none, none + 1, none, none, none), 1.0, sorting).noise.min() > 0

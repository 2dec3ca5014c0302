import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis import AnalysisOptions, InputError, analyze, read_stack
from beamline_analysis.data import Frame, FrameKey, Region
from beamline_analysis.survey import SurveyModel, learn_survey
from beamline_sim import SimBeamline
from beamline_sim.sources import View

ENERGY_EV = np.linspace(700, 730, 61)
NOISE = np.linspace(0.01, 0.03, 61)


def simulate(noise=NOISE):
    """Return a noisy (energy, y, x) stack of four phases, and the same without noise."""
    rng = np.random.default_rng(0)
    spectra = np.array(
        [np.exp(-((ENERGY_EV - peak) ** 2) / 4) + (peak < ENERGY_EV) / 3 for peak in (706, 709, 715, 722)]
    )
    truth = np.tensordot(spectra.T, rng.gamma(1, 0.3, (4, 120, 150)), 1)
    return truth + noise[:, None, None] * rng.normal(size=truth.shape), truth


def survey_of(stack):
    return stack[:, 3::6, 3::6].reshape(len(stack), -1).copy()


def follow_advice(model, energy_ev, count):
    taken = []
    while (advice := model.advise(taken, energy_ev, count - len(taken))).energy_ev is not None:
        taken.append(advice.energy_ev)
    return np.searchsorted(energy_ev, taken)


def product(completed):
    return np.tensordot(completed.spectra.T, completed.maps, 1)


def relative_error(estimate, stack):
    return np.linalg.norm(estimate - stack) / np.linalg.norm(stack)


def survey_error(energy_ev, stack, count=8):
    """Return the error of a whole survey scan, and the error that the model expected."""
    model = learn_survey(energy_ev, survey_of(stack))
    frames = follow_advice(model, energy_ev, count)
    assert len(set(frames)) == count
    assert model.n_pixels <= 0.03 * stack[0].size
    estimate = product(model.complete(energy_ev[frames], stack[frames]))
    return relative_error(estimate, stack), model.expected_error(energy_ev[frames])


@pytest.fixture(scope="module")
def stack():
    return simulate()[0]


@pytest.fixture(scope="module")
def model(stack):
    return learn_survey(ENERGY_EV, survey_of(stack))


def test_eight_images_complete_the_measured_stxm_stack(data):
    counts = read_stack(data / "fe-l-stxm" / "71214078.hdr")
    i0 = np.loadtxt(data / "fe-l-stxm" / "i0.xsp")[:, 1] * 0.433  # kHz times ms
    error, expected = survey_error(counts.energy_ev, np.log(i0[:, None, None] / counts.data))
    assert error <= 0.052
    assert expected == pytest.approx(error, rel=0.15)


def test_eight_images_complete_the_measured_nanoxanes_stack(data):
    measured = read_stack(data / "fe-k-nanoxanes" / "test_stack.tiff", data / "fe-k-nanoxanes" / "test_energy.txt")
    error, expected = survey_error(measured.energy_ev, measured.data)
    assert error <= 0.0183
    assert expected == pytest.approx(error, rel=0.15)


@pytest.mark.parametrize("masked", [0, 0.1])
def test_rank_and_noise_come_from_the_data(stack, masked):
    spectra = survey_of(stack)
    spectra[np.random.default_rng(1).random(spectra.shape) < masked] = np.nan
    model = learn_survey(ENERGY_EV, spectra)
    assert len(model.components) == 4
    np.testing.assert_allclose(np.sqrt(model.variance), NOISE, rtol=0.15)


def test_advice_rises_and_beats_evenly_spaced_and_random_energies(stack, model):
    def error(frames):
        return relative_error(product(model.complete(ENERGY_EV[frames], stack[frames])), simulate()[1])

    advised, rng = follow_advice(model, ENERGY_EV, 5), np.random.default_rng(2)
    assert (np.diff(advised) > 0).all()
    rivals = [np.arange(0, 61, 15), *(rng.choice(61, 5, replace=False) for _ in range(3))]
    assert error(advised) < min(map(error, rivals))


def test_spikes_in_the_survey_do_not_shape_the_model(stack, model):
    spectra = survey_of(stack)
    spectra[[0, 1, 25, 40, 50], [3, 90, 200, 200, 411]] += [8, 30, -6, 12, 5]
    spiked = learn_survey(ENERGY_EV, spectra)
    assert len(spiked.components) == 4
    np.testing.assert_allclose(spiked.variance, model.variance, rtol=0.05)


@pytest.mark.parametrize(("pixels", "energies"), [(slice(25), slice(50, 51)), (slice(1), slice(50, 52))])
def test_a_sharp_line_in_many_pixels_or_at_two_energies_is_no_spike(stack, pixels, energies):
    spectra = survey_of(stack)
    spectra[energies, pixels] += 8
    assert len(learn_survey(ENERGY_EV, spectra).components) == 5


def test_four_images_give_four_noiseless_phases_exactly():
    assert survey_error(ENERGY_EV, simulate(0 * NOISE)[0], 4)[0] < 1e-4


def test_completion_is_the_gaussian_conditional_mean_of_each_pixels_valid_frames(stack, model):
    frames = np.array([12, 18, 30, 44, 60])
    images = stack[frames, :4, :7].copy()
    images[np.random.default_rng(3).random(images.shape) < 0.3] = np.nan
    images[:, 0, 0] = np.nan
    estimate = product(model.complete(ENERGY_EV[frames], images))
    assert np.isnan(estimate[:, 0, 0]).all()
    covariance = model.components.T @ model.components + np.diag(model.variance)
    for y, x in np.argwhere(np.isfinite(images).any(0)):
        seen = frames[np.isfinite(images[:, y, x])]
        weights = np.linalg.solve(covariance[np.ix_(seen, seen)], stack[seen, y, x] - model.mean[seen])
        np.testing.assert_allclose(estimate[:, y, x], model.mean + covariance[:, seen] @ weights, atol=1e-5)
    block = model.complete(ENERGY_EV[frames], images[:, 1:3])
    np.testing.assert_allclose(product(block), estimate[:, 1:3], atol=1e-6)


def test_read_back_jitter_and_images_beyond_the_survey_change_nothing(stack, model):
    frames = [0, 18, 30, 60]
    exact = product(model.complete(ENERGY_EV[frames], stack[frames]))
    read_back = [*(ENERGY_EV[frames] + [-0.02, 0.01, 0.03, 0.02]), 800]
    np.testing.assert_allclose(product(model.complete(read_back, stack[[*frames, 5]])), exact, atol=1e-9)
    assert model.advise(read_back, [*ENERGY_EV[frames], 650], 3).energy_ev is None


def test_a_lost_energy_is_left_out_and_the_rest_are_sorted(stack):
    spectra = survey_of(stack)
    spectra[7] = spectra[:, 11] = np.nan
    model = learn_survey(ENERGY_EV[::-1], spectra[::-1])
    np.testing.assert_array_equal(model.energy_ev, np.delete(ENERGY_EV, 7))
    assert model.n_pixels == spectra.shape[1] - 1


@given(st.integers(1, 7), st.integers(1, 9), st.sampled_from([0, 1e-9, 1, 1e9]), st.integers(0, 99))
def test_any_small_survey_returns_the_images_that_it_is_given(n_energies, n_pixels, scale, seed):
    rng = np.random.default_rng(seed)
    spectra = scale * rng.random((n_energies, n_pixels))
    spectra[1:][rng.random((n_energies - 1, n_pixels)) < 0.2] = np.nan
    model = learn_survey(ENERGY_EV[:n_energies], spectra)
    energy, image = model.advise([], model.energy_ev, 3).energy_ev, scale * rng.random((1, 2, 3))
    estimate = product(model.complete([energy], image))
    assert np.isfinite(estimate).all()
    np.testing.assert_allclose(estimate[model.energy_ev == energy], image, rtol=1e-6)


def test_bad_input_is_named(stack, model):
    with pytest.raises(InputError, match="no valid reading"):
        learn_survey(ENERGY_EV, np.full((61, 5), np.nan))
    with pytest.raises(InputError, match="for 60 energies"):
        learn_survey(ENERGY_EV[1:], survey_of(stack))
    with pytest.raises(InputError, match="3 images and 2 energies"):
        model.complete(ENERGY_EV[:2], stack[:3])


def test_drift_during_the_survey_is_no_component_and_bends_no_spectrum():
    sim = SimBeamline("carbon")
    energy_ev, grid = sim.candidates_ev[::2], Region(*(np.arange(3, n, 6) for n in sim.shape))

    def frame(stream, number, at_px, region=None):
        rows, columns = region or map(np.arange, sim.shape)
        image = sim.source.measure(View(energy_ev[number], rows, columns, at_px, np.ones(1)))["image"]
        energy = energy_ev[number]
        return Frame(FrameKey("", stream, number), energy, energy, image, "transmission", region=region)

    def survey(drift_px):
        path = np.outer(np.linspace(-1, 0, len(energy_ev)), drift_px)
        frames = [frame("survey", number, at, grid) for number, at in enumerate(path)]
        frames += [frame("primary", number, np.zeros(2)) for number in (10, 22, 25, 31, 40, 58)]
        snapshot = analyze(frames, options=AnalysisOptions(components=0))
        truth = np.tensordot(sim.library.sample(energy_ev).T, sim.specimen.weights, 1)
        return len(snapshot.model(SurveyModel).components), relative_error(product(snapshot.completed), truth)

    (rank, error), (still_rank, still_error) = survey([4, -7]), survey([0, 0])
    assert rank <= still_rank + 1
    assert error < 1.15 * still_error

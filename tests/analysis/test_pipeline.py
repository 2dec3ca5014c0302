from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, optimize

from beamline_analysis import Analysis, AnalysisOptions, InputError, Stack, analyze
from beamline_analysis.data.frames import FrameKey
from beamline_analysis.engine import blocks
from support import toy

LIBRARY = toy.library()
PLAIN = AnalysisOptions(fit="nnls", align=False, components=0)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_incremental_lcf_equals_the_batch_fit_with_masks_and_retakes(seed):
    rng = np.random.default_rng(seed)
    frames = list(toy.fluorescence(toy.weights((18, 25)), seed=seed).frames())
    for frame in frames[::3]:
        frame.data[rng.random(frame.data.shape) < 0.05] = np.nan
    frames[4].data[11:] = np.nan
    spoiled = [replace(frames[i], data=rng.choice([np.nan, 0, 900], (18, 25)).astype("f4")) for i in (2, 9, 12)]
    with Analysis(LIBRARY, PLAIN) as analysis:
        for frame in [*spoiled, *(frames[i] for i in rng.permutation(len(frames)))]:
            analysis.add(frame)
            live = analysis.snapshot().lcf
    batch = analyze(frames, LIBRARY, PLAIN).lcf
    np.testing.assert_allclose(live.weights, batch.weights, rtol=1e-6, atol=1e-6 * batch.weights.max())
    np.testing.assert_array_equal(live.dominant, batch.dominant)


def test_a_masked_pixel_is_fitted_to_its_other_frames_as_scipy_does():
    truth = toy.weights((9, 14))
    data = toy.clean(truth) + np.random.default_rng(0).normal(0.3, 0.02, (len(toy.ENERGY_EV), 9, 14))
    data[[1, 6], 4, 5], data[:, 0, 0] = np.nan, np.nan
    lcf = analyze(Stack(toy.ENERGY_EV, data, signal="absorbance"), LIBRARY, PLAIN).lcf
    valid = np.isfinite(data[:, 4, 5])
    expected, norm = optimize.nnls(np.vstack([lcf.basis, -lcf.basis[5:]]).T[valid], data[valid, 4, 5])
    np.testing.assert_allclose(lcf.weights[:, 4, 5], expected[:5], atol=1e-4)
    assert lcf.residual[4, 5] == pytest.approx(norm / np.sqrt(valid.sum()), rel=1e-3)
    assert np.isnan(lcf.weights[:, 0, 0]).all()
    assert lcf.dominant[0, 0] == -1


def test_a_pixel_whose_frames_all_miss_the_edge_is_masked():
    stack = toy.fluorescence()
    stack.data[:-3, 20, 20] = np.nan
    lcf = analyze(stack, LIBRARY.pick(["metal", "sulfide"]), PLAIN).lcf
    assert np.argwhere(np.isnan(lcf.thickness)).tolist() == [[20, 20]]
    assert lcf.dominant[20, 20] == -1


@pytest.mark.parametrize("drift_px", [0, 4])
def test_hot_pixels_are_masked_and_a_one_pixel_grain_is_not(drift_px):
    truth = toy.weights()
    truth[3, 42, 8] = 5
    stack = toy.fluorescence(truth)
    stack.data[7:] = np.roll(stack.data[7:], drift_px, axis=2)
    stack.data[:, [5, 17, 30], [5, 20, 35]] = np.random.default_rng(0).poisson(20_000, (14, 3))
    snapshot = analyze(stack, LIBRARY)
    assert np.argwhere(np.isnan(snapshot.images[4])).tolist() == [[5, 5], [17, 20], [30, 35]]
    assert snapshot.lcf.dominant[42, 8] == 3
    assert toy.wrong(snapshot.lcf, truth) < 0.02


def test_cosmic_rays_spoil_only_their_own_pixels():
    stack = toy.fluorescence()
    struck = np.random.default_rng(0).random(stack.data.shape) < 1e-3
    stack.data[struck] = 20_000
    snapshot = analyze(stack, LIBRARY)
    assert tuple(np.flatnonzero(snapshot.lcf.present)) == toy.PRESENT
    assert len(snapshot.nnma.maps) == 3
    assert toy.wrong(snapshot.lcf, toy.weights() * ~struck.any(axis=0)) < 0.02


def test_the_final_result_does_not_depend_on_the_snapshots_before_it():
    stack = toy.transmission(np.full(14, 3000))
    with Analysis(LIBRARY) as analysis:
        for frame in stack.frames():
            analysis.add(frame)
            analysis.snapshot()
        live = analysis.finish()
    again = analyze(stack, LIBRARY)
    np.testing.assert_array_equal(live.lcf.weights, again.lcf.weights)
    np.testing.assert_array_equal(live.nnma.maps, again.nnma.maps)


def test_the_result_does_not_depend_on_the_blocks(monkeypatch):
    whole = analyze(toy.fluorescence(), LIBRARY)
    monkeypatch.setattr(blocks, "_BLOCK_PIXELS", 1)
    cut = analyze(toy.fluorescence(), LIBRARY)
    np.testing.assert_allclose(cut.lcf.weights, whole.lcf.weights, atol=1e-3)
    np.testing.assert_allclose(cut.nnma.spectra, whole.nnma.spectra, rtol=1e-4, atol=1e-4)


def test_a_map_is_provisional_until_the_energies_determine_it():
    with Analysis(LIBRARY) as analysis:
        snapshots = [analysis.add(frame) or analysis.snapshot() for frame in toy.fluorescence().frames()]
    assert all(snapshot.lcf.provisional for snapshot in snapshots[:4])
    assert not snapshots[-1].lcf.provisional
    assert snapshots[-1].change < 0.05
    assert len(snapshots[2].images) == 3
    short = analyze(list(toy.fluorescence().frames())[:3], LIBRARY)
    assert "too-few-energies" in [caveat.code for caveat in short.caveats]


def test_repeats_are_averaged_and_fitted_at_the_read_back_energy():
    first = next(Stack([7120], np.array([[[1.0, 2, np.nan]]]), signal="absorbance").frames())
    second = replace(first, key=FrameKey("file", "primary", 1), energy_ev=7121, data=np.array([[3.0, 4, 5]]))
    snapshot = analyze([first, second], LIBRARY, PLAIN)
    assert snapshot.images[0].tolist() == [[2, 3, 5]]
    assert snapshot.energy_ev.tolist() == [7120.5]
    np.testing.assert_allclose(snapshot.lcf.basis[:5], LIBRARY.sample([7120.5]))


@pytest.mark.parametrize("channel", [None, "marker"])
def test_drift_is_corrected(channel):
    truth, drift = toy.weights(), np.linspace(0, 1, 14)[:, None] * [3, -4]
    energy_ev = toy.ENERGY_EV[::-1]
    moved = [ndimage.shift(truth, (0, *shift), order=1) for shift in drift]
    data = np.concatenate([toy.fluorescence(m, energy_ev[[i]], seed=i).data for i, m in enumerate(moved)])
    stack = Stack(energy_ev, data, "fluorescence", channels={"marker": np.sum(moved, axis=1)})
    snapshot = analyze(stack, LIBRARY, AnalysisOptions(align_channel=channel, components=0))
    with_contrast = slice(0 if channel else 3, None)
    np.testing.assert_allclose(snapshot.shift_px[with_contrast], -drift[::-1][with_contrast], atol=0.35)
    assert toy.wrong(snapshot.lcf, truth) < 0.02


def test_an_interrupted_frame_costs_no_pixel_its_other_frames():
    stack = toy.fluorescence()
    stack.data[-1, 5:] = np.nan
    snapshot = analyze(stack, LIBRARY)
    assert toy.wrong(snapshot.lcf, toy.weights()) < 0.02
    assert np.isfinite(snapshot.nnma.maps).all()


def test_energies_outside_the_library_are_left_out_and_named():
    stack = toy.fluorescence()
    stack.energy_ev[0] = 7050
    snapshot = analyze(stack, LIBRARY)
    assert np.isnan(snapshot.lcf.basis[:, 0]).all()
    assert "leaves out 1 of the energies: 7050.0 eV" in snapshot.notes[-1]
    with pytest.raises(InputError, match="outside the references' range"):
        analyze(replace(stack, energy_ev=stack.energy_ev + 1000), LIBRARY)


@pytest.mark.parametrize("signal", ["transmission", "fluorescence", "absorbance"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 9), (14, 3, 2), (14, 40, 33)])
@pytest.mark.parametrize("value", [0, 7, np.nan])
def test_a_stack_with_nothing_in_it_has_no_phase(signal, shape, value):
    snapshot = analyze(Stack(toy.ENERGY_EV[: shape[0]], np.full(shape, value), signal=signal), LIBRARY)
    assert snapshot.lcf is None or (snapshot.lcf.dominant == -1).all()


def test_a_frame_of_another_shape_is_refused_and_the_rest_stand():
    frames = list(toy.fluorescence().frames())
    with Analysis(LIBRARY, PLAIN) as analysis:
        analysis.add(frames[0])
        with pytest.raises(InputError, match=r"\(70, 48\) but the stack has \(48, 70\)"):
            analysis.add(replace(frames[1], data=frames[1].data.T))
        assert len(analysis.finish().images) == 1


def test_the_same_frames_are_analysed_again_with_other_options():
    stack, plain = toy.fluorescence(), AnalysisOptions(fit="nnls", components=0)
    with Analysis(toy.library()) as first:
        for frame in stack.frames():
            first.add(frame)
        assert first.snapshot().lcf.method == "pooled"
        again = Analysis(toy.library(), plain, store=first.store).finish()
    np.testing.assert_array_equal(again.lcf.weights, analyze(stack, toy.library(), plain).lcf.weights)

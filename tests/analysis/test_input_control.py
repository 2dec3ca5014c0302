"""Cropping, dropping frames, dark counts and the I0 region, on the simulated toy specimen."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

from beamline_analysis import Analysis, AnalysisOptions, InputError, analyze, read_stack
from beamline_analysis.data import I0Spectrum, Region
from beamline_analysis.formats import export, open_stack, read_result, write_result
from beamline_analysis.noise import noise_scale
from support import toy

I0 = np.linspace(5000, 3500, len(toy.ENERGY_EV))
TRUE_OD = 0.5 * toy.clean(toy.weights())
PLAIN = AnalysisOptions(align=False, components=0, edge_maps=False, response=0, gains=False, fit="nnls")
CORNER, PARTICLE = np.s_[40:, :12], np.s_[12:22, 14:26]  # one is empty, and the other has no empty pixel


def run(stack, **changes):
    return analyze(stack, options=replace(PLAIN, **changes))


def assert_true_od(snapshot):
    np.testing.assert_allclose(np.nanmean(snapshot.images - TRUE_OD, axis=(1, 2)), 0, atol=0.006)


def drifting():
    stack = toy.transmission(I0)
    return replace(stack, data=np.array([np.roll(image, n // 3, axis=1) for n, image in enumerate(stack.data)]))


def test_a_crop_is_a_window_on_the_whole_result(tmp_path):
    stack = replace(drifting(), pixel_um=(0.5, 0.25))
    whole, part = run(stack, align=True), run(stack, align=True, crop=PARTICLE, edge_maps=True)
    np.testing.assert_array_equal(part.images, np.array(whole.images)[:, *PARTICLE])
    assert {named.values.shape for named in part.maps.values()} == {(10, 12)}
    write_result(tmp_path / "result.h5", part)
    assert read_result(tmp_path / "result.h5").options == part.options
    with h5py.File(tmp_path / "result.h5") as file:
        assert (file["entry/stack/y"][0], file["entry/stack/x"][0]) == (6, 3.5)


def test_a_stack_on_disk_is_cropped_alike(tmp_path):
    path = export(run(toy.transmission(I0)), tmp_path, "nxstxm")[0]
    part = analyze(open_stack(path), toy.library(), replace(PLAIN, crop=PARTICLE))
    np.testing.assert_array_equal([np.asarray(image) for image in part.images], read_stack(path).data[:, *PARTICLE])
    assert toy.wrong(part.lcf, toy.weights()[:, *PARTICLE]) == 0


@pytest.mark.parametrize("n_pixels", [30, 100, 400])
def test_a_small_crop_still_knows_its_noise(n_pixels):
    rng = np.random.default_rng(0)
    values = rng.random((100, 3)) @ rng.random((3, n_pixels)) + rng.normal(0, 0.01, (100, n_pixels))
    scale = noise_scale(values, np.ones_like(values), np.ones(100, bool), np.ones(n_pixels, bool), False)
    assert np.sqrt(scale) == pytest.approx(0.01, rel=0.2)


def test_a_cropped_survey_completes_its_window():
    frames, lines = list(toy.transmission(I0).frames()), Region(np.arange(2, 48, 4), np.arange(2, 70, 4))
    survey = [
        replace(f, key=f.key._replace(stream="survey"), data=f.data[np.ix_(*lines)], region=lines) for f in frames
    ]
    done = run([*survey, *frames[::3]], crop=np.s_[5:40, 9:60], i0_region=CORNER).completed
    assert np.std(np.tensordot(done.spectra.T, done.maps, 1) - TRUE_OD[:, 5:40, 9:60]) < 0.03


def test_dropped_frames_are_as_if_never_taken():
    stack = toy.transmission(I0)
    frames = [replace(frame, energy_ev=frame.energy_ev + 0.33) for frame in stack.frames()]
    result = run(frames, drop_ev=[7104, 7112.3, (7140, 7160), 7119])
    expected = run([frame for frame in frames if frame.requested_ev not in (7104, 7112, 7141, 7150)])
    np.testing.assert_array_equal(result.images, expected.images)
    assert "Dropped on request: 7104, 7112, 7141, 7150 eV." in result.notes
    assert [(caveat.code, "7119 eV" in caveat.message) for caveat in result.caveats] == [("drop", True)]
    assert AnalysisOptions.from_json(json.loads(json.dumps(result.options.to_json()))) == result.options


@pytest.mark.parametrize("source", ["empty", "region", "file", "flat"])
def test_dark_counts_come_off_the_readings_and_off_i0(source):
    stack = toy.transmission(I0)
    flat = np.broadcast_to(I0[:, None, None] + 600, stack.data.shape) if source == "flat" else None
    given = {"region": {"i0_region": CORNER}, "file": {"i0": I0Spectrum(tuple(toy.ENERGY_EV), tuple(I0 + 600))}}
    assert_true_od(run(replace(stack, data=stack.data + 600, flat=flat), dark=600, **given.get(source, {})))


def test_the_region_that_was_found_is_shown_and_a_given_one_replaces_it():
    stack = toy.transmission(I0)
    found = run(stack).maps["maps/i0_region"].values
    assert found.mean() > 0.3
    assert TRUE_OD[:, found].max() < 0.05
    stack.data[:, :4] *= 1.08  # a hole in the window, which would be taken for I0
    given = run(stack, i0_region=CORNER)
    assert np.array(given.images)[:, 4:].mean() == pytest.approx(TRUE_OD[:, 4:].mean(), abs=0.003)
    assert given.maps["maps/i0_region"].values[CORNER].sum() == given.maps["maps/i0_region"].values.sum() == 96
    assert not given.caveats
    assert "missing from every pixel" in run(stack, i0_region=PARTICLE).caveats[0].message


def test_the_region_follows_the_drift_live_and_mends_a_stale_flat():
    stack = replace(drifting(), flat=np.full((48, 70), 4000.0))
    beside = np.s_[33:38, 49:52]  # empty, but the specimen drifts over these pixels of the detector
    with Analysis(None, replace(PLAIN, align=True, i0_region=beside)) as analysis:
        for frame in stack.frames():
            analysis.add(frame)
        assert np.nanmean(analysis.snapshot().images[-1][CORNER]) == pytest.approx(0, abs=0.015)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"crop": np.s_[:, 60:80]}, "crop is 0:,60:80, but the images have 48 rows and 70 columns"),
        ({"i0_region": "48:,:"}, "the I0 region is 48:,0:, but"),
        ({"crop": np.s_[5:5, :]}, "each rising"),
        ({"crop": np.s_[::2, :]}, "each rising"),
        ({"crop": (1, 2, 3, 4)}, "such as 10:30,40:55"),
        ({"drop_ev": 7112}, "a list of energies"),
        ({"drop_ev": [(7150, 7100)]}, "a list of energies"),
        ({"drop_ev": [(7000, 8000)]}, "every frame"),
        ({"dark": 1e4}, "no reading passes"),
        ({"dark": np.nan}, "zero or a positive"),
        ({"dark": 1, "signal": "absorbance"}, "absorbance already"),
    ],
)
def test_bad_choices_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        run(toy.transmission(I0), **changes)

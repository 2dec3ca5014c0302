import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from beamline_analysis import AnalysisOptions, InputError, Stack, analyze, read_stack
from beamline_analysis.registration import DriftTracker, register
from beamline_sim import SimBeamline
from beamline_sim.sources import View
from support import toy
from support.twins import iron_twin

SHAPE = (70, 90)
Y, X = np.indices(SHAPE)
FRAMES = np.ones((8, 1, 1))


def discs(rng, count=6):
    centres = rng.uniform((15, 15, 3), (55, 75, 7), (count, 3))
    return sum((1 - np.tanh(np.hypot(Y - y, X - x) - radius)) / 2 for y, x, radius in centres)


def texture(rng, shape=SHAPE, width=2):
    smooth = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), width)
    return smooth / smooth.std()


def light_up(maps, count=8):
    """Return frames in which each map passes its own absorption edge in turn."""
    energy = np.linspace(-1, len(maps), count)[:, None]
    return np.tensordot((1 + np.tanh(2 * (energy - np.arange(len(maps))))) / 2, maps, 1)


def noisy(images, rng, level=0.03):
    return (images + level * rng.standard_normal(np.shape(images), np.float32)).astype(np.float32)


def drift_path(kind, count, rng):
    """Return (frame, 2) positions that start at zero and reach 10 px."""
    steps = {
        "walk": rng.normal(size=(count, 2)),
        "steady": np.ones((count, 1)) * rng.normal(size=2),
        "jumps": rng.normal(size=(count, 2)) * (np.arange(count) % (count // 3) == 0)[:, None],
    }[kind]
    path = steps.cumsum(0) - steps[0]
    return path * 10 / np.abs(path).max()


def drifted(images, path):
    return np.array([ndimage.shift(image, at, mode="nearest") for image, at in zip(images, path, strict=True)])


def live(images, energy_ev=None):
    tracker = DriftTracker()
    for key, image in enumerate(images):
        assert tracker.locate(key, image) == tracker.shifts[key]
    return np.array(list(tracker.shifts.values()))


def final(images, energy_ev=None):
    return register(images, np.arange(len(images)) if energy_ev is None else energy_ev)


def rms(errors):
    return np.sqrt(np.square(errors).sum(1).mean())


both_passes = pytest.mark.parametrize("measure", [live, final])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module", params=["fe-l-stxm", "twin"])
def specimen(request):
    """Energies, images, and which of them have contrast."""
    if request.param == "fe-l-stxm":
        stack = read_stack(request.getfixturevalue("data") / "fe-l-stxm" / "71214078.hdr")
        return stack.energy_ev, -np.log(stack.data, dtype=np.float32), stack.energy_ev > 0
    stack = iron_twin().stack
    return stack.energy_ev, stack.data, stack.energy_ev > 7110


@pytest.mark.parametrize("count", [None, 8])
def test_a_still_specimen_is_never_shifted(specimen, count):
    energy_ev, images, _ = specimen
    frames = np.linspace(0, len(images) - 1, count or len(images)).astype(int)
    assert not live(images[frames]).any()
    assert not final(images[frames], energy_ev[frames]).any()


@pytest.mark.parametrize(
    ("count", "kind", "margin"),
    [(None, "walk", 10), (None, "steady", 0), (8, "walk", 0), (8, "steady", 10), (8, "jumps", 0)],
)
def test_ten_pixels_of_drift_are_recovered(specimen, rng, count, kind, margin):
    frames = np.linspace(0, len(specimen[0]) - 1, count or len(specimen[0])).astype(int)
    energy_ev, images, contrast = (part[frames] for part in specimen)
    path = drift_path(kind, len(frames), rng)
    images = drifted(images, path)[:, margin : -margin or None, margin : -margin or None]
    for measure in (live, final):
        shifts = measure(images, energy_ev)
        errors = (shifts + path)[contrast]
        assert not shifts[0].any()
        # Where blank first frames lay, nothing can tell.
        assert rms(errors if contrast[0] else errors - errors.mean(0)) <= 0.2


def wide_blobs(rng):
    return sum(np.exp(-((Y - y) ** 2 + (X - x) ** 2) / 72) for y, x in rng.uniform(15, 55, (2, 2)))


def padded_by_an_earlier_alignment(rng):
    images = noisy(FRAMES * discs(rng) * np.arange(8)[:, None, None] / 8 + 3, rng)
    for index, image in enumerate(images):
        image[: 6 + index], image[:, : 14 - index] = 0, 0
    return images


STILL = {
    "noise": lambda rng: noisy(FRAMES * 0 * X, rng),
    "smooth noise": lambda rng: np.array([texture(rng) for _ in FRAMES]),
    "sparse counts": lambda rng: rng.poisson(0.03, (8, *SHAPE)),
    "constant": lambda rng: FRAMES * np.full(SHAPE, 0.3),
    "all masked": lambda rng: FRAMES * np.full(SHAPE, np.nan),
    "ramps": lambda rng: noisy(rng.normal(size=(8, 1, 1)) * (X**2 / 500 + Y / 30), rng),
    "row stripes": lambda rng: noisy(rng.normal(size=(8, SHAPE[0], 1)) + 0 * X, rng),
    "column stripes": lambda rng: noisy(rng.normal(size=(8, 1, SHAPE[1])) + 0 * Y, rng),
    "bars": lambda rng: noisy(FRAMES * texture(rng)[0][X], rng),
    "oblique edge": lambda rng: noisy(FRAMES * np.tanh(0.4 * X + 0.3 * Y - 27), rng),
    "lattice": lambda rng: noisy(FRAMES * np.sin(0.7 * X) * np.sin(0.6 * Y), rng, 0.2),
    "faint": lambda rng: noisy(FRAMES * discs(rng), rng, 0.7),
    "particles light up": lambda rng: noisy(light_up([discs(rng, 1) for _ in range(3)]), rng),
    "overlapping blobs light up": lambda rng: noisy(light_up([wide_blobs(rng) for _ in range(3)]), rng, 0.01),
    "other particles in each frame": lambda rng: noisy([discs(rng, 4) for _ in FRAMES], rng),
    "a far double": lambda rng: noisy([np.hypot(Y - 30, X - x) < 5 for x in (30, 30, 55, 55)], rng),
    "contrast reverses": lambda rng: noisy(np.linspace(-1, 1, 8)[:, None, None] * discs(rng), rng),
    "padding": padded_by_an_earlier_alignment,
}


@both_passes
@pytest.mark.parametrize("name", STILL)
def test_no_shift_is_invented(measure, name):
    for seed in range(2):
        assert not measure(STILL[name](np.random.default_rng(seed))).any()


@given(st.integers(0, 4), st.integers(1, 24), st.integers(1, 40), st.sampled_from([0, 0.3]))
def test_tiny_images_of_noise_stay(count, height, width, masked):
    rng = np.random.default_rng(height * width)
    images = rng.normal(size=(count, height, width)).astype(np.float32)
    images[rng.random(images.shape) < masked] = rng.choice([np.nan, np.inf])
    np.testing.assert_array_equal(final(images), np.zeros((count, 2)))


def with_bad_pixels(images, rng):
    chance = rng.random(SHAPE)
    images[:, chance < 0.005], images[:, chance > 0.995] = 50, -5
    images[:, 30:32, 40:42] = images[:, :, 60] = 20
    return images


def with_masked_rows(images, rng):
    images[rng.random(images.shape[:2]) < 0.05] = np.nan
    images[0, 50:] = images[4, :15] = np.nan
    return images


FAULTS = {
    "hot and dead pixels": with_bad_pixels,
    "masked rows": with_masked_rows,
    "masked pixels": lambda images, rng: np.where(rng.random(SHAPE) < 0.05, np.nan, images),
    "fresh stripes": lambda images, rng: images + rng.normal(size=(8, SHAPE[0], 1)),
    "fixed stripes": lambda images, rng: images + rng.normal(size=(SHAPE[0], 1)),
    "contrast reverses": lambda images, rng: images * np.array([1, 2, 1, -1, -2, 1, -1, 1])[:, None, None],
    "tiny units": lambda images, rng: images * 1e-12,
    "large units on an offset": lambda images, rng: images * 1e9 + 1e11,
}


@both_passes
@pytest.mark.parametrize("name", FAULTS)
def test_faults_do_not_pin_the_shifts(measure, name, rng):
    path = drift_path("walk", 8, rng)
    images = FAULTS[name](noisy(drifted(FRAMES * discs(rng, 10), path), rng), rng)
    assert rms(measure(images) + path) <= 0.2


@both_passes
def test_a_line_and_bars_are_followed_across_but_not_along(measure, rng):
    path = drift_path("walk", 8, rng) * [0, 0.5]
    profiles = drifted(FRAMES * texture(rng, (1, 200)), path)
    for rows in (1, 40):
        assert np.abs(measure(noisy(profiles.repeat(rows, 1), rng)) + path).max() <= 0.2


@both_passes
def test_blank_frames_take_their_shift_from_their_neighbours_in_time(measure, rng):
    path = np.outer([0, 0, 0, 1, 2, 3, 4, 4], [1.3, -0.8])
    contrast = np.array([0, 0, 1, 1, 0, 0, 1, 0])[:, None, None]
    images = with_bad_pixels(noisy(contrast * drifted(FRAMES * discs(rng), path), rng), rng)
    shifts = measure(images, np.array([1, 2, 8, 5, 3, 4, 7, 0]))
    assert not shifts[:3].any()
    np.testing.assert_allclose(shifts, -path, atol=0.15)


@both_passes
def test_frames_before_a_jump_stay_exactly_in_place(measure, rng):
    path = np.outer(np.arange(8) > 2, [4.4, -2.7])
    shifts = measure(noisy(drifted(light_up([discs(rng) for _ in range(2)]) + discs(rng), path), rng))
    assert not shifts[:3].any()
    np.testing.assert_allclose(shifts, -path, atol=0.15)


@pytest.mark.parametrize("order", [1, -1])
def test_a_particle_that_is_lit_alone_is_not_matched_to_its_like(order):
    energy_ev, path = toy.ENERGY_EV[::order], np.outer(np.linspace(0, 1, 14), [3, -4])
    moved = [drifted(toy.weights(), [at] * 5).clip(0) for at in path]
    images = [toy.fluorescence(weights, energy_ev[[i]], seed=i).data[0] for i, weights in enumerate(moved)]
    errors = (final(images, energy_ev) + path)[energy_ev > 7110]
    assert np.abs(errors - errors.mean(0)).max() < 1


@both_passes
def test_a_slow_creep_is_not_absorbed(measure, rng):
    path = np.outer(np.arange(40), [0.02, -0.015])
    assert rms(measure(noisy(drifted([discs(rng)] * 40, path), rng)) + path) <= 0.1


@both_passes
def test_a_small_specimen_in_a_large_field_is_followed_after_a_blank_start(measure, rng):
    field = np.pad(texture(rng, (150, 200)), ((600, 50), (60, 740)))
    path = np.array([[0, 0], [0, 0], [0.4, -0.3], [21.3, 14.6]])
    images = noisy(np.pad(drifted([field[560:, :320]] * 4, path), ((0, 0), (560, 0), (0, 680))), rng, 0.2)
    images[0] = noisy(0 * field, rng, 0.2)
    np.testing.assert_allclose(measure(images), -path, atol=0.1)


def test_a_retake_replaces_and_a_forgotten_frame_is_not_revised(rng):
    specimen, tracker = discs(rng), DriftTracker()
    for key, at in [("a", 0), ("b", 3), ("b", 5), ("blank", None)]:
        tracker.locate(key, noisy(0 * specimen if at is None else np.roll(specimen, at, 1), rng))
    tracker.forget("blank")
    tracker.forget("a")
    tracker.locate("c", noisy(np.roll(specimen, 7, 1), rng))
    assert list(tracker.shifts) == ["b", "c"]
    np.testing.assert_allclose(list(tracker.shifts.values()), [(0, -5), (0, -7)], atol=0.1)


def test_the_tracker_holds_no_image_per_frame(rng):
    specimen, tracker = discs(rng), DriftTracker()
    held = []
    tracemalloc.start()
    for key in range(30):
        tracker.locate(key, noisy(specimen, rng))
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[-1] - held[9] < 2 * specimen.nbytes


def test_the_final_pass_is_repeatable_and_leaves_its_input_alone(rng):
    images = noisy(drifted(FRAMES * discs(rng), drift_path("walk", 8, rng)), rng)
    images.flags.writeable = False
    np.testing.assert_array_equal(final(images), final(list(images)))
    with pytest.raises(InputError, match="8 images but 7 energies"):
        register(images, np.arange(7.0))


@both_passes
def test_noise_that_repeats_at_another_place_is_no_drift(measure, rng):
    noise = rng.normal(size=SHAPE)
    blank = [0.03 * np.roll(noise, step, axis=1) for step in (0, 0, 7, 7)]
    assert not measure(np.array([*blank, *noisy(FRAMES * discs(rng), rng)], np.float32)).any()


def test_drift_that_no_one_frame_proves_against_a_faint_first_frame_is_followed_live():
    sim, path = SimBeamline("fe"), np.random.default_rng(0).normal(size=(26, 2)).cumsum(0)
    rows, columns = (np.arange(n, dtype=float) for n in sim.shape)
    views = [View(ev, rows, columns, at, np.ones(1)) for ev, at in zip(sim.candidates_ev, path, strict=False)]
    errors = (live([sim.source.measure(view)["image"] for view in views]) + path)[8:]
    assert rms(errors - errors.mean(0)) < 0.3


def test_pixels_that_drift_left_with_few_frames_are_on_no_map():
    path = np.outer(np.arange(14) > 4, [5, -9])
    moved = [drifted(toy.weights(), [at] * 5).clip(0) for at in path]
    images = [toy.fluorescence(weights, toy.ENERGY_EV[[i]], seed=i).data[0] for i, weights in enumerate(moved)]
    snapshot = analyze(Stack(toy.ENERGY_EV, np.array(images), "fluorescence"), toy.library())
    lost = np.isnan(snapshot.images[-1])
    assert lost.mean() > 0.2
    assert np.isfinite(snapshot.images[4][lost]).all()
    assert (snapshot.lcf.dominant[lost] == -1).all()
    for maps in (snapshot.lcf.weights, snapshot.nnma.maps):
        np.testing.assert_array_equal(np.isnan(maps).any(axis=0), lost)


def test_a_pixel_that_lacks_a_components_only_frames_is_no_speck(rng):
    spectra = np.array([np.ones(8), np.eye(8)[3] + 1e-3 * np.arange(8)])
    images = noisy(np.tensordot(spectra.T, [discs(rng), discs(rng)], 1), rng, 0.01)
    images[3, :4] = np.nan
    maps = analyze(Stack(np.arange(8.0), images, "absorbance"), options=AnalysisOptions(components=2)).nnma.maps
    assert np.isnan(maps[:, :4]).all()
    assert np.isfinite(maps[:, 4:]).all()

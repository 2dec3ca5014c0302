import numpy as np
import pytest
from scipy.ndimage import center_of_mass
from scipy.optimize import nnls

from beamline_analysis import InputError, Library, Stack
from beamline_sim import Faults, SimBeamline, Specimen
from support.beamlines import ENERGIES, numbered_stack, small_specimen


def measure(sim, energy_ev):
    sim.mono.set(energy_ev)
    sim.detector.trigger()
    return {key: reading["value"] for key, reading in sim.detector.read().items()}


@pytest.mark.parametrize(("name", "n_references", "edge_ev"), [("fe", 11, (7112, 7130)), ("carbon", 5, (284, 291))])
def test_a_full_scan_of_a_built_in_specimen_gives_back_its_truth(name, n_references, edge_ev):
    sim = SimBeamline(name)
    specimen = sim.specimen
    assert (len(sim.library.names), len(specimen.maps)) == (n_references, 4)
    half_ev = sim.library.energy_ev[np.argmax(sim.library.spectra > 0.5, axis=1)]
    assert edge_ev[0] < half_ev.min() < half_ev.max() < edge_ev[1]
    frames = [measure(sim, energy) for energy in sim.candidates_ev]
    if name == "fe":
        data = np.array([frame["image"] / frame["i0"] for frame in frames])
    else:
        assert "i0" not in frames[0]
        data = np.array([-np.log(frame["image"] / frame["image"][:, :8].mean()) for frame in frames])
    present = sim.library.pick(list(specimen.maps))
    basis = np.vstack([present.sample(sim.candidates_ev), np.ones(len(frames))]).T
    dominant = np.full(specimen.shape, -1)
    dominant[specimen.matter] = [nnls(basis, pixel)[0][:-1].argmax() for pixel in data[:, specimen.matter].T]
    assert specimen.match(dominant, present.names) > 0.95
    assert specimen.match(np.full(specimen.shape, -1)) == 0
    assert specimen.match(specimen.weights.argmax(axis=0)) == 1


def test_counts_are_poisson_and_repeat_with_the_seed():
    specimen = small_specimen((4000, 2), signal="transmission", counts=500)
    first, again, other = (measure(SimBeamline(specimen, seed=seed), 705) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first["image"], again["image"])
    assert (first["image"] != other["image"]).any()
    np.testing.assert_array_equal(first["image"], first["image"].round())
    np.testing.assert_allclose(first["image"].var(axis=0), first["image"].mean(axis=0), rtol=0.1)
    density = -np.log(first["image"].mean(axis=0) / first["i0"].mean())
    np.testing.assert_allclose(density, specimen.library.sample(705)[::-1, 0], atol=0.01)


def test_a_replay_hands_over_only_what_is_asked_unchanged():
    stack = numbered_stack()
    sim = SimBeamline(stack)
    sim.detector.window.set((np.array([1]), np.array([0, 3])))
    values = measure(sim, 704)
    np.testing.assert_array_equal(values["image"], stack.data[4, 1:2, ::3])
    np.testing.assert_array_equal(values["i0"], stack.i0[4, 1:2, ::3])
    assert sim.detector.image_hints["pixel_um"] == stack.pixel_um

    bare = SimBeamline(Stack(ENERGIES, stack.data.astype("u2")))
    assert measure(bare, 700)["image"].dtype == "u2"
    assert [bare.detector.image_hints[key] for key in ("signal", "i0_key", "pixel_um", "dwell_s")] == [None] * 4


def test_the_specimen_drifts_and_the_coarse_stage_follows_it():
    spot = np.zeros((12, 16))
    spot[4:6, 8:10] = 1
    specimen = Specimen(small_specimen().library, {"b": spot}, counts=1e6, dwell_s=1e-6)
    sim = SimBeamline(specimen, faults=Faults(drift_um_per_h=(0.25, -0.1)))
    sim.clock.set(3600)

    def centre():
        image = measure(sim, 700)["image"]
        return center_of_mass(image - np.median(image))

    assert centre() == pytest.approx((7, 7.5), abs=0.05)
    sim.coarse_y.set(0.25)
    assert centre() == pytest.approx((4.5, 7.5), abs=0.05)


def test_decay_bad_pixels_and_an_energy_offset():
    specimen = small_specimen((100, 80), dwell_s=1e-6)
    sim = SimBeamline(specimen, faults=Faults(lifetime_h=1, dead_pixels=0.02, hot_pixels=0.01))
    early = measure(sim, 705)
    sim.clock.set(3600)
    late = measure(sim, 705)
    assert late["i0"].mean() / early["i0"].mean() == pytest.approx(np.exp(-1), rel=0.01)
    assert sim.ring_current.get() == pytest.approx(400 / np.e, rel=0.01)
    np.testing.assert_array_equal(early["image"] == 0, late["image"] == 0)
    assert [np.mean(early["image"] == 0), np.mean(early["image"] > 5000)] == pytest.approx([0.02, 0.01], abs=0.005)

    offset, true = (
        measure(SimBeamline(specimen, faults=Faults(energy_offset_ev=3)), 708),
        measure(SimBeamline(specimen), 705),
    )
    assert np.mean(offset["image"] / offset["i0"]) == pytest.approx(np.mean(true["image"] / true["i0"]), rel=0.005)


def slab(signal, spectrum=(2.0, 2.0, 2.0), **faults):
    """A uniform unit weight of one phase, with so many counts that noise does not show."""
    library = Library(("a",), np.array([690.0, 700.0, 710.0]), np.array([spectrum]))
    specimen = Specimen(library, {"a": np.ones((400, 3))}, signal, counts=1e9, dwell_s=1.0)
    return SimBeamline(specimen, faults=Faults(**faults))


@pytest.mark.parametrize(
    ("signal", "fault", "share"),
    [
        # A thick specimen's fluorescence tends to the edge's share of all attenuation, over the scatter of 0.02.
        ("fluorescence", {"self_absorption": 14}, 2 / 2.4 / 10 + 0.02),
        ("fluorescence", {"dead_time_s": 1 / 2.02e9}, 2.02 / 2),
        ("transmission", {"stray_light": 0.1}, 0.1 + 0.9 * np.exp(-2)),
    ],
)
def test_the_response_bends_as_its_formula_says(signal, fault, share):
    assert measure(slab(signal, **fault), 700)["image"].mean() == pytest.approx(1e9 * share, rel=1e-4)


def test_the_resolution_lowers_a_peak():
    image = measure(slab("fluorescence", (0.0, 1.0, 0.0), resolution_ev=2.3548), 700)["image"]
    assert image.mean() / 1e9 - 0.02 == pytest.approx(1 - 0.1 * np.sqrt(2 / np.pi), abs=1e-3)


def test_the_gain_flickers_and_fails_unseen_by_the_monitor():
    sim = slab("fluorescence", frame_flicker=0.05, row_flicker=0.01, bad_frames=((1, 0), (2, 3)))
    frames = [measure(sim, 700) for _ in range(60)]
    gains = np.array([frame["image"] for frame in frames]) / 2.02e9
    assert gains[:4].mean(axis=(1, 2)) == pytest.approx([1, 0, 3, 1], rel=0.15)
    assert [gains[3:].mean(axis=(1, 2)).std(), gains[0].std(), gains[0, 0].std()] == pytest.approx(
        [0.05, 0.01, 0], rel=0.25, abs=1e-4
    )
    np.testing.assert_allclose([frame["i0"] for frame in frames], 2e6, rtol=0.01)

    sim = slab("fluorescence", dropouts=((305, 305),))
    assert np.count_nonzero(measure(sim, 700)["image"].sum(axis=1) == 0) == 100
    assert sim.ring_current.get() == 400


@pytest.mark.parametrize(
    ("maps", "message"),
    [
        ({"c": np.ones((2, 3))}, "no reference is named 'c'"),
        ({"a": -np.ones((2, 3))}, "negative"),
        ({"a": np.ones(3)}, "shapes"),
    ],
)
def test_a_bad_specimen_is_refused(maps, message):
    with pytest.raises(InputError, match=message):
        Specimen(small_specimen().library, maps)


@pytest.mark.parametrize(
    "fault", [{"dead_pixels": 2}, {"lifetime_h": 0}, {"energy_offset_ev": np.nan}, {"bad_frames": ((1, -1),)}]
)
def test_an_impossible_fault_is_refused(fault):
    with pytest.raises(InputError, match=next(iter(fault))):
        Faults(**fault)

from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, InputError, Stack, analyze, read_stack
from beamline_analysis.data.options import I0Spectrum
from beamline_analysis.engine.store import Spill
from beamline_analysis.formats import read_i0
from support import toy

I0 = np.linspace(5000, 3500, len(toy.ENERGY_EV))
TRUE_OD = 0.5 * toy.clean(toy.weights())


def images(stack, **options):
    snapshot = analyze(stack, options=AnalysisOptions(align=False, components=0, **options))
    return np.array(snapshot.images), snapshot


def assert_true_od(density):
    np.testing.assert_allclose(np.nanmean(density - TRUE_OD, axis=(1, 2)), 0, atol=0.004)


def test_i0_from_the_empty_region_ignores_hot_and_dead_pixels():
    stack = toy.transmission(I0)
    stack.data[:, 1, 1], stack.data[:, 2, 5] = 1e6, 0
    density, snapshot = images(stack)
    assert np.isnan(density[:, 2, 5]).all()
    density[:, 1, 1] = np.nan
    assert_true_od(density)
    assert "emptiest" in snapshot.notes[0]
    assert not snapshot.caveats


def test_a_field_without_an_empty_region_is_flagged():
    ramp = np.add.outer(np.linspace(0, 1, 40), np.linspace(0, 1, 60))
    _, snapshot = images(Stack([1, 2, 3], 1e5 * np.exp(-0.7 * np.array([ramp] * 3)), signal="transmission"))
    assert [caveat.code for caveat in snapshot.caveats] == ["i0"]


def covered(film, energy_ev=toy.ENERGY_EV, i0=I0):
    density = toy.clean(0.5 * toy.weights() + np.array(film)[:, None, None])
    counts = np.random.default_rng(0).poisson(i0[:, None, None] * np.exp(-density))
    return analyze(Stack(energy_ev, counts, "transmission"), options=AnalysisOptions(components=0)), density


@pytest.mark.parametrize("film", [(0, 0, 0.15, 0, 0), (0.05, 0, 0.05, 0, 0.05)])
def test_a_film_over_the_whole_field_is_not_lost_to_i0(film):
    snapshot, density = covered(film)
    assert np.ptp(snapshot.mean_spectrum) == pytest.approx(np.ptp(density.mean(axis=(1, 2))), rel=0.1)
    assert "corrected for the specimen" in snapshot.notes[0]


def test_a_film_of_a_phase_that_is_nowhere_else_is_warned_of():
    (caveat,) = covered((0, 0.15, 0, 0, 0))[0].caveats
    assert "missing from the maps" in caveat.message


def test_at_the_carbon_edge_the_optics_could_be_the_film():
    energy_ev = 280 + (toy.ENERGY_EV - 7092) / 3
    snapshot, _ = covered((0, 0, 0.15, 0, 0), energy_ev)
    assert [caveat.code for caveat in snapshot.caveats] == ["i0"]
    assert "corrected" not in snapshot.notes[0]
    dip = 1 - 0.6 * np.exp(-((energy_ev - 285) ** 2) / 4) - 0.4 * np.exp(-((energy_ev - 291) ** 2) / 9)
    snapshot, density = covered(np.zeros(5), energy_ev, I0 * dip)
    assert not snapshot.caveats
    np.testing.assert_allclose(snapshot.mean_spectrum, density.mean(axis=(1, 2)), atol=0.005)


def test_a_covered_corner_of_the_measured_stxm_keeps_its_iron(data):
    stack = read_stack(data / "fe-l-stxm/71214078.hdr")
    frames = [0, 12, 25, 31, 34, 37, 40, 44, 48, 52, 60, 72, 85, 95, 110, 122]
    corner, i0 = stack.data[frames, :20, 105:], 0.433 * np.loadtxt(data / "fe-l-stxm/i0.xsp")[frames, 1]
    found = images(Stack(stack.energy_ev[frames], corner, "transmission"))[1].mean_spectrum
    assert np.ptp(found) == pytest.approx(np.ptp(np.log(i0[:, None, None] / corner).mean(axis=(1, 2))), rel=0.1)


@pytest.mark.parametrize("gain", [1, 1e-6, 40])
def test_i0_from_a_monitor_on_any_scale(gain):
    assert_true_od(images(replace(toy.transmission(I0), i0=gain * I0))[0])


@pytest.mark.parametrize(("unit", "scale"), [(None, 1), ("counts", 1), (None, 1 / 4), ("kHz", 1 / 4)])
def test_i0_from_a_spectrum_in_counts_or_khz(unit, scale):
    spectrum = I0Spectrum(tuple(toy.ENERGY_EV), tuple(scale * I0), unit)
    assert_true_od(images(replace(toy.transmission(I0), dwell_s=0.004), i0=spectrum)[0])


@pytest.mark.parametrize(
    ("spectrum", "message"),
    [
        (I0Spectrum((7000, 7200), (900, 900), "kHz"), "no dwell time"),
        (I0Spectrum((7000, 7200), (9, 9)), "times the I0 spectrum"),
        (I0Spectrum((7100, 7200), (5000, 5000)), "covers 7100 to 7200 eV"),
    ],
)
def test_an_i0_spectrum_that_cannot_be_right_is_refused(spectrum, message):
    with pytest.raises(InputError, match=message):
        images(toy.transmission(I0), i0=spectrum)


def test_i0_on_another_scale_is_refused_or_remarked_on():
    stack = replace(toy.transmission(I0), dwell_s=0.004)
    with pytest.raises(InputError, match="times the I0 spectrum"):
        images(stack, i0=I0Spectrum(tuple(toy.ENERGY_EV), tuple(1e3 * I0), "kHz"))
    assert "0.69 too high" in images(stack, i0=I0Spectrum(tuple(toy.ENERGY_EV), tuple(2 * I0), "counts"))[1].notes[1]
    assert "0.69 too high" in images(replace(stack, i0=2 * I0))[1].notes[1]
    assert not any("too high" in note for note in images(replace(stack, i0=I0))[1].notes)


def test_absorbance_says_that_it_needs_no_i0():
    spectrum = I0Spectrum(tuple(toy.ENERGY_EV), tuple(I0))
    density, snapshot = images(Stack(toy.ENERGY_EV, TRUE_OD, signal="absorbance"), i0=spectrum)
    np.testing.assert_allclose(density, TRUE_OD, atol=1e-6)
    assert "not used" in snapshot.notes[0]


def test_flat_and_dark_frames_of_unsigned_integers():
    flat = np.linspace(20_000, 40_000, 70) * np.ones((48, 1))
    frames = [
        replace(frame, data=(flat * np.exp(-od) + 100).round().astype("u2"), signal=None)
        for frame, od in zip(toy.transmission(I0).frames(), TRUE_OD, strict=True)
    ]
    frames[0].data[0, :3] = 65535, 100, 90  # saturated, at the dark level, and below it
    dark = np.full(flat.shape, 100, "u2")
    density, snapshot = images([replace(frame, flat=(flat + 100).astype("u2"), dark=dark) for frame in frames])
    assert np.isnan(density).sum() == np.isnan(density[0, 0, :3]).sum() == 3
    assert snapshot.masked_fraction == pytest.approx(3 / density.size)
    assert np.nanmax(np.abs(density - TRUE_OD)) < 2e-4


def test_fluorescence_is_a_plain_ratio_in_which_zero_is_a_count():
    data, i0 = np.array([[[0, 4, 6]], [[8, 0, 2]]]), np.array([[[2, 2, 0]], [[4, 4, 4]]])
    ratio, _ = images(Stack([7100, 7130], data, signal="fluorescence", i0=i0))
    np.testing.assert_array_equal(ratio, [[[0, 2, np.nan]], [[2, 0, 0.5]]])


def test_thick_pixels_are_flagged():
    assert [caveat.code for caveat in images(toy.transmission(I0, thickness=1.4))[1].caveats] == ["thick"]


def test_measured_stxm_agrees_with_its_i0_file(data):
    stack = read_stack(data / "fe-l-stxm/71214078.hdr")
    counts = np.loadtxt(data / "fe-l-stxm/i0.xsp")[:, 1] * 0.433
    expected = -np.log(stack.data / counts[:, None, None]).mean(axis=(1, 2))
    assert np.abs(images(stack)[1].mean_spectrum - expected).max() < 0.03
    from_file = images(stack, i0=read_i0(data / "fe-l-stxm/i0.xsp"))[1]
    np.testing.assert_allclose(from_file.mean_spectrum, expected, atol=1e-3)


def test_spilled_arrays_are_equal_and_outlive_the_store():
    spill, arrays = (
        Spill(budget_bytes=100),
        [np.arange(21, dtype=kind).reshape(3, 7) for kind in ("u1", "f8", "u2", "f4")],
    )
    kept = [spill.keep(array) for array in arrays]
    spill.close()
    assert [one is other for one, other in zip(kept, arrays, strict=True)] == [True, False, True, False]
    for one, other in zip(kept, arrays, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)

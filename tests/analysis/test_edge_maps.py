"""The maps that need no library, on simulated particles with measured Ni spectra."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import Analysis, AnalysisOptions, InputError, Stack, analyze, read_stack, select_energies
from beamline_analysis.engine.blocks import run_on_threads
from beamline_analysis.formats import read_result, write_result
from beamline_analysis.measure import stage
from beamline_analysis.measure.edges import measure_edges
from benchmarks.validation.cathode import cathode, references

PLAIN = AnalysisOptions(components=0, align=False, response=0, gains=False, fit="nnls")


@pytest.fixture(scope="module")
def nickel(data):
    return references(data)


def rms(values):
    return np.sqrt(np.nanmean(values**2))


@pytest.mark.parametrize(("n", "with_library", "limit_ev"), [(101, False, 0.15), (8, False, 0.25), (8, True, 0.25)])
def test_the_edge_of_a_cathode(nickel, n, with_library, limit_ev):
    library, energy_ev = nickel
    stack, truth_ev = cathode(library, select_energies(library, n, "edge", energy_ev).energy_ev, size=48)
    maps = analyze(stack, library if with_library else None, PLAIN).maps
    error = maps["maps/edge_ev"].values - truth_ev
    assert rms(error) < limit_ev
    assert np.nanstd(error) == pytest.approx(rms(maps["maps/edge_error_ev"].values), rel=0.2)
    assert np.nanmean(maps["maps/edge_jump"].values) == pytest.approx(0.5, rel=0.05)
    for name in ("edge_ev", "white_line_ev", "edge_jump"):
        np.testing.assert_array_equal(np.isnan(maps[f"maps/{name}"].values), np.isnan(truth_ev))


def test_the_edge_does_not_depend_on_the_unit_of_the_signal(nickel):
    library, energy_ev = nickel
    clean = library.sample(energy_ev[::3])[0, :, None, None] * np.linspace(1, 2, 20 * 24).reshape(20, 24)
    signal = np.random.default_rng(0).normal(clean, 0.03)
    plain, normalised = (
        analyze(Stack(energy_ev[::3], unit * signal, "fluorescence"), None, PLAIN).maps["maps/edge_ev"].values
        for unit in (1, 1e-4)  # as over a monitor's counts
    )
    assert np.isfinite(plain).all()
    np.testing.assert_allclose(normalised, plain, atol=0.02)


@pytest.mark.parametrize("signal", ["fluorescence", "absorbance"])
def test_the_errors_of_normalised_fluorescence_are_its_scatter(nickel, signal):
    library, energy_ev = nickel
    jump = np.pad(np.full((24, 24), 300), 10)
    clean = library.sample(energy_ev[::3])[0, :, None, None].clip(0) * jump + 2
    stack = Stack(energy_ev[::3], np.random.default_rng(0).poisson(clean) / 1234.5, signal)
    maps = analyze(stack, None, replace(PLAIN, compare_ev=(energy_ev[60], energy_ev[0]))).maps
    np.testing.assert_array_equal(np.isfinite(maps["maps/edge_ev"].values), jump > 0)
    for name, error in (("edge_ev", "edge_error_ev"), ("difference", "difference_error")):
        values, errors = (maps[f"maps/{one}"].values[jump > 0] for one in (name, error))
        assert values.std() == pytest.approx(rms(errors), rel=0.25)


def test_scatter_around_a_fluorescent_particle_has_no_edge(nickel):
    library, energy_ev = nickel
    jump = np.pad(np.full((12, 14), 300), 8)
    counts = np.random.default_rng(0).poisson(library.sample(energy_ev[::3])[0, :, None, None].clip(0) * jump + 5)
    maps = analyze(Stack(energy_ev[::3], counts, "fluorescence"), None, PLAIN).maps
    np.testing.assert_array_equal(np.isfinite(maps["maps/edge_ev"].values), jump > 0)


def test_a_lone_grain_and_lost_readings_keep_their_own_edges(nickel, tmp_path):
    library, energy_ev = nickel
    stack, truth_ev = cathode(library, energy_ev, size=48)
    counts, oxide = stack.data.astype(float), library.sample(energy_ev)[1]
    counts[:, 24, 30] = 5000 * np.exp(-oxide)
    counts[38:44, 15:20], counts[20:, 30] = np.nan, np.nan

    def elsewhere(blocks, jobs, take):
        run_on_threads(blocks, pickle.loads(pickle.dumps(jobs)), take)

    write_result(tmp_path / "result.h5", analyze(replace(stack, data=counts), None, PLAIN, elsewhere))
    edge_ev = read_result(tmp_path / "result.h5").maps["maps/edge_ev"].values
    assert edge_ev[24, 30] == pytest.approx(measure_edges(energy_ev, oxide).edge_ev, abs=0.1)
    assert rms(edge_ev[15:20] - truth_ev[15:20]) < 0.2
    np.testing.assert_array_equal(np.isnan(edge_ev[15:20]), np.isnan(truth_ev[15:20]))
    assert np.isnan(edge_ev[30]).all()


def test_live_maps_begin_past_the_edge_and_thin_a_large_image(nickel, monkeypatch):
    monkeypatch.setattr(stage, "_LIVE_PIXELS", 1000)
    library, energy_ev = nickel
    stack, truth_ev = cathode(library, energy_ev[::3], size=47)
    shown = {}
    with Analysis(None, PLAIN) as analysis:
        for frame in stack.frames():
            analysis.add(frame)
            if maps := analysis.snapshot().maps.get("maps/edge_ev"):
                shown[frame.energy_ev] = maps.values
    assert 8350 < min(shown) < 8365
    assert rms(shown[max(shown)] - truth_ev) < 0.3


def test_two_frames_give_their_difference_and_ratio():
    counts = np.random.default_rng(0).poisson(np.array([400, 1000])[:, None, None], (2, 30, 40))
    maps = analyze(Stack([7110, 7130], counts, "fluorescence"), options=AnalysisOptions(align=False)).maps
    assert "maps/edge_ev" not in maps
    for name, expected in (("difference", counts[1] - counts[0]), ("ratio", counts[1] / counts[0])):
        np.testing.assert_allclose(maps[f"maps/{name}"].values, expected, rtol=1e-6)
        assert maps[f"maps/{name}_error"].values.mean() == pytest.approx(expected.std(), rel=0.1)


def test_any_two_energies_are_compared_on_request():
    stack = Stack([700, 708, 710], np.array([1.0, 3, 12])[:, None, None] * np.ones((3, 4, 5)), "absorbance")
    ratio = analyze(stack, options=replace(PLAIN, compare_ev=(707.9, 710))).maps["maps/ratio"]
    assert ratio.label == "708.0 / 710.0 eV"
    np.testing.assert_allclose(ratio.values, 0.25)
    missed = analyze(stack, options=replace(PLAIN, compare_ev=(708, 730)))
    assert not missed.maps
    assert "compare" in [caveat.code for caveat in missed.caveats]
    with pytest.raises(InputError, match="two different"):
        AnalysisOptions(compare_ev=(708, 708))


def test_a_thick_grain_without_iron_has_no_edge_in_the_measured_stxm(data):
    """At an L edge most pixels' jumps are within their noise, so choosing pixels by it would make one up."""
    stack = read_stack(data / "fe-l-stxm" / "71214078.hdr")
    result = analyze(stack, options=replace(PLAIN, signal="transmission"))
    jump, free, rich = result.maps["maps/edge_jump"].values, np.s_[60:66, 74:80], np.s_[22:27, 64:74]
    assert np.isnan(jump[free]).mean() > 0.9
    peak_ev = result.energy_ev[result.spectrum(*rich)[0].argmax()]
    np.testing.assert_allclose(result.maps["maps/white_line_ev"].values[rich], peak_ev, atol=0.3)

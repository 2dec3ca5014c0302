from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, InputError, Snapshot, analyze, formats
from beamline_analysis.measure import regions
from beamline_analysis.measure.particles import find_particles
from beamline_analysis.measure.table import measure
from support import cathodes
from support.cathodes import ENERGY_EV, LIBRARY, SHAPE


@pytest.fixture(scope="module")
def result():
    return analyze(cathodes.stack(LIBRARY, ENERGY_EV, 0.5), LIBRARY, AnalysisOptions(components=0))


def bare(images):
    """A result that holds these absorbances, and nothing that was fitted."""
    energy_ev, shift_px = 7000.0 + np.arange(len(images)), np.zeros((len(images), 2))
    return Snapshot(energy_ev, images, shift_px, 0, "absorbance", None, energy_ev * 0, 0.0, None, AnalysisOptions())


def test_each_particle_has_its_composition_thickness_and_edge(result):
    found = find_particles(result)
    table = measure(result, found)
    which = cathodes.which(table.centre_px, SHAPE)
    assert sorted(which) == [0, 1, 2, 3, 4]
    share, error, noise = table.composition["phase 1"]
    assert (abs(share - cathodes.charged(0.5)[which]) < np.minimum(4 * noise, error)).all()
    np.testing.assert_allclose(table.thickness, found.mean(cathodes.thickness(SHAPE).sum(0).flat[found.pixels]), 0.02)
    np.testing.assert_array_equal(np.argsort(table.edges.edge_ev), np.argsort(share))
    np.testing.assert_allclose(table.columns()["area_um2"], table.area_px * 0.01)


def test_the_error_of_a_spectrum_is_that_of_counting(result):
    table = measure(result, regions.from_mask(result, cathodes.thickness(SHAPE)[1] > 0.3))
    counts = 5000 * np.exp(-np.array(result.images)[:, cathodes.thickness(SHAPE)[1] > 0.3])
    np.testing.assert_allclose(table.spectra_error[:, 0], np.sqrt((1 / counts).mean(1) / counts.shape[1]), rtol=0.3)


def test_a_fit_that_leaves_only_noise_has_a_chi_square_of_one(result):
    y, x = np.indices(SHAPE)
    tiles = regions.from_mask(result, 1 + y // 4 * 16 + x // 4)
    assert measure(result, tiles).chi_square.mean() == pytest.approx(1, abs=0.1)


def test_boxes_may_overlap_and_an_empty_one_has_no_composition(result):
    boxes = [np.s_[8:18, 8:18], np.s_[10:20, :], np.s_[:3, :5]]
    table = measure(result, regions.from_boxes(result, boxes))
    np.testing.assert_allclose(table.spectra.T, [result.spectrum(*box)[0] for box in boxes], atol=1e-6)
    assert np.isnan(table.composition["phase 0"].share).tolist() == [False, False, True]
    assert np.isnan(table.edges.edge_ev).tolist() == [False, False, True]


def test_phases_and_clusters_part_the_charged_from_the_uncharged(result):
    by_phase = measure(result, regions.from_phases(result))
    assert by_phase.names == ("mostly phase 0", "mostly phase 1")
    assert by_phase.composition["phase 1"].share[0] < 0.4 < 0.6 < by_phase.composition["phase 1"].share[1]
    share = measure(result, regions.from_clusters(result, 4)).composition["phase 1"].share
    assert np.nanmax(share) - np.nanmin(share) > 0.4


def test_an_empty_field_is_in_no_cluster():
    truth = np.zeros((20, 30), int)
    truth[2:9, 2:9], truth[12:17, 20:25] = 1, 2
    spectra = np.array([np.zeros(8), np.arange(8) > 2, np.arange(8) > 4]).T
    noise = np.random.default_rng(0).normal(0, 0.02, (8, 20, 30))
    np.testing.assert_array_equal(regions.from_clusters(bare(spectra[:, truth] + noise), 2).image(), truth)
    assert not regions.from_clusters(bare(noise), 2)


def test_masked_readings_leave_no_feature_in_a_spectrum():
    images = np.tile(np.linspace(0, 1, 30), (6, 20, 1)) + np.random.default_rng(0).normal(0, 1e-3, (6, 20, 30))
    images[2, :, 25:] = images[4] = np.nan
    table = measure(bare(images))
    assert table.area_px == [20 * 25]
    assert np.isnan(table.spectra[4])
    np.testing.assert_allclose(np.delete(table.spectra, 4), 12 / 29, atol=1e-3)


def test_touching_particles_are_parted_and_noise_holds_none():
    y, x = np.indices((50, 90))
    discs = (np.hypot(y - 15, x - 15) < 10) | (np.hypot(y - 15, x - 33) < 10) | (np.hypot((y - 38) * 4, x - 55) < 28)
    noise = np.random.default_rng(0).normal(0, 0.1, (3, *discs.shape))
    assert len(find_particles(bare(discs + noise))) == 3
    assert len(find_particles(bare(discs + noise), split=False)) == 2
    assert len(find_particles(bare(discs + noise), min_area_px=1000)) == 0
    assert len(find_particles(bare(noise))) == 0


def test_regions_that_do_not_fit_the_result_are_refused(result):
    for make, message in [
        (lambda: regions.from_boxes(result, [np.s_[40:50, 0:5]]), "rows 40:50; give a rising range within 0:48"),
        (lambda: regions.from_mask(result, np.ones(SHAPE[::-1])), r"the mask has \(64, 48\)"),
        (lambda: regions.from_mask(result, np.full(SHAPE, 0.5)), "holds 0.5"),
        (lambda: regions.from_phases(replace(result, lcf=None)), "has no phases"),
        (lambda: measure(result, regions.from_mask(result, np.zeros(SHAPE))), "there are 0 regions"),
    ]:
        with pytest.raises(InputError, match=message):
            make()


def as_references(table, path, **more):
    formats.write_csv(path, table.energy_ev, dict(zip(table.names, table.spectra.T, strict=True)) | more)
    return formats.read_library(path)


def test_regions_as_references_give_shares_whatever_their_thickness(result, tmp_path):
    thickness, truth = cathodes.thickness(SHAPE), cathodes.charged(0.5)
    ends = regions.from_mask(result, (thickness[0] > 0.5) + 2 * ((thickness[4] > 0) & (thickness[4] < 0.4)))
    library = as_references(measure(result, ends), tmp_path / "spectra.csv")
    again = analyze(cathodes.stack(LIBRARY, ENERGY_EV, 0.5), library, AnalysisOptions(components=0))
    table = measure(again, regions.from_mask(again, np.tensordot(np.arange(1, 6), thickness > 0.2, 1)))
    np.testing.assert_allclose(table.composition["region 1"].share, (truth - truth[4]) / np.ptp(truth), atol=0.05)


def test_an_empty_region_is_no_reference(tmp_path):
    energy_ev = np.arange(8300.0, 8400)
    noise = np.random.default_rng(0).normal(0, 1e-3, (100, 2))
    table = SimpleNamespace(energy_ev=energy_ev, names=["box 1", "box 2"], spectra=noise)
    library = as_references(table, tmp_path / "spectra.csv", mine=0.3 + 0.01 * LIBRARY.sample(energy_ev)[0])
    assert library.names == ("mine",)
    assert "'box 2': has no edge" in library.notes[1]
    np.testing.assert_allclose(library.spectra[0], LIBRARY.sample(energy_ev)[0], rtol=0.02, atol=1e-6)


def test_boxes_on_a_measured_stack_stand_in_for_its_references(data, tmp_path):
    folder = data / "fe-l-stxm"
    options = AnalysisOptions(
        "transmission", formats.read_i0(folder / "i0.xsp"), align=False, components=0, edge_maps=False
    )
    stack = formats.read_stack(folder / "71214078.hdr")
    supplied = analyze(stack, formats.read_library(folder / "reduced.t", folder / "oxidized.t"), options)
    boxes = regions.from_boxes(supplied, [np.s_[2:12, 5:16], np.s_[19:29, 54:76]])
    own = analyze(stack, as_references(measure(supplied, boxes), tmp_path / "spectra.csv"), options)
    for ours, theirs in zip(own.lcf.weights, supplied.lcf.weights, strict=True):
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.9

import weakref
from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, InputError, analyze, read_library
from beamline_analysis.measure.series import SeriesTracker
from support import cathodes
from support.cathodes import ENERGY_EV, LIBRARY, SHAPE

OPTIONS = AnalysisOptions(components=0, edge_maps=False)


def test_a_simulated_charge_gives_each_particles_curve_within_its_errors(data):
    library = read_library(data / "ni-k-references/ref_NiO.txt", data / "ni-k-references/ref_LiNiO2.txt")
    tracker, progress, drift_px = SeriesTracker(), np.linspace(0, 1, 10), np.outer(range(10), [0.4, -0.6])
    for n in range(10):
        result = analyze(cathodes.stack(library, ENERGY_EV, progress[n], SHAPE, drift_px[n], seed=n), library, OPTIONS)
        series = tracker.add(result, 1e9 + 600 * n)
    np.testing.assert_allclose(series.drift_px, drift_px, atol=0.1)
    np.testing.assert_array_equal(series.time_s, 600 * np.arange(10))

    which = cathodes.which(series.stacks[0].centre_px[:, 1:], SHAPE)
    assert sorted(which) == [0, 1, 2, 3, 4]
    share, error, _ = (part[:, 1:] for part in series.composition["ref_LiNiO2"])
    miss = abs(share - cathodes.charged(progress[:, None])[:, which])
    assert (miss < error).all()
    assert np.sqrt(np.mean(miss**2)) < 0.02
    assert np.corrcoef(series.edge_ev[0][:, 1:].ravel(), share.ravel())[0, 1] > 0.98


def test_a_series_keeps_no_stack_and_refuses_another_field():
    tracker, result = SeriesTracker(), analyze(cathodes.stack(LIBRARY, ENERGY_EV, 0.5), None, OPTIONS)
    images = np.array(result.images)
    tracker.add(replace(result, images=images))
    kept = weakref.ref(images)
    del images
    assert kept() is None
    with pytest.raises(InputError, match=r"other has 48 by 64 pixels of 0.2 by 0.2 um, but the first"):
        tracker.add(replace(result, pixel_um=(0.2, 0.2)), source="other")
    table = tracker.add(result).columns()
    assert table["stack"].tolist() == [1] * 6 + [2] * 6
    np.testing.assert_array_equal(table["edge_ev"][:6], table["edge_ev"][6:])

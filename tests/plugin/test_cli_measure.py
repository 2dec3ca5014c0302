import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile

from beamline_analysis import AnalysisOptions, analyze, formats
from support import cathodes
from support.cathodes import ENERGY_EV, LIBRARY, SHAPE


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    path, library = tmp_path_factory.mktemp("measure") / "result.h5", replace(LIBRARY, names=("empty", "=full"))
    formats.write_result(path, analyze(cathodes.stack(library, ENERGY_EV, 0.5), library, AnalysisOptions(components=2)))
    return path


def rows(path):
    with Path(path).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_a_mask_gives_a_table_and_spectra_in_the_order_of_its_labels(cli, result):
    inside = cathodes.thickness(SHAPE) > 0.2
    tifffile.imwrite("labels.tiff", (300 * inside[0] + 7 * inside[4]).astype("u2"))
    Path("measurements").mkdir()
    Path("measurements/spectra.csv").write_text("mine")
    assert "region 300: " in cli("measure", result, "--mask", "labels.tiff")

    table, spectra = rows("measurements/regions.csv"), rows("measurements/spectra.csv")
    assert [(row["label"], int(row["area_px"])) for row in table] == [("7", inside[4].sum()), ("300", inside[0].sum())]
    np.testing.assert_allclose([float(row["'=full share"]) for row in table], cathodes.charged(0.5)[[4, 0]], atol=0.02)
    assert list(spectra[0]) == ["energy (eV)", "region 7", "region 300"]
    images = np.array(formats.read_result(result).images)
    np.testing.assert_allclose([float(row["region 7"]) for row in spectra], images[:, inside[4]].mean(1), atol=1e-6)
    np.testing.assert_array_equal(tifffile.imread("measurements/regions.tiff"), tifffile.imread("labels.tiff"))
    assert [path.read_text() for path in Path("measurements/earlier").glob("*/*")] == ["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--box", "10,20"], "give its rows and its columns"),
        (["--box", "1:2,3:4", "--phases"], "--box and --phases both choose"),
        (["--phases", "--min-area", 4], "describe particles"),
        (["--threshold", 9], "no region stands out"),
        (["--mask", "none.tiff"], "none.tiff"),
    ],
)
def test_a_bad_choice_of_regions_is_one_line_and_writes_nothing(cli, result, options, message):
    with pytest.raises(SystemExit, match=message):
        cli("measure", result, *options)
    assert not Path("measurements").exists()


def test_a_result_is_analysed_again_with_its_own_library_and_options(cli, result):
    cli("analyze", result)
    first, again = formats.read_result(result), formats.read_result("results/result.h5")
    assert (again.lcf.phases, len(again.nnma.names), again.signal) == (first.lcf.phases, 2, "transmission")
    np.testing.assert_allclose(again.images, first.images, atol=1e-5)
    np.testing.assert_allclose(again.lcf.weights, first.lcf.weights, atol=0.02)


def test_exported_components_are_references_without_their_mean(result, tmp_path):
    formats.export(stored := formats.read_result(result), tmp_path, ["csv"])
    assert formats.read_library(tmp_path / "spectra.csv").names == stored.nnma.names


def test_results_without_a_time_are_a_series_in_the_order_given(cli, result):
    assert "Stack 2 of 2, field: 3,072 pixels" in cli(
        "series", result, result.parent, "--period", 90, "--box", "8:18,8:18"
    )
    table = rows("series/series.csv")
    assert [(float(row["time_s"]), row["name"]) for row in table] == [
        (t, n) for t in (0, 90) for n in ("field", "box 1")
    ]
    assert float(table[3]["'=full share"]) == pytest.approx(cathodes.charged(0.5)[0], abs=0.02)
    assert Path("series/series.png").stat().st_size > 20_000

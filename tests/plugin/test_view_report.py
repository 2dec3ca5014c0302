from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from beamline_analysis.components._clusters import Clusters
from beamline_analysis.data.results import Caveat, CompletedStack, CountEvidence
from beamline_analysis.selection import select_energies
from beamline_analysis.selection._predictions import CountAdvice, Ensemble, Noise
from beamline_plugin.status import Status
from beamline_plugin.views._colours import PALETTE
from beamline_plugin.views._scene import compose
from beamline_plugin.views._sheet import MARGIN, Sheet
from beamline_plugin.views.plots import write_clusters, write_component_count, write_selection
from beamline_plugin.views.report import _arrange, write_report
from support.statuses import make_library, make_snapshot, make_status

AWKWARD = [rf"<b>Fe$_{index}\bad$ oxide, ground and pressed on the {index}th day of the run</b>" for index in range(65)]
COMPLETED = CompletedStack(np.linspace(7090, 7170, 50), np.linspace(0, 1, 100).reshape(2, 50), np.ones((2, 30, 40)))


@pytest.fixture
def texts(monkeypatch):
    """The lines of text on the next sheet that is saved, after checking that none is cut off or covers another."""
    found, save = [], Sheet.save

    def spy(sheet, path):
        save(sheet, path)
        written = [text for text in sheet.figure.axes[0].texts if text.get_text()]
        boxes = [text.get_window_extent().padded(-1) for text in written]
        for index, (text, box) in enumerate(zip(written, boxes, strict=True)):
            assert all(sheet.figure.bbox.contains(*corner) for corner in box.corners()), text
            assert not box.count_overlaps(boxes[:index]), text
        found.extend(text.get_text() for text in written)

    monkeypatch.setattr(Sheet, "save", spy)
    return found


def test_the_report_holds_maps_method_warnings_and_uid(tmp_path, texts):
    snapshot = make_snapshot(caveats=(Caveat("thick", "The specimen is too thick."),), notes=("I0 is the monitor.",))
    status = make_status(snapshot, problems=("Two frames were lost.",))
    with matplotlib.rc_context({"figure.facecolor": "black"}), ThreadPoolExecutor(1) as worker:
        worker.submit(write_report, tmp_path / "report.png", status).result()

    assert [path.name for path in tmp_path.iterdir()] == ["report.png"]
    for expected in (status.uid, *status.warnings, *snapshot.notes, "recursive feature elimination", "NNLS", "50.0%"):
        assert expected in "\n".join(texts)
    pixels = np.round(255 * imread(tmp_path / "report.png")[..., :3])
    assert pixels[0, 0].tolist() == [255, 255, 255]
    areas = [(pixels == list(bytes.fromhex(colour[1:]))).all(axis=2).sum() for colour in PALETTE[:3]]
    assert min(areas[:2]) > 10_000
    assert areas[2] == 0


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        ({"names": AWKWARD, "present": range(0, 60, 6)}, "3 more"),
        ({"lcf": None, "library": None, "pixel_um": None}, "NNMA components"),
        ({"completed": COMPLETED}, "line: survey estimate"),
        ({"n_frames": 1, "lcf": None, "nnma": None, "shape": (3, 900)}, "Fluorescence / I0 at 7100.0 eV"),
        ({"shape": (900, 8)}, "8 \N{MULTIPLICATION SIGN} 900 pixels, width stretched 28.1 times"),
    ],
    ids=["65 awkward names", "NNMA alone", "survey", "one wide frame", "tall"],
)
def test_unusual_results_fit_the_sheet(tmp_path, texts, snapshot, expected):
    status = make_status(make_snapshot(**snapshot), title=AWKWARD[0], problems=(" ".join(AWKWARD[:5]),))
    write_report(tmp_path / "report.png", status)
    assert expected in texts
    assert any(status.uid in text for text in texts)


@pytest.mark.parametrize("n_phases", [1, 3, 4, 7])
def test_every_row_of_small_maps_fills_the_width(n_phases):
    placed = _arrange(compose(make_snapshot(list("abcdefg"), range(n_phases))), 0)
    assert len(placed) == 2 * n_phases + 2
    ends = {box.top: box.left + box.width for box, _, _ in placed}
    np.testing.assert_allclose(list(ends.values()), 14 - MARGIN)


def test_many_small_maps_take_more_rows_and_keep_their_order():
    scene = compose(make_snapshot())
    placed = _arrange(replace(scene, checks=5 * scene.checks), 0)
    assert [subject for _, _, subject in placed if subject] == ["Phases", "Components", "Other maps"]
    assert list(Counter(box.top for box, _, _ in placed).values()) == [4, 5, 5]


def test_a_scan_without_a_result_still_reports_why(tmp_path, texts):
    write_report(tmp_path / "report.png", Status(state="interrupted", problems=("The analysis failed.",)))
    assert {"No image was analysed", "⚠ The analysis failed.", "interrupted"} <= set(texts)


def test_the_selection_picture_holds_advice_ranks_and_warnings(tmp_path, texts):
    library = make_library(AWKWARD[:3])
    selection = replace(select_energies(library, 8), warnings=("Two references are alike.",))
    advice = CountAdvice("rfe", np.array([0.8, 1]), 2, np.arange(4, 12), 1 / np.arange(4, 12), 81, 0.05, 6, Noise())
    ranks = np.tile(np.arange(len(selection.candidates_ev)) + 1, (2, 1))
    write_selection(
        tmp_path / "select.png", library, selection, advice, Ensemble("rfe", selection.candidates_ev, ranks)
    )
    panels = {"References", "Rank of each energy", "Degrees of freedom", "Error against count"}
    assert {f"8 of {len(selection.candidates_ev)} energies", "⚠ Two references are alike.", *panels} <= set(texts)


def test_the_count_picture_survives_an_exact_fit(tmp_path, texts):
    evidence = CountEvidence(np.array([9.0, 1, 0, 0]), 2, np.arange(1, 4), np.array([0.5, 0, 0]), 2)
    write_component_count(tmp_path / "count.png", evidence)
    assert {"NNMA components: 2", "Eigenvalues", "Cost against count"} <= set(texts)


def test_the_cluster_picture_counts_negative_pixels(tmp_path, texts):
    labels, maps = np.arange(90).reshape(9, 10) % 9, np.ones((9, 9, 10))
    maps[1, :, :3] = -1
    write_clusters(tmp_path / "clusters.png", Clusters(labels, np.eye(9, 12), maps, maps[0]), np.arange(12.0))
    assert {"1: 0% negative", "2: 30% negative", "9: 0% negative", "2 more", "22.2%"} <= set(texts)

from concurrent.futures import ThreadPoolExecutor

import matplotlib
import numpy as np
import pytest
from matplotlib.image import imread

from beamline_analysis.snapshot import Caveat, CompletedStack
from beamline_plugin.status import Status
from beamline_plugin.views.colours import PALETTE
from beamline_plugin.views.report import write_report
from beamline_plugin.views.sheet import Sheet
from support.statuses import make_snapshot, make_status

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
        ({"lcf": None, "library": None, "pixel_um": None}, "Strongest NNMA component"),
        ({"completed": COMPLETED}, "line: completed stack, an estimate"),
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


def test_a_scan_without_a_result_still_reports_why(tmp_path, texts):
    write_report(tmp_path / "report.png", Status(state="interrupted", problems=("The analysis failed.",)))
    assert {"No image was analysed", "⚠ The analysis failed.", "interrupted"} <= set(texts)

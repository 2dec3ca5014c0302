import base64
import io
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from PIL import Image

from beamline_analysis.data import Caveat, InputError, Map
from beamline_analysis.formats import write_result
from beamline_plugin.views._images import Field
from beamline_plugin.views.paper import list_panels, write_figure
from beamline_plugin.views.paper._layout import draw_panels
from beamline_plugin.views.paper._panels import Panels
from support.statuses import make_mixture, make_snapshot

LONG = [rf"<b>Fe$_2\bad$ oxide, ground on day {day} of the run and pressed into a pellet</b>" for day in (1, 2, 3)]


def elements(path, tag):
    return list(ElementTree.parse(path).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def words(path):
    return [text.text for text in elements(path, "text")]


def test_an_svg_has_its_text_its_pixels_and_a_true_scale_bar(tmp_path):
    path = tmp_path / "figure.svg"
    with matplotlib.rc_context({"savefig.facecolor": "black", "svg.fonttype": "path"}):
        write_figure(path, make_mixture(0.3), width_mm=127, names={"hem": "Fe₂O₃"})
    assert {"a", "d", "pyrite", "Fe₂O₃", "30.0%", "1 µm", "weight", "energy (eV)"} <= set(words(path))
    assert ElementTree.parse(path).getroot().get("width") == "360pt"
    assert elements(path, "path")[0].get("style") == "fill: #ffffff"
    image = elements(path, "image")[0]
    data = image.get("{http://www.w3.org/1999/xlink}href").partition(",")[2]
    assert Image.open(io.BytesIO(base64.b64decode(data))).size == (40, 30)
    pixel_pt = float(re.search(r"matrix\((\S+)", image.get("transform"))[1])
    (outline,) = next(group for group in elements(path, "g") if group.get("id") == "scale-bar")
    length_pt = np.ptp([float(x) for x in re.findall(r"[ML] (\S+)", outline.get("d"))])
    assert length_pt / pixel_pt == pytest.approx(10, rel=1e-3)  # pixels of 0.1 um


def test_the_command_writes_a_pdf_with_truetype_text_and_passes_on_warnings(cli):
    write_result("result.h5", make_snapshot(caveats=(Caveat("thick", "Too thick."),)))
    assert {"rgb", "fraction", "residual"} <= set(cli("figure", "result.h5", "--list").split())
    assert "Warning: Too thick." in cli("figure", "result.h5", "rgb:hem,pyr", "--rename", "pyrite=pyrite, FeS2")
    content = Path("figure.pdf").read_bytes()
    assert b"/FontFile2" in content
    assert b"/Type3" not in content


def test_a_composite_gives_each_phase_its_own_light_and_a_fraction_ignores_thickness():
    (composite,) = Panels(make_snapshot(("a", "b", "c"), (0, 1, 2))).make("rgb:c,,a")
    assert composite.picture[-1, [0, 20, -1], :3].tolist() == [[0, 0, 255], [0, 0, 0], [255, 0, 0]]
    assert [(bar.label, bar.low, bar.high) for bar in composite.bars] == [("c", 0, 1), ("a", 0, 1)]
    (fraction,) = Panels(make_mixture(0.5)).make("fraction:2")
    assert len(np.unique(fraction.picture[2:].reshape(-1, 4), axis=0)) == 1
    assert not fraction.picture[0, :, 3].any()


@pytest.mark.parametrize("shape", [(30, 40), (900, 8)])
def test_no_text_of_any_panel_is_cut_off_or_covers_another(shape):
    edge = Map(np.full(shape, 7120.5) + np.arange(shape[1]) / 40, "Edge position", "eV")
    snapshot = make_snapshot(LONG, range(3), shape, more_maps={"maps/edge_ev": edge})
    kinds = list_panels(snapshot) if shape == (30, 40) else ["phases", "edge_ev"]
    assert "edge_ev" in kinds
    offered = Panels(snapshot)
    sheet = draw_panels([offered.make(kind)[0] for kind in kinds], Field(shape, None), 7, 4, 7)
    written = [text for text in sheet.figure.axes[0].texts if text.get_text()]
    boxes = [text.get_window_extent().padded(-1) for text in written]
    for index, (text, box) in enumerate(zip(written, boxes, strict=True)):
        assert all(sheet.figure.bbox.contains(*corner) for corner in box.corners()), text
        assert not box.count_overlaps(boxes[:index]), text
    assert any("stretched" in text.get_text() for text in written) == (shape == (900, 8))


def test_similar_long_names_stay_distinct_and_stay_text(tmp_path):
    write_figure(tmp_path / "f.svg", make_snapshot(LONG, range(3)), ["weight"], width_mm=120, columns=3)
    titles = [text for text in words(tmp_path / "f.svg") if text.startswith("<b>Fe$")]
    assert sorted(re.search(r"…(\d)", title)[1] for title in titles) == ["1", "2", "3"]


def test_without_references_the_components_are_drawn(tmp_path):
    write_figure(tmp_path / "f.svg", make_snapshot(lcf=None, library=None, pixel_um=None))
    assert {"NNMA components", "NNMA 2", "NNMA spectra", "10 px"} <= set(words(tmp_path / "f.svg"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"path": "f.docx"}, "end its name in .pdf"),
        ({"panels": ["phase"]}, "no panel 'phase'; choose from .*phases"),
        ({"panels": ["weight:ite"]}, "matches more than one.*1 pyrite; 2 hematite"),
        ({"panels": ["weight:3"]}, "matches none"),
        ({"panels": ["rgb:1,2,1,2"]}, "three colours"),
        ({"panels": ["image:7.13"]}, "7100 to 7160 eV"),
        ({"panels": ["fit:1"]}, "takes no choice"),
        ({"panels": ["fit"] * 27}, "up to 26"),
        ({"columns": 9}, "room for 5 columns"),
        ({"width_mm": 7}, "30 to 600 mm"),
        ({"names": {"1": "hematite"}}, "its own name"),
    ],
)
def test_a_wrong_request_names_its_fault_and_leaves_the_old_figure(tmp_path, monkeypatch, given, message):
    monkeypatch.chdir(tmp_path)
    Path("f.pdf").write_text("old")
    with pytest.raises(InputError, match=message):
        write_figure(**{"path": "f.pdf", "snapshot": make_mixture(0.3), **given})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_provisional_fit_says_so():
    snapshot = make_snapshot()
    snapshot = replace(snapshot, lcf=replace(snapshot.lcf, provisional=True))
    assert Panels(snapshot).make("phases")[0].title == "Phase map (provisional)"

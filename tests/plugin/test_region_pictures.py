"""What the pictures of regions and of two energies say."""

import numpy as np

from beamline_analysis import AnalysisOptions, Library, Stack, analyze
from beamline_analysis.formats import write_result
from beamline_analysis.measure import regions
from beamline_analysis.measure.table import measure
from beamline_plugin.cli._figure import figure
from beamline_plugin.views._sheet import Sheet
from beamline_plugin.views.measurements import write_regions

PLAIN = AnalysisOptions(components=0, align=False, response=0, gains=False, fit="nnls", edge_maps=False)
ENERGY_EV = 7100.0 + np.arange(12)
SPECTRA = np.array([ENERGY_EV > 7103, ENERGY_EV > 7107], float)
IMAGES = np.random.default_rng(0).normal(([0.25, 0.75] @ SPECTRA)[:, None, None], 0.01, (12, 16, 16))


def test_a_share_keeps_its_own_long_name(monkeypatch):
    names = tuple(f"iron oxide from the rim of the hydrothermal vent, sample {end}" for end in "AB")
    result = analyze(
        Stack(ENERGY_EV, IMAGES, "absorbance"), Library(names=names, energy_ev=ENERGY_EV, spectra=SPECTRA), PLAIN
    )
    boxes, texts = regions.from_boxes(result, [np.s_[:8, :], np.s_[8:, :]]), []
    monkeypatch.setattr(Sheet, "save", lambda sheet, path: texts.extend(text.get_text() for text in sheet._paper.texts))
    write_regions("unused.png", result, boxes, measure(result, boxes))
    assert [(text[:3], text[-1]) for text in texts if "±" in text] == [("75%", "B"), ("25%", "A")] * 2


def test_the_figure_of_two_energies_compares_them(tmp_path):
    result = analyze(Stack(ENERGY_EV[[5, 10]], IMAGES[[5, 10]], "absorbance"), None, PLAIN)
    write_result(tmp_path / "result.h5", result)
    figure(tmp_path / "result.h5", out=tmp_path / "figure.svg")
    text = (tmp_path / "figure.svg").read_text()
    assert "7110.0 - 7105.0 eV" in text
    assert "7110.0 / 7105.0 eV" in text

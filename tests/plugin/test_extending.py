"""The examples of docs/extending.md, each listed where the page says."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from bluesky.plans import list_scan

from beamline_analysis import AnalysisOptions, analyze, read_stack, select_energies
from beamline_analysis.data.options import FITS
from beamline_analysis.formats import export, read_result, write_result
from beamline_analysis.formats.stacks import _readers
from beamline_plans import adaptive_stack
from beamline_plugin.documents import StackReader
from beamline_sim import SimBeamline
from support import toy

PAGE = Path(__file__).parents[2] / "docs/extending.md"
TRUTH = toy.weights((20, 30))
STACK = toy.fluorescence(TRUTH, counts=4000)


@pytest.fixture
def page(monkeypatch):
    monkeypatch.setitem(sys.modules, "extending", module := ModuleType("extending"))
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)), vars(module))
    return module


def test_a_stages_map_reaches_the_result_file_and_the_exports(page, monkeypatch, tmp_path):
    monkeypatch.setattr("beamline_analysis._analysis.SurveyStage", page.ContrastStage)
    write_result(tmp_path / "result.h5", analyze(STACK, options=AnalysisOptions(align=False, components=0)))
    result = read_result(tmp_path / "result.h5")
    np.testing.assert_allclose(result.maps["maps/contrast"].values, np.ptp(STACK.data, axis=0))
    assert tmp_path / "maps/contrast.tiff" in export(result, tmp_path, "maps")


def test_a_fit_is_chosen_by_its_name(page, monkeypatch):
    monkeypatch.setitem(FITS, "single", ("one phase", "extending:SingleFit"))
    lcf = analyze(STACK, toy.library(), AnalysisOptions(fit="single", align=False, components=0)).lcf
    pure = (np.count_nonzero(TRUTH, axis=0) == 1) & (TRUTH.max(axis=0) > 0.5)
    assert np.count_nonzero(lcf.weights, axis=0).max() == 1
    np.testing.assert_array_equal(lcf.dominant[pure], TRUTH.argmax(axis=0)[pure])


def test_a_reader_opens_its_files(page, monkeypatch, tmp_path):
    monkeypatch.setattr(_readers, "READERS", (*_readers.READERS, page.NPZ))
    np.savez(tmp_path / "stack.npz", images=STACK.data, energy_ev=STACK.energy_ev)
    np.testing.assert_array_equal(read_stack(tmp_path / "stack.npz").data, STACK.data)


def test_a_layout_finds_the_frames(page, RE):
    sim, reader, updates = SimBeamline("fe"), StackReader(page.layout), []
    RE(list_scan([sim.detector], sim.mono, [7110, 7130]), lambda *named: updates.extend(reader.read(*named)))
    assert [update.frame.requested_ev for update in updates if update.frame] == [7110, 7130]


def test_an_advisor_is_followed(page, RE):
    sim = SimBeamline("fe")
    fallback = select_energies(sim.library, 5, "uniform", sim.candidates_ev)
    RE(adaptive_stack([sim.detector], sim.mono, fallback, page.NearTheEdge()))
    assert sim.mono.position == pytest.approx(7120, abs=1)

import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile

from beamline_analysis.formats import read_result
from beamline_sim import SimBeamline

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture
def follow(RE, cli, monkeypatch):
    """Run a page's Python and its commands in order, unpaced, and return the names that it defined."""
    monkeypatch.setattr("bluesky.RunEngine", lambda: RE)
    monkeypatch.setattr("beamline_sim.SimBeamline", lambda *given, speed=None, **more: SimBeamline(*given, **more))

    def run(page, **names):
        for language, code in re.findall(r"```(python|sh)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if language == "python":
                exec(code, names)
            else:
                for command in re.findall(r"^beamline-plugin (.*)", code.replace("\\\n", ""), re.MULTILINE):
                    cli(*shlex.split(command))
        return names

    return run


def test_the_readmes_integration_gives_the_map(follow, RE):
    sim = SimBeamline("fe")
    header = ",".join(["energy", *sim.library.names])
    np.savetxt("references.csv", np.c_[sim.library.energy_ev, sim.library.spectra.T], delimiter=",", header=header)
    with follow("README.md", RE=RE, mono=sim.mono, detector=sim.detector)["live"] as live:
        assert sim.specimen.match(live.status.snapshot.lcf.dominant) > 0.95
    assert Path("results/report.png").exists()


@pytest.mark.slow
def test_the_tutorial_leads_to_the_specimens_map(follow):
    names = follow("docs/tutorial.md")
    for status, n_energies in ((names["status"], 12), (names["adaptive"], 8)):
        assert not status.problems
        assert len(status.snapshot.energy_ev) <= n_energies
        assert names["sim"].specimen.match(status.snapshot.lcf.dominant) > 0.95
    assert Path("selection.png").exists()


def test_the_second_tutorial_leads_to_the_specimens_composition_and_a_figure(follow):
    names = follow("docs/tutorial-stack.md")
    truth = np.array(list(names["specimen"].maps.values()))  # in the order of the boxes
    composition = read_result("fitted/result.h5").lcf.composition
    shares, errors = np.transpose([composition[f"box {number}"] for number in range(1, 5)])
    np.testing.assert_array_less(np.abs(shares - truth.sum(axis=(1, 2)) / truth.sum()), np.minimum(3 * errors, 0.04))

    labels, plates = tifffile.imread("particles/regions.tiff"), names["plates"]
    held = np.array([truth[:, labels == label].sum(axis=1) for label in plates["label"]])
    assert len(plates) == 5
    miss = np.abs(plates["box_2_share"] - held[:, 1] / held.sum(axis=1))
    np.testing.assert_array_less(miss, np.minimum(3 * plates["box_2_error"], 0.04))
    texts = {text.text for text in ElementTree.parse("figure.svg").iterfind(".//{*}text")}
    assert {"LiFePO₄", "FePO₄", "pyrite", "hematite", "Edge position", "2 µm"} <= texts


@pytest.mark.slow
def test_the_guide_to_ones_own_beamline_leads_to_the_specimens_map(follow):
    names = follow("docs/own-beamline.md")
    for status in (names["status"], names["own"].status):
        assert not status.problems
        assert names["sim"].specimen.match(status.snapshot.lcf.dominant) > 0.9
        assert (status.folder / "report.png").exists()
    np.testing.assert_array_equal(names["again"].snapshot.lcf.weights, names["status"].snapshot.lcf.weights)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]

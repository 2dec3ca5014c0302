"""The work behind the page, without a browser: remedies, bad input, and the command that each change becomes."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, Stack, analyze, formats
from beamline_analysis.data import BeamlineError, InputError, Library
from beamline_plugin import Workbench
from beamline_plugin.cli._options import Fitting
from beamline_plugin.cli._request import FileStack, Request
from beamline_plugin.cli._worker import Jobs
from beamline_plugin.views._colours import assign_colours, own_colours, wearing
from beamline_plugin.views.page._controls import CONTROLS
from beamline_plugin.views.page._desk import Desk
from beamline_plugin.views.page._remedies import remedies
from beamline_plugin.views.page.work import Changes, Subject
from support import toy
from support.catalogs import until

TRUTH = toy.weights((30, 40))


@pytest.fixture
def desk_for(tmp_path):
    """Return a viewer's desk on a stack file. The jobs run in this process, which spares starting one."""
    with ExitStack() as cleanup:

        def make(stack, library, **options):
            formats.write_tiff(path := tmp_path / "my stack.tiff", list(stack.data), stack.data.shape, None)
            np.savetxt(energies := tmp_path / "energies.txt", stack.energy_ev)
            spectra = dict(zip(library.names, library.spectra, strict=True)) if library else {}
            if library:
                formats.write_csv(tmp_path / "library.nor", library.energy_ev, spectra)
            fitting = Fitting(references=library and [tmp_path / "library.nor"], signal=stack.signal, **options)
            request = Request(file=path, files=replace(Request().files, stack_energies=energies), fitting=fitting)
            status, jobs = request.analyze(request.open(None), fitting.library()), Jobs("", cleanup)
            bench = cleanup.enter_context(Workbench("catalog", tmp_path, served=request))
            bench._call = lambda job, *arguments: getattr(jobs, job)(*arguments)
            return Desk(bench, lambda: status, cleanup.enter_context(ThreadPoolExecutor(1)))

        yield make


def ask(desk, request, pick=None, boxes=()):
    desk.ask(request, pick, boxes)
    until(lambda: desk.poll() or not desk.activity)
    return desk.status().snapshot


def fluorescence(library, energy_ev=toy.ENERGY_EV, offset_ev=0.0):
    clean = np.tensordot(library.sample(energy_ev).T, TRUTH, 1)
    data = np.random.default_rng(0).poisson(2000 * (clean + 0.02)).astype("f4")
    return Stack(energy_ev + offset_ev, data, signal="fluorescence")


def with_twin(library):
    return Library((*library.names, "twin"), library.energy_ev, [*library.spectra, library.spectra[0]])


def with_strange_phase(library):
    spectra = library.spectra.copy()
    spectra[4] += 0.8 * np.exp(-(((library.energy_ev - 7141) / 5) ** 2))
    return replace(library, spectra=spectra)


def transmission():
    counts = np.random.default_rng(0).poisson(1e4 * np.exp(-0.5 * toy.clean(TRUTH)))
    return Stack(toy.ENERGY_EV, counts.astype("f4"), signal="transmission")


LIBRARY = toy.library()
TROUBLES = {
    "offset": lambda: (fluorescence(LIBRARY, offset_ev=1.5), LIBRARY),
    "indistinguishable": lambda: (fluorescence(LIBRARY), with_twin(LIBRARY)),
    "missing-phase": lambda: (fluorescence(with_strange_phase(LIBRARY)), LIBRARY.pick(LIBRARY.names[:4])),
    "too-few-energies": lambda: (fluorescence(LIBRARY, toy.ENERGY_EV[[0, 4, 8]]), LIBRARY),
    "i0": lambda: (transmission(), LIBRARY),
}


@pytest.mark.parametrize("code", TROUBLES)
def test_a_warnings_button_makes_it_go(desk_for, code):
    desk = desk_for(*TROUBLES[code](), components=0, align=False, i0_region="8:12,7:13" if code == "i0" else None)
    snapshot = desk.status().snapshot
    (caveat,) = (caveat for caveat in snapshot.caveats if caveat.code == code)
    (remedy,) = remedies(caveat, snapshot)
    after = ask(desk, remedy.request, pick=np.s_[26:30, 0:8])
    assert (desk.fault, desk.is_changed) == ("", True)
    assert [caveat.message for caveat in after.caveats if caveat.code == code] == []


def test_regions_become_the_references_of_a_stack_without_any(desk_for, cli):
    desk = desk_for(fluorescence(LIBRARY), None, components=0)
    boxes = np.s_[8:12, 7:13], np.s_[20:24, 17:23], np.s_[9:13, 29:34]
    for index, name in enumerate(("metal", "Fe2+ glass", "ferric")):
        snapshot = ask(desk, {"do": "save", "index": index, "value": name}, boxes=boxes)
    assert toy.wrong(snapshot.lcf, TRUTH[list(toy.PRESENT)]) < 0.05
    snapshot = ask(desk, {"do": "group", "groups": {"Fe2+ glass": "it's oxidised", "ferric": "it's oxidised"}})
    cli(*shlex.split(desk.commands(())[0])[1:])
    again = formats.read_result("again/result.h5")
    assert again.lcf.labels == snapshot.lcf.labels == ("metal", "it's oxidised", "it's oxidised")
    np.testing.assert_array_equal(again.lcf.weights, snapshot.lcf.weights)


def test_bad_input_is_refused_in_words_and_leaves_the_analysis_as_it_was(desk_for, tmp_path):
    desk = desk_for(fluorescence(LIBRARY), LIBRARY, pick=["metal"], components=0, fit="nnls")
    refused = {
        "give a number such as": {"do": "set", "name": "offset_ev", "value": "two"},
        "65,535": {"do": "set", "name": "saturation", "value": "65,535"},
        "from 0 to 32": {"do": "set", "name": "components", "value": "99"},
        "does not know": {"do": "set", "name": "i0", "value": str(tmp_path / "energies.txt")},
        "not in the list": {"do": "open", "uid": str(tmp_path / "my stack.tiff")},
        "reload it": {"do": "download", "name": "../energies.txt"},
        "named 'metal' already": {"do": "save", "index": 0, "value": "metal"},
        "drag a box": {"do": "box", "name": "crop"},
    }
    for words, request in refused.items():
        with pytest.raises(InputError, match=words):
            desk.ask(request, None, [np.s_[8:12, 7:13]])
    failing = {
        "give up to 60 letters": {"do": "save", "index": 0, "value": "../outside"},
        "too little material": {"do": "save", "index": 1, "value": "air"},
        "leave at least one on": {"do": "reference", "name": "metal", "value": False},
    }
    for words, request in failing.items():
        ask(desk, request, boxes=[np.s_[8:12, 7:13], np.s_[28:29, 1:2]])
        assert words in desk.fault
    assert (desk.changes, desk.version, list(tmp_path.rglob("*.nor"))) == (Changes(), None, [tmp_path / "library.nor"])


def test_what_a_run_fixed_can_be_cleared_and_every_control_is_an_option_of_the_command(cli, tmp_path):
    stored = AnalysisOptions(offset_ev=1.0, components=0, drop_ev=(7104, (7130, 7136)), align=False, blur_ev=0.0)
    library = replace(LIBRARY, groups={"oxides": ("ferrous", "ferric")})
    formats.write_result("stored.h5", analyze(fluorescence(LIBRARY), library, stored))
    request = Request(file=tmp_path / "stored.h5")
    source = request.open(None)
    assert isinstance(source, FileStack)
    changes = Changes(
        {"offset_ev": None, "gains": False, "drop_ev": ((7110.0, 7113.0),)}, groups={"ferrous": "", "ferric": ""}
    )
    cli("analyze", *request.changed(changes, source)[0].arguments(""))
    result = formats.read_result("results/result.h5")
    assert result.options == replace(source.options, **changes.options)
    assert (source.options.offset_ev, result.options.blur_ev, result.library.groups) == (1.0, 0.0, {})
    assert set(CONTROLS) <= set(Fitting.__dataclass_fields__)


def test_a_worker_that_dies_is_reported_and_replaced(tmp_path):
    with Workbench(tmp_path) as bench:
        bench._connect()
        bench._worker[0].kill()
        with pytest.raises(BeamlineError, match="ended, perhaps for lack of memory"):
            bench.analyze(Subject("abc"), Changes()).result()
        bench._connect()
        process, scratch = bench._worker[0], bench._scratch
        assert process.poll() is None
    assert process.poll() is not None
    assert not scratch.exists()


def test_a_viewers_own_fit_does_not_recolour_the_phases_of_others():
    names = tuple(f"mineral {n}" for n in range(20))
    shared = assign_colours(names, names[:7])
    with wearing(own_colours(names)):
        assert assign_colours(names[1:], names[1:3]) == {name: shared[name] for name in names[1:3]}
        assign_colours(names, names[7:14])
    assert assign_colours(names, names[:7][::-1]) == shared

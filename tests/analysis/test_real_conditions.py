"""The default fit on measured stacks, and on measured maps and spectra with an instrument's faults."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, Stack, analyze, read_library, read_stack, select_energies
from benchmarks.validation import measured, trials
from benchmarks.validation._command import Phases
from support import toy

OPTIONS = AnalysisOptions(components=0, edge_maps=False)
FLUORESCENCE = replace(OPTIONS, signal="fluorescence")


def short(stack, library, n=16, method="rfe", options=OPTIONS):
    chosen = np.isin(stack.energy_ev, select_energies(library, n, method, stack.energy_ev).energy_ev)
    frames = [frame for frame, wanted in zip(stack.frames(), chosen, strict=True) if wanted]
    return analyze(frames, library, replace(options, signal=options.signal or stack.signal))


@cache
def trial(name):
    made = trials.simulate(trials.TRIALS[name], 100)
    return made, short(made.stack, made.library)


@pytest.mark.parametrize("name", ["thick", "foreign", "stray", "charge", "missing", "single", "real"])
def test_a_fault_of_the_instrument_or_the_library_is_not_taken_for_a_phase(data, name):
    made, snapshot = trial(name)
    misplaced, invented, names = made.score(Phases.of(snapshot.lcf))
    assert misplaced < 6
    assert invented < 2
    assert names <= 3


def test_the_terms_that_were_simulated_are_found_and_told(data):
    assert trial("foreign")[1].lcf.offset_ev == pytest.approx(4, abs=0.2)
    assert not trial("foreign")[1].instrument.response
    assert trial("stray")[1].instrument.response.stray == pytest.approx(0.06, abs=0.02)
    told = " ".join(trial("real")[1].notes)
    assert all(words in told for words in ("Self-absorption", "row to row", "resolution is coarser"))


def test_a_change_of_valence_is_not_taken_for_an_offset(data):
    lcf = trial("charge")[1].lcf
    assert lcf.offset_ev == pytest.approx(0, abs=0.01)
    assert lcf.composition["charged"].share == pytest.approx(0.3, abs=0.05)
    assert lcf.composition["charged"].error > 0.05  # what an offset could hide


def test_a_phase_that_the_library_lacks_is_mapped_with_its_own_spectrum(data):
    made, snapshot = trial("missing")
    assert snapshot.lcf.phases[-1] == "unknown 1"
    pyrite = trial("thick")[0].library.pick(["Pyrite"]).sample(snapshot.energy_ev - made.trial.offset_ev)[0]
    assert np.corrcoef(snapshot.lcf.basis[len(made.library.names)], pyrite)[0, 1] > 0.998


def test_a_dilute_phase_is_found_or_lies_below_its_upper_limit(data):
    made, snapshot = trial("dilute")
    lcf, dilute = snapshot.lcf, made.trial.phases[-1]
    label = lcf.labels[lcf.phases.index(dilute)]
    assert label in lcf.composition or lcf.upper_limits[label] >= 0.07
    assert min(lcf.upper_limits.values()) > 0


def test_self_absorption_in_a_measured_stack_is_not_explained_by_minerals(data):
    stack, library = read_stack(data / "fe-k-thick/DS4.hdf5"), read_library(data / "fe-k-phases/FeLibNov2021.nor")
    snapshot = short(stack, library, options=FLUORESCENCE)
    oxides = {snapshot.lcf.labels[library.names.index(name)] for name in ("Hematite_NP", "Magnetite")}
    assert set(snapshot.lcf.composition) == oxides  # what its authors work with
    assert snapshot.instrument.response.bend > 0


@pytest.mark.parametrize("seed", [0, 1])
def test_self_absorption_is_found_in_a_full_scan_that_is_not_registered(data, seed):
    options = replace(FLUORESCENCE, align=False, seed=seed)
    assert analyze(read_stack(data / "fe-k-thick/DS4.hdf5"), None, options).instrument.response.bend > 0


def test_a_measured_phosphate_is_unknown_to_a_library_without_it(data):
    folder = data / "fe-k-nanoxanes"
    stack = read_stack(folder / "test_stack.tiff", energies=folder / "test_energy.txt")
    lcf = short(stack, read_library(folder / "test_ref_athena.nor"), options=FLUORESCENCE).lcf
    assert lcf.composition["unknown 1"].share > 0.8


def test_six_energies_map_a_measured_stxm_stack_as_all_do(data):
    folder = data / "fe-l-stxm"
    stack, library = read_stack(folder / "71214078.hdr"), read_library(folder / "reduced.t", folder / "oxidized.t")
    full = Phases.of(analyze(stack, library, OPTIONS).lcf)
    for method in ("rfe", "optimal"):
        lcf = short(stack, library, 6, method, replace(OPTIONS, signal="transmission")).lcf
        differs, blank, *_ = measured.compare(full, Phases.of(lcf))
        assert len(lcf.composition) == 2
        assert differs < 12
        assert blank < 15


def test_part_of_a_measured_field_keeps_its_phases_whatever_level_the_references_stand_on(data):
    folder = data / "fe-l-stxm"
    stack, library = read_stack(folder / "71214078.hdr"), read_library(folder / "reduced.t", folder / "oxidized.t")
    raised = replace(library, spectra=library.spectra + np.array([[1.5], [0.4]]))
    options = replace(OPTIONS, signal="transmission", crop=np.s_[10:100, 20:120])
    by_pixel = short(stack, library, options=replace(options, fit="nnls")).lcf.composition["reduced"]
    assert short(stack, raised, options=options).lcf.composition["reduced"].share == pytest.approx(
        by_pixel.share, abs=0.1
    )


def test_a_matrix_whose_absorption_falls_with_energy_is_no_phase():
    matrix = np.linspace(0, 6, 70) * (toy.ENERGY_EV[:, None, None] / 7090) ** -2.7
    truth = toy.weights()
    absorbance = 0.2 * toy.clean(truth) + matrix + np.random.default_rng(0).normal(0, 0.005, (14, 48, 70))
    lcf = analyze(Stack(toy.ENERGY_EV, absorbance, signal="absorbance"), toy.library(), OPTIONS).lcf
    assert tuple(np.flatnonzero(lcf.present)) == toy.PRESENT
    assert toy.wrong(lcf, truth) < 0.03


def test_a_term_that_the_user_fixes_stays_fixed():
    stack = toy.fluorescence()
    stack = replace(stack, energy_ev=stack.energy_ev + 3, data=-500 * np.expm1(-stack.data / 500))
    free, fixed = (
        analyze(stack, toy.library(), replace(OPTIONS, **terms)) for terms in ({}, {"offset_ev": 2.5, "response": 0})
    )
    assert free.lcf.offset_ev == pytest.approx(3, abs=0.2)
    assert free.instrument.response.bend == pytest.approx(1 / 500, rel=0.1)
    assert fixed.lcf.offset_ev == pytest.approx(2.5, abs=0.01)
    assert not fixed.instrument.response

from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis.data.errors import InputError
from beamline_analysis.data.stack import Stack
from beamline_analysis.formats import read_i0, read_stack
from beamline_analysis.prepare.signal_kind import infer_signal
from support.files import edge
from support.twins import iron_twin

ENERGY_EV = np.linspace(7090, 7180, 31)
Y, X = np.mgrid[:30, :40]
PARTICLE = np.exp(-((Y - 12) ** 2 + (X - 25) ** 2) / 60)
THICKNESS = {"particle": PARTICLE, "speck": PARTICLE**12, "filled": 0.5 + X / 80}


def counts(expected):
    return np.random.default_rng(0).poisson(expected).astype(float)


def absorbance(thickness=PARTICLE):
    return (0.2 + edge(ENERGY_EV))[:, None, None] * thickness


def infer(stack):
    try:
        return infer_signal(stack)
    except InputError as error:
        if "--signal" not in str(error):
            raise
        return "ask"


@pytest.mark.parametrize("beam", [(1, 1), (1, 0.7), (1, 1.3)])
@pytest.mark.parametrize("specimen", THICKNESS)
def test_simulated_stacks(specimen, beam):
    od, flux = absorbance(THICKNESS[specimen]), np.linspace(*beam, 31)[:, None, None]
    assert infer(Stack(ENERGY_EV, counts(2000 * flux * np.exp(-od)))) == "transmission"
    assert infer(Stack(ENERGY_EV, counts(2000 * flux * np.exp(-od)) / 2000)) == "transmission"
    assert infer(Stack(ENERGY_EV, counts(flux * (5 + 100 * od)))) == "fluorescence"
    assert infer(Stack(ENERGY_EV, -np.log(counts(2000 * np.exp(-od)) / 2000))) == "absorbance"


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@pytest.mark.parametrize("end", [0.4, 1, 1.8])
def test_a_changing_beam_without_an_edge_is_no_evidence(order, end):
    energy_ev = {"rising": ENERGY_EV, "falling": ENERGY_EV[::-1]}.get(
        order, np.random.default_rng(0).permutation(ENERGY_EV)
    )
    flux = np.geomspace(1, end, 31)[:, None, None]
    for image in (2000 * np.exp(-PARTICLE), 20 + 200 * PARTICLE):
        assert infer(Stack(energy_ev, counts(flux * image))) == "ask"


def test_stacks_that_could_be_either_are_not_guessed():
    assert infer(Stack(ENERGY_EV, counts(2000 * np.exp(-absorbance(np.ones((30, 40))))))) == "ask"  # Or a beam loss.
    assert infer(Stack(ENERGY_EV[12:], counts(5 + 100 * absorbance())[12:])) == "ask"  # No pre-edge.
    assert infer(Stack(ENERGY_EV[12:], counts(2000 * np.exp(-absorbance()))[12:])) == "ask"
    dim_start = np.where(ENERGY_EV[0] == ENERGY_EV, 200, 2000)[:, None, None]
    assert infer(Stack(ENERGY_EV, counts(dim_start * np.exp(-absorbance())))) == "ask"
    for values in (np.zeros((31, 3, 4)), np.full((31, 3, 4), np.nan), np.ones((31, 1, 1))):
        assert infer(Stack(ENERGY_EV, values)) == "ask"
    assert infer(Stack(ENERGY_EV, np.ones((31, 3, 4)), "fluorescence")) == "fluorescence"


def test_blank_frames_and_masked_pixels_do_not_mislead():
    values = counts(2000 * np.exp(-absorbance()))
    values[[0, -1]], values[5, 10:], values[:, :, :2], values[:, 3, 9] = 0, np.nan, 0, np.nan
    assert infer(Stack(ENERGY_EV, values)) == "transmission"


@pytest.fixture(scope="module")
def measured(data):
    """Stacks, what they hold, and an energy just below the edge and one on its peak."""
    stxm = replace(read_stack(data / "fe-l-stxm"), ring_current_ma=None)
    i0 = 0.433 * np.array(read_i0(data / "fe-l-stxm/i0.xsp").values)[:, None, None]
    nanoxanes = read_stack(data / "fe-k-nanoxanes/test_stack.tiff", data / "fe-k-nanoxanes/test_energy.txt")
    return [
        (stxm, "transmission", 704, 709.5),
        (replace(stxm, data=-np.log(stxm.data.clip(1) / i0)), "absorbance", 704, 709.5),
        (nanoxanes, "absorbance", 7108, 7130),
    ]


@pytest.mark.parametrize("which", range(4))
def test_stacks_whole_and_sparse_in_any_order(request, which):
    simulated = Stack(iron_twin().stack.energy_ev, iron_twin().stack.data), "fluorescence", 7108, 7130
    stack, signal, below_ev, peak_ev = request.getfixturevalue("measured")[which] if which < 3 else simulated
    assert infer(stack) == signal
    rng = np.random.default_rng(which)
    anchors = [rng.choice(np.flatnonzero(stack.energy_ev < below_ev)), np.abs(stack.energy_ev - peak_ev).argmin()]
    for size in [*range(6, 17)] * 3:
        frames = np.sort([*anchors, *rng.choice(stack.energy_ev.size, size - 2, replace=False)])
        frames = [frames, frames[::-1], rng.permutation(frames)][rng.integers(3)]
        assert infer(Stack(stack.energy_ev[frames], stack.data[frames])) == signal, frames
    for _ in range(20):  # Without a pre-edge, a stack may be in doubt, but never gets a wrong logarithm.
        frames = rng.choice(np.flatnonzero(stack.energy_ev > peak_ev - 2), 6, replace=False)
        assert infer(Stack(stack.energy_ev[frames], stack.data[frames])) in (signal, "ask"), frames

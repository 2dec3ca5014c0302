from dataclasses import replace

import numpy as np
import pytest

from beamline_analysis import AnalysisOptions, Stack, analyze, read_stack
from beamline_analysis.prepare.screening import Screen
from beamline_sim import Specimen
from beamline_sim.builtin import carbon
from support import toy

I0 = np.linspace(5000, 3500, len(toy.ENERGY_EV))
STACKS = {"fluorescence": toy.fluorescence, "transmission": lambda: replace(toy.transmission(I0), i0=I0)}
FAULTS = {
    "blank": (lambda image: 0 * image, "is blank"),
    "dark counts": (lambda image: np.random.default_rng(0).poisson(0.1, image.shape), "is blank"),
    "half blank": (lambda image: image * (np.arange(48) < 24)[:, None], "blank in 24 of its 48 rows"),
    "dim": (lambda image: np.round(0.4 * image), "times as bright"),
    "bright": (lambda image: 3 * image, "times as bright"),
    "another field": (lambda image: np.roll(image[::-1], (24, 17), (0, 1)), "something else"),
}


def faults(frames, signal):
    screen = Screen(AnalysisOptions())
    for frame in frames:
        screen.add(frame)
    return screen.faults(signal)


@pytest.mark.parametrize("signal", STACKS)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_frame_is_named_and_does_not_change_the_phases(signal, fault):
    stack, (spoil, words) = STACKS[signal](), FAULTS[fault]
    stack.data[10] = spoil(stack.data[10])
    snapshot = analyze(stack, toy.library(), AnalysisOptions(components=0))
    (message,) = (caveat.message for caveat in snapshot.caveats if caveat.code == "bad-frame")
    assert message.count(" eV ") == 1
    assert "7135 eV" in message
    assert words in message
    assert (7135 in snapshot.energy_ev) == (fault == "half blank")
    assert toy.wrong(snapshot.lcf, toy.weights()) < 0.06


@pytest.mark.parametrize("signal", STACKS)
@pytest.mark.parametrize("blank", [[0], [1], [13], [7, 8, 9], [10, 11, 12, 13]])
def test_a_shutter_that_stays_closed_is_found_anywhere_in_the_scan(signal, blank):
    stack = STACKS[signal]()
    stack.data[blank] = 0
    assert [key.number for key in faults(stack.frames(), signal)] == blank


def sharp_peaks(specimen: Specimen):
    spectra = specimen.library.sample(specimen.energy_ev)
    counts = np.random.default_rng(0).poisson(300 * np.tensordot(spectra.T, specimen.weights[:, ::2, ::2], 1))
    return Stack(specimen.energy_ev, counts, signal="fluorescence")


SOUND = {
    "stxm": lambda data: replace(read_stack(data / "fe-l-stxm/71214078.hdr"), signal="transmission"),
    "thick": lambda data: replace(read_stack(data / "fe-k-thick/DS4.hdf5"), signal="fluorescence"),
    "nano": lambda data: replace(
        read_stack(data / "fe-k-nanoxanes/test_stack.tiff", data / "fe-k-nanoxanes/test_energy.txt"),
        signal="fluorescence",
    ),
    "polymer blend": lambda data: replace(read_stack(next((data / "nxstxm").glob("*tack*"))), signal="transmission"),
    "sharp peaks on no background": lambda data: sharp_peaks(carbon()),
    "a count or so": lambda data: toy.fluorescence(energy_ev=toy.GRID_EV[::4], counts=0.5),
}


@pytest.mark.parametrize("name", SOUND)
def test_sound_frames_pass_however_sparse_the_scan(data, name):
    stack, rng = SOUND[name](data), np.random.default_rng(0)
    frames = list(stack.frames())
    assert not faults(frames, stack.signal)
    for count in (2, 3, 4, 5, 6, 8, 16) * 2:
        assert not faults(rng.permutation(frames)[:count], stack.signal)
    assert not faults([*frames[:8:2], frames[-1]], stack.signal)  # one frame alone is past the edge

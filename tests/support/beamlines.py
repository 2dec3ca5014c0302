"""Small beamlines with known images, and a way to look at a scan's documents."""

from concurrent.futures import Future

import numpy as np

from beamline_analysis.data.library import Library
from beamline_analysis.data.stack import Stack
from beamline_plans import energy_stack
from beamline_sim import Specimen

ENERGIES = np.arange(700.0, 712.0)


def numbered_stack(shape=(3, 4)):
    """Every reading is different, so a misplaced one shows."""
    data = np.arange(ENERGIES.size * np.prod(shape), dtype=np.float32).reshape(-1, *shape)
    return Stack(ENERGIES, data, "fluorescence", (0.5, 0.25), 0.1, i0=data + 0.5, channels={"Cr": -data[0]})


def small_specimen(shape=(6, 8), **options):
    library = Library(("a", "b"), ENERGIES, [np.linspace(0, 1, 12), np.linspace(1, 0.5, 12)])
    ramp = np.broadcast_to(np.linspace(0, 1, shape[1]), shape)
    return Specimen(library, {"a": ramp, "b": 1 - ramp}, **options)


def stack_plan(beamline, energies, **options):
    return energy_stack(beamline.detectors, beamline.mono, energies, setup=beamline.setup, **options)


def answer(value):
    future = Future()
    (future.set_exception if isinstance(value, Exception) else future.set_result)(value)
    return future


class Documents(list):
    __hash__ = object.__hash__  # The RunEngine keeps its callbacks in a dictionary.

    def __call__(self, name, document):
        self.append((name, document))

    def named(self, wanted):
        return [document for name, document in self if name == wanted]

    def events(self, stream="primary", run=None):
        run = run or self.named("start")[0]["uid"]
        uids = {d["uid"] for d in self.named("descriptor") if d["name"] == stream and d["run_start"] == run}
        return [event for event in self.named("event") if event["descriptor"] in uids]

    def column(self, key, stream="primary", run=None):
        return [event["data"][key] for event in self.events(stream, run)]

"""Our own plan on plain devices that measure the specimen of `sites`, without noise."""

from ophyd import Signal, SoftPositioner

from beamline_plans import Fields, Setup, energy_stack, resume_stack
from support.sites import COUNTS, ENERGY_EV, I0


class Camera:
    name, parent = "det", None

    def __init__(self, mono):
        self.mono = mono

    def describe(self):
        image = {"source": "test", "dtype": "array", "shape": list(COUNTS[0].shape), "dtype_numpy": "<f8"}
        return {"det": image, "i0": {"source": "test", "dtype": "number", "shape": []}}

    def read(self):
        index = ENERGY_EV.index(self.mono.position)
        return {"det": {"value": COUNTS[index], "timestamp": 0.0}, "i0": {"value": I0[index], "timestamp": 0.0}}

    def trigger(self):
        return Signal(name="exposure").set(1)


def devices():
    mono = SoftPositioner(name="mono", init_pos=ENERGY_EV[0])
    return [Camera(mono)], mono


def setup(**changes):
    return Setup(fields=Fields("det", "transmission", "i0", pixel_um=(0.5, 0.25)), **changes)


def scan(energies=ENERGY_EV, md=None, **changes):
    return energy_stack(*devices(), energies, setup=setup(**changes), md=md)


def resume(progress, md=None, **changes):
    return resume_stack(*devices(), progress, setup=setup(**changes), md=md)


def record(RE, plan):
    documents = []
    RE(plan, lambda *named: documents.append(named))
    return documents


def failing_after(number):
    """Return the hooks of a scan that fails once it has stored that frame."""

    def hook(shot):
        if shot.number == number:
            raise RuntimeError("the motor fell off")
        yield from ()

    return {"after_image": [hook]}

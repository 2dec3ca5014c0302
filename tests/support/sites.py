"""One small simulated specimen, as the documents of each site that has a preset."""

import bluesky.plan_stubs as bps
import bluesky.plans as bp
import bluesky.preprocessors as bpp
import event_model
import h5py
import numpy as np
from ophyd import Signal, SoftPositioner
from ophyd.sim import SynSignal

from beamline_analysis import AnalysisOptions
from beamline_plugin import Layout
from beamline_plugin.documents import StackReader
from support import toy

NY, NX = SHAPE = (8, 11)
ENERGY_EV = [7092.0, 7118.0, 7126.0, 7131.0, 7175.0]
LIBRARY = toy.library().pick(["metal", "ferrous", "ferric"])
OPTIONS = AnalysisOptions(signal="transmission", align=False, components=0, fit="nnls")
TRUTH = 0.5 * toy.weights(SHAPE)[list(toy.PRESENT)]
I0 = 20000.0 + 1000 * np.arange(len(ENERGY_EV))
COUNTS = np.round(I0[:, None, None] * np.exp(-np.tensordot(LIBRARY.sample(ENERGY_EV).T, TRUTH, 1)))


class Composer:
    """Builds a list of documents."""

    def __init__(self):
        self.documents = []

    def start(self, **metadata):
        self.run, self.streams = event_model.compose_run(metadata=metadata), {}
        self.documents.append(("start", self.run.start_doc))

    def describe(self, stream, data, external=None):
        if stream not in self.streams:
            keys = {
                key: {"source": "test", "dtype": "array" if np.ndim(v) else "number", "shape": list(np.shape(v))}
                | ({"external": external[key]} if key in (external or {}) else {})
                for key, v in data.items()
            }
            self.streams[stream] = self.run.compose_descriptor(name=stream, data_keys=keys)
            self.documents.append(("descriptor", self.streams[stream].descriptor_doc))
        return self.streams[stream]

    def event(self, stream, filled=None, seq_num=None, **data):
        compose = self.describe(stream, data).compose_event
        event = compose(data=data, timestamps=dict.fromkeys(data, 0.0), filled=filled, seq_num=seq_num)
        self.documents.append(("event", event))

    def stop(self, exit_status="success"):
        self.documents.append(("stop", self.run.compose_stop(exit_status=exit_status)))


def write(path, data):
    with h5py.File(path, "w") as file:
        file["/entry/data/data"] = data
    return path


def hxn(folder, RE=None):
    """A run per energy, its map flat in a file, and a line scan with the same detector between."""
    out = Composer()
    for index, (energy_ev, counts, i0) in enumerate(zip(ENERGY_EV, COUNTS, I0, strict=True)):
        if index == 2:
            out.start(shape=[NX], plan_name="align", xanes=folder.name)
            out.event("primary", det=np.ones(NX), i0=np.ones(NX))
            out.stop()
        out.start(shape=[NX, NY], xanes=folder.name)
        out.event("baseline", energy=energy_ev / 1000)
        path = write(folder / f"hxn{index}.h5", counts.ravel())
        resource = out.run.compose_resource("AD_HDF5", str(folder), path.name, {})
        datum = resource.compose_datum({"point_number": 0})
        out.describe("primary", {"det": counts.ravel(), "i0": counts.ravel()}, {"det": "FILESTORE:"})
        out.documents += [("resource", resource.resource_doc), ("datum", datum)]
        out.event("primary", det=datum["datum_id"], i0=np.full(NX * NY, i0), filled={"det": False})
        out.event("baseline", energy=energy_ev / 1000)
        out.stop()
    return out.documents, Layout.preset("hxn", image_key="det", i0_key="i0", stack_id="start.xanes")


def srx(folder, RE=None):
    """A run per energy, in snaking rows of spectra from two detector elements, in a stream resource."""
    out = Composer()
    for index, (energy_ev, counts, i0) in enumerate(zip(ENERGY_EV, COUNTS, I0, strict=True)):
        rows = counts.copy()
        rows[1::2] = rows[1::2, ::-1]
        spectra = np.full((NY, NX, 2, 6), 7.0)
        spectra[..., 2:4] = rows[..., None, None] / 4
        out.start(scan={"energy": energy_ev / 1000, "shape": [NX, NY], "snake": True, "id": folder.name})
        stream = out.describe("stream0", {"det": spectra[0], "i0": rows[0]}, {"det": "STREAM:"})
        uri, parameters = write(folder / f"srx {index}.h5", spectra).as_uri(), {"dataset": "/entry/data/data"}
        parameters |= {"join_method": "stack", "chunk_shape": [1]}
        resource = out.run.compose_stream_resource("application/x-hdf5", uri, "det", parameters)
        out.documents.append(("stream_resource", resource.stream_resource_doc))
        for row in range(NY):
            ranges = {"start": row, "stop": row + 1}, {"start": row + 1, "stop": row + 2}
            out.documents.append(("stream_datum", resource.compose_stream_datum(*ranges, stream.descriptor_doc)))
            out.event("stream0", i0=np.full(NX, i0))
        out.stop()
    return out.documents, Layout.preset("srx", image_key="det", i0_key="i0", bins=(2, 4), stack_id="start.scan.id")


def pystxm(folder, RE):
    """Stock grid scans, snaking and with y reversed, nested in one outer run."""
    y, x = SoftPositioner(name="y", init_pos=0.0), SoftPositioner(name="x", init_pos=0.0)
    energy, i0 = Signal(name="energy", value=ENERGY_EV[0]), Signal(name="i0", value=I0[0])
    det = SynSignal(
        lambda: COUNTS[ENERGY_EV.index(energy.get()), round(2 * y.position), round(2 * x.position)], name="det"
    )

    def maps():
        for energy_ev, incident in zip(ENERGY_EV, I0, strict=True):
            yield from bps.mv(energy, energy_ev, i0, incident)
            grid = bp.grid_scan([det, i0], y, (NY - 1) / 2, 0, NY, x, 0, (NX - 1) / 2, NX, snake_axes=True)
            yield from bpp.set_run_key_wrapper(bpp.baseline_wrapper(grid, [energy]), "map")

    documents = []
    RE(bpp.run_wrapper(maps()), lambda *named: documents.append(named))
    return documents, Layout.preset("pystxm", image_key="det", i0_key="i0")


def lightfall(folder=None, RE=None):
    """One run of inline rows, in one event page per energy."""
    out = Composer()
    out.start(stxm={"energies": ENERGY_EV, "shape": [len(ENERGY_EV), NY, NX]})
    for counts, i0 in zip(COUNTS, I0, strict=True):
        for row in counts:
            out.event("primary", det=row, i0=i0)
        out.documents[-NY:] = [("event_page", event_model.pack_event_page(*(d for _, d in out.documents[-NY:])))]
    out.stop()
    return out.documents, Layout.preset("lightfall", image_key="det", i0_key="i0")


def fxi(folder=None, RE=None):
    """One run of five exposures an event: a dark, then each image and its flat."""
    out, jitter = Composer(), 100 + np.arange(-2.0, 3)[:, None, None]
    out.start(eng_list=[energy_ev / 1000 for energy_ev in ENERGY_EV])
    out.event("dark", det=np.zeros(SHAPE) + jitter)
    for counts, i0 in zip(COUNTS, I0, strict=True):
        out.event("primary", det=counts + jitter)
        out.event("flat", det=np.full(SHAPE, i0) + jitter)
    out.stop()
    return out.documents, Layout.preset("fxi", image_key="det")


SITES = {site.__name__: site for site in (hxn, srx, pystxm, lightfall, fxi)}


def feed(callback, documents):
    for name, doc in documents:
        callback(name, doc)


def read(documents, layout=None):
    """Return the last frame with each key, and the last stack."""
    reader = StackReader(layout)
    updates = [update for named in documents for update in reader.read(*named)] + list(reader.end())
    return list({u.frame.key: u.frame for u in updates if u.frame}.values()), updates[-1].stack if updates else None

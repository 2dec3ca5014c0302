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

    def datums(self, spec, path, resource_kwargs, **datum_kwargs):
        """Emit a resource, and a datum for each data key. Return their ids by key."""
        resource = self.run.compose_resource(spec, str(path.parent), path.name, resource_kwargs)
        datums = {key: resource.compose_datum(given) for key, given in datum_kwargs.items()}
        self.documents += [("resource", resource.resource_doc), *(("datum", datum) for datum in datums.values())]
        return {key: datum["datum_id"] for key, datum in datums.items()}

    def external_event(self, stream, ids, shapes):
        self.describe(stream, {key: np.empty(shapes[key]) for key in ids}, dict.fromkeys(ids, "FileStore:"))
        self.event(stream, filled=dict.fromkeys(ids, False), **ids)

    def stop(self, exit_status="success"):
        self.documents.append(("stop", self.run.compose_stop(exit_status=exit_status)))


def write(path, data):
    with h5py.File(path, "w") as file:
        file["/entry/data/data"] = data
    return path


def write_columns(path, **columns):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            file[name] = values
    return path


def hxn(folder, RE=None):
    """As `fly2dpd`: a run per energy, with one event that points to flat maps, and a line scan between.

    Three elements share the counts, and the PandA reads the encoders ten times in each pixel.
    """
    out, n = Composer(), NX * NY
    y, x = np.meshgrid(np.arange(NY), np.arange(10 * NX) / 10, indexing="ij")
    for index, (energy_ev, counts, i0) in enumerate(zip(ENERGY_EV, COUNTS, I0, strict=True)):
        if index == 2:
            out.start(shape=[NX], plan_name="align", xanes=folder.name)
            out.event("primary", Det1_Fe=np.ones(NX), sclr1_ch4=np.ones(NX))
            out.stop()
        scan = {"type": "2D_FLY_PANDA", "scan_input": [0.1 * index, 0.1 * index + 5, NX, 0, 4, NY]}  # re-centred
        out.start(shape=[NX, NY], motors=["zpssx", "zpssy"], scan=scan, xanes=folder.name)
        out.event("baseline", energy=energy_ev / 1000)
        shares = {"Det1_Fe": 0.5, "Det2_Fe": 0.25, "Det3_Fe": 0.25, "Det1_Cr": 0.125}
        rois = {key: np.float32(share * counts.ravel()) for key, share in shares.items()}
        path = write_columns(folder / f"ROI0_{index}.h5", **rois)
        data = out.datums("ROI_HDF5_FLY", path, {"frame_per_point": n}, **{key: {"det_elem": key} for key in rois})
        path = write_columns(folder / f"sis{index}.h5", sclr1_ch4=np.full(n, i0, "f4"))
        column = {"column": "sclr1_ch4", "point_number": 0}
        data |= out.datums("SIS_HDF51_FLY_STREAM_V1", path, {"frame_per_point": n}, sclr1_ch4=column)
        fields = {"INENC1.VAL.Value": 0.25 * x.ravel(), "INENC2.VAL.Value": 0.5 * y.ravel()}
        encoders = {f"inenc{name[5]}_val": {"field": name} for name in fields}
        data |= out.datums("PANDA", write_columns(folder / f"panda{index}.h5", **fields), {}, **encoders)
        out.external_event("primary", data, {key: [10 * n if key in encoders else n] for key in data})
        out.event("baseline", energy=energy_ev / 1000)
        out.stop()
    keys = {"image_key": ["Det1_Fe", "Det2_Fe", "Det3_Fe"], "i0_key": "sclr1_ch4", "channel_keys": {"Cr": "Det1_Cr"}}
    return out.documents, Layout.preset("hxn", **keys, x_key="inenc1_val", y_key="inenc2_val", stack_id="start.xanes")


def srx(folder, RE=None, energies_ev=ENERGY_EV):
    """As `scan_and_fly_base`: a run per energy, in snaking rows, with three files for each row."""
    out = Composer()
    for index, (energy_ev, counts, i0) in enumerate(zip(energies_ev, COUNTS, I0, strict=False)):
        scan = {"type": "XRF_FLY", "energy": np.round(energy_ev / 1000, 4), "shape": (NX, NY), "snake": True}
        out.start(scan={**scan, "scan_input": [0, 2.5, NX, 0, 3.5, NY, 0.1], "id": folder.name})
        for row in range(NY):
            order, name = slice(None, None, -1 if row % 2 else 1), f"{index} {row}.h5"
            out.event("primary", nano_stage_sy=0.5 * row)
            spectra = np.full((NX, 2, 6), 7.0)
            spectra[..., 2:4] = counts[row, order, None, None] / 4
            path = write_columns(folder / f"zebra{name}", enc1=0.25 * np.arange(NX)[order], enc2=np.full(NX, 0.5 * row))
            data = out.datums("ZEBRA_HDF51", path, {}, enc1={"column": "enc1"}, enc2={"column": "enc2"})
            path = write_columns(folder / f"sis{name}", i0=np.full(NX, i0), sis_time=np.full(NX, 5e6))
            data |= out.datums("SIS_HDF51", path, {}, i0={"column": "i0"}, i0_time={"column": "sis_time"})
            path = write_columns(folder / f"xs{name}", **{"entry/instrument/detector/data": spectra})
            data |= out.datums("XSP3_FLY", path, {}, xs_fluor={})
            out.external_event("stream0", data, {key: spectra.shape if key == "xs_fluor" else [NX] for key in data})
        out.stop()
    return out.documents, Layout.preset("srx", image_key="xs_fluor", i0_key="i0", bins=(2, 4), stack_id="start.scan.id")


def streamed(folder, RE=None):
    """As ophyd-async: one run, whose images are (y, x, element, bin) spectra in a stream resource."""
    out, spectra = Composer(), np.full((*COUNTS.shape, 2, 6), 7.0)
    spectra[..., 2:4] = COUNTS[..., None, None] / 4
    out.start(ev=ENERGY_EV)
    stream = out.describe("primary", {"det": spectra[:1], "i0": 1.0}, {"det": "STREAM:"})
    uri, parameters = write(folder / "a b.h5", spectra).as_uri(), {"dataset": "/entry/data/data", "chunk_shape": [1]}
    resource = out.run.compose_stream_resource("application/x-hdf5", uri, "det", parameters)
    out.documents.append(("stream_resource", resource.stream_resource_doc))
    for index, i0 in enumerate(I0):
        ranges = {"start": index, "stop": index + 1}, {"start": index + 1, "stop": index + 2}
        out.documents.append(("stream_datum", resource.compose_stream_datum(*ranges, stream.descriptor_doc)))
        out.event("primary", i0=i0)
    out.stop()
    return out.documents, Layout(run="stack", energy="start.ev", image_key="det", i0_key="i0", bins=(2, 4))


def grid_scan(folder, RE):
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
    return documents, Layout.preset("grid_scan", image_key="det", i0_key="i0")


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


def fxi(folder, RE=None):
    """As `xanes_scan2`: one run and one file, with five exposures an event: a dark, then each image and its flat."""
    out, jitter = Composer(), 100 + np.arange(-2, 3)[:, None, None]
    out.start(eng_list=np.array(ENERGY_EV) / 1000, plan_name="xanes_scan2", motors=["XEng", "zps_sx"])
    images = [("dark", np.zeros(SHAPE))]
    for counts, i0 in zip(COUNTS, I0, strict=True):
        images += [("primary", counts), ("flat", np.full(SHAPE, i0))]
    path = write(folder / "andor.h5", np.concatenate([image + jitter for _, image in images]).astype("u2"))
    resource = out.run.compose_resource("AD_HDF5", str(folder), path.name, {"frame_per_point": 5})
    out.documents.append(("resource", resource.resource_doc))
    for point, (stream, _) in enumerate(images):
        out.documents.append(("datum", datum := resource.compose_datum({"point_number": point})))
        out.external_event(stream, {"Andor_image": datum["datum_id"]}, {"Andor_image": (5, *SHAPE)})
    out.stop()
    return out.documents, Layout.preset("fxi", image_key="Andor_image")


SITES = {site.__name__: site for site in (hxn, srx, streamed, grid_scan, lightfall, fxi)}


def feed(callback, documents):
    for name, doc in documents:
        callback(name, doc)


def read(documents, layout=None):
    """Return the last frame with each key, and the last stack."""
    reader = StackReader(layout)
    updates = [update for named in documents for update in reader.read(*named)] + list(reader.end())
    return list({u.frame.key: u.frame for u in updates if u.frame}.values()), updates[-1].stack if updates else None

"""Small simulated stacks, laid out as the beamlines' own programs lay out theirs."""

import struct

import h5py
import numpy as np
import tifffile

from support.files import COUNTS, ENERGY_EV

IRON_EV = np.array([7100.0, 7118.0, 7130.5, 7160.0])
Y_UM, X_UM = np.meshgrid(0.2 * np.arange(5), 0.1 * np.arange(7), indexing="ij")
BEAM = 2000.0 + 10 * np.arange(COUNTS.size).reshape(COUNTS.shape)


def write_pystxm(folder, name="scan.stxm", scan_type="Image", counts=COUNTS, version=3.0):
    """After pystxmcontrol's utils/writeNX.py, which writes no units."""
    with h5py.File(folder / name, "w", libver="latest") as file:
        entry = file.create_group("entry0")
        entry.attrs["NX_class"] = np.bytes_("NXentry")
        entry.update(definition=[b"NXstxm"] if version == 3 else version, experimenters=b"")
        entry["instrument/monochromator/energy"] = ENERGY_EV
        for daq, values in {"adc": 2 * counts, "default": counts}.items() if version == 3 else [("counter0", BEAM)]:
            group = entry.create_group(daq)
            group.attrs.update(NX_class=np.bytes_("NXdata"), axes=np.array([b"energy", b"sample_y", b"sample_x"]))
            group.update(data=values, stxm_scan_type=[scan_type], count_time=[0.5] * 4)
            group.update(energy=np.arange(2048.0) if daq == "adc" else ENERGY_EV)
            group.update(sample_y=Y_UM[:, 0], sample_x=X_UM[0])
        if version == 2.1:
            entry.create_group("binned_values").update(data=counts, sample_y=Y_UM[:, 0], sample_x=X_UM[0])
    return folder / name


def write_fxi(folder, images=None, flat=BEAM, energy_ev=IRON_EV):
    """After export_xanes_scan in FXI's profile, which stores (image - dark) / (flat - dark) beside both."""
    with h5py.File(folder / "xanes_scan_id_1.h5", "w") as file:
        file["img_xanes"] = np.float32((COUNTS - 50) / (flat - 50) if images is None else images)
        file.update(img_bkg=np.float32(flat), img_dark=np.full((1, *file["img_xanes"].shape[1:]), 50, "f4"))
        file.update({"X_eng": energy_ev / 1000, "Magnification": 325.0, "Pixel Size": "20.0nm", "note": "None"})
    return folder / "xanes_scan_id_1.h5"


def write_pyxrf(folder, **metadata):
    """After PyXRF's save_data_to_hdf5 and save_fitdata_to_hdf. The scans' numbers run against the energy."""
    for index, energy_ev in enumerate(IRON_EV):
        with h5py.File(folder / f"scan2D_{101 - index}.h5", "w") as file:
            root = file.create_group("xrfmap")
            about = {"instrument_mono_incident_energy": energy_ev / 1000, "scan_instrument_id": "HXN", **metadata}
            root.create_group("scan_metadata").attrs.update(about)
            root["detsum/xrf_fit"] = [COUNTS[0], COUNTS[index], BEAM[0], BEAM[1]]
            root["detsum/xrf_fit_name"] = np.array(["Cr_K", "Fe_K", "Fe_K-Fe_K", "compton"], "S20")
            root["scalers/val"] = np.dstack([COUNTS[1], BEAM[index]])
            root["scalers/name"] = [b"sclr1_ch3", b"sclr1_ch4"]
            root["positions/pos"], root["positions/name"] = [X_UM, Y_UM], [b"x_pos", b"y_pos"]
    return folder


def write_xrf_maps(folder, version=10, pv="2ida2:BraggEAO.VAL"):
    """The two layouts of XRF-Maps. The positions are in mm, and a fly scan's last one is not measured."""
    for index, energy_ev in enumerate(IRON_EV):
        with h5py.File(folder / f"2xfm_{index:04d}.mda.h5", "w") as file:
            maps, names = [COUNTS[0], COUNTS[index], BEAM[0]], np.array(["K", "Fe", "Num_Iter"], "S256")
            scalers, scaler_names = [COUNTS[1], BEAM[index]], np.array(["DS_IC", "US_IC"], "S256")
            pvs = np.array([["ID02us:Energy.VAL", pv], [f"{7.3 + index}", f"{energy_ev / 1000}"]], "S256")
            axes = {"y_axis": Y_UM[:, 0] / 1000, "x_axis": np.r_[3 + X_UM[0, :-1] / 1000, 0]}
            root = file.create_group("MAPS")
            if version == 9:
                root.update(XRF_fits=maps, channel_names=names, scalers=scalers, scaler_names=scaler_names, **axes)
                root["extra_pvs"] = pvs
            else:
                root.create_group("XRF_Analyzed/NNLS").update(Counts_Per_Sec=maps, Channel_Names=names)
                root.create_group("Scalers").update(Values=scalers, Names=scaler_names)
                root.create_group("Scan").update(axes)
                root.create_group("Scan/Extra_PVs").update(Names=pvs[0], Values=pvs[1])
    return folder


def write_nxdata(folder):
    """The energy comes last, the axes are named after motors, and another array has three axes too."""
    with h5py.File(folder / "nxdata.nxs", "w") as file:
        file["entry/instrument/xrf/data"] = COUNTS.transpose(1, 2, 0)
        file["entry/instrument/xrf/live_time"] = BEAM.transpose(1, 2, 0)
        group = file.create_group("entry/xanes")
        group.attrs.update(NX_class="NXdata", signal="Fe", axes=["t1_b", "t1_a", "dcm"])
        group["Fe"] = h5py.SoftLink("/entry/instrument/xrf/data")
        for name, values, unit in [("t1_b", Y_UM[:, 0], "um"), ("t1_a", X_UM[0] / 1e3, "mm"), ("dcm", ENERGY_EV, "eV")]:
            group.create_dataset(name, data=values).attrs["units"] = unit
    return folder / "nxdata.nxs"


def write_ome(folder):
    sizes = {"PhysicalSizeY": 0.2, "PhysicalSizeX": 100, "PhysicalSizeXUnit": "nm"}
    tifffile.imwrite(folder / "a.ome.tif", COUNTS.astype("u2"), metadata={"axes": "ZYX", **sizes}, photometric=1)
    np.savetxt(folder / "a.ome_energies.txt", ENERGY_EV)
    return folder / "a.ome.tif"


def write_zeiss(folder, name="scan.txrm", images=COUNTS, reference=None, **info):
    """The streams that txrm2tiff and MANTiS read. `reference` was exposed for twice as long as the images."""
    n_images, height, width = images.shape
    whole = {"ImagesTaken": n_images, "NoOfImages": n_images, "ImageHeight": height, "ImageWidth": width, "DataType": 5}
    real = {"Energy": ENERGY_EV, "ExpTimes": [0.5] * n_images, "PixelSize": 0.03, **info}
    streams = {
        "Version": np.float32(3),
        "ImageInfo": {key: np.uint32(value) for key, value in whole.items()}
        | {key: np.float32(value) for key, value in real.items()},
    }
    for index, image in enumerate(images):
        streams.setdefault(f"ImageData{index // 100 + 1}", {})[f"Image{index + 1}"] = image.astype("<u2")
    if reference is not None:
        streams["ReferenceData"] = {"Image": np.float32(reference), "DataType": np.uint32(10), "ExpTime": np.float32(1)}
    (folder / name).write_bytes(compound_file(streams))
    return folder / name


def compound_file(tree):
    """Return a Microsoft compound file, version 3, of nested arrays that are each under 4096 bytes."""
    end, free = 0xFFFFFFFE, 0xFFFFFFFF
    entries, small, small_table = [], bytearray(), []

    def chain(table, length):
        first = len(table)
        table += [*range(first + 1, first + length), end]
        return first

    def add(name, value):
        entries.append(entry := {"name": name, "kind": 1, "right": free, "child": free, "start": 0, "size": 0})
        index = len(entries) - 1
        if isinstance(value, dict):
            children = [add(key, value[key]) for key in sorted(value, key=lambda key: (len(key), key.upper()))]
            entry["child"] = children[0]
            for child, right in zip(children, children[1:], strict=False):  # noqa: RUF007
                entries[child]["right"] = right
        else:
            entry.update(kind=2, size=value.nbytes, start=chain(small_table, -(-value.nbytes // 64)))
            small.extend(value.tobytes() + bytes(-value.nbytes % 64))
        return index

    def numbers(values, size):
        return np.array(values, "<u4").tobytes().ljust(size, b"\xff")

    add("Root Entry", tree)
    counts = [-(-size // 512) for size in (128 * len(entries), 4 * len(small_table), len(small))]
    table = [0xFFFFFFFD]
    directory_at, small_table_at, small_at = (chain(table, count) for count in counts)
    entries[0].update(kind=5, start=small_at, size=len(small))
    directory = b""
    for entry in entries:
        name = entry["name"].encode("utf-16-le")
        links = free, entry["right"], entry["child"], entry["start"], entry["size"]
        directory += struct.pack("<64sHBB3I36xIQ", name, len(name) + 2, entry["kind"], 1, *links)
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack("<16x5H6x", 0x3E, 3, 0xFFFE, 9, 6)
    header += numbers([0, 1, directory_at, 0, 4096, small_table_at, counts[1], end, 0, 0], 472)
    parts = [header, numbers(table, 512), directory.ljust(512 * counts[0], b"\0")]
    return b"".join([*parts, numbers(small_table, 512 * counts[1]), small.ljust(512 * counts[2], b"\0")])

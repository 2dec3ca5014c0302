"""Small files of each format, written without the product's writers, and a snapshot with every part filled."""

import h5py
import numpy as np

from beamline_analysis.data.library import Library
from beamline_analysis.data.options import AnalysisOptions, I0Spectrum
from beamline_analysis.data.results import Caveat, CompletedStack, ComponentMaps, PhaseMaps
from beamline_analysis.data.snapshot import Snapshot

ENERGY_EV = np.array([700.0, 707.5, 709.25, 720.0])
COUNTS = np.random.default_rng(0).integers(100, 999, (4, 5, 7)).astype(float)


def edge(energy_ev, edge_ev=7120.0):
    """A normalised K edge with a white line."""
    x = np.asarray(energy_ev) - edge_ev
    return (1 + np.tanh(x / 3)) / 2 + 0.4 * np.exp(-(((x - 7) / 4) ** 2))


def write_sdf(folder, channels=None, regions=1, taken=4, y_step=0.2, dwells=(2, 2), number="%d"):
    """Region r holds the channel's values plus r. Min and Max disagree with the points, as they do at some sites."""
    channels = channels or {"PMT": COUNTS}

    def axis(name, unit, points):
        listed = ", ".join(map(str, [len(points), *points]))
        return f'{{ Name = "{name}"; Unit = "{unit}"; Min = 0; Max = 99;\n Points = ({listed});\n}}'

    x_axis, y_axis = axis("Sample X", "um", 0.1 * np.arange(7)), axis("Sample Y", "um", y_step * np.arange(5))
    areas = ",\n".join([f"{{ PAxis = {x_axis}; QAxis = {y_axis};}}"] * regions)
    listed = f"({len(channels)}, " + ", ".join(f'{{ Name = "{name}";}}' for name in channels) + ")"
    spans = ", ".join(f"{{ Points = 2; DwellTime = {dwell};}}" for dwell in dwells)
    flags = "Image  Stack" if regions == 1 else "Multi-Region Image Stack"
    (folder / "scan.hdr").write_text(
        f'ScanDefinition = {{ Type = "NEXAFS Image Scan"; Flags = "{flags}"; Dwell = {dwells[0]};\n'
        f"Regions = ({regions},\n{areas});\nStackAxis = {axis('Energy', 'eV', ENERGY_EV)};\nChannels = {listed};\n}};\n"
        f"Channels = {listed};\nImageScan = {{ EnergyRegions = (2, {spans});}};\n"
    )
    for letter, values in zip("abc", channels.values(), strict=False):
        for region in range(regions):
            for frame in range(taken):
                name = f"scan_{letter}{frame:03d}{region if regions > 1 else ''}.xim"
                np.savetxt(folder / name, values[frame] + region, number, "\t", "\t\r\n")
    return folder / "scan.hdr"


def write_ncb(folder, scale=10.0):
    stored = COUNTS.astype("<f4") if scale < 0 else (COUNTS * scale).astype("<i2")
    stored.tofile(folder / "scan.ncb")
    lines = [f"7 5 {scale}", "0 0.6", "0 0.8", "4", *map(str, ENERGY_EV), *(f"image {e} 2.0" for e in ENERGY_EV)]
    (folder / "scan.dat").write_text("\n".join(lines) + "\n")
    return folder / "scan.ncb"


def write_exchange(folder, white=None):
    with h5py.File(folder / "exchange.hdf5", "w") as file:
        file["exchange/data"] = COUNTS.T
        file["exchange"].update(energy=ENERGY_EV, x=0.1 * np.arange(7), y=0.2 * np.arange(5))
        if white is not None:
            file["spectromicroscopy/normalization/white_spectrum"] = white
            file["spectromicroscopy/normalization/white_spectrum_energy"] = ENERGY_EV
    return folder / "exchange.hdf5"


def write_nxstxm(folder, monitor_unit="mA", x_step=0.1, count_time=(0.002,) * 4):
    with h5py.File(folder / "scan.nxs", "w") as file:
        file["entry1/definition"] = np.array([b"NXstxm"])
        file["entry1"].attrs["NX_class"] = np.bytes_("NXentry")
        monitor = np.broadcast_to(400.0 - np.arange(4)[:, None, None], COUNTS.shape)
        for name, kind, values in [
            ("counter0", "NXdata", COUNTS),
            ("counter1", "NXdata", 2 * COUNTS),
            ("control", "NXmonitor", monitor),
        ]:
            group = file["entry1"].create_group(name)
            group.attrs.update(NX_class=np.bytes_(kind), axes=np.array([b"energy", b"sample_y", b"sample_x"]))
            group.update(data=values, energy=ENERGY_EV, sample_x=x_step * np.arange(7), sample_y=0.2 * np.arange(5))
            group.update(count_time=count_time, stxm_scan_type=np.array([b"sample image stack"]))
        file["entry1/control/data"].attrs["units"] = np.bytes_(monitor_unit)
    return folder / "scan.nxs"


def full_snapshot(seed=0, shape=(4, 5, 7), names=("=1+1", "Gœthite, fine/../x")):
    rng = np.random.default_rng(seed)
    n_frames, image = shape[0], shape[1:]
    energy_ev = 7100 + 10.25 * np.arange(n_frames)
    images = rng.random(shape, np.float32)
    images[0, 0, 0] = np.nan
    grid = np.linspace(7050, 7300, 60)
    lcf = PhaseMaps(
        names,
        np.array([True, False]),
        *rng.random((2, 2, *image), np.float32),
        rng.integers(-1, 2, image),
        *rng.random((3, *image), np.float32),
        rng.random(image) > 0.8,
        rng.random((1, *image)),
        rng.random((3, n_frames)),
        0.25,
        "pooled",
        False,
    )
    return Snapshot(
        energy_ev,
        list(images),
        rng.normal(size=(n_frames, 2)),
        n_frames - 1,
        "transmission",
        (0.2, 0.1),
        edge(energy_ev),
        0.01,
        Library(names, grid, [edge(grid), edge(grid, 7124)], ("Kept the scale.",)),
        AnalysisOptions(components=2, i0=I0Spectrum((7000.0, 7200.0), (1.0, 2.0), "kHz")),
        lcf,
        ComponentMaps(names, rng.random((2, n_frames)), rng.random((2, *image))),
        completed=CompletedStack(grid, rng.random((3, 60)), rng.random((3, *image))),
        change=0.5,
        caveats=(Caveat("thick", "Too thick at 5 µm."),),
        notes=("I0 came from the empty region.",),
        final=True,
    )

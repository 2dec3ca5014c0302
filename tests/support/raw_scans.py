"""One simulated spectrum as raw scans in the header styles of public beamlines, and as Athena projects."""

import json
from typing import NamedTuple

import numpy as np

ENERGY_EV = np.arange(7000, 7400, 2.0)
D_SPACING = 3.13551


def absorption(energy_ev, edge_ev=7118.0):
    """A normalised K edge whose white line peaks at 1.8."""
    x = energy_ev - edge_ev
    return (1 + np.tanh(x / 3)) / 2 + 0.8 * np.exp(-(((x - 12) / 4) ** 2))


TRUTH = absorption(ENERGY_EV)
_noise = np.random.default_rng(0).normal(size=(4, ENERGY_EV.size))
MU = 0.3 - 2e-4 * (ENERGY_EV - 7000) + 0.9 * TRUTH
I0 = 2e5 - 50 * (ENERGY_EV - 7000) + 2e3 * _noise[0]
_BEAM = I0 / 2e5
COLUMNS = {
    "e": ENERGY_EV,
    "kev": ENERGY_EV / 1000,
    "asked": ENERGY_EV + 3,
    "deg": np.degrees(np.arcsin(12398.42 / (2 * D_SPACING * ENERGY_EV))),
    "1": np.ones(ENERGY_EV.size),
    "0": np.zeros(ENERGY_EV.size),
    "clock": 1e9 + np.arange(ENERGY_EV.size),
    "mu": MU,
    "faint": 0.01 * TRUTH + 5e-4 * _noise[3],
    "i0": I0,
    "it": I0 * np.exp(-MU),
    "ir": I0 * np.exp(-MU - 2 * absorption(ENERGY_EV, 7110)),  # Behind a foil.
    "-i0": -1e-10 * I0,
    "-f": -1e-12 * I0 * (0.1 + TRUTH),
    "-air": -1e-10 * I0 * (0.9 + 1e-4 * _noise[1]),
    "air": I0 * (0.9 + 1e-4 * _noise[1]),  # Behind a specimen too dilute to show an edge.
    "f": 1e4 * _BEAM * (0.1 + TRUTH),
    # Two elements of a detector, each wrong alone.
    "f1": 1e4 * _BEAM * (0.1 + TRUTH + 0.05 * np.sin(ENERGY_EV / 9)),
    "f2": 1e4 * _BEAM * (0.1 + TRUTH - 0.05 * np.sin(ENERGY_EV / 9)),
    "other": _BEAM * (900 + 30 * _noise[2]),  # Another element's line.
    "damped": np.tanh(TRUTH) + 2.5e-3 * _noise[1],  # Self-absorbed, and a little clearer than "rough".
    "rough": MU + 4e-3 * _noise[2],
    "icr": 1e5 * _BEAM * (1 + np.sqrt(TRUTH)),
}


class Style(NamedTuple):
    header: str
    columns: str
    channel: str
    delimiter: str = " "

    def text(self, rows=slice(None)):
        values = np.column_stack([COLUMNS[name][rows] for name in self.columns.split()])
        return self.header + "\n" + "".join(self.delimiter.join(f"{v:.10g}" for v in row) + "\n" for row in values)


def _xdi(*labels):
    fields = "".join(f"# Column.{n}: {label}\n" for n, label in enumerate(labels, 1))
    return f"# XDI/1.1\n{fields}# ///\n# ---\n# " + " ".join(label.split()[0] for label in labels)


def _9809(modes):
    return (
        f"  9809     KEK-PF   BL0\n Mono :   Si(111)       D=  {D_SPACING} A    Initial angle= 13.9 deg\n\n"
        " Block  Init-Eng  Final-Eng  Step/eV  Time/s  Num\n     1  7000.00  7400.00  2.00  1.00  200\n"
        f" Ortec(-1)     NDCH = 3\n  Angle(c)  Angle(o)  time/s  2  3\n  Mode  0  0  {modes}\n  Offset  0  0  7.7  7.1"
    )


def _ssrl(*labels):
    row = " 1.000" * len(labels)
    return (
        f"SSRL   EXAFS Data Collector 1.3\nPTS: 200 COLS: {len(labels)}\n4 2000 25 RST 0 0\n\n"
        f"Weights: \n{row}\nOffsets: \n{row}\nData: \n" + "".join(f"{label}  \n" for label in labels)
    )


_LABVIEW = "# 1-D Scan File created by LabVIEW Control Panel  1/2/2020\n#\n"
STYLES = {
    "XDI with PVs": Style(
        _xdi("energy eV || BL:mono", "count_time counts || BL:clock", "i0 counts || BL:ch1", "i1 counts || BL:ch2"),
        "e 1 i0 it",
        "ln(i0/i1)",
    ),
    "XDI with a detector's elements": Style(
        _xdi("Energy", "I0", "I1", *(f"Fe_Ka_mca{n}" for n in "123"), "Cr_Ka_mca1", "OutputCounts_mca1", "Clock_mca1"),
        "e i0 air f1 f2 0 other icr 1",
        "(Fe_Ka_mca1+Fe_Ka_mca2)/I0",
    ),
    "XDI with mu beside counters": Style(
        _xdi("energy eV", "requested_energy eV", "measurement_time seconds", "xmu", "I0 nA", "It nA", "ROI1 counts"),
        "e asked 1 mu i0 it f1",
        "xmu",
    ),
    "XDI with angles": Style(
        _xdi("angle degrees", "i0", "itrans").replace("# ///", f"# Mono.d_spacing: {D_SPACING}\n# ///"),
        "deg i0 it",
        "ln(i0/itrans)",
    ),
    "a site's own names": Style("# Energy_c1 ROI_cps_c2 I0_AMP_c3 AMP_GAIN_c4", "e f i0 1", "ROI_cps_c2/I0_AMP_c3"),
    "corrected beside raw": Style(
        "#  Energy_c1  I0_AMP_c2  D1_FeKa_corr_c3  D2_FeKa_corr_c4  D1_FeKa_c5  D1_ICR_c6",
        "e i0 f1 f2 icr icr",
        "(D1_FeKa_corr_c3+D2_FeKa_corr_c4)/I0_AMP_c2",
    ),
    "negative currents": Style("# Beamline: 8-ID\n#\n# # energy  i0  it  iff", "e -i0 -air -f", "iff/i0"),
    "one to a line": Style(
        _ssrl("Real time clock", "Requested Energy", "Achieved Energy", "I0", "I1", "I2"),
        "1 asked e i0 it ir",
        "ln(I0/I1)",
    ),
    "one to a line, fluorescence": Style(
        _ssrl("Real Time Clock", "Requested Energy", "I0", "I1", "SCA1.1", "SCA1.2", "ICR.1", "ICR.2"),
        "1 e i0 0 f1 f2 icr icr",
        "(SCA1.1+SCA1.2)/I0",
        "\t",
    ),
    "numbered in a line": Style(
        "#D today\n#S 1 exafsscan\n#C exafs_region -200 -20 36\n#C 1_Energy (keV) 2_sec 3_i0 4_i1 5_mu01",
        "kev 1 i0 it mu",
        "mu01",
    ),
    "numbered in a list": Style(
        _LABVIEW + "# Here is a readable list of column headings:\n#  1) Mono Energy *         4) I0-32\n"
        "#  2) Scaler preset time *  5) It-32\n#  3) SIS scaler time prese\n#\n# Column Headings:\n"
        "#Mono Energy *        Scaler preset time * SIS scaler time preseI0-32                It-32",
        "e 1 1 i0 it",
        'ln("I0-32"/"It-32")',
    ),
    "with spaces": Style(
        _LABVIEW + "# Column Headings:\n#Mono Energy *        Scaler preset time * I0        I1        If",
        "e 1 i0 it other",
        "ln(I0/I1)",
    ),
    "semicolon comments": Style(
        "; Epics Scan 1 dimensional scan\n;  -150.0  -10.0  5.0\n; column labels:\n; P1 = {Energy} --> BL:E\n"
        "; P2 = {Scaler Count Time} --> BL:TP\n; D1 = {I0}  --> BL:c2\n; D2 = {I1}  --> BL:c3\n;------\n;  P1 P2 D1 D2",
        "e 1 i0 it",
        "ln(I0/I1)",
    ),
    "XDAC": Style(
        "XDAC V1.4 Datafile V1\nE0= 7112.00\nSRB= -200 -20 30\n3000 806 4\n\n----------\n"
        "  Energy  I0  It  Ifch1  Ifch2  Ifslow1  Iref  IntTime",
        "e i0 air f1 f2 icr ir 1",
        "(Ifch1+Ifch2)/I0",
    ),
    "PVs alone": Style(
        '# CLS Data Acquisition\n#(1)\t"Event-ID"\t"BL-1:Energy"\t"BL-ID1:mcs04:fbk"\t"BL-ID1:mcs05:fbk"\n'
        '#(1)\t"Event-ID"\t"$(Energy)"\t"$(Detector2)"\t"$(Detector3)"\n# Background counts time=0, 0, 0',
        "1 e i0 it",
        'ln("BL-ID1:mcs04:fbk"/"BL-ID1:mcs05:fbk")',
        ", ",
    ),
    "SPEC": Style(
        "#F foil\n#O0 mono  slit\n\n#S 1  zapline mono 16 15 200\n#P0 1 2\n#N 6\n"
        "#L Mon  Counter 2  Ion1  Ion2  Epoch  ZapEnergy",
        "i0 0 it ir clock kev",
        "ln(Mon/Ion1)",
    ),
    "chambers, with the monitor last": Style(
        "#Energy Ioni2 Ioni3 Energy Fluo_1 Monitor Ioni1", "e it ir 0 0 0 i0", "ln(Ioni1/Ioni2)"
    ),
    "each element's windows": Style(
        "# ivu_energy dcm_energy I0 xs_ch1_roi1 xs_ch1_roi2 xs_ch2_roi1 xs_ch2_roi2",
        "asked e i0 f1 other f2 other",
        "(xs_ch1_roi1+xs_ch2_roi1)/I0",
    ),
    "fio": Style(
        "!\n%p\nslit = 2\n%d\n Col 1 energy DOUBLE\n Col 2 ic1 DOUBLE\n Col 3 ic2 DOUBLE\n Col 4 ic3 DOUBLE",
        "e i0 it ir",
        "ln(ic1/ic2)",
    ),
    "angles, transmission": Style(_9809("1  2"), "deg deg 1 i0 it", "ln(i0/it)"),
    "angles, fluorescence": Style(_9809("1  3"), "deg deg 1 i0 f", "if/i0"),
}


def athena_project(groups, encoding="perl", using=""):
    """Return the text of a project. `groups` maps each key to its (args, energies, values)."""
    if encoding == "json":
        project = {key: {"args": args, "x": list(x), "y": list(y)} for key, (args, x, y) in groups.items()}
        return json.dumps({"_____header1": "# Athena project file", "_____header3": using, **project}, indent=0)

    def perl(values):
        return "(" + ",".join(f"'{value}'" for value in values) + ");"

    records = (
        f"$old_group = '{key}';\n@args = {perl(item for pair in args.items() for item in pair)}\n"
        f"@x = {perl(x)}\n@y = {perl(y)}\n$xdi = bless( {{'file' => ''}}, 'Xray::XDI' );\n[record]\n\n"
        for key, (args, x, y) in groups.items()
    )
    return f"# Athena project file -- Demeter version 0.9.26\n{using}\n\n{''.join(records)}1;\n"

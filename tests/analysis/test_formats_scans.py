"""Raw scans and Athena projects as references."""

import csv
import gzip
import io
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis.data import InputError
from beamline_analysis.formats import read_library
from beamline_analysis.formats.spectra._writers import name_edge
from support.raw_scans import ENERGY_EV, MU, STYLES, TRUTH, Style, athena_project


@pytest.fixture
def save(tmp_path):
    def save(text, name="scan.dat"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def assert_true(library, *names):
    assert library.names == (names or ("scan",))
    np.testing.assert_allclose(library.energy_ev[[0, -1]], [7000, 7398], atol=0.01)
    np.testing.assert_allclose(library.sample(ENERGY_EV), [TRUTH] * len(library.names), atol=0.005)


@pytest.mark.parametrize("style", STYLES)
def test_a_raw_scan_is_one_spectrum_and_its_note_is_a_formula(save, style):
    text, channel = STYLES[style].text(), STYLES[style].channel
    library = read_library(save(text))
    assert_true(library)
    assert library.spectra.max() == pytest.approx(1.8, abs=0.005)
    assert library.notes[0] == f"Took {channel} as the absorption: scan."
    assert_true(read_library(save("\ufeff" + text.replace("\n", "\r\n")), columns=channel))


def through_a_spreadsheet(style, delimiter, mark):
    """Every line gets the table's width, and a line with the delimiter in it gets quotes."""
    header = [[line] for line in style.header.split("\n")]
    numbers = Style("", style.columns, "").text().replace(".", mark)
    rows = [line.split() for line in numbers.splitlines()[1:]]
    if len(labels := re.split(r"(?<=[^#])\s{2,}", header[-1][0])) == len(rows[0]):
        header[-1] = labels
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows(row + [""] * (len(rows[0]) - len(row)) for row in header + rows)
    return file.getvalue()


@pytest.mark.parametrize("dialect", [",.", ";,", "\t."])
@pytest.mark.parametrize("style", [name for name in STYLES if name != "PVs alone"])
def test_a_raw_scan_reads_alike_from_a_spreadsheet(save, style, dialect):
    assert_true(read_library(save(through_a_spreadsheet(STYLES[style], *dialect))))


@pytest.mark.parametrize(
    ("header", "columns", "cause", "formula"),
    [
        ("# energy VFC01 VFC02", "e i0 it", "looks like a raw scan", "ln(vfc01/vfc02)"),
        ("# energy upstream downstream", "e i0 it", "looks like a raw scan", "-ln(downstream/upstream)"),
        ("# energy det1 det2", "e f1 f2", "looks like a raw scan", None),
        ("# energy i0 i1 hedgehog", "e i0 air f", "no known detector|far clearer", "hedgehog/i0"),
        ("# energy I0_EH1 I0_EH2 It", "e other i0 it", "2 columns that could be I0", "ln(I0_EH2/It)"),
        ("# energy i0 i1 mu mu_ref", "e i0 air 1 mu", "no known detector", "mu_ref"),
        ("# energy  i0  Pb Lx  Pb Lx", "e i0 f1 f2", "no known detector", '"pb lx*"/i0'),
        ("# energy before ion1 ion2", "e i0 it ir", "ion1 falls at the edge", "ln(before/ion1)"),
        ("# energy I0 I1_EH1 I1_EH2", "e i0 ir it", "an edge in both", "ln(i0/i1_eh2)"),
        ("# energy trans fluo ref", "e mu mu mu", "looks like a raw scan", "trans"),
        ("%d\n Col 1 FOIL\n Col 2 FOIL_C1\n Col 3 FOIL_C2", "e i0 it", "'FOIL_C1' is no", "ln(foil_c1/foil_c2)"),
        ("Foil\n200", "e i0 it", "no line that names each", "ln(col2/col3)"),
        ("# Foil", "e i0 it", "no line that names each", "ln($2/$3)"),
        ("# Foil", "1 kev i0 it", "no column labelled as the energy", "col2, ln(col3/col4)"),
        ("# angle i0 it", "deg i0 it", "no d-spacing", "12398.42/(2*3.13551*sin(col1)), ln(i0/it)"),
        ("# energy A B C", "e mu mu", "4 labels", "col2"),
    ],
)
def test_a_scan_in_doubt_asks_for_its_columns(save, header, columns, cause, formula):
    path = save(Style(header, columns, "").text())
    with pytest.raises(InputError, match=rf"^[^\n]*scan\.dat: [^\n]*({cause})[^\n]*--columns[^\n]*$"):
        read_library(path)
    if formula:
        assert_true(read_library(path, columns=formula))


@pytest.mark.parametrize(
    "names",
    [
        ("Fe foil ref", "I2"),
        ("time 0", "time 10"),
        ("FeS_TEY", "FeO_TEY"),
        ("Mica", "Fe Kaolinite"),
        ("Ir", "IrO2"),
        ("FeS/I0", "FeO/I0"),
    ],
)
def test_references_may_be_named_like_counters(save, names):
    assert_true(read_library(save(Style(",".join(["energy", *names]), "e mu mu", "", ",").text())), *names)


@pytest.mark.parametrize("label", ["ln(I0/It)", "If/I0", "lnI0It"])
def test_a_column_labelled_with_its_ratio_is_the_absorption(save, label):
    assert_true(read_library(save(Style(f"# energy {label}", "e mu", "").text())))
    assert_true(read_library(save(Style(f"# qexafs_energy time I0 {label} lnItIref", "e 1 i0 mu f1", "").text())))


def test_a_faint_stored_transmission_yields_to_clear_fluorescence(save):
    library = read_library(save(Style("# energy i0 mu if", "e i0 faint f", "").text()))
    assert_true(library)
    assert read_library(save(Style("# energy i0 mu", "e i0 faint", "").text())).notes[0].startswith("Took mu ")


@pytest.mark.parametrize(
    ("labels", "columns"),
    [
        ("energy i0 normalized", "e i0 mu"),  # By I0 alone.
        ("energy i0 if flat", "e i0 f 1"),
        ("energy mu_sample mu_ref", "e mu f1"),
        ("energy Absorption Reference", "e mu f1"),
        ("energy mud_tr I0 Itr I0t Itrl", "e mu i0 it other other"),
        ("energy i0 it_dark it_behind it", "e i0 other ir it"),
        ("energy i0 foil_tey tey", "e i0 icr f"),
        ("energy_sp energy_rbv i0 it", "asked e i0 it"),
        ("EnergyTarget EnergyActual i0 it", "asked e i0 it"),
        ("emission_energy dcm_energy i0 mca1roi1 mca2roi1", "1 e i0 f1 f2"),
    ],
)
def test_a_column_that_resembles_the_right_one_is_not_taken(save, labels, columns):
    library = read_library(save(Style(f"# {labels}", columns, "").text()))
    assert_true(library)
    assert "differs" not in " ".join(library.notes)


def test_stored_transmission_wins_a_near_tie_with_stored_fluorescence(save):
    notes = read_library(save(Style("# energy mufluor mutrans", "e damped rough", "").text())).notes
    assert notes[0].startswith("Took mutrans ")


def test_a_second_reading_of_the_energy_is_pointed_out(save):
    library = read_library(save(Style("# enc_energy mono_energy a b", "e asked i0 it", "").text()), columns="ln(a/b)")
    assert_true(library)
    assert library.notes[0] == "Took enc_energy as the energy of scan; mono_energy differs from it by up to 3.0 eV."


def test_a_reference_without_an_edge_is_read_when_it_is_picked(save):
    path = save(Style("energy,metal,resin", "e mu 1", "", ",").text())
    with pytest.raises(InputError, match="'resin' is no absorption spectrum"):
        read_library(path)
    assert read_library(path, names=["metal", "resin"]).names == ("metal", "resin")


def test_formulas_go_to_the_files_that_they_fit_or_name(save, tmp_path):
    save(Style("# energy a b", "e i0 it", "").text(), "one.001")
    save(Style("# energy a b", "e f i0", "").text(), "two.raw")
    save(Style("", "e mu", "").text(), "plain.txt")
    assert_true(read_library(tmp_path, columns=["ln(a/b)", "TWO.*=a/b"]), "one", "plain", "two")
    for formula, cause in [
        ("ln(a/c)", "one.001: has no column 'c'; choose from energy, a, b"),
        ("three=a/b", "no text file among the references takes"),
        ("ln(a/b", "no formula"),
        ("a.__class__()", "no formula"),
        ("a**9**9**9", "no formula"),
        ("-" * 900 + "a" + "+a" * 99, "no formula"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_library(tmp_path, columns=formula)


@given(st.text("ab01$*/+-(),.=\"' ln", max_size=12))
def test_any_formula_gives_a_spectrum_or_one_line(tmp_path_factory, formula):
    path = tmp_path_factory.getbasetemp() / "formula.dat"
    path.write_text(Style("# energy a b", "e i0 it", "").text(slice(None, None, 8)))
    try:
        outcome = len(read_library(path, columns=formula).names) == 1
    except InputError as error:
        outcome = "\n" not in str(error) and "Error" not in str(error)
    assert outcome


def test_each_energy_scan_of_a_spec_file_is_a_reference(save):
    first = STYLES["SPEC"].text()
    second = first.partition("\n\n")[2].replace("#S 1", "#S 3").replace("\n2", "\n@A 1 2 3\\\n 4 5\n2")
    alignment = "#S 2  ascan y 0 1\n#L y  Mon\n100 5\n101 6\n"
    aborted = "#S 4  zapline\n#L Mon  ZapEnergy\n#C aborted\n"
    path = save("\n".join([first, alignment, second, aborted]), "day.spec")
    library = read_library(path)
    assert_true(library, "day #1", "day #3")
    assert "'day #2': scans 'y', not the energy" in library.notes[0]
    assert "'day #4': holds no rows" in library.notes[1]
    with pytest.raises(InputError, match="line 216 has '1O1'"):
        read_library(save(path.read_text().replace("101 6", "101 6\n102 7\n103 8\n104 9\n1O1 6")), names=["scan #2"])


@pytest.mark.parametrize("labels", ["energy norm bkg_norm der_norm stddev i0", "e xmu bkg der sec i0"])
def test_an_export_that_labels_six_columns_for_five_is_read(save, labels):
    text = "".join(f"{e} {v} 1 0 5\n" for e, v in zip(ENERGY_EV, TRUTH, strict=True))
    assert_true(read_library(save(f"# Athena data file\n#------\n#  {labels}\n{text}")))


def test_a_scan_that_stops_on_the_edge_is_flagged(save):
    notes = read_library(save(STYLES["XDI with PVs"].text(slice(63)))).notes
    assert notes[-1] == "Normalised only roughly, since the scan ends on the edge: scan."


def test_a_bad_group_is_left_out_unless_it_is_asked_for(save):
    groups = {
        "a": ({"label": "A"}, ENERGY_EV, MU),
        "unlabelled": ({"is_xmu": 1}, ENERGY_EV, MU),
        "c": ({"label": "C"}, [0, *ENERGY_EV], [0, *MU]),
        "d": ({"label": "D"}, ENERGY_EV, MU[1:]),
        "pixels": ({"is_pixel": 1}, range(200), MU),
    }
    path = save(athena_project(groups), "all.prj")
    library = read_library(path)
    assert_true(library, "A", "unlabelled")
    assert library.notes[0] == "Left out all.prj: 'C': point 1 is a stray one, at 0 eV; remove it."
    assert "'D': the group has 200 energies but 199 values" in library.notes[1]
    assert_true(read_library(path, names=["A"]), "A")
    with pytest.raises(InputError, match=r"all\.prj: 'C': point 1"):
        read_library(path, names=["A", "C"])


LARCH, ON_LARCH = "# Using Larch version 2026.3.1", "# Using Demeter 0.9.26 with perl 5.026 and using Larch X.xx"
RANGES = {"bkg_e0": 7118, "bkg_pre1": -100, "bkg_pre2": -30, "bkg_nor1": 40, "bkg_nor2": 270}
ABOVE = np.maximum(ENERGY_EV - 7118, 0) / 1000


@pytest.mark.parametrize(
    ("using", "args", "added", "expected"),
    [
        (LARCH, {"bkg_nnorm": 1}, ABOVE, TRUTH),
        (LARCH, {"bkg_nnorm": 0}, ABOVE, (TRUTH + ABOVE) / 1.154),
        ("", {"bkg_nnorm": 2}, ABOVE, TRUTH),
        ("", {}, 5 * ABOVE**2, TRUTH),
        ("", {"bkg_nnorm": 2, "bkg_flatten": 0}, ABOVE, TRUTH + ABOVE),
        ("", {"bkg_nnorm": 2, "bkg_fixstep": 1, "bkg_step": 2}, 0, TRUTH / 2),
    ],
    ids=["Larch's degree", "Larch's constant", "Athena's terms", "old Athena", "unflattened", "fixed step"],
)
def test_a_project_is_normalised_as_the_program_that_saved_it_would(save, using, args, added, expected):
    path = save(athena_project({"a": ({**RANGES, **args}, ENERGY_EV, 0.3 + TRUTH + added)}, using=using), "a.prj")
    np.testing.assert_allclose(read_library(path).spectra[0], expected, atol=0.005)


def test_ifeffit_alone_fits_a_line_to_a_short_post_edge(save):
    groups = {"a": ({**RANGES, "bkg_nor2": 130, "bkg_nnorm": 3}, ENERGY_EV, TRUTH + 10 * ABOVE**2)}
    spectra = [read_library(save(athena_project(groups, using=one), "a.prj")).spectra[0] for one in (ON_LARCH, "")]
    np.testing.assert_allclose(spectra[0], TRUTH, atol=0.005)
    fitted = (ABOVE >= 0.04) & (ABOVE <= 0.13)
    slope, step = np.polyfit(ABOVE[fitted], (TRUTH + 10 * ABOVE**2)[fitted], 1)
    np.testing.assert_allclose(spectra[1], (TRUTH + 10 * ABOVE**2 - slope * ABOVE) / step, atol=0.005)


COARSE = {name: ({"label": name}, ENERGY_EV[::4], np.round(MU[::4], 5)) for name in "AB"}
PROJECTS = {form: athena_project(COARSE, form).encode() for form in ("perl", "json")}


@given(
    st.sampled_from(list(PROJECTS)),
    st.booleans(),
    st.floats(0, 1),
    st.binary(max_size=6),
    st.sampled_from(["cut", "overwrite", "insert"]),
)
def test_a_damaged_project_reads_right_or_is_refused_in_one_line(tmp_path_factory, form, zipped, share, junk, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.prj"
    path.write_bytes(PROJECTS[form])
    whole = read_library(path)
    content = gzip.compress(PROJECTS[form], mtime=0) if zipped else PROJECTS[form]
    # Only gzip has a checksum, so in plain text one digit for another cannot be seen.
    junk = junk if zipped else re.sub(rb"[-+.\deE_\s]", b"?", junk)
    where = int(share * len(content))
    rest = {"cut": b"", "overwrite": junk + content[where + len(junk) :], "insert": junk + content[where:]}[damage]
    path.write_bytes(content[:where] + rest)
    tracemalloc.start()
    try:
        library = read_library(path)
    except InputError as error:
        assert re.fullmatch(r"[^\n]*damaged\.prj: [^\n]*", str(error))  # noqa: PT017
    else:
        np.testing.assert_allclose(library.spectra, whole.spectra[: len(library.names)])
        assert len(library.names) == 2 or re.search("Left out|may be missing", library.notes[0])
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 100e6


def test_a_group_whose_first_line_is_damaged_is_not_lost(save):
    assert read_library(save(PROJECTS["perl"].replace(b"$old_group", b"?"), "a.prj")).names == ("A", "B")


def test_a_project_that_unzips_past_the_limit_is_refused(save):
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_library(save(gzip.compress(bytes(10**6)) * 1000, "bomb.prj"))


@given(st.sampled_from(list(STYLES)), st.floats(0, 1))
def test_a_cut_scan_is_still_one_spectrum_or_is_refused_in_one_line(tmp_path_factory, style, share):
    path, text = tmp_path_factory.getbasetemp() / "cut.dat", STYLES[style].text(slice(None, None, 4))
    path.write_text(text[: int(share * len(text))])
    try:
        outcome = len(read_library(path).names) == 1
    except InputError as error:
        outcome = "\n" not in str(error) and "Error" not in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("peaks_ev", "named"),
    [
        ((285, 292), "C K"),
        ((399, 406), "N K"),
        ((531, 540), "O K"),
        ((708, 721), "Fe L3"),
        ((835, 851), "La M5"),
        ((883, 901), "Ce M5"),
        ((931, 951), "Cu L3"),
        ((2482, 2498), "S K"),
        ((5728, 5738), "Ce L3"),
        ((7128, 7135), "Fe K"),
    ],
)
def test_the_edge_of_an_export_is_named_after_its_first_peak(peaks_ev, named):
    energy_ev = np.arange(peaks_ev[0] - 15, peaks_ev[1] + 15, 0.5)
    values = sum(height * np.exp(-((energy_ev - at) ** 2)) for height, at in zip((0.7, 1), peaks_ev, strict=True))
    assert " ".join(name_edge(energy_ev, values)) == named

import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from beamline_analysis.data.errors import InputError
from beamline_analysis.formats import read_energies, read_i0, read_library, write_energies
from beamline_analysis.formats.spectra._athena import read_athena
from beamline_analysis.formats.spectra._references import MAX_GRID_POINTS, to_unit_step
from support.files import edge

GRID = np.arange(7050, 7350, 2.5)
SPECTRA = np.round([edge(GRID), edge(GRID, 7125)], 4)
TABLE = "energy,Hématite,Pyrite NP\n" + "".join(f"{e:g},{a},{b}\n" for e, a, b in zip(GRID, *SPECTRA, strict=True))


@pytest.fixture
def save(tmp_path):
    def save(text, name="file.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def rows(*columns, header=""):
    return header + "".join(" ".join(f"{value:.10g}" for value in row) + "\n" for row in zip(*columns, strict=True))


def each_line(change):
    return lambda text: "".join(change(n, line) + "\n" for n, line in enumerate(text.splitlines()))


FORMS = {
    "clean": lambda text: text,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: "#" + text.replace(",", "   "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "thousands": lambda text: text.replace(",", ";").replace(".", ",").replace("\n7", "\n7."),
    "title": lambda text: "Iron references, run 12\n\nDate:,2024-05-01\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "units row": lambda text: text.replace("NP\n", "NP\neV,a.u.,a.u.\n"),
    "comment in Latin-1": lambda text: "# 25 °C\n".encode("latin-1") + text.encode(),
    "spaced thousands": lambda text: text.replace(",", "\t").replace("\n7", "\n7\u202f"),
    "uncertainties": each_line(lambda n, line: line + (",0.01,0.02" if n else ",Pyrite NP (std),error")),
    "quoted": each_line(lambda n, line: '"' + line.replace(",", '","') + '"'),
    "trailing comma": each_line(lambda n, line: line + ","),
    "pandas index": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "remarks": each_line(lambda n, line: line + (",checked twice" if n else ",notes")),
    "energy last": each_line(lambda n, line: ",".join(np.roll(line.split(","), -1))),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(save, form):
    library = read_library(save(FORMS[form](TABLE), "TABLE.CSV"))
    assert library.names == ("Hématite", "Pyrite NP")
    np.testing.assert_array_equal(library.energy_ev, GRID)
    np.testing.assert_array_equal(library.spectra, SPECTRA)


@pytest.mark.parametrize(
    "text",
    [
        "7112.5\n7100\n7100\n",
        "7112,5\n7100\n7100",
        "Energy (keV)\n7,1125\n7,1\n7,1\n",
        "7.1125\n7.1\n7.1\n",
        "7,112.5\n7,100\n7,100\n",
        "7112.5, 7100, 7100\n",
        "[7112.5, 7100, 7100]",
        "7112.5,\n7100,\n7100,\n",
        "n,energy\n1,7112.5\n2,7100\n3,7100\n",
        "7.1125D+03 # peak\n7.1D+03\n7.1D+03\n",
    ],
)
def test_energy_lists_keep_their_order_and_repeats(save, text):
    assert read_energies(save(text)).tolist() == [7112.5, 7100, 7100]


def test_soft_edges_in_ev_and_hard_edges_in_kev_are_told_apart(save):
    assert read_energies(save("52\n55\n70\n")).tolist() == [52, 55, 70]
    assert read_energies(save("69.4\n69.5\n70\n")).tolist() == [69400, 69500, 70000]


@given(
    st.lists(st.integers(250_000, 20_000_000), min_size=1, max_size=20),
    st.sampled_from(["eV", "keV"]),
    st.sampled_from(["energies.txt", "energies.NPY"]),
)
def test_written_energies_read_back(tmp_path_factory, millielectronvolts, unit, name):
    path, energy_ev = tmp_path_factory.getbasetemp() / name, np.array(millielectronvolts) / 1000
    write_energies(path, energy_ev, unit)
    np.testing.assert_array_equal(read_energies(path), energy_ev)


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (read_library, "", "no rows of numbers"),
        (read_library, TABLE[:-9], "truncated"),
        (read_library, "7.1e3 1.5e-1\n7.2e3 1.5e-1\n7.3e3 1.", "truncated"),
        (read_library, TABLE.replace("7050", "7O50"), "line 2 has '7O50'"),
        (read_library, TABLE.replace("7050", "#DIV/0!"), "line 2 has '#DIV/0!'"),
        (read_library, TABLE.partition("\n")[2], "no line that names each"),
        (read_library, TABLE.encode("utf-16"), "UTF-8"),
        (read_library, TABLE.encode("cp1252"), "UTF-8"),
        (read_library, TABLE.replace("Pyrite NP", "flat"), "one spectrum or several"),
        (read_library, "7100\n7101\n", "one column"),
        (read_library, "# k chi\n1 0.1\n2 0.2\n", "EXAFS"),
        (read_library, rows(GRID, SPECTRA[0]) + "# Next\n" + rows(GRID, SPECTRA[1]), "2 different spectra"),
        (read_library, rows(GRID, *SPECTRA, header="energy norm norm\n"), "2 columns labelled 'norm'"),
        (read_library, rows(GRID, SPECTRA[0], GRID + 1, SPECTRA[1], header="E1 A E2 B\n"), "second energy column"),
        (read_library, "Angle (deg),mu\n16.2,0\n16.1,1\n", "in place of the energy"),
        (read_energies, "#REF!\n7101\n7102\n", "line 1 has '#REF!'"),
        (read_energies, "~7100.5\n7101\n7102\n", "line 1 has '~7100.5'"),
        (read_energies, "7100, 7101, 7102eV\n", "line 1 has '7102eV'"),
        (read_energies, "1,7100\n2,7101\n3,7102\n", "2 columns"),
        (read_energies, "7100 1\n7101 2\n", "2 columns"),
        (read_energies, "7100\n7.101\n", "all in eV or all in keV"),
        (read_energies, "7100\nnan\n7102\n", "number 2 is missing"),
        (read_i0, "700 5\n701 0\n", "I0 is 0 at 701 eV"),
    ],
)
def test_a_bad_file_gives_one_line_with_its_name_and_the_cause(save, read, text, cause):
    with pytest.raises(InputError, match=rf"^[^\n]*file\.csv: [^\n]*{cause}[^\n]*$"):
        read(save(text))


def test_i0_is_sorted_and_averaged_and_takes_its_unit_from_the_label(save):
    i0 = read_i0(save("keV\tI0 (kHz)\n0.71\t4\n0.70\t1\n0.70\t3\n"))
    assert (i0.energy_ev, i0.values, i0.unit) == ((700, 710), (2, 4), "kHz")
    assert read_i0(save("700 1\n710 2\n")).unit is None
    for label in ("I0 (Hz)", "counts/s"):
        i0 = read_i0(save(f"eV,{label}\n700,2000\n710,4000\n"))
        assert (i0.values, i0.unit) == ((2, 4), "kHz")


@pytest.mark.parametrize("header", ["% 1d\n% sample\n", "*** X-ray Absorption Data ***\n* Formula: \n*------\n"])
def test_soft_optical_densities_keep_their_scale(save, header):
    energy_ev = GRID - 6410
    library = read_library(save(rows(energy_ev, 0.3 + 2 * SPECTRA[0], header=header), "grain.xas"))
    assert library.names == ("grain",)
    np.testing.assert_allclose(library.spectra[0], 0.3 + 2 * SPECTRA[0])
    assert "Kept the scale" in library.notes[0]


MU = 0.8 - 1e-3 * (GRID - 7000) + 0.35 * edge(GRID)


@pytest.mark.parametrize(
    "text",
    [
        rows(GRID, MU),
        rows(GRID[::-1] / 1000, MU[::-1]),
        rows(GRID, 0.85 * edge(GRID)),
        rows(GRID, GRID * np.exp(-MU), GRID, header="# Column.1: energy eV\n# Column.2: itrans\n# Column.3: i0\n"),
        rows(GRID, GRID, GRID * MU, header="# energy i0 ifluor\n"),
        rows(GRID, GRID, 5 + np.cos(GRID), GRID * MU, header="# energy i0 itrans ifluor\n"),
        rows(GRID, 5 + np.cos(GRID), MU, header="# energy mutrans mufluor\n"),
        rows(GRID, GRID, GRID * np.exp(-MU), header="# energy I_0 I_t\n"),
        rows(GRID, MU, header="energy unnormalized\n"),
        rows(GRID, MU) + rows(GRID, MU),
    ],
    ids=[
        *("mu", "falling keV", "nearly normalised", "transmission", "fluorescence", "both detectors"),
        *("both ratios", "subscripts", "unnormalized", "repeated sweep"),
    ],
)
def test_raw_k_edges_are_normalised(save, text):
    library = read_library(save(text, "raw.xdi"))
    np.testing.assert_allclose(library.spectra[0], edge(GRID), atol=0.005)
    assert library.notes[-1] == "Normalised to a unit edge step: raw."


@pytest.mark.parametrize(
    ("energy_ev", "density"),
    [
        (GRID, edge(GRID)),
        (GRID, 1 - 1e-3 * (GRID - 7000) + 0.05 * edge(GRID)),
        (GRID / 10, 0.6 - 1e-3 * (GRID - 7000) + np.exp(-(((GRID - 7150) / 10) ** 2))),
    ],
    ids=["K edge", "dilute", "soft"],
)
def test_transmitted_intensity_is_not_taken_for_absorption(save, energy_ev, density):
    assert read_library(save(rows(energy_ev, density))).names == ("file",)
    with pytest.raises(InputError, match="falls at its edge"):
        read_library(save(rows(energy_ev, 1000 * np.exp(-density))))


def test_a_soft_density_may_fall_steadily_to_a_small_edge(save):
    density = 1 - 3e-3 * (GRID - 7050) + 0.3 * edge(GRID, 7300)
    np.testing.assert_allclose(read_library(save(rows(GRID - 5800, density))).spectra[0], density)


@pytest.mark.parametrize("names", [("mu (hematite)", "mu (pyrite)"), ("Hematite std", "Pyrite std")])
def test_columns_with_like_labels_are_each_a_reference(save, names):
    library = read_library(save(TABLE.replace("Hématite,Pyrite NP", ",".join(names))))
    assert library.names == names
    np.testing.assert_array_equal(library.spectra, SPECTRA)


def test_athenas_extra_columns_are_one_spectrum(save):
    text = rows(GRID, SPECTRA[0], GRID, GRID, header="#  energy norm bkg_norm der_norm stddev\n")
    library = read_library(save(text, "foil.nor"))
    assert library.names == ("foil",)
    np.testing.assert_array_equal(library.spectra, SPECTRA[:1])


def test_files_share_the_range_that_all_cover_and_lose_no_structure(save, tmp_path):
    dense, narrow = np.arange(7000, 7400, 0.08), np.union1d(np.arange(7080, 7301, 5), np.arange(7110, 7114, 0.01))
    peaked = edge(narrow) + 0.2 * np.exp(-(((narrow - 7112) / 0.1) ** 2))
    save(rows(dense, edge(dense)), "dense.txt")
    save(rows(narrow, peaked), "narrow.txt")
    save("7100\n7200\n", "energies.txt")
    library = read_library(tmp_path)
    assert library.energy_ev[[0, -1]].tolist() == [7080, 7300]
    assert library.energy_ev.size <= MAX_GRID_POINTS
    np.testing.assert_allclose(library.sample(narrow)[1], peaked, atol=0.003)
    assert "energies.txt" in library.notes[0]
    assert "7080-7300 eV that all cover: narrow starts last" in library.notes[-1]
    assert read_library(tmp_path, names=["dense"]).energy_ev[0] == 7000
    with pytest.raises(InputError, match="choose from narrow"):
        read_library(tmp_path, names=["narow"])
    with pytest.raises(InputError, match="'soft' ends at 710 eV"):
        read_library(tmp_path, save("700 0\n710 1\n", "soft.t"))


def test_a_bad_file_in_a_folder_is_left_out_unless_it_is_asked_for(save, tmp_path):
    good, cut = save(TABLE, "good.csv"), save(TABLE[:-9], "cut.csv")
    save(rows(GRID, np.exp(-MU)), "intensity.txt")
    library = read_library(tmp_path)
    assert library.names == ("Hématite", "Pyrite NP")
    assert library.notes[0].startswith("Left out cut.csv: line 121, the last, stops short")
    assert library.notes[1].startswith("Left out intensity.txt: falls at its edge")
    for paths, names in [([tmp_path], ["cut", "Pyrite NP"]), ([good, cut], None)]:
        with pytest.raises(InputError, match=r"cut\.csv: line"):
            read_library(*paths, names=names)


def test_repeated_names_are_numbered(save):
    assert read_library(save(TABLE), save(TABLE, "b.csv")).names[2:] == ("Hématite (2)", "Pyrite NP (2)")


def athena_project(encoding):
    if encoding == "json":
        groups = {"a": {"label": "it's", "bkg_eshift": "1.5"}, "b": {"label": "exafs", "datatype": "chi"}}
        project = {key: {"args": args, "x": GRID.tolist(), "y": MU.tolist()} for key, args in groups.items()}
        return json.dumps({"_____header1": "# Athena project file", **project}).encode()
    x, y = (",".join(f"'{value}'" for value in values) for values in (GRID, MU))
    args = r"'titles',['a [b]','c);'],'label','it\'s','bkg_eshift',1.5"
    return f"# Athena project file\n$old_group = 'a';\n@args = ({args});\n@x = ({x});\n@y = ({y});\n\n1;\n".encode()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["perl", "json"])
def test_athena_projects_are_shifted_and_normalised(save, encoding, pack):
    library = read_library(save(pack(athena_project(encoding)), "project.PRJ"))
    assert library.names == ("it's",)
    np.testing.assert_array_equal(library.energy_ev, GRID + 1.5)
    np.testing.assert_allclose(library.spectra[0], edge(GRID), atol=0.005)
    with pytest.raises(InputError, match="truncated"):
        read_library(save(pack(athena_project(encoding))[:-40], "cut.prj"))


def test_text_past_the_limit_is_refused(save):
    with save("").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(InputError, match="limit of 64 MB"):
        read_library(file.name)


@given(
    st.sampled_from(["table.csv", "perl.prj", "json.prj"]), st.integers(0, 6000), st.binary(max_size=4), st.booleans()
)
def test_damaged_text_raises_only_our_error(tmp_path_factory, name, where, junk, cut):
    content = TABLE.encode() if name == "table.csv" else athena_project(name[:4])
    path, where = tmp_path_factory.getbasetemp() / name, where % len(content)
    path.write_bytes(content[:where] + junk + (b"" if cut else content[where + len(junk) :]))
    try:
        outcome = np.isfinite(read_library(path).spectra).all()
    except InputError as error:
        outcome = "\n" not in str(error)
    assert outcome


@pytest.mark.parametrize(
    ("path", "count", "said"),
    [
        ("fe-k-phases/FeLibNov2021.nor", 11, "Kept"),
        ("fe-k-nanoxanes", 9, "Kept"),
        ("fe-k-library", 65, "Kept"),
        ("ni-k-references", 2, "Kept"),
        ("fe-l-stxm", 2, "Kept"),
        ("athena/*.nor", 7, "Kept"),
        ("athena/Mn.prj", 14, "Normalised"),
        ("athena/Ni_FeNiS20_RT.prj", 8, "Normalised"),
        ("athena/json_unzipped.prj", 4, "Normalised"),
        ("xdi/Fe", 15, "Normalised"),
        ("xdi/S", 21, "Normalised"),
    ],
)
def test_public_references(data, path, count, said):
    library = read_library(*data.glob(path))
    assert len(library.names) == count
    assert {note.split()[0] for note in library.notes} - {"Skipped", "Took", "Trimmed"} == {said}
    assert np.abs(library.spectra[:, 0]).max() < 0.1


def test_public_tables_match_numpy(data):
    table = np.loadtxt(data / "fe-k-nanoxanes/test_ref_athena.nor")
    np.testing.assert_array_equal(read_library(data / "fe-k-nanoxanes/test_ref_athena.nor").spectra, table[:, 1:].T)
    for name, scale in [("ni-k-references/Ni_eng_list.txt", 1000), ("fe-k-phases/energy_list_corr.txt", 1)]:
        np.testing.assert_allclose(read_energies(data / name), np.loadtxt(data / name) * scale, rtol=1e-12)
    assert read_i0(data / "fe-l-stxm/i0.xsp").values == tuple(np.loadtxt(data / "fe-l-stxm/i0.xsp")[:, 1])
    for path in data.glob("fe-k-phases/*.csv"):
        for read in (read_library, read_energies):
            with pytest.raises(InputError, match=path.name):
                read(path)


def test_the_edge_step_is_the_one_that_athena_stored(data):
    path = data / "athena/Ni_FeNiS20_RT.prj"
    project = json.loads(gzip.decompress(path.read_bytes()))
    for spectrum, key in zip(read_athena(path, []), project["_____order"], strict=True):
        below = spectrum.energy_ev < spectrum.fit.edge_ev
        _, step, _ = np.linalg.lstsq(
            np.column_stack([spectrum.energy_ev, to_unit_step(spectrum), np.ones(below.size)])[below],
            spectrum.values[below],
        )[0]
        assert step == pytest.approx(float(project[key]["args"]["bkg_step"]), rel=0.02)


def test_a_count_above_an_energy_list_is_not_taken_for_an_energy(tmp_path):
    path = tmp_path / "energies.txt"
    path.write_text("3\n7.1\n7.11\n7.12\n")
    with pytest.raises(InputError, match="may be the number of energies"):
        read_energies(path)
    path.write_text("energy\n3\n3.5\n3.51\n3.52\n")
    np.testing.assert_allclose(read_energies(path), [3000, 3500, 3510, 3520])

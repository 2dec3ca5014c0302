"""What commit 9e39c98 stored opens whole. make_stored.py made the archive, with that commit's code."""

import json
import tarfile
from collections.abc import Mapping
from functools import reduce

import numpy as np
import pytest

from beamline_analysis.formats import read_result
from beamline_plugin import open_catalog, write_outputs
from beamline_plugin.cli._housekeeping import list_scans
from compatibility.make_stored import ARCHIVE, plain, read_everything

# Attributes that the docs of 9e39c98 do not show may be renamed. The fitted models were never stored, and read as None.
RENAMED = {"survey": "region", "survey_frames": "partial_frames"}
NEVER_STORED = (["result", "survey"], ["result", "lcf", "model"])


@pytest.fixture
def unpacked(tmp_path_factory):
    """The stored folder, and the record of what the old code read from it."""
    scratch = tmp_path_factory.mktemp("old").resolve()
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(scratch, filter="data")
    folder, record = scratch / "stored", json.loads((scratch / "record.json").read_text())
    with np.load(scratch / "arrays.npz") as arrays:
        record["arrays"] = [(json.loads(path), array) for path, array in arrays.items()]
    return folder, record


def step_into(value, step):
    if step == "#":
        return len(value)
    if isinstance(value, Mapping) or isinstance(step, int):
        return value[step]
    return getattr(value, RENAMED.get(step, step))


def test_the_catalog_the_journal_the_results_and_the_beamline_file_open_whole(unpacked):
    folder, record = unpacked
    found = read_everything(folder, record["uids"])
    assert found["recovered"] == [record["uids"]["killed"]]
    assert len(found["killed"]["frames"]) == 3
    for path, array in record["arrays"]:
        np.testing.assert_array_equal(reduce(step_into, path, found), array, err_msg=str(path), strict=True)
    for path, value in record["values"]:
        if path[1:] not in NEVER_STORED:
            np.testing.assert_equal(plain(reduce(step_into, path, found)), value, err_msg=str(path))


def test_a_new_result_sets_the_old_one_aside_and_its_summary_keeps_every_key(unpacked, tmp_path):
    folder, record = unpacked
    out = folder / "plain"
    old = {name: (out / name).read_bytes() for name in ("result.h5", "summary.json")}
    with open_catalog(folder / "catalog", journal=tmp_path / "no journal") as catalog:
        write_outputs(catalog.stack(record["uids"]["adaptive"]).analyze(), out)
    assert {name: (out / "earlier" / record["uids"]["plain"] / name).read_bytes() for name in old} == old
    then, now = (json.loads((place / "summary.json").read_text()) for place in (folder / "adaptive", out))
    assert then.keys() <= now.keys()
    for key in ("uid", "runs", "title", "state", "method", "signal", "energy_ev", "n_full"):
        assert now[key] == then[key]


def test_an_old_result_has_the_composition_of_its_weights_and_its_listing_says_area(unpacked, capsys):
    lcf = read_result(unpacked[0] / "plain" / "result.h5").lcf
    amounts = dict(zip(lcf.phases, np.nansum(lcf.weights, axis=(1, 2)) / np.nansum(lcf.weights), strict=True))
    for name, (share, error) in lcf.composition.items():
        assert (share, np.isnan(error)) == (pytest.approx(amounts.pop(name), abs=1e-5), True)
    assert not any(amounts.values())
    list_scans(str(unpacked[0] / "catalog"))
    assert "of the area: " in capsys.readouterr().out

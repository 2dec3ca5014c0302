import csv
import json
from contextlib import nullcontext
from pathlib import Path

import pytest

from beamline_plans import repeated_stacks
from beamline_plugin import LiveAnalysis
from beamline_plugin.views.courses import series_chart
from beamline_sim import SimBeamline
from support import scans
from support.sites import ENERGY_EV, LIBRARY, OPTIONS


def field_rows(folder):
    with Path(folder, "series.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["name"] == "field"]


def follow(documents):
    with LiveAnalysis(out="out") as live:
        for document in documents:
            live(*document)
    return live.status


def test_a_series_grows_in_numbered_folders_across_processes_and_is_made_again(RE, cli, catalog, monkeypatch):
    monkeypatch.setattr("beamline_plugin.views.report.write_report", lambda path, status: path.touch())
    monkeypatch.setattr("beamline_plugin.views.measurements.write_courses", lambda path, series: path.touch())
    monkeypatch.setattr("beamline_plugin.open_catalog", lambda *_, **__: nullcontext(catalog))
    Path("out/stacks/009").mkdir(parents=True)
    Path("out/series.csv").write_text("another")
    setup, md = scans.setup(clock=SimBeamline("fe").clock), LiveAnalysis(LIBRARY, OPTIONS).md
    RE.subscribe(catalog.writer)
    documents = scans.record(RE, repeated_stacks(*scans.devices(), ENERGY_EV, 2, period_s=600, setup=setup, md=md))
    cut = 1 + [name for name, _ in documents].index("stop")

    assert len(follow(documents[:cut]).series.stacks) == len(field_rows("out")) == 1
    status = follow(documents[cut:])
    assert not status.problems
    assert [path.name for path in sorted(Path("out/stacks").iterdir())] == ["001", "002"]
    assert sorted(path.name for path in Path("out/earlier").glob("*/*")) == ["series.csv", "stacks"]
    assert json.loads(Path("out/summary.json").read_text())["series"]["number"] == 2
    assert [float(row["time_s"]) for row in field_rows("out")] == pytest.approx([0, 600], abs=0.01)
    chart = series_chart(status.series)
    assert (chart.x_label, chart.curves[-1].energy_ev.round(2).tolist()) == ("time (min)", [0, 10])

    for sources in ([status.uid[:8]], ["out"], ["out/stacks/002", "out/stacks/001/result.h5"]):
        cli("series", *sources)
        for again, first in zip(field_rows("series"), field_rows("out"), strict=True):
            for column in ("time_s", f"{LIBRARY.names[0]} share"):
                assert float(again[column]) == pytest.approx(float(first[column]), abs=1e-4)
    with pytest.raises(SystemExit, match=r"series.csv is not a result file"):
        cli("series", "out", "out/series.csv")

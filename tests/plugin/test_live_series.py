import csv
import json
from pathlib import Path

import pytest

from beamline_plans import repeated_stacks
from beamline_plugin import LiveAnalysis
from beamline_plugin.views.page._content import Studio
from beamline_sim import SimBeamline
from support import scans
from support.sites import ENERGY_EV, LIBRARY, OPTIONS


def field_rows(folder):
    with Path(folder, "series.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["name"] == "field"]


@pytest.fixture(autouse=True)
def blank_pictures(monkeypatch):
    monkeypatch.setattr("beamline_plugin.views.report.write_report", lambda path, status: path.touch())
    monkeypatch.setattr("beamline_plugin.views.measurements.write_courses", lambda path, series: path.touch())


def test_a_series_grows_in_numbered_folders_survives_a_resume_and_is_made_again(RE, cli, catalog):
    def follow():
        return LiveAnalysis(LIBRARY, OPTIONS, out="out", catalog=catalog)

    def second_stack_fails(shot):
        shots.append(shot)
        if len(shots) == len(ENERGY_EV) + 2:
            raise RuntimeError("the motor fell off")
        yield from ()

    shots = []
    Path("out/stacks/009").mkdir(parents=True)
    Path("out/series.csv").write_text("another")
    devices, setup = scans.devices(), scans.setup(clock=SimBeamline("fe").clock, after_image=[second_stack_fails])
    with follow() as live, pytest.raises(RuntimeError):
        RE(repeated_stacks(*devices, ENERGY_EV, 3, period_s=600, setup=setup, md=live.md), [catalog.writer, live])
    assert len(live.status.series.stacks) == len(field_rows("out")) == 1

    progress = catalog.to_resume(live.status.uid).progress()
    with follow() as live:
        RE(scans.resume(progress, live.md, clock=setup.clock), [catalog.writer, live])
    assert not live.status.problems
    assert [path.name for path in sorted(Path("out/stacks").iterdir())] == ["001", "002", "003"]
    assert sorted(path.name for path in Path("out/earlier").glob("*/*")) == ["series.csv", "stacks"]
    assert json.loads(Path("out/summary.json").read_text())["series"]["number"] == 3
    assert [float(row["time_s"]) for row in field_rows("out")] == pytest.approx([0, 600, 1200], abs=1)
    page = Studio(lambda: live.status).content()
    assert (page.series.x_label, len(page.series.curves[-1].values)) == ("time (min)", 3)
    assert "Share of" in page.html["series-title"]

    catalog.writer.flush()
    shuffled = [f"out/stacks/00{number}/result.h5" for number in (3, 1, 2)]
    for sources in ([live.status.uid[:8], "--catalog", catalog.name], shuffled):
        cli("series", *sources)
        for again, first in zip(field_rows("series"), field_rows("out"), strict=True):
            for column in ("time_s", f"{LIBRARY.names[0]} share"):
                assert float(again[column]) == pytest.approx(float(first[column]), abs=1e-4)
    with pytest.raises(SystemExit, match=r"series.csv is not a result file"):
        cli("series", "out", "out/series.csv")

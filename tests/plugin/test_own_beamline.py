import re
from pathlib import Path

import numpy as np

GUIDE = Path(__file__).parents[2] / "docs" / "own-beamline.md"


def test_the_guide_leads_to_the_specimens_map(RE, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("bluesky.RunEngine", lambda: RE)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)), names)
    for status in (names["status"], names["own"].status):
        assert not status.problems
        assert names["sim"].specimen.match(status.snapshot.lcf.dominant) > 0.9
        assert (status.folder / "report.png").exists()
    np.testing.assert_allclose(names["again"].snapshot.lcf.weights, names["status"].snapshot.lcf.weights, atol=1e-9)

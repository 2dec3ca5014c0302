import json
import subprocess
import sys

import pytest

from beamline_analysis.data.errors import InputError
from beamline_plugin.status import Status
from beamline_plugin.views.figure import LiveFigure
from support.catalogs import ENVIRONMENT

# The plan goes on only when the figure has tried to draw each state, so it ends only if drawing goes on meanwhile.
SCAN = """
import sys, threading
from dataclasses import replace
from bluesky import RunEngine, plan_stubs as bps
from beamline_plugin.status import Status
from beamline_plugin.views.figure import LiveFigure
from support.statuses import make_snapshot, make_status

status, drawn = Status(), []
sys.modules[LiveFigure.__module__]._REST = 0

class Watched(LiveFigure):
    def _draw(self, status, now):
        drawn.append((status, threading.current_thread().name))
        return super()._draw(status, now)

def plan():
    global status
    early, late = make_status(make_snapshot(n_frames=3)), make_status(make_snapshot())
    for status in (early, replace(early, snapshot="broken"), late):
        while not drawn or drawn[-1][0] is not status:
            yield from bps.sleep(0.02)

figure = Watched(lambda: status)
"""

QT = """
import json
RunEngine()(plan())
figure._map[1].set_xlim(2, 12)
status = replace(status, title="renamed")
figure.close()
texts = [text.get_text() for axes in figure.figure.axes for text in axes.texts]
print(json.dumps([[name for _, name in drawn], texts, figure._map[1].get_xlim()]))
"""


def test_a_qt_window_is_drawn_on_the_main_thread_while_the_run_engine_blocks():
    pytest.importorskip("PySide6")
    environment = {**ENVIRONMENT, "MPLBACKEND": "qtagg", "QT_QPA_PLATFORM": "offscreen"}
    script = "from PySide6.QtWidgets import QApplication; app = QApplication()" + SCAN + QT
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stderr
    threads, texts, zoom = json.loads(done.stdout)
    assert set(threads) == {"MainThread"}
    assert {"renamed", "pyrite", "16 of 80", "200 nm"} <= set(texts)
    assert zoom == [2, 12]
    assert done.stderr.count("could not be drawn") == 1


def test_a_notebook_picture_is_updated_while_another_cell_scans(tmp_path):
    from jupyter_client.manager import start_new_kernel

    folders = dict.fromkeys(("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path))
    manager, client = start_new_kernel(env={**ENVIRONMENT, **folders, "MPLBACKEND": "inline"}, startup_timeout=120)
    try:
        client.execute(SCAN)
        last = client.execute("RunEngine()(plan()); figure.close(); print(*{name for _, name in drawn[1:]})")
        messages = []
        while not (messages and messages[-1]["parent_header"].get("msg_id") == last and _is_idle(messages[-1])):
            messages.append(client.get_iopub_msg(timeout=120))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    contents = [message["content"] for message in messages]
    assert not [content for content in contents if "traceback" in content]
    shown = [content for content in contents if "image/png" in content.get("data", {})]
    assert len({content["data"]["image/png"] for content in shown}) == 3
    assert len({content["transient"]["display_id"] for content in shown}) == 1
    assert "".join(c["text"] for c in contents if c.get("name") == "stdout").split() == ["beamline-figure"]


def _is_idle(message):
    return message["content"].get("execution_state") == "idle"


def test_without_qt_or_jupyter_the_remedy_is_named():
    with pytest.raises(InputError, match="%matplotlib qt"):
        LiveFigure(Status)

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from support.processes import free_port, running, until

PERMISSIONS = Path(__file__).parents[2] / "examples" / "queueserver-permissions.yaml"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
def test_a_queued_scan_is_stored_and_analysed(tmp_path):
    from bluesky_queueserver import ZMQCommSendThreads

    redis, control = free_port(), f"tcp://127.0.0.1:{free_port()}"
    manager = [
        *(
            Path(sys.executable).with_name("start-re-manager"),
            "--startup-module",
            "beamline_plugin.queueserver.startup",
        ),
        *("--user-group-permissions", PERMISSIONS, "--existing-plans-devices", tmp_path / "plans.yaml"),
        *("--redis-addr", f"127.0.0.1:{redis}", "--zmq-control-addr", control),
        *("--zmq-info-addr", f"tcp://127.0.0.1:{free_port()}"),
    ]
    with (
        running("redis-server", "--bind", "127.0.0.1", "--port", redis, "--save", "", cwd=tmp_path),
        running(*manager, cwd=tmp_path, env={**os.environ, "BEAMLINE_PLUGIN_BEAMLINE": "carbon"}),
    ):
        client = ZMQCommSendThreads(zmq_server_address=control, raise_exceptions=False)

        def ask(method, **params):
            return client.send_message(method=method, params=params)

        def add(name, **kwargs):
            item = {"name": name, "kwargs": kwargs, "item_type": "plan"}
            return ask("queue_item_add", item=item, user="test", user_group="primary")

        try:
            until(lambda: ask("status").get("manager_state") == "idle")
            ask("environment_open")
            plans = until(lambda: ask("plans_allowed", user_group="primary").get("plans_allowed"))
            assert set(plans) == {"energy_stack", "selected_stack", "resume_stack"}
            assert not add("energy_stack", energies_ev="all")["success"]
            assert add("selected_stack", n_energies=6, method="uniform", md={"sample": "film"})["success"]
            until(lambda: ask("queue_start").get("success"))
            (done,) = until(lambda: ask("history_get").get("items"))
            assert done["result"]["exit_status"] == "completed", done["result"]
            until((tmp_path / "results" / "summary.json").exists)
        finally:
            client.close()
    summary = json.loads((tmp_path / "results" / "summary.json").read_text())
    assert (summary["uid"], len(summary["energy_ev"])) == (done["result"]["run_uids"][0], 6)

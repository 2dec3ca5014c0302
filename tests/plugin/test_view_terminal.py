import io
import threading

import pytest
from rich.console import Console

from beamline_analysis.data.results import Caveat
from beamline_plugin.views.terminal import print_summary, show_progress
from support.statuses import make_snapshot, make_status


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_prints_each_warning_once(terminal):
    def status(n_frames, offset_ev):
        caveats = Caveat("too-few-energies", "Too few energies."), Caveat("offset", f"[red]Off by {offset_ev} eV.")
        return make_status(make_snapshot(n_frames=n_frames, caveats=caveats))

    statuses, seen_all = [status(2, 0.5), status(3, 0.75)], threading.Event()

    def get_status():
        if len(statuses) == 1:
            seen_all.set()
            return statuses[0]
        return statuses.pop(0)

    output = io.StringIO()
    with show_progress(get_status, Console(file=output, force_terminal=terminal, width=150, _environ={})):
        assert seen_all.wait(30)
    text = output.getvalue()
    assert text.count("[red]Off by") == 1
    assert "0.5 eV. (So far, at frame 2.)" in text
    assert "Too few" not in text
    assert "2 of 16" in text
    assert "3 of 16" in text
    assert ("\x1b" in text) == terminal


def test_the_summary_lists_shares_notes_and_warnings_as_plain_text():
    snapshot = make_snapshot(("[/bold] :smile:", "absent", "b\x1b[2J"), (0, 0, 0, 2), notes=("I0 from [i0].",))
    output = io.StringIO()
    print_summary(make_status(snapshot, title="[/x]", problems=("[/lost]",)), Console(file=output, width=100))
    lines = [" ".join(line.replace("█", "").split()) for line in output.getvalue().splitlines()]
    assert {"phase of the material of the area", "[/bold] :smile: 75.0% 75.0%", "b [2J 25.0% 25.0%"} <= set(lines)
    assert {"[/x]: finished", "I0 from [i0].", "Warning: [/lost]"} <= set(lines)
    assert "absent" not in output.getvalue()

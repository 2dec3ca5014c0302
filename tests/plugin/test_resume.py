import bluesky.plan_stubs as bps
import pytest
from bluesky.utils import RunEngineInterrupted

from beamline_analysis import InputError
from beamline_plans import repeated_stacks
from beamline_plugin import open_catalog
from support import scans
from support.sites import ENERGY_EV


def test_a_series_is_resumed_from_any_of_its_runs_but_not_while_it_runs(RE, tmp_path):
    uids = []

    def pause_in_the_second(shot):
        uids.append(shot.uid)
        if len(uids) == 3:
            yield from bps.pause()

    with open_catalog(tmp_path) as catalog:
        RE.subscribe(catalog.writer)
        with pytest.raises(RunEngineInterrupted):
            RE(
                repeated_stacks(
                    *scans.devices(), ENERGY_EV[:2], 3, setup=scans.setup(after_image=[pause_in_the_second])
                )
            )
        with pytest.raises(InputError, match=f"{uids[-1]} is still running"):
            catalog.to_resume(uids[0]).progress()
        RE.abort()
        RE(scans.resume(catalog.to_resume(uids[0]).progress()))
        progress = catalog.to_resume(uids[0]).progress()
        assert (progress.series.index, len(progress.frames)) == (2, 2)
        assert len(catalog.stack(uids[-1]).progress().frames) == 2

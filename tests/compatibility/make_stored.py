"""Make stored.tar.xz: what commit 9e39c98 stores of a small simulated specimen, and what it reads back from that.

Only that commit's code may run this:

    git worktree add ../released 9e39c98 && make -C ../released setup
    ../released/.venv/bin/python tests/compatibility/make_stored.py
"""

import json
import multiprocessing
import os
import shutil
import signal
import tarfile
import tempfile
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

import beamline_plugin
from beamline_analysis import read_stack, select_energies
from beamline_analysis.formats import read_result
from beamline_plugin import open_catalog
from beamline_plugin.beamline_file import parse_beamline

ARCHIVE = Path(__file__).with_name("stored.tar.xz")
SAVED = ("plain", "adaptive", "survey")


def read_everything(folder, uids):
    """Open all that is stored. The test calls this too, with today's code."""
    found = {"beamline": parse_beamline(folder / "beamline.toml").model_dump()}
    with open_catalog(folder / "catalog") as catalog:
        found["recovered"] = catalog.sync()
        found["scans"] = [{**vars(scan), "started": scan.started.timestamp()} for scan in catalog.scans()]
        for name, uid in uids.items():
            stack = catalog.stack(uid)
            found[name] = {"frames": list(stack.frames()), "progress": stack.progress(), "start": stack.start}
            found[name].update(library=stack.library, options=stack.options)
            if name in SAVED:
                saved, file = catalog.result(uid), folder / name / "result.h5"
                found[name].update(maps={key: array.read() for key, array in saved.items()}, about=saved.metadata)
                found[name].update(result=read_result(file), stack=read_stack(file))
    return found


def plain(value):
    """Return a value as JSON can hold it."""
    return (
        value.isoformat() if isinstance(value, datetime) else value.item() if isinstance(value, np.generic) else value
    )


def _leaves(value, path=()):
    """Yield every array and plain value in `value`, with the attributes, keys and indices that lead to it."""
    if is_dataclass(value):
        parts = [(field.name, getattr(value, field.name)) for field in fields(value)]
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        yield (*path, "#"), len(value)
        parts = enumerate(value)
    else:
        yield path, value
        return
    for step, part in parts:
        yield from _leaves(part, (*path, step))


def _beamline():
    from beamline_plugin.simulated import simulated_beamline
    from beamline_sim import SimBeamline, Specimen

    fe = SimBeamline("fe")
    y, x = np.indices((12, 18))
    grains = [np.exp(-(((y - 6) / 4) ** 4) - ((x - centre) / 3) ** 4) for centre in (4, 13)]
    library = fe.library.pick(fe.library.names[:3])
    maps = dict(zip(library.names, grains, strict=False))
    specimen = Specimen(library, maps, counts=2000, energy_ev=fe.candidates_ev[::6], channels={"S": 50 * grains[0]})
    return simulated_beamline(SimBeamline(specimen)), library


def _scan(folder):
    from bluesky import RunEngine

    from beamline_plans import adaptive_stack, energy_stack, survey_stack

    (b, library), RE, uids = _beamline(), RunEngine(), {}
    fallback = select_energies(library, 6, "optimal", b.candidates_ev)
    plans = {
        "plain": lambda live, **more: energy_stack(b.detectors, b.mono, fallback, **more),
        "adaptive": lambda live, **more: adaptive_stack(b.detectors, b.mono, fallback, live, **more),
        "survey": lambda live, **more: survey_stack(b.detectors, b.mono, b.candidates_ev, 3, live, **more),
    }
    with open_catalog(folder / "catalog") as catalog:
        RE.subscribe(catalog.writer)
        for name, plan in plans.items():
            references = None if name == "survey" else library
            with beamline_plugin.LiveAnalysis(references, out=folder / name, catalog=catalog) as live:
                (uids[name],) = RE(plan(live, setup=b.setup, md={"title": b.name, **live.md}), live)
            assert not live.status.problems, live.status.problems
    return uids


def _be_killed(folder):
    from bluesky import RunEngine

    from beamline_plans import energy_stack

    def kill(name, doc):
        if doc["data"]["frame_number"] == 2:
            os.kill(os.getpid(), signal.SIGKILL)

    (b, _), RE = _beamline(), RunEngine()
    RE.subscribe(open_catalog(folder / "catalog").writer)
    RE.subscribe(lambda name, doc: (folder / "killed").write_text(doc["uid"]), "start")
    RE.subscribe(kill, "event")
    RE(energy_stack(b.detectors, b.mono, b.candidates_ev[::2], setup=b.setup, md={"title": b.name}))


def _anonymous(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.name.endswith(".png") else member


def main():
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "w:xz") as archive:
        folder = Path(scratch).resolve() / "stored"
        uids = _scan(folder)
        victim = multiprocessing.get_context("spawn").Process(target=_be_killed, args=(folder,))
        victim.start()
        victim.join()
        uids["killed"] = (folder / "killed").read_text()
        (folder / "killed").unlink()
        shutil.copy(Path(beamline_plugin.__file__).parents[1] / "examples/sim-ioc.toml", folder / "beamline.toml")
        archive.add(folder, "stored", filter=_anonymous)  # before reading, which empties the journal

        leaves = list(_leaves(read_everything(folder, uids)))
        arrays = {json.dumps(path): value for path, value in leaves if isinstance(value, np.ndarray)}
        values = [leaf for leaf in leaves if not isinstance(leaf[1], np.ndarray)]
        np.savez(Path(scratch, "arrays.npz"), **arrays)
        record = {"root": str(folder), "uids": uids, "values": values}
        Path(scratch, "record.json").write_text(json.dumps(record, default=plain))
        for name in ("arrays.npz", "record.json"):
            archive.add(Path(scratch, name), name, filter=_anonymous)


if __name__ == "__main__":
    main()

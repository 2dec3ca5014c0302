"""Run the command line as a user would, and read the phases from its result file."""

import argparse
import json
import subprocess
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import h5py
import numpy as np

from beamline_analysis.data import Floats, Ints, PhaseMaps, Share

SCANS = {"`rfe` 16": (), "`adaptive` 8": ("--method", "adaptive", "--n-energies", "8")}


@dataclass(frozen=True)
class Phases:
    """What one command found. References with the same number in `groups` are one phase whose name is in doubt."""

    names: list[str]
    groups: Ints
    weights: Floats  # (phase, y, x)
    dominant: Ints
    readings: float  # percent of the full scan's
    composition: dict[str, Share]

    @classmethod
    def of(cls, lcf: PhaseMaps) -> Self:
        """Take the phases of an analysis in this process, which knows of no full scan."""
        return cls(list(lcf.phases), lcf.group, np.nan_to_num(lcf.weights), lcf.dominant, np.nan, dict(lcf.composition))


def run_command(*words: str | Path) -> Phases:
    """Run `beamline-plugin` with these words, in a folder that is then deleted."""
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        command = [sys.executable, "-m", "beamline_plugin", *words, "--catalog", Path(scratch, "catalog"), "--out", out]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit((done.stdout + done.stderr).strip())
        summary = json.loads((out / "summary.json").read_text())
        readings = 100 * summary["measured_fraction"]
        composition = {label: Share(**part) for label, part in summary["composition"].items()}
        with h5py.File(out / "result.h5") as file:
            lcf = file["entry/lcf"]
            names = list(lcf["phase"].asstr()[:])
            groups = lcf["group"][:] if "group" in lcf else np.arange(len(names))
            return Phases(names, groups, np.nan_to_num(lcf["weights"][:]), lcf["dominant"][:], readings, composition)


def parse_cases(parser: argparse.ArgumentParser, known: Collection[str]) -> argparse.Namespace:
    """Parse `[CASE ...] [-- SCAN OPTIONS]` into `cases` and `options`, beside the parser's own arguments."""
    words = [*sys.argv[1:], "--"]
    split = words.index("--")
    parser.add_argument("cases", nargs="*", metavar="CASE", default=list(known), help=", ".join(known))
    parser.epilog = "Words after -- are options of the scan."
    arguments = parser.parse_args(words[:split], argparse.Namespace(options=words[split + 1 : -1]))
    if unknown := [name for name in arguments.cases if name not in known]:
        parser.error(f"no case is named {unknown[0]!r}; choose from {', '.join(known)}")
    return arguments

"""The files of a folder, and what their names tell."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...data import Floats

_NUMBER = re.compile(r"(\d+(?:[.,p]\d+)?)")  # File names spell 7112.5 as 7112,5 and 7112p5 too.


def files_of(path: Path, suffixes: Sequence[str]) -> list[Path]:
    """Return the files of one kind that a file or a folder stands for, with 2 before 10."""
    files = [file for file in (path.glob("[!.]*") if path.is_dir() else [path]) if file.suffix.lower() in suffixes]
    return sorted(files, key=lambda file: in_order(file.stem))


def in_order(name: str) -> list[str | float]:
    """Return a name's words and numbers, in turn."""
    parts = _NUMBER.split(name.lower())
    return [float(re.sub("[,p]", ".", part)) if index % 2 else part for index, part in enumerate(parts)]


def energies_as_named(names: Sequence[str], energy_ev: Floats) -> Floats | None:
    """Return the energies in the order of the images, if their names hold the same ones in another order."""
    rising_ev = np.sort(energy_ev)
    for numbers in zip(*(in_order(name)[1::2] for name in names), strict=False):
        for named_ev in np.outer([1, 1000], np.array(numbers, dtype=float)):
            # Names round the energy, so they settle the order only where they all differ.
            if np.unique(named_ev).size == named_ev.size and np.abs(np.sort(named_ev) - rising_ev).max() <= 1:
                paired_ev: Floats = rising_ev[named_ev.argsort().argsort()]
                return None if np.array_equal(paired_ev, energy_ev) else paired_ev
    return None

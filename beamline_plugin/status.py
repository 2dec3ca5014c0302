"""How a scan stands: the value that every view draws from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from beamline_analysis.data import Array, Library, Snapshot


@dataclass(frozen=True, eq=False)
class Status:
    """The newest snapshot of a stack, and the progress of its scan. Any change makes a new object.

    Attributes
    ----------
    uid : str, optional
        The stack's latest run; None for a file.
    stack_id : str, optional
    runs : tuple of str
        What identifies the stack, and the uids of all its runs.
    title : str
        What is being measured, such as "fe (simulated)" or a file's name.
    state : {"waiting", "running", "finishing", "finished", "interrupted"}
    snapshot : Snapshot, optional
    method : str, optional
        How the energies were chosen.
    measured_ev, coming_ev : tuple of float
        Requested energies of the finished frames, and of those still to take, where known.
    current_ev : float, optional
        The energy being measured.
    n_planned, n_full : int, optional
        The number of energies in this scan, and in the full scan that it replaces.
    measured_fraction : float
        The share of the full stack's pixel readings taken so far, which is also the relative dose.
    elapsed_s, remaining_s, saved_s : float, optional
        Beamline time so far, to come, and saved over the full scan.
    preview : (y, x) array, optional
        The newest raw image, NaN in the rows still to come.
    problems : tuple of str
        Faults outside the science, such as a failed analysis or dropped documents.
    folder : Path, optional
        Where the result files were written.
    library : Library, optional
        The references, which are known before the first snapshot.
    region : str, optional
        The name of the stack's place, if its scan has several.
    """

    uid: str | None = None
    title: str = ""
    state: Literal["waiting", "running", "finishing", "finished", "interrupted"] = "waiting"
    snapshot: Snapshot | None = None
    method: str | None = None
    measured_ev: tuple[float, ...] = ()
    coming_ev: tuple[float, ...] = ()
    current_ev: float | None = None
    n_planned: int | None = None
    n_full: int | None = None
    measured_fraction: float = 1.0
    elapsed_s: float | None = None
    remaining_s: float | None = None
    saved_s: float | None = None
    preview: Array | None = None
    problems: tuple[str, ...] = ()
    stack_id: str | None = None
    runs: tuple[str, ...] = ()
    folder: Path | None = None
    library: Library | None = None
    region: str | None = None

    @property
    def warnings(self) -> tuple[str, ...]:
        """Every sentence that the user must see."""
        caveats = self.snapshot.caveats if self.snapshot else ()
        return (*self.problems, *(caveat.message for caveat in caveats))

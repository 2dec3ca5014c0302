"""What made a result: the version, the run, the options and the input files."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Self

import h5py

from ...data import AnalysisOptions
from .._shared import hdf5
from ..stacks._readers import files_read

PROGRAM = "beamline-plugin"


@dataclass(frozen=True)
class Provenance:
    """The record that a result file keeps, and that its exports repeat.

    Attributes
    ----------
    version : str
        Of the program that made the result.
    uid : str, optional
        The run that the frames came from.
    inputs : mapping of str to str
        The SHA-256 checksum of each input file, by its path.
    time : datetime
        When the result was written.
    started_at : float, optional
        The Unix time at which the scan began.
    """

    version: str
    uid: str | None
    options: AnalysisOptions
    inputs: Mapping[str, str]
    time: datetime
    started_at: float | None = None

    @classmethod
    def now(cls, options: AnalysisOptions, uid: str | None = None, inputs: Iterable[str | Path] = ()) -> Self:
        """Describe an analysis by this version, of the files and folders in `inputs`."""
        files = dict.fromkeys(file.resolve() for path in inputs for file in files_read(Path(path)))
        return cls(version(PROGRAM), uid, options, {str(file): _checksum(file) for file in files}, datetime.now(UTC))

    @classmethod
    def read(cls, entry: h5py.Group) -> Self:
        """Read what `write` wrote. The time is the file's, so that equal results stay equal files."""
        process = entry["process"]
        return cls(
            hdf5.text(process["version"]),
            hdf5.text(entry["entry_identifier"]) if "entry_identifier" in entry else None,
            AnalysisOptions.from_json(json.loads(hdf5.text(process["options"]))),
            dict(zip(hdf5.texts(process["input_path"]), hdf5.texts(process["input_sha256"]), strict=True)),
            datetime.fromtimestamp(Path(entry.file.filename).stat().st_mtime, UTC),
            datetime.fromisoformat(hdf5.text(entry["start_time"])).timestamp() if "start_time" in entry else None,
        )

    def write(self, entry: h5py.Group) -> h5py.Group:
        """Write ``entry_identifier``, ``start_time`` and the ``process`` group, and return that."""
        if self.started_at is not None:
            entry["start_time"] = datetime.fromtimestamp(self.started_at, UTC).isoformat()
        if self.uid is not None:
            entry["entry_identifier"] = self.uid
        process = hdf5.add_group(entry, "process", "NXprocess")
        process.update(program=PROGRAM, version=self.version, options=json.dumps(self.options.to_json()))
        hdf5.add_texts(process, "input_path", self.inputs)
        hdf5.add_texts(process, "input_sha256", self.inputs.values())
        return process

    def fields(self) -> dict[str, str]:
        """Return a short form for a file's header, which says of an I0 spectrum only that there was one."""
        options = {**self.options.to_json(), "i0": self.options.i0 and "given"}
        uid = {"uid": self.uid} if self.uid else {}
        return {"program": f"{PROGRAM} {self.version}", **uid, "options": json.dumps(options)}

    def to_json(self) -> str:
        """Return the record, without its time, as JSON text."""
        record = {"program": PROGRAM, "version": self.version, "uid": self.uid, "options": self.options.to_json()}
        return json.dumps({**record, "input_sha256": dict(self.inputs)}, indent=2) + "\n"


def _checksum(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:  # An input that has gone since it was read must not cost the result.
        return "unreadable"

"""Fetch the public measurements that tests and benchmarks read: `python -m benchmarks.measurements`."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import platformdirs

GITHUB = "https://raw.githubusercontent.com"
CACHE = platformdirs.user_cache_path("beamline-plugin") / "measurements"


class File(NamedTuple):
    """A file's `owner/repository/commit/path` on GitHub, and its checksum."""

    source: str
    sha256: str


def read_registry(path: Path) -> dict[str, File]:
    """Return the files of a registry, by their path in the folder of measurements."""
    return {
        f"{group['folder']}/{name}": File(
            f"{group['repository']}/{group['commit']}/{Path(group['path'], name).as_posix()}", sha256
        )
        for group in tomllib.loads(path.read_text(encoding="utf-8"))["group"]
        for name, sha256 in group["sha256"].items()
    }


FILES = read_registry(Path(__file__).with_suffix(".toml"))


def missing(folder: Path, files: Mapping[str, File] = FILES) -> list[str]:
    """Return the files that `folder` lacks."""
    return [name for name in files if not (folder / name).is_file()]


def locate(files: Mapping[str, File] = FILES) -> Path:
    """Return the user's own copy of the measurements if it is whole, and otherwise the cache."""
    own = Path(os.environ.get("BEAMLINE_PLUGIN_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
    return CACHE if missing(own, files) else own


DATA = locate()


def fetch(files: Mapping[str, File] = FILES, server: str = GITHUB) -> Path:
    """Return the folder of measurements, after downloading what it lacks. The user's own copy is never written to."""
    import pooch

    folder = locate(files)
    if folder == CACHE:
        for name, file in files.items():
            url, path = f"{server}/{quote(file.source)}", folder / name
            try:
                pooch.retrieve(url, f"sha256:{file.sha256}", path.name, path.parent)
            except (OSError, ValueError) as error:
                cause = "its checksum differs" if type(error) is ValueError else " ".join(str(error).split())
                raise SystemExit(
                    f"cannot fetch {url} ({cause}); try again, or set BEAMLINE_PLUGIN_DATA to a whole copy"
                ) from None
    return folder


if __name__ == "__main__":
    print(f"The public measurements are in {fetch()}")

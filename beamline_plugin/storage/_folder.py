"""A catalog's folder, served inside this process, wherever the folder has been moved or copied to."""

import fcntl
import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ._errors import StorageError
from ._picking import PICKED_HDF5, PickedHdf5

_URI = re.compile(r"(file://localhost|sqlite://localhost/)(/.*)")  # as Tiled writes them, with no escapes
_OWN_FILE = re.compile(r"(.*)/(?:tables\.db|data/runs(?:/[^/]+){3}|data/results(?:/[^/]+){2})")


def serve(folder: Path, cleanup: ExitStack) -> Any:
    """Return a Tiled client's context for the catalog in a folder, which is in use until `cleanup` closes."""
    from bluesky_tiled_plugins.exporters import json_seq_exporter
    from tiled.catalog import from_uri
    from tiled.client import Context
    from tiled.media_type_registration import default_serialization_registry
    from tiled.server.app import build_app

    for name in ("tiled.server.app", "tiled.catalog.adapter"):
        logging.getLogger(name).setLevel(logging.WARNING)  # or they print how they start
    warnings.filterwarnings("ignore", "Using `httpx` with `starlette.testclient`")  # an older Tiled has no choice
    default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
    try:
        (folder / "data").mkdir(parents=True, exist_ok=True)
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise StorageError(f"cannot write to {folder}: {error.strerror}; keep the catalog where you can") from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # one process at a time creates or mends the databases
        users = cleanup.enter_context((folder / "users").open("a+"))
        try:
            fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            users.seek(0)
            if (place := users.read()) != str(folder):
                raise StorageError(f"the catalog {folder} is in use as {place}; open it there, or copy it") from None
            is_new = False
        else:
            is_new = _prepare(folder)
            users.truncate(0)
            print(folder, end="", file=users, flush=True)
        fcntl.flock(users, fcntl.LOCK_SH)
        catalog = from_uri(
            f"sqlite:///{folder / 'catalog.db'}",
            init_if_not_exists=is_new,
            writable_storage=[str(folder / "data"), f"sqlite:///{folder / 'tables.db'}"],
            # No socket serves this catalog, so it may read a detector's file wherever its user can.
            readable_storage=[folder.anchor],
            adapters_by_mimetype={PICKED_HDF5: PickedHdf5},
        )
        return Context.from_app(build_app(catalog))


def _prepare(folder: Path) -> bool:
    """Fit the databases, which nobody else has open, to this place and this Tiled. Return whether they are new."""
    from tiled import __version__
    from tiled.catalog.core import ALL_REVISIONS, REQUIRED_REVISION

    with closing(sqlite3.connect(folder / "tables.db")) as tables:
        tables.execute("PRAGMA journal_mode=WAL")  # otherwise a reader and a writer lock each other out
    with closing(sqlite3.connect(path := folder / "catalog.db")) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'alembic_version'").fetchone():
            return True
        (revision,) = database.execute("SELECT version_num FROM alembic_version").fetchone()
        if revision not in ALL_REVISIONS:
            raise StorageError(f"the catalog {folder} was made by a newer Tiled than {__version__}; upgrade Tiled")
        moves = list(_moves(database, folder))
        if revision != REQUIRED_REVISION:
            arguments = ["catalog", "upgrade-database", f"sqlite:///{path}"]
            # Where it was made, the Tiled that made it may still need it.
            if not moves:
                raise StorageError(
                    f"the catalog {folder} was made by an older Tiled than {__version__}; open a copy, "
                    f"or run: tiled catalog upgrade-database 'sqlite:///{path}'"
                )
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            shutil.copyfile(path, path.with_suffix(f".{revision}.db"))
            upgrade = subprocess.run([sys.executable, "-m", "tiled", *arguments], capture_output=True, text=True)
            if upgrade.returncode:
                raise StorageError(f"Tiled could not upgrade the catalog {folder}: {upgrade.stderr.splitlines()[-1]}")
        with database:
            for asset, uri in moves:
                _point(database, asset, uri)
    return False


def _moves(database: sqlite3.Connection, folder: Path) -> Iterator[tuple[int, str]]:
    """Yield the id and the new URI of each file that has moved with the catalog. Tiled records absolute paths."""
    rows = database.execute(
        "SELECT DISTINCT assets.id, data_uri, management = 'external' FROM assets "
        "JOIN data_source_asset_association ON asset_id = assets.id "
        "JOIN data_sources ON data_sources.id = data_source_id ORDER BY 3"
    )
    old_folders = set()
    for asset, uri, is_external in rows:
        if not (parts := _URI.fullmatch(uri)):
            continue
        scheme, path = parts.groups()
        if not is_external and (own := _OWN_FILE.fullmatch(path)) and own[1] != str(folder):
            old_folders.add(own[1])
            yield asset, f"{scheme}{folder}{path.removeprefix(own[1])}"
        # A detector's file came along if it lies where it lay, as seen from the catalog.
        for old in old_folders if is_external else ():
            now = os.path.normpath(folder / os.path.relpath(path, old))
            if now != path and os.access(now, os.R_OK):
                yield asset, scheme + now
                break


def _point(database: sqlite3.Connection, asset: int, uri: str) -> None:
    # A catalog that was written in two places names its one file of tables twice.
    if twin := database.execute("SELECT id FROM assets WHERE data_uri = ?", (uri,)).fetchone():
        database.execute("UPDATE data_source_asset_association SET asset_id = ? WHERE asset_id = ?", (*twin, asset))
        database.execute("DELETE FROM assets WHERE id = ?", (asset,))
    else:
        database.execute("UPDATE assets SET data_uri = ? WHERE id = ?", (uri, asset))

"""The way into a Tiled catalog: a folder served inside this process, or a server."""

import fcntl
import logging
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from beamline_analysis.data import InputError

FORMAT_VERSION = 1
_VERSION_KEY = "beamline_plugin_format_version"
_RUNS_SPEC = "CatalogOfBlueskyRuns"
_PROBE_S = 3.0


class StorageError(OSError):
    """Storage failed. The message is one line that says what is safe and what to do."""


class Connection:
    """Connects on first use, and again after `reset`. `name` is the folder or the URI, without any API key."""

    def __init__(self, location: str | Path) -> None:
        url = urlsplit(str(location))
        self.folder: Path | None = None
        self._api_key = None
        if url.scheme in ("http", "https"):
            self.name = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"
            self._api_key = parse_qs(url.query).get("api_key", [None])[0]
        elif "://" in str(location):
            raise InputError(f"the catalog's scheme is {url.scheme!r}; give a folder, or an http or https URI")
        else:
            self.folder = Path(location).expanduser().resolve()
            self.name = str(self.folder)
            if set(self.name) & set("#?%"):  # Tiled turns the path into a URI without escaping it
                raise InputError(f"the catalog's folder is {self.name}; choose a path without #, ? or %")
        self._context: Any = None
        self._path: list[str] = []
        self._nodes: dict[str, Any] = {}
        self._lock = threading.Lock()
        self._closed = False

    def node(self, name: str, create: bool = False) -> Any:
        """Return the container "runs" or "results" as a plain client, or None if there is none.

        Databroker can switch the classes of Bluesky's own clients for the whole process, so they are not used.
        """
        from tiled.client.container import DEFAULT_STRUCTURE_CLIENT_DISPATCH as DISPATCH

        self._connect()
        if name not in self._nodes:
            families = ("container", "composite", "array", "table", "ragged")
            plain = {family: DISPATCH["numpy"][family] for family in families}
            node = self._client(self._path, plain)
            if is_runs := any(spec.name == _RUNS_SPEC for spec in node.specs):
                node = node if name == "runs" else self._client(self._path[:-1], plain)
            if not (is_runs and name == "runs") and (node := _child(node, name, create)) is None:
                return None
            if (version := node.metadata.get(_VERSION_KEY, FORMAT_VERSION)) > FORMAT_VERSION:
                raise InputError(f"the catalog {self.name} has format version {version}; upgrade beamline-plugin")
            self._nodes[name] = node
        return self._nodes[name]

    def remove(self, name: str, uid: str) -> None:
        """Delete any copy of a run or a result. This never touches a detector's own files."""
        container = self.node(name, create=True)
        if _child(container, uid, create=False) is not None:
            container.delete_contents(uid, recursive=True, external_only=False)
        # A process killed as Tiled made or deleted an array leaves its files, and Tiled then refuses to make it again.
        if self.folder and re.fullmatch(r"[\w-]+", uid):
            shutil.rmtree(self.folder / "data" / name / uid, ignore_errors=True)

    def bluesky_runs(self) -> Any:
        return self._client(self.node("runs", create=True).path_parts, "numpy")

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turn the failures of a server or a database into a StorageError."""
        import httpx2
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except (httpx2.HTTPError, SQLAlchemyError) as error:
            raise StorageError(f"the catalog {self.name} cannot be used: {describe(error)}") from None

    def reset(self) -> None:
        """Drop the connection to a server, which also ends the retries of any request on it."""
        if self.folder is None:
            self._disconnect()

    def close(self) -> None:
        self._closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        context, self._context, self._nodes = self._context, None, {}
        if context is not None:
            context.close()

    def _client(self, path: list[str], structure_clients: Any) -> Any:
        from tiled.client import from_context

        try:
            return from_context(self._context, structure_clients, node_path_parts=list(path))
        except KeyError:
            raise StorageError(f"the server has nothing at {self.name}; check the URI") from None

    def _connect(self) -> None:
        with self._lock:
            if self._closed:
                raise StorageError(f"the catalog {self.name} is closed")
            if self._context is None:
                self._context = _embed(self.folder) if self.folder else self._dial()

    def _dial(self) -> Any:
        import httpx2
        from tiled.client import Context

        httpx2.get(self.name, timeout=_PROBE_S)  # Tiled's client would try for 45 s
        context, self._path = Context.from_any_uri(self.name, api_key=self._api_key, show_progress=False)
        rules = context.server_info.authentication
        # Tiled would prompt for a password, on a thread that nobody watches.
        if rules.required and not context.authenticated and not (rules.providers and context.use_cached_tokens()):
            context.close()
            raise StorageError(f"the server {self.name} wants a login; set TILED_API_KEY, or run `tiled login`")
        return context


def describe(error: BaseException) -> str:
    return next(iter(str(error).splitlines()), type(error).__name__)[:200]


def _child(parent: Any, name: str, create: bool) -> Any:
    from tiled.client.utils import ClientError
    from tiled.structures.core import Spec

    try:
        return parent[name]
    except KeyError:
        if not create:
            return None
    try:
        specs = [Spec(_RUNS_SPEC, version="3.0")] if name == "runs" else []
        return parent.create_container(name, metadata={_VERSION_KEY: FORMAT_VERSION}, specs=specs)
    except ClientError as error:
        if error.response.status_code != 409:
            raise
        return parent[name]  # another process was first


def _embed(folder: Path) -> Any:
    from bluesky_tiled_plugins.exporters import json_seq_exporter
    from tiled.catalog import from_uri
    from tiled.client import Context
    from tiled.media_type_registration import default_serialization_registry
    from tiled.server.app import build_app

    logging.getLogger("tiled.server.app").setLevel(logging.WARNING)  # or it prints its version
    default_serialization_registry.register("BlueskyRun", "application/json-seq", json_seq_exporter)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two processes must not both create the database
        catalog = from_uri(
            f"sqlite:///{folder / 'catalog.db'}",
            init_if_not_exists=True,
            writable_storage=[str(folder / "data"), f"sqlite:///{folder / 'tables.db'}"],
            # No socket serves this catalog, so it may read a detector's file wherever its user can.
            readable_storage=[folder.anchor],
        )
        return Context.from_app(build_app(catalog), show_progress=False)

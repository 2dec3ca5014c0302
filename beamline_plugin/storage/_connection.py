"""The way into a Tiled catalog: a folder served inside this process, or a server."""

import re
import shutil
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from beamline_analysis.data import InputError

from ._errors import StorageError, describe, http
from ._folder import serve

FORMAT_VERSION = 1
_VERSION_KEY = "beamline_plugin_format_version"
_RUNS_SPEC = "CatalogOfBlueskyRuns"
_PROBE_S = 3.0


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
        self._cleanup = ExitStack()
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
            families = ("container", "composite", "array", "table", "ragged", "bytes")
            plain = {family: DISPATCH["numpy"][family] for family in families if family in DISPATCH["numpy"]}
            node = self._client(self._path, plain)
            if is_runs := any(spec.name == _RUNS_SPEC for spec in node.specs):
                node = node if name == "runs" else self._client(self._path[:-1], plain)
            if not (is_runs and name == "runs") and (node := _child(node, name, create)) is None:
                return None
            if (version := node.metadata.get(_VERSION_KEY, FORMAT_VERSION)) > FORMAT_VERSION:
                raise InputError(f"the catalog {self.name} has format version {version}; upgrade beamline-plugin")
            self._nodes[name] = node
        return self._nodes[name]

    def sweep(self, name: str, uid: str) -> None:
        """Delete any files under a run or a result that we have just made, and that is still empty.

        A process killed as Tiled made or deleted an array leaves its files, and Tiled then refuses to make it again.
        """
        if self.folder and re.fullmatch(r"[\w-]+", uid):
            shutil.rmtree(self.folder / "data" / name / uid, ignore_errors=True)

    def bluesky_runs(self) -> Any:
        return self._client(self.node("runs", create=True).path_parts, "numpy")

    @contextmanager
    def failing_clearly(self) -> Iterator[None]:
        """Turn the failures of a server or a database into a StorageError."""
        from sqlalchemy.exc import SQLAlchemyError

        try:
            yield
        except (http().HTTPError, SQLAlchemyError, sqlite3.Error) as error:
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
        with self._cleanup.pop_all():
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
                self._context = serve(self.folder, self._cleanup) if self.folder else self._dial()
                self._context.show_progress = False

    def _dial(self) -> Any:
        from tiled.client import Context

        http().get(self.name, timeout=_PROBE_S)  # Tiled's client would try for 45 s
        context, self._path = Context.from_any_uri(self.name, api_key=self._api_key)
        rules = context.server_info.authentication
        # Tiled would prompt for a password, on a thread that nobody watches.
        if rules.required and not context.authenticated and not (rules.providers and context.use_cached_tokens()):
            context.close()
            raise StorageError(f"the server {self.name} wants a login; set TILED_API_KEY, or run `tiled login`")
        return context


def access_tags(node: Any) -> set[str]:
    """Return the tags by which a server lets others at a node. Those of its one owner cannot be given to another."""
    about = node.item["attributes"]
    tags = about.get("access_tags") or (about.get("access_blob") or {}).get("tags", ())  # as older servers put it
    return {tag for tag in tags if not tag.startswith(("user:", "service:"))}


def _child(parent: Any, name: str, create: bool) -> Any:
    from tiled.client.utils import ClientError
    from tiled.structures.core import Spec

    if (child := parent.get(name)) is not None or not create:
        return child
    specs = [Spec(_RUNS_SPEC, version="3.0")] if name == "runs" else []
    make = partial(parent.create_container, name, metadata={_VERSION_KEY: FORMAT_VERSION}, specs=specs)
    # Untagged, it would hide all that it holds from everyone but its first writer.
    if tags := access_tags(parent):
        with suppress(ClientError):  # not everyone who may write here may give these tags
            return make(access_tags=sorted(tags))
    try:
        return make()
    except ClientError as error:
        if error.response.status_code != 409:
            raise
    if (child := parent.get(name)) is None:  # or another process was first
        raise StorageError(f"the server hides its {name!r} from this user; ask for access to it")
    return child

"""Writing one run in the layout of Bluesky's `TiledWriter`."""

from typing import Any

from bluesky_tiled_plugins import TiledWriter
from bluesky_tiled_plugins.writing.tiled_writer import RunNormalizer

from ..documents import Document
from ._columns import Columns
from ._files import Files, Locator
from ._references import EventReferences
from ._rows import Rows

SIGNATURE_KEY = "beamline_plugin_journal"


class RunWriter:
    """Bluesky normalises the documents, and writes the run, its streams and its stop.

    Its writer cannot be told to end a batch, and one that never ends shows a watcher nothing. So the readings, and
    the references to a detector's files, are collected here and go in through Tiled's client at each `flush`.
    """

    def __init__(self, runs: Any, start: Document, signature: str, columns: Columns, is_folder: bool) -> None:
        self._columns, self._is_folder = columns, is_folder
        self._tags = start.get("tiled_access_tags")
        self._place = _SigningContainer(runs, signature)
        self._bluesky = TiledWriter(self._place, normalizer=None)
        self._stream_of: dict[str, str] = {}  # by descriptor
        self._resources: dict[str, Document] = {}
        self._rows: dict[str, Rows] = {}
        self._files: dict[str, Files] = {}
        self._locator = Locator()
        self._references = EventReferences()
        self._more_columns: dict[str, str] = {}  # for the event in hand
        patches = {"descriptor": columns.rename_keys, "event": self._patch_event, "datum": self._patch_datum}
        self._normaliser = RunNormalizer(patches)
        self._normaliser.subscribe(self._write)
        self("start", start)

    def __call__(self, name: str, doc: Document) -> None:
        if name != "datum":  # Those come to `_patch_datum`, in pages or not.
            self._references.add(name, doc)
        if name == "resource":
            doc = self._locator.resource(doc, self._normaliser.spec_to_mimetype)
        self._normaliser(name, doc)

    def flush(self, is_last: bool = False) -> None:
        """Write what has been collected: references to files first, so that no event is visible before its data."""
        for files in self._files.values():
            files.flush(is_last)
        for rows in self._rows.values():
            rows.flush()

    def _patch_datum(self, datum: Document) -> Document:
        given = {name: value for name, value in datum["datum_kwargs"].items() if name != "_resource_spec"}
        self._references.add("datum", {**datum, "datum_kwargs": given})
        return self._locator.datum(datum)

    def _patch_event(self, event: Document) -> Document:
        self._more_columns = self._references.columns(event)
        return self._columns.rename_readings(event)

    def _write(self, name: str, doc: Document) -> None:
        if name == "event":
            self._rows[self._stream_of[doc["descriptor"]]].add(doc, self._more_columns)
        elif name == "stream_resource":
            self._resources[doc["uid"]] = doc
        elif name == "stream_datum":
            self._files[self._stream_of[doc["descriptor"]]].add(self._resources[doc["stream_resource"]], doc)
        elif name == "descriptor":
            self._bluesky(name, _with_numeric_shapes(doc))
            stream = self._stream_of[doc["uid"]] = doc["name"]
            if stream not in self._rows:
                node = self._place.run[stream].base
                self._rows[stream] = Rows(node, doc, self._columns, self._tags)
                self._files[stream] = Files(node, doc, self._tags, can_pick=self._is_folder)
        else:
            if name == "stop":
                self._finish()
            self._bluesky(name, doc)

    def _finish(self) -> None:
        self.flush(is_last=True)
        if self._is_folder:
            return
        # Tell those on a server's websockets. An older server with no streaming set up answers with an error and drops
        # the connection, so this is not `close_stream`, which would retry and then fail the run.
        parts: list[Rows | Files] = [*self._rows.values(), *self._files.values()]
        for node in (node for part in parts for node in part.nodes.values()):
            url = node.uri.replace("/metadata/", "/stream/close/", 1)
            if node.context.http_client.delete(url, headers={"Connection": "close"}).is_error:
                break


def _with_numeric_shapes(descriptor: Document) -> Document:
    """Write an inline array's unknown size as -1, since older writers do sums with the sizes."""
    keys = {
        key: about if "external" in about else {**about, "shape": [-1 if n is None else n for n in about["shape"]]}
        for key, about in descriptor["data_keys"].items()
    }
    return {**descriptor, "data_keys": keys}


class _SigningContainer:
    """The container of runs as `TiledWriter` uses it. It signs a run in the request that makes it."""

    def __init__(self, runs: Any, signature: str) -> None:
        self._runs, self._signature = runs, signature
        self.run: Any = None

    def include_data_sources(self) -> "_SigningContainer":
        return self

    def create_container(self, key: str, metadata: Document, **how: Any) -> Any:
        self.run = self._runs.create_container(key, metadata={**metadata, SIGNATURE_KEY: self._signature}, **how)
        return self.run

"""Registering a detector's own files with Tiled."""

from collections import Counter
from collections.abc import MutableMapping
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import unquote

from bluesky_tiled_plugins.writing.consolidators import consolidator_factory
from tiled.client.utils import handle_error
from tiled.utils import safe_json_dump

from ..documents import Document
from ..documents.external import HDF5_SUFFIXES, column_of, dataset_of
from ._hdf5 import HDF5, WHOLE_FILE, Hdf5Files, Placing

SKIPPED_KEY = "skipped_indices"
ITEMS_KEY = "event_items"
_UNSERVED_KEY = "unserved_files"


class Locator:
    """Says where in its file each datum lies, in the terms that Bluesky's normaliser passes on."""

    def __init__(self) -> None:
        self._n_datums: Counter[tuple[str, str]] = Counter()

    def resource(self, doc: Document, mimetypes: MutableMapping[str, str]) -> Document:
        """Add an HDF5 file's spec to `mimetypes`: beamlines coin their own, and Tiled knows only some."""
        if not doc["resource_path"].lower().endswith(HDF5_SUFFIXES):
            return doc
        mimetypes[doc["spec"].upper()] = HDF5
        return {**doc, "resource_kwargs": {"dataset": dataset_of(doc), **doc["resource_kwargs"]}}

    def datum(self, doc: Document) -> Document:
        """Count from the start of the datum's own file, where the normaliser would count from the start of the run."""
        given = dict(doc["datum_kwargs"])
        index = given.pop("point_number", given.pop("frame", None))
        if index is None and "indices" not in given:
            kind = doc["resource"], repr(sorted(given.items()))
            index, given[WHOLE_FILE] = self._n_datums[kind], True
            self._n_datums[kind] += 1
        if index is not None:
            given.setdefault("indices", {"start": index, "stop": index + 1})
        if dataset := column_of(given):
            given.setdefault("dataset", dataset)
        if isinstance(given.get("channel"), int):  # an Xspress3 counts its elements from 1
            given.setdefault("slice", f":,{given['channel'] - 1}")
        return {**doc, "datum_kwargs": given}


class Files:
    """Collects the references of one stream, and brings Tiled up to date at each `flush`."""

    def __init__(self, stream: Any, descriptor: Document, tags: list[str] | None, can_pick: bool) -> None:
        self._stream, self._descriptor, self._tags, self._can_pick = stream, descriptor, tags, can_pick
        self._keys: dict[str, Hdf5Files | _OtherFiles] = {}
        self._metadata: dict[str, Document] = {}
        self._written: dict[str, Placing] = {}
        self._source_ids: dict[str, int] = {}
        self._changed: set[str] = set()
        self.nodes: dict[str, Any] = {}

    def add(self, resource: Document, datum: Document) -> None:
        key, given = resource["data_key"], resource["parameters"]
        resource = {**resource, "uri": unquote(resource["uri"])}  # Tiled would take an escape for a part of the name
        if "frame_per_point" in given:  # which older normalisers do not rename
            given = resource["parameters"] = {"multiplier": given["frame_per_point"], **given}
        if given.get("template", "").startswith("%s%s"):  # areaDetector's: a folder, and then a name
            resource["uri"] = resource["uri"].rstrip("/") + "/"
        if key not in self._keys:
            if Hdf5Files.takes(resource):
                self._keys[key] = Hdf5Files(resource, self._descriptor, self._can_pick)
            else:
                self._keys[key] = _OtherFiles(resource, self._descriptor)
            about = {"spec": given.get("spec"), "frame_per_point": given.get("multiplier")}
            self._metadata[key] = {name: value for name, value in about.items() if value}
        self._keys[key].add(resource, datum)
        self._changed.add(key)

    def flush(self, is_last: bool) -> None:
        for key, files in self._keys.items():
            if (is_last or key in self._changed) and (placing := files.place(is_last)) != self._written.get(key):
                self._register(key, placing)
                self._written[key] = placing
        self._changed.clear()

    def _register(self, key: str, placing: Placing) -> None:
        """Say which parts belong to which event, before those parts can be read."""
        skipped, source = self._stream.metadata.get(SKIPPED_KEY, {}), placing.source
        if source.mimetype == "application/octet-stream" and source.structure_family == "array":
            # An older Tiled has no place for an unknown format. A handler reads it by the events' references.
            uris = [asset.data_uri for asset in source.assets]
            self._stream.update_metadata({_UNSERVED_KEY: {key: uris}}, drop_revision=True)
            return
        if placing.skipped != list(skipped.get(key, ())):
            self._stream.update_metadata({SKIPPED_KEY: {**skipped, key: placing.skipped}}, drop_revision=True)
        items = {ITEMS_KEY: placing.items} if placing.items else {}
        if (node := self.nodes.get(key)) is None:
            how = {"key": key, "metadata": {**self._metadata[key], **items}, "access_tags": self._tags}
            self.nodes[key] = self._stream.new(source.structure_family, [source], **how)
            self._source_ids[key] = self.nodes[key].data_sources()[0].id
            return
        if items:
            node.update_metadata(items, drop_revision=True)
        # Tiled's server has this request, and its client no method for it.
        content = safe_json_dump({"data_source": {**asdict(source), "id": self._source_ids[key]}})
        url, growth = node.uri.replace("/metadata/", "/data_source/", 1), _growth(self._written[key], placing)
        headers = {"Content-Type": "application/json"}
        handle_error(node.context.http_client.put(url, content=content, params=growth, headers=headers))


class _OtherFiles:
    """Series of TIFF files and the like, which Bluesky's consolidators lay out."""

    def __init__(self, resource: Document, descriptor: Document) -> None:
        self._descriptor, self._whole = descriptor, consolidator_factory(resource, descriptor)
        # The whole gives the shape. It would go on counting in a second series, whose own names begin again.
        self._series: dict[str, Any] = {}

    def add(self, resource: Document, datum: Document) -> None:
        if resource["uid"] not in self._series:
            self._series[resource["uid"]] = consolidator_factory(resource, self._descriptor)
        for consolidator in (self._whole, self._series[resource["uid"]]):
            consolidator.consume_stream_datum(datum)

    def place(self, is_last: bool) -> Placing:
        # A file of an unknown format is listed once for each of its datums.
        files = {asset.data_uri: asset for series in self._series.values() for asset in series.assets}.values()
        assets = [replace(asset, num=number) for number, asset in enumerate(files)]
        return Placing(replace(self._whole.get_data_source(), assets=assets))


def _growth(before: Placing, after: Placing) -> dict[str, str] | None:
    """Return the part of an array that is new, for those who subscribe to it on a server."""
    old, new = (list(getattr(placing.source.structure, "shape", ())) for placing in (before, after))
    if not new or old[1:] != new[1:] or old[0] >= new[0]:
        return None
    shape, offset = (new[0] - old[0], *new[1:]), (old[0], *[0] * len(new[1:]))
    return {"patch_shape": ",".join(map(str, shape)), "patch_offset": ",".join(map(str, offset))}

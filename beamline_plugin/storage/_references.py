"""Where each event's external readings lie, kept as the documents gave it.

Tiled keeps only what its own readers need. With the specs and the datums' arguments, a stored run is read by the same
handlers as a live one, and from files that have since moved.
"""

import json
from typing import Any

from ..documents import Document
from ..documents.external import External, References

# Tiled takes a column for a data key, and fails to give the run's documents, unless its name begins like a timestamp's.
COLUMN = "ts_file_references"


class EventReferences:
    """Follows the documents of one run."""

    def __init__(self) -> None:
        self._references = References()
        self._shapes: dict[str, dict[str, Any]] = {}  # of the external keys, by descriptor
        self._stream_datums: dict[tuple[str, str], Document] = {}  # the newest, by descriptor and key

    def add(self, name: str, doc: Document) -> None:
        self._references.add(name, doc)
        if name == "descriptor":
            keys = doc["data_keys"]
            self._shapes[doc["uid"]] = {key: about["shape"] for key, about in keys.items() if "external" in about}
        elif name == "stream_datum" and "mimetype" in (resource := self._references.resources[doc["stream_resource"]]):
            self._stream_datums[doc["descriptor"], resource["data_key"]] = doc

    def columns(self, event: Document) -> dict[str, str]:
        """Return what to add to an event's row. It lacks any reading whose datum has not come yet."""
        shapes = self._shapes[event["descriptor"]]
        found = {key: vars(place) for key, shape in shapes.items() if (place := self._find(event, key, shape))}
        return {COLUMN: json.dumps(found, default=str)} if shapes else {}

    def _find(self, event: Document, key: str, shape: Any) -> External | None:
        if isinstance(datum_id := event["data"].get(key), str):
            return self._references.find(datum_id, shape)
        datum = self._stream_datums.get((event["descriptor"], key))
        if datum is None or not datum["seq_nums"]["start"] <= event["seq_num"] < datum["seq_nums"]["stop"]:
            return None
        index = datum["indices"]["start"] + event["seq_num"] - datum["seq_nums"]["start"]
        return External.from_stream(self._references.resources[datum["stream_resource"]], index, shape)


def references_in(row: Document) -> dict[str, External]:
    """Return those of a stored row, by data key. Other writers store none."""
    return {key: External(**place) for key, place in json.loads(row.get(COLUMN) or "{}").items()}

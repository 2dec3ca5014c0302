"""A final result, as the catalog keeps it."""

import time
from typing import Any

from ..documents.layout import Layout
from ..documents.settings import Settings
from ..outputs import summarise
from ..status import Status


def result_document(status: Status, layout: Layout | None) -> dict[str, Any]:
    """Return a result's metadata, and its arrays with the names of their axes."""
    summary, snapshot = summarise(status), status.snapshot
    assert snapshot is not None
    # A phase map's key is its own name, and another map's is its whole path.
    keys = {place: place.removeprefix("lcf/").removeprefix("maps/").replace("/", "_") for place in snapshot.maps}
    arrays = {keys[place]: (named.values, named.axes) for place, named in snapshot.maps.items()}
    if nnma := snapshot.nnma:
        arrays["nnma_spectra"] = (nnma.spectra, ("component", "frame"))
    lcf = snapshot.lcf
    settings = Settings(snapshot.library, snapshot.options, layout).to_md()
    metadata = {**summary, **settings, "phases": lcf and lcf.phases, "pixel_um": snapshot.pixel_um, "time": time.time()}
    return {"uid": status.uid, "metadata": metadata, "arrays": arrays}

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
    arrays: dict[str, Any] = {}
    if lcf := snapshot.lcf:
        arrays |= {key: (getattr(lcf, key), ("phase", "y", "x")) for key in ("weights", "uncertainty")}
        arrays |= {key: (getattr(lcf, key), ("y", "x")) for key in ("dominant", "residual")}
    if nnma := snapshot.nnma:
        arrays["nnma_maps"] = (nnma.maps, ("component", "y", "x"))
        arrays["nnma_spectra"] = (nnma.spectra, ("component", "frame"))
    settings = Settings(snapshot.library, snapshot.options, layout).to_md()
    metadata = {**summary, **settings, "phases": lcf and lcf.phases, "pixel_um": snapshot.pixel_um, "time": time.time()}
    return {"uid": status.uid, "metadata": metadata, "arrays": arrays}

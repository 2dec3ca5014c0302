"""For each warning that a change of the analysis can answer, that change."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from beamline_analysis.data import Caveat, PhaseMaps, Snapshot

from .._legend import is_unknown


class Remedy(NamedTuple):
    """A button, and what it asks of the `Desk`."""

    label: str
    request: dict[str, Any]


def remedies(caveat: Caveat, snapshot: Snapshot) -> Iterator[Remedy]:
    """Yield the remedies of one warning. Some have none but to measure again."""
    lcf, options = snapshot.lcf, snapshot.options
    match caveat.code:
        case "indistinguishable" | "missing-phase" | "offset" if options.fit != "pooled":
            yield _setting("Use the pooled fit", "fit", "pooled")
        case "offset" if lcf:
            yield _setting(f"Set the offset to {lcf.offset_ev:.2f} eV", "offset_ev", f"{lcf.offset_ev:.2f}")
        case "indistinguishable" if lcf and snapshot.library:
            given = {name for members in snapshot.library.groups.values() for name in members}
            groups = {
                name: f"{lcf.phases[leader]} group"
                for name, leader in zip(snapshot.library.names, lcf.group.tolist(), strict=False)
                if leader in lcf.leaders and (lcf.group == leader).sum() > 1 and name not in given
            }
            yield Remedy("Count each group as one phase", {"do": "group", "groups": groups})
        case "missing-phase" if lcf:
            for name in filter(is_unknown, lcf.phases):
                if f"mapped as {name};" in caveat.message:
                    yield Remedy(f"Save {name} as a reference", {"do": "save-phase", "phase": name})
        case "too-few-energies" if lcf and snapshot.library:
            if kept := _affordable(lcf, len(snapshot.library.names)):
                label = f"Offer only the {len(kept)} largest" if len(kept) > 1 else "Offer only the largest"
                yield Remedy(label, {"do": "only", "names": kept})
        case "thick" if snapshot.signal == "transmission" and options.response == 0 and options.fit == "pooled":
            yield _setting("Allow for stray light", "response", "")
        case "thick" if snapshot.signal == "transmission" and lcf and options.fit != "pooled":
            yield _setting("Use the pooled fit, which allows for stray light", "fit", "pooled")
        case "i0" if snapshot.signal == "transmission":
            yield Remedy("Take I0 from the picked box", {"do": "box", "name": "i0_region"})
        case "i0" if options.i0_region:
            yield Remedy("Clear the I0 region", {"do": "box", "name": "i0_region", "clear": True})
        case "unconverged" if snapshot.nnma and (count := len(snapshot.nnma.names)) > 1:
            yield _setting("Use one component fewer", "components", count - 1)


def _setting(label: str, name: str, value: object) -> Remedy:
    return Remedy(label, {"do": "set", "name": name, "value": value})


def _affordable(lcf: PhaseMaps, n_references: int) -> list[str]:
    """Return as many of the largest references as the energies could determine, if that is fewer than now."""
    count = min(int(np.isfinite(lcf.basis[0]).sum()) - len(lcf.background) - 1, n_references - 1)
    amounts = np.nansum(lcf.weights[:n_references], axis=(1, 2))
    return [lcf.phases[index] for index in np.argsort(-amounts)[: max(count, 0)]]

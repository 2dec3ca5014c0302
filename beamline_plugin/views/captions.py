"""The words and figures that go with the pictures."""

import numpy as np

from beamline_analysis.data import FITS, Snapshot

from ..status import Status

_SELECTIONS = {"rfe": "recursive feature elimination", "forest": "random forest", "tree": "decision tree"}


def plain(text: str) -> str:
    """Return `text` on one line, without control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def shorten(text: str, length: int) -> str:
    """Cut the middle out of a long name: similar names tend to differ at their ends."""
    tail = (length - 1) // 2
    return text if len(text) <= length else f"{text[: length - 1 - tail]}…{text[-tail:]}"


def duration(seconds: float) -> str:
    """Return a time in its two largest units."""
    minutes, rest = divmod(round(max(seconds, 0)), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def percent(share: float) -> str:
    """Return a share, never rounding a little down to none."""
    return "<0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def number(value: float) -> str:
    """Return a value briefly, to two or three figures."""
    if 0 < abs(value) < 0.001:
        return f"{value:.1e}".replace("e-0", "e-")
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"


def title(status: Status) -> str:
    """Return what is being measured."""
    return plain(status.title) or ("Waiting for a scan" if status.state == "waiting" else "Energy stack")


def activity(status: Status) -> str:
    """Return what the scan is doing."""
    if status.state == "running" and status.current_ev is not None:
        return f"measuring {status.current_ev:.1f} eV"
    return "final analysis" if status.state == "finishing" else status.state


def no_image(status: Status) -> str:
    """Return why there is no image to show."""
    if status.state in ("finished", "interrupted"):
        return "No image was analysed"
    if status.state == "running" and status.method == "survey":
        return "Surveying a few pixels at every energy; images follow"
    return "Waiting for the first image"


def measured_ev(status: Status) -> tuple[float, ...]:
    """Return the energies measured so far; a file's are known from its snapshot alone."""
    return status.measured_ev or (tuple(status.snapshot.energy_ev.tolist()) if status.snapshot else ())


def progress(status: Status) -> float | None:
    """Return the share of the scan that is done, with the rows of the frame under way, or None if unknown."""
    if status.state in ("finishing", "finished"):
        return 1.0
    if not status.n_planned:
        return None
    rows = 0.0 if status.preview is None else float(np.isfinite(status.preview[:, 0]).mean()) % 1
    return min((len(status.measured_ev) + rows) / status.n_planned, 1.0)


def figures(status: Status) -> dict[str, str]:
    """Return the scan's vital figures by name, leaving out those that are unknown."""
    snapshot, live = status.snapshot, status.state in ("waiting", "running")
    done = len(measured_ev(status))
    total = status.n_full if status.state == "finished" else status.n_planned
    shown = {"energies": f"{done} of {total}" if total else str(done)}
    if live and status.remaining_s is not None:
        shown["time left"] = duration(status.remaining_s)
    elif status.elapsed_s is not None:
        shown["beam time"] = duration(status.elapsed_s)
    if status.state != "interrupted":  # What an unfinished scan left out is no saving.
        if status.saved_s:
            shown["time saved"] = duration(status.saved_s)
        if 0 < (dose := _final_dose(status)) < 1:
            shown["dose saved"] = f"{1 - dose:.0%}"
    if snapshot and snapshot.options.align and len(snapshot.shift_px) > 1:
        shown["drift"] = _drift(snapshot)
    if snapshot and snapshot.change is not None:
        shown["map changed"] = percent(snapshot.change)
    return shown


def _final_dose(status: Status) -> float:
    """Return the dose relative to the full scan's, with that of the frames still to come."""
    if not status.n_full:
        return 1.0
    to_come = 0 if status.state != "running" else max((status.n_planned or 0) - len(status.measured_ev), 0)
    return status.measured_fraction + to_come / status.n_full


def _drift(snapshot: Snapshot) -> str:
    span = np.ptp(snapshot.shift_px, axis=0)
    if snapshot.pixel_um is None:
        return f"{np.hypot(*span):.1f} px"
    size_um = float(np.hypot(*(span * snapshot.pixel_um)))
    return f"{size_um * 1000:.0f} nm" if size_um < 1 else f"{size_um:.1f} µm"


def selection_name(method: str) -> str:
    """Return a method of choosing energies in words."""
    return _SELECTIONS.get(method, method)


def method(status: Status) -> str:
    """Return how the result was made, in one line."""
    parts = [f"energies: {selection_name(status.method)}"] if status.method else []
    if snapshot := status.snapshot:
        parts.append(f"signal: {snapshot.signal}")
        if lcf := snapshot.lcf:
            used = f"{lcf.present.sum()} of {len(lcf.phases)} references"
            parts.append(f"fit: {FITS[lcf.method][0]}, {used}")
        if snapshot.nnma:
            parts.append(f"NNMA components: {len(snapshot.nnma.names)}")
        if not snapshot.options.align:
            parts.append("drift not corrected")
    return plain("  ·  ".join(parts))


def signal_label(snapshot: Snapshot) -> str:
    """Return the name of the quantity in the snapshot's images."""
    return {"transmission": "optical density", "fluorescence": "fluorescence / I0"}.get(snapshot.signal, "absorbance")

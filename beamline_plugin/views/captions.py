"""The words and figures that go with the pictures."""

import numpy as np

from beamline_analysis.data import FITS, Snapshot

from ..status import Condition, Status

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


def no_image(status: Status) -> str:
    """Return why there is no image to show."""
    if status.state in ("finished", "interrupted"):
        return "No image was analysed"
    if status.condition() is Condition.SURVEYING:
        return "Surveying a few pixels at every energy; images follow"
    return "Waiting for the first image"


def measured_ev(status: Status) -> tuple[float, ...]:
    """Return the energies measured so far; a file's are known from its snapshot alone."""
    return status.measured_ev or (tuple(status.snapshot.energy_ev.tolist()) if status.snapshot else ())


def drift(snapshot: Snapshot) -> str:
    """Return the span of the shifts that registration applied."""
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
            offered = len(snapshot.library.names if snapshot.library else lcf.phases)  # the rest are unknown phases
            used = f"{lcf.present[:offered].sum()} of {offered} references"
            parts.append(f"fit: {FITS[lcf.method][0]}, {used}")
        if snapshot.nnma:
            parts.append(f"NNMA components: {len(snapshot.nnma.names)}")
        if not snapshot.options.align:
            parts.append("drift not corrected")
    return plain("  ·  ".join(parts))


def signal_label(snapshot: Snapshot) -> str:
    """Return the name of the quantity in the snapshot's images."""
    return {"transmission": "optical density", "fluorescence": "fluorescence / I0"}.get(snapshot.signal, "absorbance")

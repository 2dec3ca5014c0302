"""STXM Control's self-defining format: a ``.hdr`` header, and a ``.xim`` text image for each frame and channel."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...data import Array, Floats, InputError
from .._shared.guard import check_size, check_stack, read_text, reading
from .._shared.units import to_ev, um_per
from ._contents import I0_CHANNEL, RING_CHANNEL, Contents, first_detector, index_of, say_choice
from ._xim import read_xim

_TOKEN = re.compile(r'"[^"]*"|[{}()=]|[^\s{}()=;,"]+')


def headers(path: Path) -> list[Path]:
    """Return the headers that a file or a folder stands for."""
    return [file for file in (path.glob("[!.]*") if path.is_dir() else [path]) if file.suffix.lower() == ".hdr"]


def read_header(path: Path, channel: str | int | None, region: str | int | None) -> Contents:
    """Read the stack of a header, or of the one header in a folder."""
    if len(found := headers(path)) > 1:
        raise InputError(f"holds {len(found)} .hdr files; give one of them")
    with reading(found[0], "STXM header"):
        return read_sdf(found[0], channel, region)


def read_sdf(path: Path, channel: str | int | None, region: str | int | None) -> Contents:
    """Read one region of an image stack. Frames that an aborted scan never took are left out."""
    header = _structure(iter([*_TOKEN.findall(read_text(path)), "}"]))
    if "ScanDefinition" not in header:
        raise InputError("has no ScanDefinition, so it is not an STXM header; give the stack's .hdr file")
    definition = header["ScanDefinition"]
    if "Image Scan" not in definition["Type"] or "Stack" not in definition["Flags"]:
        raise InputError(f"is a {definition['Type']} ({definition['Flags']}), not an image stack; give a stack")
    regions = [str(index) for index in range(len(definition["Regions"]))]
    place = index_of(regions, region, "region")
    names = [entry["Name"] for entry in definition.get("Channels") or header["Channels"]]
    chosen = index_of(names, channel, "channel", first_detector(names))
    y_um, x_um = (_positions(definition["Regions"][place][axis]) for axis in ("QAxis", "PAxis"))
    energy_ev = to_ev(definition["StackAxis"]["Points"], definition["StackAxis"].get("Unit", ""))
    check_stack((energy_ev.size, y_um.size, x_um.size), np.float32)

    on_disk = {file.name.lower(): file for file in image_files(path)}
    suffix = f"{place if len(regions) > 1 else ''}.xim"
    expected = [[f"{path.stem}_{chr(97 + c)}{n:03d}{suffix}" for n in range(energy_ev.size)] for c in range(len(names))]
    taken = [n for n, name in enumerate(expected[chosen]) if name.lower() in on_disk]
    if not taken:
        raise InputError(f"has no images such as {expected[chosen][0]} beside it; copy the whole folder")
    check_size((len(names), len(taken), y_um.size, x_um.size), np.float32)
    images = {
        index: _read_images([on_disk[files[n].lower()] for n in taken], y_um.size, x_um.size)
        for index, files in enumerate(expected)
        if all(files[n].lower() in on_disk for n in taken)
    }
    data = images.pop(chosen)
    notes = [*say_choice(regions, place, "region"), *say_choice(names, chosen, "channel")]
    if len(taken) < energy_ev.size:
        notes.append(f"Only {len(taken)} of the header's {energy_ev.size} frames exist; left the others out.")
    if partial := [name for index, name in enumerate(names) if index != chosen and index not in images]:
        notes.append(f"Left out the channels that lack some of their images: {', '.join(partial)}.")
    if np.isnan(data[-1, -1, -1]):
        notes.append("The last frame is incomplete; masked its missing pixels.")
    channels = {names[index]: values for index, values in images.items()}
    i0, ring = (_take(channels, pattern) for pattern in (I0_CHANNEL, RING_CHANNEL))
    return Contents(
        data,
        energy_ev[taken],
        y_um=y_um,
        x_um=x_um,
        dwell_s=_dwell_ms(header, energy_ev.size)[taken] / 1000,
        i0=i0,
        ring_current_ma=_logged_current(header, taken, place) if ring is None else np.nanmean(ring, (1, 2), float),
        channels=channels,
        notes=tuple(notes),
    )


def image_files(path: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(path.stem)}_[a-z]\d+\.xim", re.IGNORECASE)
    return sorted(file for file in path.parent.iterdir() if pattern.fullmatch(file.name))


def _structure(tokens: Iterator[str]) -> dict[str, Any]:
    """Parse ``name = value;`` pairs up to the closing brace."""
    fields: dict[str, Any] = {}
    name = ""
    for token in tokens:
        if token == "}":
            return fields
        if token == "=":
            fields[name] = _value(next(tokens), tokens)
        name = token
    raise InputError("the header is truncated; copy it again")


def _value(token: str, tokens: Iterator[str]) -> Any:
    if token == "{":
        return _structure(tokens)
    if token != "(":
        return token.strip('"')
    items = []
    for token in tokens:
        if token == ")":
            break
        if token != "}":  # Some converters leave a stray brace in a list.
            items.append(_value(token, tokens))
    else:
        raise InputError("the header is truncated; copy it again")
    return items[1:]  # A list starts with its length.


def _positions(axis: dict[str, Any]) -> Floats:
    scale: float = um_per(axis.get("Unit") or "um") or np.nan
    return np.array(axis["Points"], dtype=np.float64) * scale


def _take(channels: dict[str, Array], pattern: re.Pattern[str]) -> Array | None:
    return next((channels.pop(name) for name in list(channels) if pattern.fullmatch(name)), None)


def _dwell_ms(header: dict[str, Any], n_frames: int) -> Floats:
    spans = header.get("ImageScan", {}).get("EnergyRegions", [])
    counts, dwells = [int(span["Points"]) for span in spans], [float(span["DwellTime"]) for span in spans]
    if len(set(dwells)) > 1 and sum(counts) == n_frames:
        return np.repeat(dwells, counts)
    return np.full(n_frames, float(header["ScanDefinition"].get("Dwell", 0)))


def _logged_current(header: dict[str, Any], taken: list[int], region: int) -> Floats | None:
    """Return the ring current that is logged for each frame, either as Image000_0 or, from the second, as Image2."""
    logs = [header.get(f"Image{n:03d}_{region}") or (header.get(f"Image{n + 1}", {}) if n else header) for n in taken]
    current = np.array([log.get("StorageRingCurrent", "nan") for log in logs], dtype=float)
    return current if (current > 0).all() else None


def _read_images(files: list[Path], height: int, width: int) -> Array:
    images = np.full((len(files), height, width), np.nan, np.float32)
    for image, file in zip(images, files, strict=True):
        with reading(file, "image"):
            rows = read_xim(file, width)
            # Only the frame during which a scan was stopped may lack rows.
            if len(rows) > height or (len(rows) < height and (file != files[-1] or len(files) == 1)):
                raise InputError(f"has {len(rows)} full rows but the header says {height}; is it truncated?")
            image[: len(rows)] = rows
    return images

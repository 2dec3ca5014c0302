"""STXM Control's self-defining format: a ``.hdr`` header, and a ``.xim`` text image for each frame and channel."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...data import Array, Floats, InputError
from .._shared.guard import check_size, check_stack, read_text, reading
from .._shared.units import to_ev
from ._choice import Choice, Quantity, choose
from ._contents import I0_CHANNEL, RING_CHANNEL, Contents, first_detector
from ._names import files_of
from ._xim import read_xim

_TOKEN = re.compile(r'"[^"]*"|[{}()=]|[^\s{}()=;,"]+')


def read_header(path: Path, channel: Choice, region: Choice) -> Contents:
    """Read the stack of a header, or of the one header in a folder."""
    if len(found := files_of(path, [".hdr"])) > 1:
        raise InputError(f"holds {len(found)} .hdr files; give one of them")
    with reading(found[0], "STXM header"):
        return read_sdf(found[0], channel, region)


def read_sdf(path: Path, channel: Choice, region: Choice) -> Contents:
    """Read one region of an image stack. Frames that an aborted scan never took are left out."""
    header, names = _parse(path)
    definition = header["ScanDefinition"]
    if "Image Scan" not in definition["Type"] or "Stack" not in definition["Flags"]:
        raise InputError(f"is a {definition['Type']} ({definition['Flags']}), not an image stack; give a stack")
    regions = [str(index) for index in range(len(definition["Regions"]))]
    place, on_region = choose(regions, region, "region", regions[:1])
    name, on_channel = choose(names, channel, "channel", first_detector(names))
    chosen, area = names.index(name), definition["Regions"][int(place)]
    y, x = (Quantity(np.array(area[axis]["Points"], float), area[axis].get("Unit", "")) for axis in ("QAxis", "PAxis"))
    energy_ev = to_ev(definition["StackAxis"]["Points"], definition["StackAxis"].get("Unit", ""))
    shape = y.values.size, x.values.size
    check_stack((energy_ev.size, *shape), np.float32)

    ending = f"{place if len(regions) > 1 else ''}.xim"
    numbered = re.compile(rf"_([a-z])(\d{{3}}|[1-9]\d{{3,}}){re.escape(ending)}")
    matches = ((numbered.fullmatch(file.name[len(path.stem) :].lower()), file) for file in data_files(path))
    files = {(ord(match[1]) - ord("a"), int(match[2])): file for match, file in matches if match}
    if not (on_disk := sorted(number for index, number in files if index == chosen)):
        example = f"{path.stem}_{chr(ord('a') + chosen)}000{ending}"
        raise InputError(f"has no images such as {example} beside it; copy the whole folder")
    points = _points_of(on_disk, header, place, energy_ev)
    numbers, taken = list(points), list(points.values())
    check_size((len(names), len(taken), *shape), np.float32)
    images = {
        index: _read_images([files[index, number] for number in numbers], *shape)
        for index in range(len(names))
        if all((index, number) in files for number in numbers)
    }
    data = images.pop(chosen)
    notes = [*on_region, *on_channel]
    if len(taken) < energy_ev.size:
        notes.append(f"Only {len(taken)} of the header's {energy_ev.size} frames exist; left the others out.")
    if unlisted := len(on_disk) - len(numbers):
        notes.append(f"Left out the images for which the header lists no energy: {unlisted}.")
    if partial := [name for index, name in enumerate(names) if index != chosen and index not in images]:
        notes.append(f"Left out the channels that lack some of their images: {', '.join(partial)}.")
    if np.isnan(data[-1, -1, -1]):
        notes.append("The last frame is incomplete; masked its missing pixels.")
    channels = {names[index]: values for index, values in images.items()}
    i0, ring = (_take(channels, pattern) for pattern in (I0_CHANNEL, RING_CHANNEL))
    return Contents(
        data,
        energy_ev[taken],
        y=y,
        x=x,
        dwell=Quantity(_dwell_ms(header, energy_ev.size)[taken], "ms"),
        i0=i0,
        ring_current_ma=_logged_current(header, numbers, place) if ring is None else np.nanmean(ring, (1, 2), float),
        channels=channels,
        notes=tuple(notes),
    )


def point_scan(path: Path) -> tuple[Path, int]:
    """Return the file that holds a point scan's spectrum, and the number of the detector among its channels."""
    header, names = _parse(path)
    if "Point" not in (kind := header["ScanDefinition"]["Type"]):
        raise InputError(f"is a {kind}, not a point scan; give a point scan, or a table of energy and I0")
    spectra = [file for file in data_files(path) if file.suffix.lower() == ".xsp"]
    if not spectra:
        raise InputError(f"has no {path.stem}_0.xsp beside it; copy both files")
    if len(spectra) > 1:
        raise InputError(f"has {len(spectra)} regions; give the empty one, of {', '.join(s.name for s in spectra)}")
    return spectra[0], names.index(first_detector(names)[0])


def data_files(path: Path) -> list[Path]:
    """Return a header's images and spectra."""
    pattern = re.compile(rf"{re.escape(path.stem)}(_[a-z]\d+\.xim|(_\d+)?\.xsp)", re.IGNORECASE)
    return sorted(file for file in path.parent.iterdir() if pattern.fullmatch(file.name))


def _parse(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return a header's fields and the names of its channels."""
    if "ScanDefinition" not in (text := read_text(path)):
        raise InputError("has no ScanDefinition, so it is not an STXM header; give the microscope's .hdr file")
    header = _structure(iter([*_TOKEN.findall(text), "}"]))
    return header, [entry["Name"] for entry in header["ScanDefinition"].get("Channels") or header["Channels"]]


def _points_of(numbers: list[int], header: dict[str, Any], region: str, energy_ev: Floats) -> dict[int, int]:
    """Return which of the header's energies each numbered image has. The numbers may start anywhere, and skip."""
    logs = {int(found[1]): log for key, log in header.items() if (found := re.fullmatch(rf"Image(\d+)_{region}", key))}
    if len(logs) == energy_ev.size:
        points = {number: point for point, number in enumerate(sorted(logs))}
    elif sorted(logs) != list(range(len(logs))) and all("Energy" in log for log in logs.values()):
        points = {number: int(np.abs(energy_ev - float(log["Energy"])).argmin()) for number, log in logs.items()}
    elif len(numbers) == energy_ev.size:
        points = {number: point for point, number in enumerate(numbers)}
    else:
        points = {number: number for number in range(energy_ev.size)}
    if not (found_points := {number: points[number] for number in numbers if number in points}):
        raise InputError(f"lists other frames than the images {numbers[0]} to {numbers[-1]} beside it; copy its own")
    return found_points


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
    if items and not str(items[0]).isdecimal():
        raise InputError("has a list that does not begin with its length, so it is damaged; copy it again")
    return items[1:]


def _take(channels: dict[str, Array], pattern: re.Pattern[str]) -> Array | None:
    return next((channels.pop(name) for name in list(channels) if pattern.fullmatch(name)), None)


def _dwell_ms(header: dict[str, Any], n_frames: int) -> Floats:
    spans = header.get("ImageScan", {}).get("EnergyRegions", [])
    counts, dwells = [int(span["Points"]) for span in spans], [float(span["DwellTime"]) for span in spans]
    if len(set(dwells)) > 1 and sum(counts) == n_frames:
        return np.repeat(dwells, counts)
    return np.full(n_frames, float(header["ScanDefinition"].get("Dwell", 0)))


def _logged_current(header: dict[str, Any], taken: list[int], region: str) -> Floats | None:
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
                cause = "it is truncated" if len(rows) < height else "it belongs to another scan"
                raise InputError(f"has {len(rows)} full rows but the header says {height}, so {cause}; copy it again")
            image[: len(rows)] = rows
    return images

"""Zeiss (Xradia) microscopes: a ``.txrm`` series, or a folder of ``.xrm`` images and their references."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...data import Array, Floats, InputError
from .._shared.guard import check_stack, reading
from .._shared.units import to_ev
from ._choice import Quantity
from ._contents import Contents
from ._names import files_of

SUFFIXES = (".txrm", ".xrm")

_REFERENCE = re.compile(r"(?<![a-z])(ref(erence)?|bkg|flat)(?![a-z])", re.IGNORECASE)
_NAMED_EV = re.compile(r"(\d+\.?\d*)_?eV")  # SSRL's files hold no energy.
_SAME_EV = 0.05
_PER_IMAGE = ("Energy", "ExpTimes", "PixelSize", "Angles", "XPosition", "YPosition")


class _Shot(NamedTuple):
    """An image, with the reference that its file holds. A number that the file lacks is 0."""

    image: Array
    reference: Array | None
    energy: float
    exposure_s: float
    pixel_um: float
    angle_deg: float
    x_um: float
    y_um: float


def read_zeiss(path: Path) -> Contents:
    """Read the images. Files in a folder that are named as references give the flat at their energy."""
    files = files_of(path, SUFFIXES)
    flats = [file for file in files if _REFERENCE.search(file.stem)]
    flats = flats if len(flats) < len(files) else []
    shots = [shot for file in files if file not in flats for shot in _read_file(file)]
    references = [shot for file in flats for shot in _read_file(file)]
    if len(shapes := {shot.image.shape for shot in (*shots, *references)}) > 1:
        raise InputError(f"holds images of {len(shapes)} sizes; keep only one stack's files in the folder")
    energy, exposure_s, pixel_um, angle_deg, *stage_um = np.array([shot[2:] for shot in shots]).T
    if np.ptp(angle_deg) > 1:
        raise InputError(f"turns the specimen by {np.ptp(angle_deg):.0f} degrees, so it is tomography; give one angle")
    if 0 < pixel_um[0] * min(shots[0].image.shape) / 2 < np.ptp(stage_um, axis=1).max():
        raise InputError("holds images of several fields; give those of one, with ref or bkg in the references' names")
    check_stack((len(shots), *shots[0].image.shape), np.float32)
    energy_ev = to_ev(energy) if energy.all() and (np.ptp(energy) or len(shots) == 1) else None
    flat, notes = _flats(shots, references, exposure_s.min())
    size_um = float(f"{pixel_um[0]:.7g}")
    return Contents(
        np.array([shot.image for shot in shots]),
        energy_ev,
        "transmission",
        pixel_um=(size_um, size_um) if size_um > 0 else None,
        dwell=Quantity(exposure_s, "s"),
        flat=flat,
        notes=notes,
    )


def _flats(shots: list[_Shot], references: list[_Shot], exposure_s: float) -> tuple[Array | None, tuple[str, ...]]:
    """Return the flats as they would be after `exposure_s`, and a note."""
    if references:
        flats = []
        for shot in shots:
            if not (same := [other for other in references if abs(other.energy - shot.energy) <= _SAME_EV]):
                raise InputError(
                    f"has no reference image at {shot.energy:g} eV; add it, or remove that energy's images"
                )
            flats.append(np.mean([_scaled(other.image, exposure_s, other.exposure_s) for other in same], axis=0))
        return np.array(flats), (f"Took the flats from {len(references)} reference images.",)
    own = [_scaled(shot.reference, exposure_s, shot.exposure_s) for shot in shots[:1] if shot.reference is not None]
    if any(shot.reference is None for shot in shots):
        return None, ()
    if all(shot.reference is shots[0].reference for shot in shots):
        return own[0], ("The file's one reference image is the flat at every energy.",)
    return np.array([_scaled(np.asarray(shot.reference), exposure_s, shot.exposure_s) for shot in shots]), ()


def _scaled(image: Array, to_s: float, from_s: float) -> Array:
    return image.astype(np.float32) * np.float32(to_s / from_s if to_s > 0 and from_s > 0 else 1)


def _read_file(path: Path) -> list[_Shot]:
    """Read a file's images. Its reference is scaled to the first one's exposure."""
    try:
        from olefile import OleFileIO, isOleFile
        from txrm2tiff.txrm_functions import fallback_image_interpreter, read_stream
    except ImportError:
        raise InputError("is a Zeiss file, which needs the zeiss extra: pip install '.[zeiss]'") from None

    def numbers(key: str, dtype: str = "<f4") -> Floats:
        return np.array(read_stream(file, key, dtype, strict=True) if file.exists(key) else (), dtype=float)

    def image(key: str) -> Array:
        if not file.exists(key) or len(content := file.openstream(key).read()) not in (2 * n_pixels, 4 * n_pixels):
            raise InputError(f"has no {key} of {height} x {width} 16-bit or 32-bit pixels; copy or save it again")
        return np.reshape(fallback_image_interpreter(content, n_pixels, strict=True), (height, width))

    with reading(path, "Zeiss file"), path.open("rb") as handle:
        if not isOleFile(handle):
            raise InputError("does not begin as a Zeiss file does; give the microscope's own file")
        file = OleFileIO(handle)
        # The library follows a damaged chain of sectors for as long as a stream claims to be.
        claimed = max(file.num_mini_fat_sectors * file.sector_size, *(entry.size for entry in file.direntries if entry))
        if claimed > path.stat().st_size:
            raise InputError("is smaller than what it claims to hold, so it is truncated or damaged; copy it again")
        sizes = [numbers(f"ImageInfo/{name}", "<u4") for name in ("ImagesTaken", "ImageHeight", "ImageWidth")]
        if not all(size.size for size in sizes):
            raise InputError("has no ImageInfo with the number and size of its images; give a .txrm or .xrm of images")
        n_images, height, width = (int(size[0]) for size in sizes)
        check_stack((n_images, height, width), np.float32)
        n_pixels = height * width
        about = np.zeros((len(_PER_IMAGE), n_images))
        for row, name in zip(about, _PER_IMAGE, strict=True):
            values = numbers(f"ImageInfo/{name}")[:n_images]  # An aborted series lists all that it planned.
            row[:] = values if values.size in (1, n_images) else 0
        if not about[0].any() and (named := _NAMED_EV.search(path.stem)):
            about[0] = float(named[1])
        about[0] = about[0].round(3 if about[0].max() > 150 else 6)  # They are stored with seven digits.
        reference = None
        if file.exists("ReferenceData/Image") and not numbers("ImageInfo/OriginalDataRefCorrected", "<u4").any():
            taken_s = [*numbers("ReferenceData/ImageInfo/ExpTimes"), *numbers("ReferenceData/ExpTime"), 0][0]
            reference = _scaled(image("ReferenceData/Image"), about[1, 0], taken_s)
        images = [image(f"ImageData{n // 100 + 1}/Image{n + 1}") for n in range(n_images)]
    return [_Shot(one, reference, *values) for one, values in zip(images, about.T.tolist(), strict=True)]

"""Athena projects: Perl assignments or JSON, gzipped or plain. The Perl is parsed, never run."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ...data import Floats, InputError
from .._shared.guard import MAX_TEXT_BYTES, check_text_size
from ._axis import scan_ev
from ._references import EdgeFit, Spectrum, Unread

_PERL_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,'"\[\]{}()=>;]+""", re.DOTALL)
_NOT_ABSORPTION = ("is_chi", "is_rsp", "is_qsp", "is_bkg", "is_diff", "is_pixel", "not_data")
# Athena calculates with Ifeffit, unless the header says otherwise.
_PROGRAMS = {"larch": "# Using Larch version", "athena on larch": " and using Larch"}
_RANGES = ("bkg_e0", "bkg_pre1", "bkg_pre2", "bkg_nor1", "bkg_nor2")


def read_athena(path: Path, notes: list[str]) -> Iterator[Spectrum | Unread]:
    """Read a project's absorption spectra, with the energy shift and the normalisation that were saved with them."""
    text = _unzip(path).decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if "Athena project file" not in text[:500]:
        raise InputError("is not an Athena project; save it again from Athena or Larch")
    saved_by = next((program for program, mark in _PROGRAMS.items() if mark in text[:500]), "ifeffit")
    if text.lstrip().startswith("{"):
        groups = _json_groups(text)
    else:
        # At both its ends, so that a group whose first line is damaged is not lost in its neighbour.
        records = re.split(r"(?m)^(?=\$old_group\b|\[record\])", text)
        groups = [_perl_group(record) for record in records if re.search(r"(?m)^(\$old_group|@args|@y)\b", record)]
        if not re.search(r"(?m)^1;", text):
            notes.append(f"{path.name} lacks the line that ends a project, so later groups may be missing.")
    for key, group in groups:
        args = group.get("args", {})
        name = str(args.get("label") or "").strip() or key
        if args.get("datatype", "xmu") in ("xmu", "xanes") and not any(_is_set(args, no) for no in _NOT_ABSORPTION):
            try:
                yield _spectrum(name, group, saved_by)
            except InputError as error:
                yield Unread(name, str(error))
            except (ValueError, TypeError) as error:
                yield Unread(name, f"the group is damaged ({str(error)[:80]}); save the project again")


def _unzip(path: Path) -> bytes:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if zipped else path.open("rb") as stream:
            content = stream.read(MAX_TEXT_BYTES + 1)
    except EOFError:
        raise InputError("the project is truncated; copy it again") from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError("the project's compressed data is damaged; copy it again, as a binary file") from None
    check_text_size(len(content))
    return content


def _json_groups(text: str) -> list[tuple[str, dict[str, Any]]]:
    try:
        project = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        fault = "damaged" if text.rstrip().endswith("}") else "truncated"
        raise InputError(f"the project is {fault} at line {error.lineno}; copy it again") from None
    return [(key, project.get(key, {})) for key in project.get("_____order", project) if not key.startswith("_____")]


def _perl_group(record: str) -> tuple[str, dict[str, Any]]:
    group: dict[str, Any] = {
        name: _perl_list(body)
        for name, body in re.findall(r"(?m)^@(args|x|y) = \(((?:[^\n]|\n(?!@))*?)\);[ \t]*$", record)
    }
    if len(args := group.pop("args", [""])) % 2 == 0:
        group["args"] = dict(zip(args[::2], args[1::2], strict=True))
    key = re.match(r"\$old_group = (.*)", record)
    return "".join(_perl_list(key[1])[:1]) if key else "unnamed", group


def _perl_list(body: str) -> list[str]:
    """Return a list's items as text, with an empty one for each nested list or hash."""
    items, depth = [], 0
    for token in _PERL_TOKEN.findall(body):
        if token in "[]{}":
            depth += 1 if token in "[{" else -1
            token = ""
        if depth == 0:
            items.append(_unescape(token[1:-1]) if token.startswith(("'", '"')) else token)
    return items


def _unescape(text: str) -> str:
    if "\\" not in text:
        return text
    return re.sub(r"\\x\{(\w+)\}|\\(.)", lambda match: match[2] or chr(int(match[1], 16)), text)


def _is_set(args: dict[str, Any], key: str) -> bool:
    return str(args.get(key) or 0) not in ("0", "0.0", "False", "undef")


def _spectrum(name: str, group: dict[str, Any], saved_by: str) -> Spectrum:
    if missing := [part for part in ("args", "x", "y") if part not in group]:
        raise InputError(f"the group has no whole list @{missing[0]}, so it is truncated or damaged; copy it again")
    args = group["args"]
    energy, values = (np.array(["nan" if one == "undef" else one for one in group[key]], dtype=float) for key in "xy")
    if energy.shape != values.shape:
        raise InputError(f"the group has {energy.size} energies but {values.size} values; import it again in Athena")
    energy_ev = scan_ev(energy) + float(args.get("bkg_eshift") or 0)
    if _is_set(args, "is_nor"):
        return Spectrum(name, energy_ev, values, "final")
    return Spectrum(name, energy_ev, values, "raw", _edge_fit(args, energy_ev, saved_by))


def _edge_fit(args: dict[str, Any], energy_ev: Floats, saved_by: str) -> EdgeFit | None:
    if any(args.get(key) in (None, "", "None", "undef") for key in _RANGES):
        return None
    edge_ev, pre1, pre2, post1, post2 = (float(args[key]) for key in _RANGES)
    if not energy_ev.min() < edge_ev < energy_ev.max() or pre1 == pre2 or post1 == post2:
        return None
    # Larch stores the post-edge curve's degree and Athena its number of terms, which was 3 before it could be chosen.
    degree = int(float(args.get("bkg_nnorm", 3))) - (saved_by != "larch")
    post1, post2 = sorted((post1, post2))
    if saved_by == "ifeffit" and min(post2, float(energy_ev.max()) - edge_ev) - post1 <= 100:
        degree = min(degree, 1)  # Ifeffit fits no parabola to so short a range.
    return EdgeFit(
        edge_ev,
        (min(pre1, pre2), max(pre1, pre2)),
        (post1, post2),
        int(np.clip(degree, 0, 5)),
        float(args.get("bkg_step") or 0) if _is_set(args, "bkg_fixstep") else None,
        _is_set({"bkg_flatten": 1, **args}, "bkg_flatten"),
        closed=saved_by == "ifeffit",
    )

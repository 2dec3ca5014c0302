"""Athena projects: Perl assignments or JSON, gzipped or plain. The Perl is parsed, never run."""

import gzip
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...data import InputError
from .._shared.guard import MAX_TEXT_BYTES, check_text_size
from .._shared.units import to_ev
from ._references import EdgeFit, Spectrum

_PERL_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\[\]{}]|[^\s,'"\[\]{}()=>;]+""", re.DOTALL)
_NOT_ABSORPTION = ("is_chi", "is_rsp", "is_qsp", "is_bkg", "is_diff", "not_data")


def read_athena(path: Path) -> list[Spectrum]:
    """Read a project's absorption spectra, with the energy shift and the normalisation that were set in Athena."""
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    with gzip.open(path) if zipped else path.open("rb") as stream:
        content = stream.read(MAX_TEXT_BYTES + 1)
    check_text_size(len(content))
    text = content.decode("utf-8-sig", errors="replace")
    if "Athena project file" not in text[:500]:
        raise InputError("is not an Athena project; save it again from Athena or Larch")
    groups = _json_groups(text) if text.lstrip().startswith("{") else _perl_groups(text)
    spectra = [_spectrum(group) for group in groups if _is_absorption(group["args"])]
    if not spectra:
        raise InputError("holds no absorption spectra; give a project with mu(E) groups")
    return spectra


def _json_groups(text: str) -> list[dict[str, Any]]:
    project = json.loads(text)
    return [project[key] for key in project.get("_____order", project) if not key.startswith("_____")]


def _perl_groups(text: str) -> list[dict[str, Any]]:
    if not re.search(r"(?m)^1;", text):
        raise InputError("the project is truncated; copy it again")
    groups = []
    for record in re.split(r"(?m)^\$old_group\b", text)[1:]:
        lists = {name: _perl_list(body) for name, body in re.findall(r"(?ms)^@(args|x|y) = \((.*?)\);\s*$", record)}
        groups.append({**lists, "args": dict(zip(lists["args"][::2], lists["args"][1::2], strict=True))})
    return groups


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
    return str(args.get(key) or 0) != "0"


def _is_absorption(args: dict[str, Any]) -> bool:
    return args.get("datatype", "xmu") in ("xmu", "xanes") and not any(_is_set(args, key) for key in _NOT_ABSORPTION)


def _spectrum(group: dict[str, Any]) -> Spectrum:
    args = group["args"]
    energy_ev = to_ev(np.array(group["x"], dtype=float)) + float(args.get("bkg_eshift") or 0)
    values = np.array(group["y"], dtype=float)
    if _is_set(args, "is_nor"):
        return Spectrum(str(args["label"]), energy_ev, values, "final")
    return Spectrum(str(args["label"]), energy_ev, values, "raw", _edge_fit(args, energy_ev.min(), energy_ev.max()))


def _edge_fit(args: dict[str, Any], low: float, high: float) -> EdgeFit | None:
    keys = ("bkg_e0", "bkg_pre1", "bkg_pre2", "bkg_nor1", "bkg_nor2", "bkg_nnorm")
    if not all(_is_set(args, key) for key in keys):
        return None
    edge_ev, pre1, pre2, post1, post2, terms = (float(args[key]) for key in keys)
    if not (low < edge_ev < high and pre1 < pre2 and post1 < post2):
        return None
    return EdgeFit(edge_ev, (pre1, pre2), (post1, post2), min(int(terms) - 1, 3))

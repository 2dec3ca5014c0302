"""What the columns of a raw scan are, by their labels, and which of them hold the absorption."""

import re
from collections import defaultdict
from typing import Literal, NamedTuple

import numpy as np

from ...data import Floats, InputError
from .._shared.table import Table
from ._formulas import key, listing, spell

_UNITS = r"(_(counts|a_u|arb.*|od|cm_?[2²]_g))?"
# The first pattern that matches the whole of a label's key gives its role. Within a role, earlier ones are preferred.
_ROLES = (
    ("other", r"(.*_)?(i?ref(er(ence)?)?|foil|std|err(or)?|(true)?[io]cr|gain|off(set)?|dt_corr_i0|dxp|bkg)\d*(_.*)?"),
    ("normalised", rf"flat{_UNITS}"),
    ("normalised", rf"norm(_?(trans|fluor)|ali[sz]ed)?{_UNITS}"),
    ("absorption", rf"(x?mu|μ|µ)(_?([tfex]|tr|fl|trans|fluor?|01|sample))?{_UNITS}"),
    ("absorption", rf"absor(ption|bance){_UNITS}"),
    ("absorption", r"(ln|log)_?i_?[0o]_?i_?[t1]|(i?ff?|fluor?|[tp][ef]y)(_over_|_)?i0(_\d+)?"),
    ("", r".*_over_i0"),
    ("incident", r"i_?[0o](_(counts|[npu]?a|v))?|i_?zero"),
    ("incident", r"(.*_)?i0(_.*)?|i_?(o|zero)_.*|.*_id1_mcs04_fbk"),
    ("incident", r"mon(itor)?(_counts)?"),
    ("transmitted", r"(sclr_)?i_?(t|tr|trans)(_.*)?|trans(mitted)?(_counts)?|.*_id1_mcs05_fbk"),
    ("transmitted", r"i_?1(_.*)?"),
    ("chamber", r"(ic|ioni?)_?\d(_.*)?"),
    ("corrected", r"dtc\d+(_.*)?|(?=.*(sum|corr))(.*_)?[a-z]{1,2}_?[klm][ab]\d?(_.*)?|fl(a|uo)tot"),
    ("emitted", r"i_?(f|ff|fluor?|fch|ey?|y)_?\d*(_(?!raw).*)?|(.*_)?(t[ef]y|p[ef]y|lytle|pips|vortex|sdd)\d*(_.*)?"),
    ("emitted", r"(.*_)?(fluor?(escence)?|ff|fla|roi|sca|mca)_?\d*(_.*|roi\d+)?(?<!raw)|.*_id1_mcs03_fbk"),
    ("emitted", r"(.*_)?[a-z]{1,2}_?[klm][ab]\d?(_.*)?"),  # An emission line, such as Fe_Ka.
)
# Channels of a fluorescence detector that count something else than its line.
_NOT_A_LINE = re.compile(r"clock|time|factor|output|input|total|norm|slow|fast")
_DAMPED = re.compile(r"(mu_?|\b[if])f|fluo|[tp][ef]y", re.IGNORECASE)  # Stored fluorescence or yield.
_ELEMENT = re.compile(r"(?<![a-z])(ch(an(nel)?)?|mca|det|el(em(ent)?)?)_?\d+")
ABSOLUTE = re.compile(r"\bod\b|optical.density|cm\^?[2²]\s*/\s*g", re.IGNORECASE)
_PARENTHESIS = re.compile(r"\s*[(\[].*")
_CLEAR = 20  # Times the noise.
_UNDAMPED = 2  # Transmission wins a near tie, since self-absorption damps fluorescence and leaves it no noisier.
FEW_POINTS = 30  # With fewer, noise cannot be told from structure.


class Channel(NamedTuple):
    """A candidate for the absorption."""

    formula: str
    values: Floats
    scale: Literal["raw", "final"] | None


def doubt(table: Table, reason: str) -> InputError:
    """Return the one answer to a table that could be read in several ways."""
    example = "ln(i0/it)" if table.labels else "ln(col2/col3)"
    return InputError(f"{reason}; give the absorption in --columns, such as '{example}', from {listing(table)}")


def role(label: str) -> tuple[str, int]:
    """Return what a column is, and the rank of the pattern that said so."""
    label = re.sub(r"(?i)/\s*i_?[0o]\b", " over i0", label[:100])
    for name in (key(label), key(_PARENTHESIS.sub("", label))):
        for rank, (found, pattern) in enumerate(_ROLES):
            if re.fullmatch(pattern, name):
                return ("other" if found in ("corrected", "emitted") and _NOT_A_LINE.search(name) else found), rank
    return "", len(_ROLES)


def scale_of(label: str) -> Literal["final"] | None:
    return "final" if role(label)[0] == "normalised" or ABSOLUTE.search(label) else None


def choose_channel(table: Table, energy_ev: Floats) -> Channel:
    """Return the most processed form of the absorption that has an edge; of several, the one with the clearest."""
    roles: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for index, label in enumerate(table.labels):
        if np.nan_to_num(table.values[:, index]).any():  # Programs also write the channels that are not connected.
            found, rank = role(label)
            roles[found].append((rank, index))
    best = max(
        (
            Channel(spell(table, n), table.values[:, n], scale_of(table.labels[n]))
            for n in _preferred(roles["normalised"] or roles["absorption"])
        ),
        key=lambda one: edge_clarity(energy_ev, one.values) * (1 if _DAMPED.search(one.formula) else _UNDAMPED),
        default=None,
    )
    if best and roles["incident"] and roles["normalised"]:
        best = best._replace(scale=None)  # Beside I0, "norm" may only mean divided by it.
    elif best and (best.scale == "final" or not roles["incident"]):
        return best
    clarity = edge_clarity(energy_ev, best.values) if best else 0
    try:
        counted = _from_counters(table, energy_ev, roles)
    except InputError:
        if best and (clarity or roles["normalised"]):
            return best
        raise
    # Some beamlines store the transmission of every specimen, however dilute.
    return best if best and 5 * clarity > edge_clarity(energy_ev, counted.values) else counted


def _from_counters(table: Table, energy_ev: Floats, roles: dict[str, list[tuple[int, int]]]) -> Channel:
    def clarity(channel: Channel) -> float:
        return edge_clarity(energy_ev, channel.values)

    # In the order that the beam passes them. SPEC writes the monitor last.
    chambers = sorted((index for _, index in roles["chamber"]), key=lambda n: re.findall(r"\d", table.labels[n])[0])
    incident = _preferred(roles["incident"]) or chambers[:1]
    if len(incident) != 1:
        raise doubt(table, f"has {len(incident) or 'no'} columns that could be I0, and no absorption with an edge")
    i0, i0_name = table.values[:, incident[0]], spell(table, incident[0])
    if incident[0] in chambers and edge_clarity(energy_ev, -np.abs(i0)) > _CLEAR:
        raise doubt(table, f"has no column of I0, since {i0_name} falls at the edge")
    transmitted = _preferred(roles["transmitted"]) or [index for index in chambers if index not in incident][:1]
    with np.errstate(all="ignore"):  # Points without beam become NaN, and are dropped.
        ratios = [
            Channel(f"ln({i0_name}/{spell(table, index)})", np.log(np.abs(i0 / _live(table, index))), "raw")
            for index in transmitted
        ]
        for name in ("corrected", "emitted"):
            sums = [_summed(table, family, energy_ev, i0, i0_name) for family in _families(table, roles[name])]
            if with_edge := list(filter(clarity, sums)):
                break
    # "It" is meant before "It_raw", but nothing tells "I1_EH1" from "I1_EH2".
    ratios = sorted(filter(clarity, ratios), key=lambda one: len(one.formula))
    if len(ratios) > 1 and len(ratios[0].formula) == len(ratios[1].formula):
        raise doubt(table, f"has an edge in both {ratios[0].formula} and {ratios[1].formula}")
    scored = [(_UNDAMPED * clarity(one), one) for one in ratios[:1]] + [(clarity(one), one) for one in with_edge]
    score, best = max(scored, key=lambda pair: pair[0], default=(0, None))
    if best is None:
        span = f"{energy_ev.min():.0f} and {energy_ev.max():.0f} eV"
        raise doubt(table, f"is a raw scan in which no known detector shows an absorption edge between {span}")
    unknown = [index for _, index in roles[""] if not _NOT_A_LINE.search(key(table.labels[index]))]
    for index in unknown if energy_ev.size >= FEW_POINTS else ():
        # Alone, a counter shows the steps of the beam; over I0, a constant does.
        if all(edge_clarity(energy_ev, one) > 2 * score for one in (table.values[:, index], _over(table, index, i0))):
            raise doubt(table, f"has a far clearer edge in {table.labels[index]!r} than in {best.formula}")
    return best


def edge_clarity(energy_ev: Floats, values: Floats) -> float:
    """Return the height of a spectrum's edge over its noise, or 0 if nothing rises like an edge.

    An edge is a rise over a few tens of eV that stands out from the noise and from the rises elsewhere.
    """
    valid = np.isfinite(values)
    if valid.sum() < max(3, valid.size / 2) or not (span_ev := np.ptp(energy_ev[valid])):
        return 0.0
    order = np.argsort(energy_ev[valid], kind="stable")
    energy_ev, values = energy_ev[valid][order], values[valid][order]
    bends = np.sort(np.abs(np.diff(values, 2)))
    noise = max(bends[: int(0.9 * bends.size) + 1].mean() / 1.6, 1e-9 * np.abs(values).max(), 1e-300)
    if values.size < FEW_POINTS:
        return float((values - np.minimum.accumulate(values)).max() / noise)
    smooth = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(values, 2, "edge"), 5), axis=1)  # No glitches.
    width_ev = min(max(energy_ev[0] / 250, 5), span_ev / 8)
    even = np.interp(np.arange(energy_ev[0], energy_ev[-1], width_ev / 8), energy_ev, smooth)
    rises = even[8:] - even[:-8]
    rises -= np.median(rises)
    stands_out = rises.max() > max(3 * (noise + np.median(np.abs(rises))), -0.8 * rises.min())
    return float(rises.max() / noise) if stands_out else 0.0


def _preferred(ranked: list[tuple[int, int]]) -> list[int]:
    return [index for rank, index in ranked if rank == min(ranked)[0]]


def _live(table: Table, index: int) -> Floats:
    """Return a detector's readings. Some amplifiers read negative, but a reading of the other sign is no beam."""
    values = table.values[:, index]
    return np.where(values * np.nanmedian(values) > 0, values, np.nan)


def _over(table: Table, index: int, i0: Floats) -> Floats:
    """Return a column over I0, with the sign that it has if neither amplifier reads negative."""
    ratio = table.values[:, index] / np.where(i0 == 0, np.nan, i0)
    return np.asarray(ratio if (ratio > 0).sum() >= (ratio < 0).sum() else -ratio)


def _families(table: Table, ranked: list[tuple[int, int]]) -> list[list[int]]:
    """Group the elements of a detector, whose labels differ in the element's number alone, or else in their last."""
    families = defaultdict(list)
    for _, index in ranked:
        name = re.sub(r"_c\d+$", "", key(table.labels[index]))  # The column's own number.
        families[re.sub(_ELEMENT if _ELEMENT.search(name) else r"\d+(?=\D*$)", "#", name)].append(index)
    return list(families.values())


def _summed(table: Table, family: list[int], energy_ev: Floats, i0: Floats, i0_name: str) -> Channel:
    """Return the sum over I0 of the elements that show an edge, which leaves out dead ones and other lines."""
    ratios = {index: _over(table, index, i0) for index in family}
    kept = [index for index in family if edge_clarity(energy_ev, ratios[index])] or family
    names = [spell(table, index) for index in kept]
    total = "+".join(names if len(names) <= 8 else [names[0], f"...{len(names) - 2} more...", names[-1]])
    formula = f"({total})/{i0_name}" if len(names) > 1 else f"{total}/{i0_name}"
    return Channel(formula, np.sum([ratios[index] for index in kept], axis=0), "raw")

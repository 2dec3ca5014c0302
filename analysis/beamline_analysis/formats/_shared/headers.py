"""Where the header of a text table ends, and what it calls the columns."""

import csv
import re
from collections.abc import Iterator

# Headers with rows of numbers in them, which would pass for data. Each pattern matches up to the header's end.
_WHOLE_HEADERS = (
    r"\W*(XDAC|MRCAT)\b.*?^-{5,}[^\n]*\n",  # NSLS and APS sector 10.
    r".*?^Data:[ \t]*\n([ \t]*[^\W\d][^\n]*\n)*",  # SSRL.
    r".*?^[ \t]*Mode[ \t][^\n]*\n[ \t]*Offset[ \t][^\n]*\n",  # Format 9809, of the Japanese light sources.
    r"; Epics Scan.*?^;-{5,}\n;[^\n]*\n",  # APS sector 13, where a semicolon starts a comment.
    r".*?^%d[ \t]*\n([ \t]*Col [^\n]*\n)+",  # DESY's .fio.
)
# Ways to number the labels. Each pattern finds a number and its label.
_NUMBERED = (
    r"^[^\w\n]*col(?:umn)?[. ]?(\d+)(?:[ \t]*[:=]|[ \t])(.*?)(?: DOUBLE| FLOAT| INTEGER)?$",  # XDI and .fio.
    r"(\d{1,2}|(?<!\S)\d{3})\) +(.+?)(?=\s*\d{1,2}\) |$)",  # 1) Mono Energy, in several columns of fixed width.
    r"(?<!\S)(\d+)_(.+?)(?=\s+\d+_|$)",  # 1_Energy (keV) 2_sec
)
_MODES = {"1": "i0", "2": "it", "3": "if", "4": "tey"}  # Of the detectors in format 9809.
_MARKER = re.compile(r"\A\s*(#[LC] |[#%*!`]+( +#+)?|; )")
_AXIS = re.compile(r"energ|angle|theta|\b(e|k?ev)\b", re.IGNORECASE)
_UNIT = re.compile(r"[(\[]?k?ev[)\]]?", re.IGNORECASE)
_PADDING = ' \t,;"'  # A spreadsheet pads each line to the table's width.
_LONGEST_HEADER = 100_000  # Characters.


def header_lines(text: str) -> int:
    """Return how many lines are known to be header, whatever they hold."""
    text = "\n".join(line.rstrip(_PADDING) for line in text[:_LONGEST_HEADER].replace('"', "").split("\n"))
    matches = (re.match(pattern, text, re.MULTILINE | re.DOTALL) for pattern in _WHOLE_HEADERS)
    return next((match[0].count("\n") for match in matches if match), 0)


def column_labels(header: list[str], delimiter: str, used: list[bool]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return a label for each column, or none; and, failing that, the labels of a header that names too many.

    The rule is the same for every style: the first list of labels that is as long as the rows is the right one.
    """
    surplus: tuple[str, ...] = ()
    cells = (split_cells(line, delimiter) for line in header[-4:])
    header = header[:-4] + [line if any(row[1:]) else row[0] for line, row in zip(header[-4:], cells, strict=True)]
    filled = len(used) - used[::-1].index(True)  # Rows may end in a delimiter.
    for labels in (*_legends(header), *_label_rows(header, delimiter), _label_column(header, filled)):
        # Athena labels a standard deviation that it does not always write.
        if len(labels) >= filled and set(labels[len(used) :]) <= {"", "stddev"}:
            return (*labels, *[""] * len(used))[: len(used)], ()
        if len(labels) == sum(used):  # Only the rows are indented.
            remaining = iter(labels)
            return tuple(next(remaining) if keep else "" for keep in used), ()
        if len(labels) > len(used) and not surplus:
            surplus = tuple(labels)
    return (), surplus


def split_cells(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = " ".join(line.split())
    cells = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if '"' in line else line.split(delimiter)
    )
    return [cell.strip() for cell in cells]


def _legends(header: list[str]) -> Iterator[list[str]]:
    """Yield the lists of labels that do not stand over their columns."""
    lines = [line.strip(_PADDING) for line in header]
    text = "\n".join(lines)[-_LONGEST_HEADER:]
    for pattern in _NUMBERED:
        found = {int(n): label.strip(" \t*") for n, label in re.findall(pattern, text, re.MULTILINE | re.IGNORECASE)}
        # Numbered remarks do not name the energy.
        are_labels = pattern == _NUMBERED[0] or _AXIS.search(" ".join(found.values()))
        if found and sorted(found) == list(range(1, len(found) + 1)) and are_labels:
            yield [found[n] for n in sorted(found)]
    yield re.findall(r"(?m)^[^\w\n]*[PD]\d+ = \{(.*?)\}", text)
    if modes := re.search(r"(?m)^[^\w\n]*Mode\s+0\s+0\s+([\d\s]+)\n\W*Offset", text):
        yield ["requested angle", "angle", "time", *(_MODES.get(mode, f"mode {mode}") for mode in modes[1].split())]
    if named := re.search(r"(?m)^#\(1\)(.*)", text):  # The CLS lists the PVs, and then their aliases.
        yield split_cells(named[1], " ")


def _label_column(header: list[str], width: int) -> list[str]:
    """Return the labels that stand one to a line under a heading, at the end of the header."""
    lines = [_MARKER.sub("", line).strip(_PADDING) for line in header[-width - 1 :]]
    listed = len(lines) > width > 2 and lines[0].endswith(":") and all(re.search(r"\w", line) for line in lines)
    return lines[1:] if listed and _AXIS.search(" ".join(lines)) else []


def _label_rows(header: list[str], delimiter: str) -> Iterator[list[str]]:
    """Yield the last line of the header that has words, split in each way that programs separate labels."""
    lines = [_MARKER.sub("", line) for line in header[-4:] if re.search(r"[^\W\d_]", line)][-2:]
    for above, labels in zip(_splits(lines[0], delimiter), _splits(lines[-1], delimiter), strict=True) if lines else ():
        if len(lines) == 2 and len(above) == len(labels) and any(map(_UNIT.fullmatch, labels)):  # A row of units.
            yield [
                f"{name} {unit}" if _UNIT.fullmatch(unit) else name for name, unit in zip(above, labels, strict=True)
            ]
        else:
            yield labels


def _splits(line: str, delimiter: str) -> list[list[str]]:
    words = [word.strip('"') for word in re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line)]  # "Energy (eV)"
    spaced = [words, re.split(r" \*\s+|\s{2,}|\t", line.strip())]  # LabVIEW stars the motors.
    if delimiter != " ":
        return [split_cells(line, delimiter), *spaced]
    return [[word.rstrip(",") for word in words], spaced[1], split_cells(line, ",")]

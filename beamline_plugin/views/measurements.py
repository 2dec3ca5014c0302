"""Pictures of measured regions: their spectra and fits, and their course through a time series."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke

from beamline_analysis.data import Floats, Ints, Snapshot
from beamline_analysis.measure.particles import material
from beamline_analysis.measure.regions import Regions
from beamline_analysis.measure.series import TimeSeries
from beamline_analysis.measure.table import Measurement

from . import captions
from ._colours import GREYS, OTHER, PALETTE
from ._images import Field, bounds, shrink, thin, tint
from ._sheet import HEADER, INK, MARGIN, MUTED, RULE, Box, Sheet, fit_names
from .courses import Course, courses, largest, time_axis

_WIDTH = 12.0
_INNER = _WIDTH - 2 * MARGIN
_MAP_PIXELS = 700
_NUMBERED = 60
_FAINT = 300  # curves, beyond which more show nothing new
_COLOURS = tuple(colour for colour in PALETTE if colour != "#F0E442")  # A thin yellow line is lost on white.


def write_regions(path: str | Path, snapshot: Snapshot, regions: Regions, measured: Measurement) -> None:
    """Write a PNG file of where the regions lie, with the spectrum, fit and residual of the largest."""
    shown = largest(measured.area_px, len(_COLOURS))
    rows = math.ceil(len(shown) / 2)
    sheet = Sheet.blank(_WIDTH, HEADER + max(2.5 * rows, 4.3) + 0.2)
    detail = f"the {len(shown)} largest are drawn  ·  " * (len(shown) < len(regions))
    sheet.title(f"Regions: {len(regions):,}", f"{detail}dots: measured  ·  line: fit  ·  grey, below: residual")
    _draw_regions(sheet, Box(MARGIN, HEADER, 3.9, 4.1), regions, shown, snapshot.pixel_um, material(snapshot))
    composition, width = measured.composition, (_INNER - 4.2) / min(len(shown) or 1, 2)
    names = fit_names([captions.plain(name) for name in composition], width - 1.0, 8.5)
    for place, (region, colour) in enumerate(zip(shown, _COLOURS, strict=False)):
        box = Box(MARGIN + 4.35 + place % 2 * width, HEADER + place // 2 * 2.5, width - 0.15, 2.4 if rows > 1 else 4.1)
        shares = sorted(
            ((s.share[region], s.error[region], name) for name, s in zip(names, composition.values(), strict=True)),
            reverse=True,
        )
        mixture = [f"{v:.0%} ± {e:.0%} {name}" for v, e, name in shares[:2] if v >= 0.005]
        sheet.text(box.left, box.top + 0.2, captions.plain(measured.names[region]), 11, room=box.width, weight="bold")
        for line, text in enumerate(mixture):  # Cut as one line, it could give one phase's share the other's name.
            sheet.text(box.left, box.top + 0.38 + 0.15 * line, text, 8.5, MUTED)
        below = box._replace(top=box.top + 0.3, height=box.height - 0.3)
        axes = sheet.plot(below, "", "energy (eV)", captions.signal_label(snapshot))
        axes.locator_params(axis="x", nbins=4)
        energy_ev, spectrum, residual = measured.energy_ev, measured.spectra[:, region], measured.residuals[:, region]
        axes.plot(energy_ev, spectrum, "o", color=colour, markersize=4 if len(energy_ev) < 40 else 2.5, mew=0)
        axes.plot(energy_ev, measured.fits[:, region], color=INK, linewidth=0.8)
        if np.isfinite(residual).any():
            floor = np.nanmin(spectrum) - 0.08 * (np.nanmax(spectrum) - np.nanmin(spectrum)) - np.nanmax(residual)
            axes.axhline(float(floor), color=RULE, linewidth=0.8)
            axes.plot(energy_ev, floor + residual, color=MUTED, linewidth=0.8)
    sheet.save(path)


def write_courses(path: str | Path, series: TimeSeries) -> None:
    """Write a PNG file of composition and edge position against time, for the field and each region."""
    panels, first = courses(series), series.stacks[0]
    shown = largest(first.area_px[1:], len(_COLOURS))
    sheet = Sheet.blank(_WIDTH, HEADER + max(2.6 * len(panels), 4.3) + 0.2)
    detail = (
        f"black: the field  ·  {len(series.regions):,} regions, the largest in colour  ·  bars: one standard deviation"
    )
    sheet.title(f"Time series: {len(series.stacks)} stacks", detail)
    _draw_regions(sheet, Box(MARGIN, HEADER, 3.4, 4.1), series.regions, shown, first.pixel_um)
    for place, course in enumerate(panels):
        box = Box(MARGIN + 3.8, HEADER + 2.6 * place, _INNER - 3.8, 2.5)
        sheet.text(box.left, box.top + 0.2, course.title, 11, room=box.width, weight="bold")
        times, label = time_axis(series)
        _draw_course(sheet.plot(box, "", label, course.unit), times, course, shown + 1)
    sheet.save(path)


def _draw_course(axes: Axes, times: Floats, course: Course, shown: Ints) -> None:
    others = np.setdiff1d(np.arange(1, course.values.shape[1]), shown)
    lines = [np.column_stack([times, course.values[:, n]]) for n in others[:: len(others) // _FAINT + 1]]
    axes.add_collection(LineCollection(lines, colors=OTHER, linewidths=0.5, alpha=0.3))
    for region, colour in (*zip(shown, _COLOURS, strict=False), (0, INK)):
        values, errors = course.values[:, region], course.errors[:, region]
        axes.errorbar(times, values, errors, fmt="o-", color=colour, ms=3, lw=1 if region else 2, elinewidth=0.6)
    axes.autoscale_view()
    if course.limits:
        axes.set_ylim(course.limits)


def _draw_regions(
    sheet: Sheet,
    box: Box,
    regions: Regions,
    shown: Ints,
    pixel_um: tuple[float, float] | None,
    ground: Floats | None = None,
) -> None:
    """Tint the regions over a grey picture, those `shown` in their own colours, and number them."""
    field, labels = Field(regions.shape, pixel_um), thin(regions.image(), _MAP_PIXELS)
    picture = np.full((*labels.shape, 3), 0.0)
    if ground is not None:
        small = shrink(ground, _MAP_PIXELS)
        picture = tint(small, GREYS, *bounds(small))[..., :3] / 255
    colours = to_rgba_array(["#AAB1BF"] * len(regions))[:, :3]
    colours[shown] = to_rgba_array(_COLOURS)[: len(shown), :3]
    cover, inside = 1.0 if ground is None else 0.6, labels > 0
    picture[inside] += cover * (colours[np.searchsorted(regions.label, labels[inside])] - picture[inside])
    frame = sheet.heading(box, "Regions", field.caption).fit(field.aspect)
    sheet.image(frame, picture)
    rows, columns = np.divmod(regions.pixels, regions.shape[1])
    distance = np.hypot(rows - regions.mean(rows)[regions.owner], columns - regions.mean(columns)[regions.owner])
    for region in range(len(regions)) if len(regions) <= _NUMBERED else shown:
        # The centre of a scattered region may lie outside it.
        start, stop = np.searchsorted(regions.owner, [region, region + 1])
        at = start + distance[start:stop].argmin()
        x, y = (columns[at] + 0.5) / regions.shape[1], 1 - (rows[at] + 0.5) / regions.shape[0]
        style = {"ha": "center", "va": "center", "path_effects": [withStroke(linewidth=2, foreground=INK)]}
        text = str(regions.label[region])
        sheet.text(frame.left + x * frame.width, frame.top + y * frame.height, text, 9, "white", math.inf, **style)
    share, length = field.scale_bar(regions.shape[1])
    sheet.rectangle(Box(frame.left, frame.top + frame.height + 0.1, share * frame.width, 0.05), color=INK)
    sheet.text(frame.left + share * frame.width + 0.08, frame.top + frame.height + 0.17, length)

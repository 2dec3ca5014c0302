"""Pictures that explain a choice: of energies, of the number of components, and of clusters."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from beamline_analysis.components import Clusters
from beamline_analysis.data import Array, CountEvidence, Floats, Library
from beamline_analysis.selection import CountAdvice, Ensemble, Selection

from . import captions
from ._charts import Chart, Curve, near
from ._colours import OTHER, PALETTE
from ._drawing import draw_chart, draw_scene, draw_tile
from ._images import Field, blend, bounds, shrink, thin, tint
from ._legend import Key
from ._scene import MAP_PIXELS, TILE_PIXELS, Scene, Tile
from ._sheet import HEADER, INK, LITERAL, MARGIN, MUTED, Box, Sheet, band_height, warning_lines

_WIDTH = 12.0
_INNER = _WIDTH - 2 * MARGIN
_ACCENT = PALETTE[6]
_DIVERGING = (PALETTE[6], "#FFFFFF", PALETTE[5])


def write_selection(
    path: str | Path,
    library: Library,
    selection: Selection,
    advice: CountAdvice | None = None,
    ensemble: Ensemble | None = None,
) -> None:
    """Write a PNG file of the library with the chosen energies and, if given, the advice and the ranks' stability."""
    warnings = warning_lines(selection.warnings, _WIDTH)
    top = HEADER + band_height(warnings)
    sheet = Sheet.blank(_WIDTH, top + 4.3 + 2.6 * bool(ensemble) + 3.3 * bool(advice))
    count = len(selection.energy_ev)
    detail = f"{captions.selection_name(selection.method)}  ·  {len(library.names)} references"
    sheet.title(f"{count} of {len(selection.candidates_ev)} energies", detail)
    sheet.warnings(HEADER, warnings)
    spectra = _draw_library(sheet, Box(MARGIN, top, _INNER, 4.1), library, selection)
    top += 4.2
    if ensemble:
        _draw_ranks(sheet, Box(MARGIN, top, _INNER, 2.5), ensemble, selection).set_xlim(spectra.get_xlim())
        top += 2.6
    if advice:
        left, right = _halves(top, 3.2)
        _draw_error(sheet, right if advice.degrees_of_freedom else left, advice, count)
        if advice.degrees_of_freedom:  # a lone reference has none
            _draw_freedom(sheet, left, advice)
    sheet.save(path)


def write_component_count(path: str | Path, evidence: CountEvidence) -> None:
    """Write a PNG file of why this number of NNMA components was chosen: the knee, and cost against count."""
    sheet = Sheet.blank(_WIDTH, HEADER + 4.1)
    sheet.title(f"NNMA components: {evidence.chosen}", "the most, up to the knee, that fit more than noise")
    left, right = _halves(HEADER, 3.9)
    eigenvalues = evidence.eigenvalues[: max(20, 2 * evidence.knee)]
    axes = sheet.plot(left, "Eigenvalues", "principal component", "share of the largest")
    _series(axes, np.arange(1, len(eigenvalues) + 1), _relative(eigenvalues), evidence.knee, "knee")
    _decades(axes)
    axes = sheet.plot(right, "Cost against count", "NNMA components", "share of the highest cost")
    _series(axes, evidence.counts, _relative(evidence.costs), evidence.chosen, "chosen")
    _decades(axes)
    sheet.save(path)


def write_clusters(
    path: str | Path, clusters: Clusters, energy_ev: Floats, pixel_um: tuple[float, float] | None = None
) -> None:
    """Write a PNG file of an image's clusters: segmentation, spectra, and thickness maps with their negative regions.

    `energy_ev` is (energy,), in the order of the clusters' spectra.
    """
    field, count = Field(clusters.labels.shape, pixel_um), len(clusters.spectra)
    columns = min(max(count, 4), 6)
    width = (_INNER + 0.2) / columns - 0.2
    height = min(width / field.aspect, 1.5 * width) + 0.7
    sheet = Sheet.blank(_WIDTH, HEADER + 5.35 + height * math.ceil(count / columns))
    sheet.title(f"Clusters: {count}", "k-means on the significant principal components")
    colours = [*PALETTE, *[OTHER] * count][:count]
    draw_scene(sheet, Box(MARGIN, HEADER, 6.6, 4.7), _segmentation(clusters, colours, field))
    order = np.argsort(energy_ev)
    curves = [
        Curve(energy_ev[order], row[order], colour) for row, colour in zip(clusters.spectra, colours, strict=True)
    ]
    draw_chart(sheet, Box(MARGIN + 7, HEADER, _INNER - 7, 4.7), Chart("Cluster spectra", "absorbance", curves[::-1]))
    hint = "red: negative, which no specimen can be"
    box = sheet.heading(Box(MARGIN, HEADER + 4.8, _INNER, height), "Thickness of each spectrum", hint)
    for index, (image, negative) in enumerate(zip(clusters.maps, clusters.negative, strict=True)):
        small = shrink(image, TILE_PIXELS)
        reach = max(map(abs, bounds(small)))
        title = f"{index + 1}: {negative.sum() / (clusters.labels >= 0).sum():.0%} negative"
        row, column = divmod(index, columns)
        place = Box(box.left + column * (width + 0.2), box.top + row * height, width, height - 0.15)
        draw_tile(
            sheet, place, Tile(title, tint(small, _DIVERGING, -reach, reach), _DIVERGING, -reach, reach), field.aspect
        )
    sheet.save(path)


def _segmentation(clusters: Clusters, colours: list[str], field: Field) -> Scene:
    labels = thin(clusters.labels, MAP_PIXELS)
    sizes = np.bincount(clusters.labels[clusters.labels >= 0], minlength=len(colours))
    shares = (sizes / sizes.sum()).tolist()
    legend = [Key(f"cluster {index + 1}", colours[index], share) for index, share in enumerate(shares[: len(PALETTE)])]
    if rest := shares[len(PALETTE) :]:
        legend.append(Key(f"{len(rest)} more", OTHER, sum(rest)))
    if (labels < 0).any():
        legend.append(Key("masked", None))
    picture = blend([labels == index for index in range(len(colours))], colours, np.where(labels < 0, np.nan, 1.0))
    return Scene(field, "Segmentation", picture, tuple(legend), whole="area")


def _halves(top: float, height: float) -> tuple[Box, Box]:
    width = _INNER / 2 - 0.25
    return Box(MARGIN, top, width, height), Box(MARGIN + width + 0.5, top, width, height)


def _draw_library(sheet: Sheet, box: Box, library: Library, selection: Selection) -> Axes:
    part = near(library.energy_ev, selection.candidates_ev.tolist())
    named = len(library.names) <= len(PALETTE)
    colours = PALETTE if named else [MUTED] * len(library.names)
    curves = [
        Curve(library.energy_ev[part], spectrum[part], colour, "line" if named else "faint")
        for spectrum, colour in zip(library.spectra, colours, strict=False)
    ]
    kept = [*selection.anchors_ev, *selection.forced_ev]
    hint = "● chosen" + "\N{EM SPACE}▲ anchor or forced" * bool(kept)
    chosen = [energy for energy in selection.energy_ev if energy not in kept]
    axes = draw_chart(
        sheet, box, Chart("References", "absorption", curves, {"measured": chosen, "current": kept}, hint)
    )
    if named:
        legend = axes.legend(
            axes.lines[: len(curves)], ["name"] * len(curves), facecolor="white", framealpha=1, labelcolor=INK
        )
        for text, name in zip(legend.get_texts(), library.names, strict=True):
            text.set(text=captions.shorten(captions.plain(name), 40), **LITERAL)
    return axes


def _draw_ranks(sheet: Sheet, box: Box, ensemble: Ensemble, selection: Selection) -> Axes:
    hint = f"mean and spread over {len(ensemble.ranks)} repeats; red: chosen"
    axes = sheet.plot(box, "Rank of each energy", "energy (eV)", "rank (1 is best)", hint)
    chosen = np.isin(ensemble.candidates_ev, selection.energy_ev)
    for group, colour in ((~chosen, MUTED), (chosen, _ACCENT)):
        energy_ev, rank, spread = ensemble.candidates_ev[group], ensemble.mean_rank[group], ensemble.rank_spread[group]
        axes.errorbar(energy_ev, rank, spread, fmt="o", color=colour, markersize=3.5, linewidth=0.8)
    axes.set_ylim(1.05 * ensemble.ranks.max(), -0.03 * ensemble.ranks.max())
    return axes


def _draw_freedom(sheet: Sheet, box: Box, advice: CountAdvice) -> None:
    explained = advice.explained_variance[: max(12, 2 * advice.degrees_of_freedom)]
    axes = sheet.plot(box, "Degrees of freedom", "principal components", "variance explained")
    _series(axes, np.arange(1, len(explained) + 1), explained, advice.degrees_of_freedom, "enough")
    axes.set_ylim(min(explained[0], 0.9) - 0.02, 1.01)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _draw_error(sheet: Sheet, box: Box, advice: CountAdvice, count: int) -> None:
    hint = f"predicted, at {captions.number(advice.noise.counts)} counts"
    axes = sheet.plot(box, "Error against count", "energies", "rms error of a weight", hint)
    _series(axes, advice.n_energies, advice.error, count, "chosen")
    axes.axhline(advice.full_error, color=MUTED, linewidth=0.8, linestyle="--")
    across = axes.get_yaxis_transform()
    axes.annotate(f"all {advice.n_candidates}", (0, advice.full_error), (6, -12), across, "offset points", color=MUTED)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")


def _series(axes: Axes, counts: Array, values: Floats, marked: int, label: str) -> None:
    axes.plot(counts, values, "o-", color=INK, linewidth=1, markersize=3.5)
    axes.plot(counts[counts == marked], values[counts == marked], "o", color=_ACCENT, markersize=8)
    axes.axvline(marked, color=_ACCENT, linewidth=0.8, zorder=0)
    side = -1 if marked > counts[0] + 0.75 * (counts[-1] - counts[0]) else 1
    place = (marked, 0.6), (6 * side, 0), axes.get_xaxis_transform(), "offset points"
    axes.annotate(f"{label}: {marked}", *place, color=_ACCENT, weight="bold", ha="left" if side > 0 else "right")
    axes.xaxis.set_major_locator(MaxNLocator(14, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))


def _relative(values: Floats) -> Floats:
    """Scale to the largest, with a floor at rounding error, so that an exact fit has a place on a logarithmic axis."""
    return np.asarray(np.maximum(values / (values.max() or 1.0), 1e-12))


def _decades(axes: Axes) -> None:
    """Make the axis of shares logarithmic, with plain labels: TeX's parser is not safe on threads."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0e}" if value < 0.005 else f"{value:g}"))
    axes.minorticks_off()
    axes.set_ylim(10 ** math.floor(math.log10(0.8 * axes.dataLim.ymin)), 1.5)

"""The files that `measure` and `series` leave."""

from pathlib import Path

from beamline_analysis import formats
from beamline_analysis.data import Snapshot
from beamline_analysis.measure.regions import Regions
from beamline_analysis.measure.series import TimeSeries
from beamline_analysis.measure.table import Measurement

from .outputs import OF_SERIES, writing

_OF_REGIONS = ("regions.csv", "spectra.csv", "fits.csv", "residuals.csv", "regions.tiff", "regions.png")


def write_measurement(folder: str | Path, snapshot: Snapshot, regions: Regions, measured: Measurement) -> list[Path]:
    """Write the table, spectra, fits, residuals, labels and picture of some regions, and return their paths.

    Earlier files of those names move to `earlier/`.
    """
    from .views.measurements import write_regions

    with writing(Path(folder), _OF_REGIONS) as scratch:
        table, *curves, labels, picture = (scratch / name for name in _OF_REGIONS)
        formats.write_table(table, measured.columns())
        for path, values in zip(curves, (measured.spectra, measured.fits, measured.residuals), strict=True):
            formats.write_csv(path, measured.energy_ev, dict(zip(measured.names, values.T, strict=True)))
        formats.write_tiff(labels, [regions.image()], regions.shape, snapshot.pixel_um)
        write_regions(picture, snapshot, regions, measured)
    return [Path(folder, name) for name in _OF_REGIONS]


def write_series(folder: str | Path, series: TimeSeries, has_grown: bool = False) -> list[Path]:
    """Write the table, picture and labels of a time series, and return their paths.

    Earlier files of those names move to `earlier/`, unless they are of this series, which `has_grown` since.
    """
    from .views.measurements import write_courses

    with writing(Path(folder), OF_SERIES, keep_earlier=not has_grown) as scratch:
        table, picture, labels = (scratch / name for name in OF_SERIES)
        formats.write_table(table, series.columns())
        write_courses(picture, series)
        formats.write_tiff(labels, [series.regions.image()], series.regions.shape, series.stacks[0].pixel_um)
    return [Path(folder, name) for name in OF_SERIES]

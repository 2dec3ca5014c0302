"""What each region of a result is made of."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..data import Array, Floats, InputError, Ints, Snapshot
from ..solver.compiled import serial_blas
from ._fit import PhaseModel, fit_phases, fit_spectra
from ._spectra import mean_spectra
from .edges import Edges, measure_edges
from .regions import Regions, field_shape, whole_field

MAX_REGIONS = 200_000


class Shares(NamedTuple):
    """A phase's share of the material in each region.

    Attributes
    ----------
    share : array
        NaN where there is too little material.
    error : array
        One standard deviation: the noise, and the error of the whole field's composition.
    noise : array
        The part of it that differs from region to region, by which to compare two of them.
    """

    share: Floats
    error: Floats
    noise: Floats


class Phases(NamedTuple):
    """The composition by single phases, from which that of any grouping follows.

    Attributes
    ----------
    names, labels, group, present
        As the `phases`, `labels`, `group` and `present` of `PhaseMaps`.
    shares : Shares
        Of (phase, region) arrays. The share is the phase's own, and the errors are those of its group.
    """

    names: tuple[str, ...]
    labels: tuple[str, ...]
    group: Ints
    present: Array
    shares: Shares


@dataclass(frozen=True, eq=False)
class Measurement:
    """The regions of one result. What cannot be known is NaN.

    Attributes
    ----------
    label : (region,) int array
    names : tuple of str
    area_px : (region,) int array
        The pixels that were measured, without those that are masked.
    centre_px : (2, region) array
        Their mean row and column.
    pixel_um : (float, float), optional
    energy_ev : (frame,) array
    spectra, spectra_error, fits : (frame, region) array
        The corrected mean absorbance, its standard deviation, and its fit to the phases or else the NNMA spectra.
    misfit, chi_square : (region,) array
        The root-mean-square residual in units of the data, and the reduced chi-square.
    thickness, thickness_error : (region,) array
        The mean sum of the phases' weights.
    edges : Edges
    phases : Phases, optional
    nm_per_weight : (region,) array, optional
        What turns `thickness` into nm, given materials. NaN where a region holds a phase that has none.
    """

    label: Ints
    names: tuple[str, ...]
    area_px: Ints
    centre_px: Floats
    pixel_um: tuple[float, float] | None
    energy_ev: Floats
    spectra: Floats
    spectra_error: Floats
    fits: Floats
    misfit: Floats
    chi_square: Floats
    thickness: Floats
    thickness_error: Floats
    edges: Edges
    phases: Phases | None
    nm_per_weight: Floats | None = None

    @property
    def residuals(self) -> Floats:
        """The spectra less their fits."""
        return self.spectra - self.fits

    @property
    def composition(self) -> dict[str, Shares]:
        """The (region,) shares of each phase, or group of phases, that the field holds. Empty without a library."""
        if self.phases is None:
            return {}
        _, labels, group, present, (share, error, noise) = self.phases
        leaders = np.unique(group[present])
        return {labels[n]: Shares(share[group == n].sum(axis=0), error[n], noise[n]) for n in leaders}

    def columns(self, composition: Mapping[str, Shares] | None = None) -> dict[str, Array]:
        """Return the table, as ``pandas.DataFrame`` takes it, with its own `composition` or the one that is given."""
        columns = {"label": self.label, "name": np.array(self.names), "area_px": self.area_px}
        if self.pixel_um:
            columns["area_um2"] = self.area_px * np.prod(self.pixel_um)
        columns |= {"row": self.centre_px[0], "column": self.centre_px[1]}
        columns |= {"thickness": self.thickness, "thickness_error": self.thickness_error}
        if (scale := self.nm_per_weight) is not None:
            columns |= {"thickness_nm": self.thickness * scale, "thickness_error_nm": self.thickness_error * scale}
        for name, shares in (self.composition if composition is None else composition).items():
            columns |= {f"{name} {part}": values for part, values in shares._asdict().items()}
        edges = {name.replace("jump", "edge_jump"): values for name, values in self.edges._asdict().items()}
        return columns | edges | {"misfit": self.misfit, "chi_square": self.chi_square}


@serial_blas
def measure(snapshot: Snapshot, regions: Regions | None = None) -> Measurement:
    """Measure the regions of a result, or its whole field."""
    regions = whole_field(snapshot) if regions is None else regions
    if regions.shape != (shape := field_shape(snapshot)):
        raise InputError(f"the regions lie in {regions.shape} rows and columns, but the result has {shape}")
    if not 0 < len(regions) <= MAX_REGIONS:
        raise InputError(f"there are {len(regions):,} regions to measure; give from 1 to {MAX_REGIONS:,}")
    used, spectra, variance = mean_spectra(snapshot, regions)
    lcf, unknown = snapshot.lcf, np.full(len(regions), np.nan)
    fitted = fit_spectra(snapshot.nnma.spectra, 0, spectra, variance) if snapshot.nnma and not lcf else None
    library = snapshot.library and snapshot.library.shifted(lcf.offset_ev if lcf else 0.0)
    made = Measurement(
        label=regions.label,
        names=regions.names,
        area_px=used.area_px,
        centre_px=np.array([used.mean(part(used.pixels, shape[1])) for part in (np.floor_divide, np.remainder)]),
        pixel_um=snapshot.pixel_um,
        energy_ev=snapshot.energy_ev,
        spectra=spectra,
        spectra_error=np.sqrt(variance),
        fits=fitted.curves if fitted else spectra * np.nan,
        misfit=fitted.misfit if fitted else unknown,
        chi_square=fitted.chi_square if fitted else unknown,
        thickness=unknown,
        thickness_error=unknown,
        edges=measure_edges(snapshot.energy_ev, spectra, variance, library),
        phases=None,
    )
    return _with_phases(made, PhaseModel.of(lcf)) if lcf else made


@serial_blas
def _with_phases(made: Measurement, model: PhaseModel) -> Measurement:
    fitted, found = fit_phases(model, made.spectra, made.spectra_error**2)
    shares = Shares(found.shares, found.error, found.noise)
    scale = model.nm_per_weight
    return replace(
        made,
        nm_per_weight=None if scale is None else np.where(found.shares == 0, 0, found.shares * scale[:, None]).sum(0),
        fits=fitted.curves,
        misfit=fitted.misfit,
        chi_square=fitted.chi_square,
        thickness=found.thickness,
        thickness_error=found.thickness_error,
        phases=Phases(model.phases, model.labels, model.group, model.present, shares),
    )

"""`measure`: a table and the spectra of a result's regions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from beamline_analysis import data, formats
from beamline_analysis.data import InputError

from ._present import check_out, say

if TYPE_CHECKING:
    from beamline_analysis.measure.regions import Regions
    from beamline_analysis.measure.table import Measurement

_ROWS_SHOWN = 12


@dataclass(frozen=True, kw_only=True)
class Dividing:
    """Which regions to measure."""

    box: Annotated[
        list[str] | None, Option(metavar="ROWS,COLUMNS", help="A box of pixels, such as 10:30,40:55. Repeatable.")
    ] = None
    mask: Annotated[Path | None, Option(metavar="LABELS.tiff", help="A number for each region, and 0 for none.")] = None
    clusters: Annotated[int | None, Option(metavar="N", min=1, help="This many clusters of like spectra.")] = None
    phases: Annotated[bool, Option("--phases", help="The pixels that each phase dominates.")] = False
    particles: Annotated[bool, Option("--particles", help="Each particle that is found.")] = False
    threshold: Annotated[
        float | None, Option(metavar="THICKNESS", help="The least in a particle.  [default: from the data]")
    ] = None
    min_area: Annotated[int | None, Option(metavar="PIXELS", min=1, help="Of a particle.  [default: 9]")] = None
    split: Annotated[bool | None, Option("--split/--no-split", help="Part particles that touch.  [default: split]")] = (
        None
    )

    def __post_init__(self) -> None:
        if len(kinds := self.kinds) > 1:
            raise InputError(f"--{kinds[0]} and --{kinds[1]} both choose the regions; give one of them")
        if self._particle_options and kinds not in ([], ["particles"]):
            raise InputError(
                f"--threshold, --min-area and --split describe particles; leave them out with --{kinds[0]}"
            )

    @property
    def kinds(self) -> list[str]:
        return [name for name in ("box", "mask", "clusters", "phases", "particles") if getattr(self, name)]

    @property
    def _particle_options(self) -> dict[str, Any]:
        given = {"threshold": self.threshold, "min_area_px": self.min_area, "split": self.split}
        return {name: value for name, value in given.items() if value is not None}

    def regions(self, snapshot: "data.Snapshot") -> "Regions":
        """Return the regions that were asked for: by default the particles."""
        from beamline_analysis.measure import particles, regions

        if self.box:
            return regions.from_boxes(snapshot, [data.Box.of(text, "--box").slices for text in self.box])
        if self.mask:
            if not (found := regions.from_mask(snapshot, formats.read_image(self.mask))):
                raise InputError(f"{self.mask} is 0 everywhere; label each region with a number")
            return found
        if self.clusters:
            return regions.from_clusters(snapshot, self.clusters)
        if self.phases:
            return regions.from_phases(snapshot)
        return particles.find_particles(snapshot, **self._particle_options)


def measure(
    result: Annotated[Path, Argument(help="A result.h5.")],
    *,
    dividing: Dividing,
    out: Annotated[Path, Option(metavar="FOLDER", help="For regions.csv and spectra.csv.")] = Path("measurements"),
) -> None:
    """Measure the composition, edge and spectrum of regions of a result: by default its particles."""
    from beamline_analysis.measure import table

    from ..tables import write_measurement

    check_out(out)
    snapshot = formats.read_result(result)
    if not (regions := dividing.regions(snapshot)):
        raise InputError(f"no region stands out in {result}; give --box or --mask, or --particles with a --threshold")
    measured = table.measure(snapshot, regions)
    write_measurement(out, snapshot, regions, measured)
    say(describe(measured, region) for region in range(min(len(regions), _ROWS_SHOWN)))
    say([f"... and {len(regions) - _ROWS_SHOWN:,} more"] * (len(regions) > _ROWS_SHOWN))
    say((caveat.message for caveat in snapshot.caveats), "Warning: ")
    say([f"Measurements are in {out}"])


def describe(measured: "Measurement", region: int) -> str:
    """Return a region's size, main phases and edge in one line."""
    shares = [(one.share[region], one.error[region], name) for name, one in measured.composition.items()]
    parts = [f"{share:.1%} ± {error:.1%} {name}" for share, error, name in sorted(shares)[::-1] if share >= 0.005]
    if (edge_ev := measured.edges.edge_ev[region]) > 0:
        parts.append(f"edge {edge_ev:.2f} ± {measured.edges.edge_error_ev[region]:.2f} eV")
    return ", ".join([f"{measured.names[region]}: {measured.area_px[region]:,} pixels", *parts])

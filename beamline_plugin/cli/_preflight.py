"""Refuse before anything moves what would otherwise cost a scan its result."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from beamline_analysis.data import AnalysisOptions, Array, InputError, Library, Stack, check_channels
from beamline_analysis.lcf.fit import fit_named
from beamline_analysis.prepare.incident import spectrum_at
from beamline_analysis.prepare.preparation import Preparation
from beamline_plans import Beamline


def check_fit(library: Library | None, options: AnalysisOptions, planned_ev: Sequence[float]) -> None:
    """Check that the I0 spectrum and the references serve the planned energies."""
    energy_ev = np.unique(planned_ev)
    if options.i0 is not None:
        for end_ev in energy_ev[[0, -1]]:
            spectrum_at(options.i0, end_ev)
    if library is None:
        if options.nnma_start == "references":
            raise InputError("--nnma-start references needs references; give some, or start from clusters")
        return
    library = library.shifted(options.offset_ev or 0.0)
    covered = library.covers(energy_ev)
    fitted_ev = energy_ev[covered] if covered.any() else energy_ev
    library.sample(fitted_ev)  # refuses a scan that the references miss altogether
    if fitted_ev.size < (least := min(len(library.names), 2) + 1):  # the background takes one
        raise InputError(
            f"the references cover {fitted_ev.size} of the scan's energies, too few for a fit; take {least} or more"
        )
    fit_named(options.fit).check(library, fitted_ev)


def check_images(beamline: Beamline, options: AnalysisOptions, channels: Mapping[str, Array]) -> None:
    """Check the boxes and channels that were given or named against the beamline's images."""
    fields = beamline.setup.describe(beamline.detectors)
    if fields.shape:
        check_channels(channels, tuple(fields.shape))
        options.check_field(tuple(fields.shape))
    if options.align_channel not in (None, *(names := [*(fields.channel_keys or ()), *channels])):
        raise InputError(
            f"there is no channel {options.align_channel!r} to align on; the scan has {', '.join(names) or 'none'}"
        )


def check_i0_scale(stack: Stack, options: AnalysisOptions) -> None:
    """Check the I0 spectrum against readings, which only a simulator has before its scan."""
    Preparation(replace(options, align=False, align_channel=None)).planes(list(stack.frames()), final=True)

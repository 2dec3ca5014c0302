"""The one analysis path. A live scan, a stored run and a file all become frames and come through here."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from ..data import AnalysisOptions, Caveat, Floats, Frame, InputError, Library, Mask, Signal, Snapshot
from ..prepare.dropping import drop_frames
from ..prepare.preparation import Preparation
from ..solver.compiled import alongside, serial_blas
from .blocks import Blocks, Runner
from .coverage import blank, seldom_seen
from .instrument import Correction, instrument_notes
from .stage import Output, Pass, Prepared, Stage
from .store import FrameStore
from .subset import PixelSubset, SubsetReader

TRUSTED_OD = 1.5
_NOTABLE_SHARE = 0.001


class Pipeline:
    """Prepares the frames of a store, runs the stages on them, and gathers what those make into a snapshot."""

    def __init__(
        self, store: FrameStore, stages: Sequence[Stage], library: Library | None, options: AnalysisOptions
    ) -> None:
        self._store, self._stages, self._library, self._options = store, stages, library, options
        self._whole = Preparation(options, store.spill.keep)
        self._partial = Preparation(replace(options, align=False, align_channel=None))
        self._reader = SubsetReader()
        self._live_correction = Correction(options)
        self._live_blocks = Blocks(keep_sums=True)

    def add(self, frame: Frame) -> None:
        """Put a frame in the store, unless these options could not use it."""
        (self._whole if frame.region is None else self._partial).check(frame)
        self._store.add(frame)

    @serial_blas
    def solve(self, final: Runner | None = None, notes: Sequence[str] = ()) -> Snapshot:
        """Make a live snapshot or, given where to run its blocks, the final one. `notes` come before its own."""
        if not (taken := [*self._store.frames(), *self._store.frames(partial=True)]):
            raise InputError("there is no frame to analyse; the scan ended before its first image")
        if not (kept := drop_frames(taken, self._options.drop_ev)).frames:
            raise InputError("every frame so far is among those to drop; drop fewer")
        whole, partial = ([f for f in kept.frames if (f.region is None) == is_whole] for is_whole in (True, False))
        if is_final := final is not None:
            self._live_blocks = Blocks(keep_sums=True)  # let go of the live sums
        parts = self._partial.planes(partial, final=True) if partial else []
        # Partial frames cannot be registered, so the images move away from them only for drift of a whole pixel.
        planes = self._whole.planes(whole, is_final, least_drift_px=float(bool(partial))) if whole else []
        source, newest = (self._whole, whole[-1]) if whole else (self._partial, partial[-1])
        energy_ev = np.array([plane.energy_ev for plane in planes])
        digests = self._reader.digests(planes)
        masked = sum(digest.masked_fraction for digest in digests) / max(len(digests), 1)
        subset = PixelSubset.of(digests) if planes and masked < 1 else None
        noise_scale = subset.noise_scale(source.counts_photons) if subset else 1.0
        correction = self._live_correction if final is None else Correction(self._options)
        fitted, cleaned, revise = correction.apply(planes, subset, noise_scale, source.signal, is_final)
        instrument = correction.instrument
        stack = Prepared(
            energy_ev, fitted, parts, cleaned, noise_scale, instrument, revise, source.mean_channels, is_final
        )
        blocks = Blocks(final) if final else self._live_blocks
        outputs = self._run(stack, blocks, seldom_seen(digests) if subset else None)
        caveats = (
            *dict.fromkeys(self._partial.caveats + self._whole.caveats),
            *(kept.caveats if is_final else ()),  # until then, the frame may yet come
            *_too_thick(subset, source.signal, self._options),
        )
        return Snapshot(
            energy_ev=energy_ev,
            images=tuple(plane.image for plane in planes),
            shift_px=np.array([plane.shift_px for plane in planes]).reshape(-1, 2),
            newest=int(np.abs(energy_ev - newest.energy_ev).argmin()) if planes else -1,
            signal=source.signal,
            pixel_um=newest.pixel_um,
            mean_spectrum=np.array([digest.mean for digest in digests]),
            masked_fraction=masked,
            library=self._library,
            options=self._options,
            more_maps={path: named for output in outputs for path, named in output.maps.items()} | self._whole.maps,
            models=tuple(model for output in outputs for model in output.models),
            caveats=(*caveats, *(caveat for output in outputs for caveat in output.caveats)),
            notes=(
                *notes,
                *kept.notes,
                *source.notes,
                *_left_out(masked, energy_ev, self._library, self._options),
                *(instrument_notes(instrument, subset) if subset else ()),
                *(note for output in outputs for note in output.notes),
            ),
            instrument=instrument,
            final=is_final,
            **{name: value for output in outputs for name, value in output.fields.items()},
        )

    def _run(self, stack: Prepared, blocks: Blocks, seldom: Mask | None) -> list[Output]:
        """Let the stages learn side by side, and then make all their maps in one pass over the blocks."""
        with ExitStack() as running:
            others = [running.enter_context(alongside(stage.learn, stack)) for stage in self._stages[1:]]
            steps = [self._stages[0].learn(stack), *(other.result() for other in others)]
        while passes := {number: step for number, step in enumerate(steps) if isinstance(step, Pass)}:
            made = blocks.run(stack.planes, {number: step.job for number, step in passes.items()})
            for number, step in passes.items():
                if seldom is not None:
                    blank(made[number].maps.values(), seldom)
                steps[number] = step.then(made.pop(number))
        return [step for step in steps if isinstance(step, Output)]


def _too_thick(subset: PixelSubset | None, signal: Signal, options: AnalysisOptions) -> Iterator[Caveat]:
    is_density = options.is_optical_density(signal)
    if subset and is_density and (share := (subset.values > TRUSTED_OD).any(axis=0).mean()) > _NOTABLE_SHARE:
        where = f"Optical density passes {TRUSTED_OD} in {share:.1%} of the pixels."
        yield Caveat("thick", f"{where} Peaks flatten there, which biases the fit.")


def _left_out(
    masked_fraction: float, energy_ev: Floats, library: Library | None, options: AnalysisOptions
) -> Iterator[str]:
    if masked_fraction:
        percent = np.format_float_positional(100 * masked_fraction, 2, fractional=False, trim="-")
        yield f"{percent}% of the readings are masked: invalid, not scanned or out of view."
    library = library and library.shifted(options.offset_ev or 0.0)
    if library is not None and not (covered := library.covers(energy_ev)).all():
        low, high = library.energy_ev[[0, -1]]
        listed = ", ".join(f"{energy:.1f}" for energy in energy_ev[~covered])
        yield (
            f"The references cover {low:g} to {high:g} eV, "
            f"so the fit leaves out {np.count_nonzero(~covered)} of the energies: {listed} eV."
        )

"""`select`: choose energies, and say how good they are."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from beamline_analysis import formats, selection
from beamline_analysis.data import AnalysisOptions, InputError

from ._options import (
    DEFAULT_ENERGIES,
    Choosing,
    ColumnsOption,
    GroupOption,
    PickOption,
    ShiftOption,
    SignalOption,
    arranged,
)
from ._present import say

_CONFUSIONS_SHOWN = 5


def select(
    references: Annotated[list[Path], Argument(help="Files or folders of reference spectra.")],
    *,
    method: Annotated[
        Literal["rfe", "forest", "tree", "linear", "random", "uniform", "optimal", "edge"] | None,
        Option(help="[default: rfe, or optimal for a target error]"),
    ] = None,
    choosing: Choosing,
    target_error: Annotated[
        float | None, Option(metavar="SHARE", help="Take the fewest energies whose error is at most this, such as 0.1.")
    ] = None,
    energies: Annotated[Path | None, Option(metavar="FILE", help="Choose nothing, and judge this list.")] = None,
    pick: PickOption = None,
    columns: ColumnsOption = None,
    group: GroupOption = None,
    shift: ShiftOption = None,
    offset: Annotated[float, Option(metavar="EV", help="The beamline reads this much above the library.")] = 0.0,
    signal: SignalOption = None,
    seed: Annotated[int, Option(metavar="N", help="Of the training set, and of `random`.")] = 0,
    mixtures: Annotated[int, Option(metavar="N", help="The size of the training set.")] = 1000,
    pca: Annotated[bool, Option(help="Project the training set on the library's principal components.")] = True,
    ensemble: Annotated[int, Option(metavar="N", help="Rank on N training sets, to show how stable ranks are.")] = 0,
    advice: Annotated[bool, Option("--advice", help="Tabulate the error against the number of energies.")] = False,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the choice and the advice.")] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write the energies, one a line or as .npy.")] = None,
    unit: Annotated[Literal["eV", "keV"], Option(case_sensitive=False, help="Of the written energies.")] = "eV",
) -> None:
    """Choose the energies that best tell the references apart, or that best place their edge."""
    from ..outputs import unused

    if sum(value is not None for value in (choosing.n_energies, target_error, energies)) > 1:
        raise InputError("--n-energies, --target-error and --energies each fix the number of energies; give one")
    if method == "edge" and (target_error is not None or advice or plot):
        raise InputError("--target-error, --advice and --plot judge a phase map; with --method edge give --n-energies")
    for path in filter(None, (out, plot)):
        if path.exists() and any(path.samefile(read) for read in (*references, choosing.candidates) if read):
            raise InputError(f"{path} is read by this command, and would be overwritten; write to another file")
    library = formats.read_library(*references, names=pick or None, columns=columns or ())
    library = arranged(library, group, shift).shifted(AnalysisOptions(offset_ev=offset).offset_ev or 0.0)
    training = selection.Training(mixtures, pca=pca)
    method = method or ("rfe" if target_error is None else "optimal")
    how = {**choosing.arguments(signal, seed), "training": training}
    if energies is not None:
        chosen = selection.listed_energies(formats.read_energies(energies), how["candidates"])
    elif target_error is not None:
        chosen = selection.fewest_energies(library, target_error, method, **how)
    else:
        n = DEFAULT_ENERGIES if choosing.n_energies is None else choosing.n_energies
        chosen = selection.select_energies(library, n, method, **how)
    counts = selection.advise_count(library, method, **how) if advice or plot else None
    ranks = None
    if ensemble:
        ranks = selection.rank_ensemble(
            library, method, how["candidates"], repeats=ensemble, seed=seed, training=training
        )

    say(library.notes)
    say(_energy_lines(chosen, ranks))
    if method == "edge":
        error_ev = selection.predict_edge_error(library, chosen.energy_ev, how["noise"])
        say([f"Predicted error of a pixel's edge position, at {choosing.counts:g} counts: {error_ev:.2f} eV"])
    else:
        say(_prediction_lines(selection.predict_error(library, chosen.energy_ev, how["noise"])))
    say(_advice_lines(counts) if counts else ())
    say(chosen.warnings, "Warning: ")
    if out:
        earlier = out.read_bytes() if out.is_file() else None
        formats.write_energies(out, chosen.energy_ev, unit)
        if earlier and earlier != out.read_bytes():
            (kept := unused(out.with_name(f"{out.name}.earlier"))).write_bytes(earlier)
            say([f"What {out} held before is now in {kept}."])
    if plot:
        from ..views.plots import write_selection

        write_selection(plot, library, chosen, counts, ranks)


def _energy_lines(chosen: "selection.Selection", ranks: "selection.Ensemble | None") -> list[str]:
    lines = [f"{chosen.method}: {len(chosen.energy_ev)} of {len(chosen.candidates_ev)} energies"]
    for energy_ev in chosen.energy_ev:
        remark = "anchor" if energy_ev in chosen.anchors_ev else "forced" if energy_ev in chosen.forced_ev else ""
        if ranks is not None and not remark:
            index = abs(ranks.candidates_ev - energy_ev).argmin()
            remark = f"rank {ranks.mean_rank[index]:.1f} +/- {ranks.rank_spread[index]:.1f}"
        lines.append(f"  {energy_ev:9.2f} eV  {remark}".rstrip())
    return lines


def _prediction_lines(prediction: "selection.Prediction") -> list[str]:
    noise = prediction.noise
    lines = [
        f"Predicted error of a weight by NNLS, at {noise.counts:g} counts in {noise.signal}: {prediction.rms_error:.1%}"
    ]
    if confusions := prediction.confusions:
        pairs = "; ".join(f"{pair.first} from {pair.second}" for pair in confusions[:_CONFUSIONS_SHOWN])
        more = f"; and {len(confusions) - _CONFUSIONS_SHOWN} more" if len(confusions) > _CONFUSIONS_SHOWN else ""
        lines.append(f"One pixel cannot tell {pairs}{more}.")
    return lines


def _advice_lines(advice: "selection.CountAdvice") -> list[str]:
    rows = [*zip(advice.n_energies, advice.error, strict=True), (advice.n_candidates, advice.full_error)]
    return [
        f"The library has {advice.degrees_of_freedom} degrees of freedom: keep {advice.recommended} energies or more.",
        "  energies   error",
        *(f"  {n:8d}  {error:6.1%}" for n, error in dict(rows).items()),
    ]

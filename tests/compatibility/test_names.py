"""Every module and name that the README, docs and examples of commit 9e39c98 show is still where they show it."""

import importlib.util
import inspect
from pkgutil import resolve_name
from typing import get_args, get_type_hints

import pytest

# A module or class, and what it has.
SHOWN = {
    "beamline_analysis": "Analysis AnalysisOptions InputError Snapshot analyze read_library read_stack select_energies",
    "beamline_analysis:Analysis": "add snapshot finish",
    "beamline_analysis:AnalysisOptions": "fit align_channel components sparseness similarity nnma_start seed",
    "beamline_analysis:Library": "names energy_ev spectra notes sample",
    "beamline_analysis:Snapshot": "lcf nnma caveats",
    "beamline_analysis:Stack": "data notes",
    "beamline_analysis.components": "cluster count_components name_components nnma pca thickness_maps",
    "beamline_analysis.components:Clusters": "labels spectra negative",
    "beamline_analysis.components:Factorisation": "maps spectra converged",
    "beamline_analysis.components:PrincipalComponents": "eigenvalues knee",
    "beamline_analysis.dask_runner": "dask_runner",
    "beamline_analysis.formats": "export open_stack read_energies read_library read_result read_stack write_energies",
    "beamline_analysis.lcf.lasso": "fit_lasso fractions",
    "beamline_analysis.lcf.mpis": "fit_mpis",
    "beamline_analysis.lcf.normalise": "normalise",
    "beamline_analysis.registration": "DriftTracker noise_factor register shift_image",
    "beamline_analysis.registration:DriftTracker": "locate shifts",
    "beamline_analysis.selection": "Noise Selection Training advise_count fewest_energies predict_error rank_ensemble",
    "beamline_analysis.selection:Noise": "counts signal",
    "beamline_analysis.selection:Selection": "energy_ev warnings to_json",
    "beamline_analysis.selection:Training": "estimator dropout",
    "beamline_analysis.selection.optimal": "choose posterior",
    "beamline_analysis.solver": "solve_nonnegative",
    "beamline_analysis.survey": "learn_survey",
    "beamline_plans": """
        Acquisition BeamCheck Beamline Camera Fields FlatFieldCamera FlyRows Grid PointRaster Recentre ScanError Scanner
        Setup Shot Shutter StackMetadata Timing ZonePlate adaptive_stack dry_run energy_stack nest_monitors
        repeated_stacks resume_stack survey_stack""",
    "beamline_plans:Acquisition": "frame run",
    "beamline_plans:BeamCheck": "minimum recover_s",
    "beamline_plans:Beamline": "detectors mono setup",
    "beamline_plans:Fields": "image_key i0_key signal shape",
    "beamline_plans:Setup": """
        image fields shutter beam mono_unit backlash_ev zone_plate move_energy before_image after_image timeout_s""",
    "beamline_plans:Shot": "energy_ev number detectors faults",
    "beamline_plans:StackMetadata": "stack_id energies_ev strategy selection resumes",
    "beamline_plans:Timing": "other_s",
    "beamline_plugin": "Layout LiveAnalysis Status StorageError deserialize open_catalog serialize write_outputs",
    "beamline_plugin:Catalog": "close result runs scans stack sync watch writer",
    "beamline_plugin:Layout": """
        preset from_table image_key energy readback energy_unit run event stream shape shape_order snake x_key y_key
        length_unit signal i0_key channel_keys bins flat_stream dark_stream match stack_id planned""",
    "beamline_plugin:LiveAnalysis": "advise close drift_um end_stack md status subscribe wait",
    "beamline_plugin:Status": "folder problems snapshot warnings",
    "beamline_plugin.beamline_file": "read_beamline",
    "beamline_plugin.simulated": "simulated_beamline",
    "beamline_plugin.views.figure:LiveFigure": "close",
    "beamline_plugin.views.page": "serve",
    "beamline_plugin.views.plots": "write_clusters write_component_count write_selection",
    "beamline_plugin.views.report": "write_report",
    "beamline_plugin.views.terminal": "print_summary show_progress",
    "beamline_sim": "Faults SimBeamline Specimen",
    "beamline_sim:Faults": "beam_dumps dead_pixels energy_offset_ev hot_pixels short_rows stuck_after",
    "beamline_sim:SimBeamline": """
        camera candidates_ev coarse_x coarse_y detector library mono point_detector ring_current row_detector shutter
        specimen x y zone_plate""",
    "beamline_sim:Specimen": "match weights",
}

# Users never name these classes, so they may move. Each is reached from a call, and then through attributes.
RETURNED = {
    "beamline_analysis:analyze lcf": "weights fractions uncertainty dominant chi_square unexplained shares",
    "beamline_analysis:analyze nnma model count": "chosen eigenvalues knee counts costs",
    "beamline_analysis.components:count_components": "chosen",
    "beamline_analysis.formats:read_result": "provenance",
    "beamline_analysis.selection:advise_count": "recommended",
    "beamline_analysis.selection:predict_error": "error rms_error confusions",
    "beamline_analysis.selection:rank_ensemble": "mean_rank rank_spread share_in_best",
    "beamline_analysis.survey:learn_survey advise": "energy_ev",
    "beamline_analysis.survey:learn_survey complete": "spectra maps",
    "beamline_plugin:open_catalog stack": "analyze frames progress",
    "beamline_plugin.views.page:serve": "url close",
}


def has(owner, name):
    """Whether a module or class has an attribute, counting those that only its instances get."""
    if hasattr(owner, name) or name in getattr(owner, "__dataclass_fields__", ()):
        return True
    return inspect.isclass(owner) and name in owner.__init__.__code__.co_names


def class_of(hint):
    return next(kind for kind in get_args(hint) or [hint] if kind is not type(None))


@pytest.mark.parametrize("place", SHOWN)
def test_a_name_is_where_it_was(place):
    owner = resolve_name(place)
    assert [name for name in SHOWN[place].split() if not has(owner, name)] == []


@pytest.mark.parametrize("way", RETURNED)
def test_a_result_has_the_attributes_that_it_had(way):
    call, *steps = way.split()
    kind = class_of(get_type_hints(resolve_name(call))["return"])
    for step in steps:
        kind = class_of(get_type_hints(kind).get(step) or get_type_hints(getattr(kind, step))["return"])
    assert [name for name in RETURNED[way].split() if not has(kind, name)] == []


def test_the_queue_servers_module_is_where_it_was():
    # Importing it connects to a beamline; the queue server's own test does that.
    assert importlib.util.find_spec("beamline_plugin.queueserver.startup")

"""Choose the energies to measure, and predict what they will tell."""

from .advice import Confusion, CountAdvice, Ensemble, Noise, Prediction
from .design import predict_error
from .select import Selection, advise_count, fewest_energies, rank_ensemble, select_energies
from .selector import METHODS
from .training import Training

__all__ = [
    "METHODS",
    "Confusion",
    "CountAdvice",
    "Ensemble",
    "Noise",
    "Prediction",
    "Selection",
    "Training",
    "advise_count",
    "fewest_energies",
    "predict_error",
    "rank_ensemble",
    "select_energies",
]

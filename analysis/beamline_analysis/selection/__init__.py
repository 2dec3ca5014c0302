"""Choose the energies to measure, and predict what they will tell."""

from ._design import predict_error
from ._listed import listed_energies
from ._predictions import Confusion, CountAdvice, Ensemble, Noise, Prediction
from ._select import Selection, advise_count, fewest_energies, rank_ensemble, select_energies
from ._selector import METHODS
from ._training import Training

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
    "listed_energies",
    "predict_error",
    "rank_ensemble",
    "select_energies",
]

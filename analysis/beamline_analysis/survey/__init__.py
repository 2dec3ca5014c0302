"""Specimens without a library: learn their spectra from a few pixels, and complete the stack from a few images."""

from ._model import SurveyModel, learn_survey

__all__ = ["SurveyModel", "learn_survey"]

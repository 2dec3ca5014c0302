"""The one solver: a small non-negative quadratic problem at every pixel."""

from ._nonnegative import masked_grams, nnls, project, solve_nonnegative

__all__ = ["masked_grams", "nnls", "project", "solve_nonnegative"]

"""Plots of fitted models. They need matplotlib: install vmse with its `plot` extra.

Each function draws on `ax`, or on a new figure if that is None, and returns the `Axes`.
"""

from vmse.plot._columns import contributions, importances
from vmse.plot._errors import error_distribution
from vmse.plot._smoother import smoother
from vmse.plot._training import learning_curves, score_by_members
from vmse.plot._uncertainty import calibration, intervals, quantiles

__all__ = [
    "calibration",
    "contributions",
    "error_distribution",
    "importances",
    "intervals",
    "learning_curves",
    "quantiles",
    "score_by_members",
    "smoother",
]

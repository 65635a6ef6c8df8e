"""Predictions for rows that are dated outside the training period."""

from vmse._forecast._clock import Clock
from vmse._forecast._cycles import idle_cycles
from vmse._forecast._fitting import fit_forecast
from vmse._forecast._forecast import Forecast

__all__ = ["Clock", "Forecast", "fit_forecast", "idle_cycles"]

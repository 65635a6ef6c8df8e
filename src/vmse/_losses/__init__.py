"""Each loss answers every question about its kind of target."""

from vmse._losses._base import Calibration, Loss
from vmse._losses._cross_entropy import ClassCalibration, CrossEntropy
from vmse._losses._squared_error import SquaredError, TargetScale

__all__ = ["Calibration", "ClassCalibration", "CrossEntropy", "Loss", "SquaredError", "TargetScale"]

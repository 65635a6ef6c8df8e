"""Each loss answers every question about its kind of target."""

from vmse._losses._base import Calibration, Loss
from vmse._losses._choice import RegressionLoss
from vmse._losses._cross_entropy import ClassCalibration, CrossEntropy
from vmse._losses._labels import LabelCalibration, Labels
from vmse._losses._squared_error import SquaredError, TargetScale
from vmse._losses._tweedie import LogScale

NumberCalibration = TargetScale | LogScale

__all__ = [
    "Calibration",
    "ClassCalibration",
    "CrossEntropy",
    "LabelCalibration",
    "Labels",
    "LogScale",
    "Loss",
    "NumberCalibration",
    "RegressionLoss",
    "SquaredError",
    "TargetScale",
]

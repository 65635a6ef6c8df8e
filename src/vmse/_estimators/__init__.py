"""The scikit-learn estimators for raw tables."""

from vmse._estimators._classifier import VMSEClassifier
from vmse._estimators._regressor import VMSERegressor

__all__ = ["VMSEClassifier", "VMSERegressor"]

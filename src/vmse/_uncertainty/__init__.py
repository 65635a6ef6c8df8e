"""Turns the errors on unseen rows into quantiles, intervals and sets."""

from vmse._uncertainty._distribution import Distribution
from vmse._uncertainty._evidence import (
    ENOUGH_ROWS,
    Evidence,
    Later,
    Unseen,
    check_levels,
    check_supported,
)
from vmse._uncertainty._format_1 import SymmetricErrors
from vmse._uncertainty._sets import Sets

__all__ = [
    "ENOUGH_ROWS",
    "Distribution",
    "Evidence",
    "Later",
    "Sets",
    "SymmetricErrors",
    "Unseen",
    "check_levels",
    "check_supported",
]

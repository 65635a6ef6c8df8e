"""A class for each kind of column. `_choice` picks one at fit, and the model keeps it."""

from vmse._table._columns._base import SPARSE, Column, Measure, MeasuredColumn, UnusedColumn
from vmse._table._columns._calendar import CalendarColumn
from vmse._table._columns._categories import CategoricalColumn, NumberedColumn
from vmse._table._columns._format_1 import UntypedColumn
from vmse._table._columns._numbers import NumberColumn
from vmse._table._columns._times import DateColumn, DurationColumn, TimeColumn

__all__ = [
    "SPARSE",
    "CalendarColumn",
    "CategoricalColumn",
    "Column",
    "DateColumn",
    "DurationColumn",
    "Measure",
    "MeasuredColumn",
    "NumberColumn",
    "NumberedColumn",
    "TimeColumn",
    "UntypedColumn",
    "UnusedColumn",
]

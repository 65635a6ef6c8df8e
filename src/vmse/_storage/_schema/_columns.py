"""How a model reads a table's columns."""

from typing import Any

from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import NONE, Many, Record
from vmse._table._columns import (
    CalendarColumn,
    CategoricalColumn,
    Column,
    DateColumn,
    DurationColumn,
    MeasuredColumn,
    NumberColumn,
    NumberedColumn,
    TimeColumn,
    UntypedColumn,
    UnusedColumn,
)
from vmse._table._encoder import Encoder
from vmse._table._numeric import NumberReader
from vmse._table._scales import Scales

RECORDS = {
    "encoder": Record(
        Encoder,
        {"names": [Many(object), NONE], "reader": NumberReader, "scales": Scales},
        build=lambda **fields: Encoder(**fields).without_idle(),  # Format 1 kept such columns.
    ),
    "number reader": Record(NumberReader, {"columns": Many(Column), "missing_words": Many(str)}),
    "number column": Record(
        NumberColumn, {"unit": str, "decimal": str, "thousands": str, "origin": int}
    ),
    "date column": Record(DateColumn, {"zone": [str, NONE], "day_first": [bool, NONE]}),
    "calendar column": Record(
        CalendarColumn,
        {
            "zone": [str, NONE],
            "day_first": [bool, NONE],
            "cycles": Many(str),
            "has_many_zones": bool,
        },
    ),
    "time column": Record(TimeColumn, {}),
    "duration column": Record(DurationColumn, {}),
    "untyped column": Record(UntypedColumn, {}),
    "categorical column": Record(
        CategoricalColumn, {"levels": Many(object), "missing_words": Many(str), "rare_share": float}
    ),
    "numbered column": Record(
        NumberedColumn, {"number": MeasuredColumn, "levels": CategoricalColumn}
    ),
    "unused column": Record(UnusedColumn, {"was_categorical": bool, "is_identifier": bool}),
}

_MISSING_WORDS_1 = ("", "?", "-", "na", "n/a", "nan", "null", "none")


def number_reader_from_1(n_columns: int) -> Node:
    """For a model of format 1 that took numbers alone."""
    columns = (node("untyped column"),) * n_columns
    return node("number reader", columns=columns, missing_words=_MISSING_WORDS_1)


def _categorical_from_1(levels: tuple[Any, ...]) -> Node:
    if not levels:
        return node("unused column", was_categorical=True, is_identifier=True)
    return node("categorical column", levels=levels, missing_words=_MISSING_WORDS_1, rare_share=0.0)


def _encoder_from_1(old: dict[str, Any]) -> Node:
    """The estimator's upgrade then fills in `names`."""
    numeric, categorical = old["numeric"].fields, [c.fields for c in old["categorical"]]
    kinds = {j: node("untyped column") for j in numeric["columns"]}
    kinds |= {column["column"]: _categorical_from_1(column["levels"]) for column in categorical}
    n_columns = len(numeric["columns"]) + len(categorical)
    if sorted(kinds) != list(range(n_columns)):
        raise ValueError("its encoder does not cover each column once.")
    columns = tuple(kinds[j] for j in range(n_columns))
    reader = node("number reader", columns=columns, missing_words=_MISSING_WORDS_1)
    return node("encoder", names=None, reader=reader, scales=numeric["scales"])


FROM_1 = {"Encoder": _encoder_from_1}

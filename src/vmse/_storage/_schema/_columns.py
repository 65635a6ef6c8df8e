"""How a model reads a table's columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import FLOATS, NONE, Array, Many, Record
from vmse._table._columns import (
    SPARSE,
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
from vmse._table._sparse import SparseInputs


def _split_reader(reader: NumberReader) -> dict[str, Any]:
    """Sparse columns are too many for a node each."""
    is_sparse = np.ones(len(reader.columns), bool)
    is_sparse[list(reader.kinds)] = False
    return {
        "columns": tuple(reader.kinds.values()),
        "sparse_bits": np.packbits(is_sparse) if is_sparse.any() else None,
        "missing_words": reader.missing_words,
    }


def _build_reader(
    columns: tuple[Column, ...],
    sparse_bits: NDArray[np.uint8] | None,
    missing_words: tuple[str, ...],
) -> NumberReader:
    if sparse_bits is None:
        return NumberReader(columns, missing_words)
    bits = np.unpackbits(sparse_bits).view(bool)
    is_sparse = bits[: len(columns) + np.count_nonzero(bits)]
    if np.count_nonzero(~is_sparse) != len(columns):
        raise ValueError("its encoder does not cover each column once.")
    kinds = np.full(len(is_sparse), SPARSE, object)
    kinds[~is_sparse] = columns
    return NumberReader(tuple(kinds), missing_words)


RECORDS = {
    "encoder": Record(
        Encoder,
        {
            "names": [Many(object), NONE],
            "reader": NumberReader,
            "scales": Scales,
            "sparse": [SparseInputs, NONE],
        },
        build=lambda **fields: Encoder(**fields).without_idle(),  # Format 1 kept such columns.
    ),
    "number reader": Record(
        NumberReader,
        {
            "columns": Many(Column),
            "sparse_bits": [Array(np.uint8), NONE],
            "missing_words": Many(str),
        },
        split=_split_reader,
        build=_build_reader,
    ),
    "sparse inputs": Record(SparseInputs, {"sources": Array(np.int64), "units": FLOATS}),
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
    reader = node(
        "number reader", columns=columns, sparse_bits=None, missing_words=_MISSING_WORDS_1
    )
    return node("encoder", names=None, reader=reader, scales=numeric["scales"], sparse=None)


FROM_1 = {"Encoder": _encoder_from_1}

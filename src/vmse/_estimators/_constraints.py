"""Reads `monotonic_cst`."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from vmse._losses import Loss
from vmse._table._columns import SPARSE, CategoricalColumn
from vmse._table._encoder import Encoder
from vmse._table._names import column_position
from vmse._table._reader import Table


def read_directions(given: Any, table: Table) -> dict[int, int]:
    """1 or -1 for each constrained column of X."""
    if given is None:
        return {}
    if isinstance(given, Mapping):
        pairs = [(column_position("monotonic_cst", key, table), given[key]) for key in given]
    # A Series is refused: its labels may differ from the order of its entries.
    elif np.shape(given) == (table.n_columns,) and not hasattr(given, "keys"):
        pairs = list(enumerate(given))
    else:
        raise ValueError(
            "monotonic_cst must be a dict by column name or position, or a list with an entry "
            f"for each of the {table.n_columns} columns; got {given!r}."
        )
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"monotonic_cst names one column twice: {given!r}.")
    for column, sign in pairs:
        if not (isinstance(sign, Real) and sign in (-1, 0, 1)):
            raise ValueError(
                f"monotonic_cst must be -1, 0 or 1 for {table.name(column)}; got {sign!r}."
            )
    return {column: int(sign) for column, sign in pairs if sign}


def check_directions(
    directions: dict[int, int], table: Table, encoder: Encoder, loss: Loss
) -> None:
    for column in directions:
        if isinstance(encoder.columns[column], CategoricalColumn):
            raise ValueError(
                f"monotonic_cst constrains {table.name(column)}, which is read as categories, and "
                "those have no order. Give it as numbers."
            )
        if encoder.columns[column] is SPARSE:
            raise ValueError(
                f"monotonic_cst constrains {table.name(column)}, which this model already reads as "
                "sparse. Set monotonic_cst before the first call, or call fit."
            )
    if directions and 1 < len(loss.rising_outputs) < loss.n_outputs:
        raise ValueError(f"monotonic_cst needs two classes, but y has {loss.n_outputs}.")

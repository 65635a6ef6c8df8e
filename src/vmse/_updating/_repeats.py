"""Recognises a batch that comes again. Its rows would flatter the model that has learned them."""

from dataclasses import replace
from zlib import crc32

import numpy as np

from vmse._updating._step import JUDGED_ROWS
from vmse._updating._stream import Batch, State

REMEMBERED = 4096


def checksum_of(batch: Batch) -> int | None:
    """Of X, y and the weights. None for so few rows that they could recur by chance."""
    if len(batch.y) < JUDGED_ROWS:
        return None
    total = crc32(batch.weights.tobytes(), crc32(batch.y.astype(np.float64).tobytes()))
    table, container = batch.table, batch.table.container
    columns, sparse = np.arange(table.n_columns), container.sparse_columns
    if len(sparse) and (cells := container.nonzeros(sparse)) is not None:
        for part in cells.indptr, cells.indices, cells.data:
            total = crc32(part.astype(np.float64).tobytes(), total)
        columns = np.delete(columns, sparse)
    if len(columns) and (block := container.block(columns)) is not None:
        return crc32(block.tobytes("F"), total)
    for column in columns.tolist():
        if (typed := container.typed(column)) is None:
            values, typed = table.distinct(column)
            total = crc32(repr(values).encode(), total)
        total = crc32(typed.astype(np.float64).tobytes(), total)
    return total


def remembering(state: State, checksum: int | None) -> State:
    if checksum is None:
        return state
    checksums = np.append(state.stream.checksums, np.uint32(checksum))[-REMEMBERED:]
    return state._replace(stream=replace(state.stream, checksums=checksums))
